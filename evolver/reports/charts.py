"""Lays out the report's charts and its lineage tree. Positions are percentages, so they fit any width."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from evolver.types.history import Delta, PerTask, Version

_HUGE = 1e300
"""A score may be any finite number, and the arithmetic of an axis needs room above it."""


@dataclass(frozen=True)
class ChartAxis:
    low: float
    high: float
    ticks: list[float]

    @classmethod
    def around(cls, values: Sequence[float], steps: int = 4) -> "ChartAxis":
        """Ends on round numbers."""
        low, high = (max(-_HUGE, min(_HUGE, end)) for end in (min(values), max(values)))
        if high - low <= max(1e-9 * abs(high), 1 / _HUGE):
            low, high = low - abs(low) / 10, high + (abs(high) / 10 if abs(high) > 1 / _HUGE else 1.0)
        rough = (high - low) / steps
        power = 10.0 ** math.floor(math.log10(rough))
        step = next((power * factor for factor in (1, 2, 5) if power * factor >= 0.8 * rough), power * 10)
        ticks = [step * n for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
        return cls(ticks[0], ticks[-1], ticks)

    def at(self, value: float) -> float:
        return round(100 * (max(-_HUGE, min(_HUGE, value)) - self.low) / (self.high - self.low), 2)

    def down(self, value: float) -> float:
        return round(100 - self.at(value), 2)


@dataclass(frozen=True)
class ChartPoint:
    row: Version
    x: float
    y: float
    value: Delta
    """The score with its interval."""


@dataclass(frozen=True)
class Chart:
    y: ChartAxis
    x_labels: list[tuple[float, str]]
    dots: list[ChartPoint]
    steps: list[ChartPoint]
    """Those that the stepped line joins."""


def score_chart(history: Sequence[Version], intervals: Mapping[str, Delta]) -> Chart | None:
    if not intervals:
        return None
    y = ChartAxis.around([end for each in intervals.values() for end in (each.low, each.high)])
    places = {row.version: round(100 * (index + 0.5) / len(history), 2) for index, row in enumerate(history)}
    dots = [
        ChartPoint(row, places[row.version], y.down(value.mean), value)
        for row in history
        if (value := intervals.get(row.version))
    ]
    labels = [(places[row.version], row.version) for row in history[:: math.ceil(len(history) / 6)]]
    return Chart(y, labels, dots, [dot for dot in dots if dot.row.verdict in ("baseline", "promoted")])


def losers_above(chart: Chart, best: Version) -> list[Version]:
    """Returns the versions that are drawn higher than the best one, which needs a word."""
    top = next((dot.value.mean for dot in chart.dots if dot.row.version == best.version), math.inf)
    return [dot.row for dot in chart.dots if dot.value.mean > top + 1e-9 * abs(top)]


def frontier_chart(
    history: Sequence[Version], measure: Callable[[PerTask], float | None], label: Callable[[float], str]
) -> Chart | None:
    """Plots score against `measure`. A partial or outdated score is on other tasks, so it is left out."""
    points = [
        (value, row.combined_score, row)
        for row in history
        if row.per_task and row.combined_score is not None and not (row.is_partial or row.outdated)
        if (value := measure(row.per_task)) is not None
    ]
    if len(points) < 2 or not any(value for value, _, _ in points):
        return None
    x = ChartAxis.around([0.0, *(value for value, _, _ in points)], steps=3)
    y = ChartAxis.around([score for _, score, _ in points], steps=3)
    dots: list[ChartPoint] = []
    steps: list[ChartPoint] = []
    for value, score, row in sorted(points, key=lambda point: (point[0], -point[1])):
        dots.append(ChartPoint(row, x.at(value), y.down(score), Delta(mean=score, low=score, high=score)))
        if row.verdict != "rejected" and not row.overfit and (not steps or score > steps[-1].value.mean):
            steps.append(dots[-1])
    return Chart(y, [(x.at(tick), label(tick)) for tick in x.ticks], dots, steps)


@dataclass(frozen=True)
class Branch:
    """One row of the lineage, drawn like `git log --graph` but from the top down."""

    row: Version
    lane: int
    passing: tuple[int, ...]
    """The lanes whose lines run on past this row."""
    forks: bool
    """It leaves its parent's lane, the one to its left."""
    continues: bool


def lineage_tree(history: Sequence[Version], line: Sequence[Version]) -> list[Branch]:
    """Lays the versions out in lanes. The way to the best keeps the first, a largest branch its parent's."""
    trunk = {row.version for row in line}
    children: dict[str | None, list[Version]] = {}
    for row in history:
        children.setdefault(row.parent, []).append(row)
    sizes: dict[str, int] = {}
    for row in reversed(history):
        sizes[row.version] = 1 + sum(sizes.get(child.version, 0) for child in children.get(row.version, []))
    tree = []
    waiting: list[tuple[Version, int, tuple[int, ...], bool]] = [
        (root, 0, (), False) for root in reversed(children[None])
    ]
    while waiting:
        row, lane, passing, forks = waiting.pop()
        below = children.get(row.version, [])
        tree.append(Branch(row, lane, passing, forks, bool(below)))
        if row.version in trunk:
            heir = next((child for child in below if child.version in trunk), None)
        else:
            heir = max(reversed(below), key=lambda child: sizes[child.version], default=None)
        if heir:
            waiting.append((heir, lane, passing, False))
        for index, child in enumerate(child for child in reversed(below) if child is not heir):
            waiting.append((child, lane + 1, (*passing, lane) if heir or index else passing, True))
    return tree
