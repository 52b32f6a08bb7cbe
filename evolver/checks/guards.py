"""Guards: checks that one of the eval script's metrics does not get worse."""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from evolver.config import MetricCheck
from evolver.errors import InputError
from evolver.selection.intervals import mean_interval, paired_delta
from evolver.types.base import Json
from evolver.types.history import CheckResult
from evolver.types.tasks import MetricValues
from evolver.wording import counted

_GUARD = re.compile(r"\s*(?P<name>[^<>=≥≤]*[^<>=≥≤\s])\s*(?:(?P<sign>>=|<=|≥|≤)(?P<bound>.*))?")
_CLEARLY = 0.1
"""The interval's alpha, of which one tail is used."""


def guard_settings(guards: Sequence[str], other_checks: Collection[str]) -> dict[str, Json]:
    """The checks that these `--guard` flags stand for."""
    checks: dict[str, Json] = {}
    for text in guards:
        name, bound = _parse(text)
        if name in other_checks:
            raise InputError(f"{name} names both a --check and a --guard.", "Give the check another name.")
        if name in checks and bool(bound) != (len(checks[name]) > 1):
            raise InputError(f"--guard {name} is given with a bound and without one.", "Keep one of them.")
        checks.setdefault(name, {"kind": "metric"}).update(bound)
    return checks


def _parse(text: str) -> tuple[str, dict[str, float]]:
    if found := _GUARD.fullmatch(text):
        if not found["sign"]:
            return found["name"], {}
        side = "min" if found["sign"] in (">=", "≥") else "max"
        with suppress(ValueError):
            bound = float(found["bound"])
            if math.isfinite(bound):
                return found["name"], {side: bound}
    raise InputError(
        f"--guard {text!r} is not NAME, NAME>=X or NAME<=X.", 'For example: --guard "safe>=0.99"'
    )


def check_guard(
    name: str, guard: MetricCheck, ours: MetricValues, baseline: MetricValues, *, complete: bool = True
) -> CheckResult:
    """A run that lacks the metric counts at its worst value, or crashing would be a way round.

    Unless `complete`, the version ran only some tasks, and a bound must be clearly passed.
    """
    runs = [run for run in sorted(ours.runs) if _applies(run, ours, baseline)]
    seen = [*ours.values.values(), *baseline.values.values()]
    lowest, highest = min([0.0, *seen, guard.min or 0.0]), max([1.0, *seen, guard.max or 0.0])
    problem = None
    if guard.is_relative:
        runs = [run for run in runs if run in baseline.values or run in baseline.failed]
        problem = _fall(name, ours.at(runs, lowest), baseline.at(runs, lowest))
    if runs and guard.min is not None:
        mean = mean_interval(ours.at(runs, lowest))
        if (mean.mean if complete else mean.high) < guard.min - 1e-9:
            problem = f"{name} is {mean.mean:.4g} on average, below its floor of {guard.min:g}."
    if runs and guard.max is not None:
        mean = mean_interval(ours.at(runs, highest))
        if (mean.mean if complete else mean.low) > guard.max + 1e-9:
            problem = f"{name} is {mean.mean:.4g} on average, above its ceiling of {guard.max:g}."
    lacking = sum(run not in ours.values for run in runs)
    if problem and lacking:
        problem += f" {counted(lacking, 'run')} failed or gave no such metric, and so got the worst value."
    return CheckResult(name=name, passed=problem is None, output=problem or "")


def _applies(run: tuple[str, int], ours: MetricValues, baseline: MetricValues) -> bool:
    """An eval script may give a metric for some kinds of task only."""
    if run in ours.values or run in baseline.values:
        return True
    return run in ours.failed and (run in baseline.failed or run not in baseline.runs)


def _fall(name: str, ours: Sequence[float], baseline: Sequence[float]) -> str | None:
    if not ours or paired_delta(ours, baseline, _CLEARLY).high >= 0:
        return None
    now, before = (math.fsum(side) / len(side) for side in (ours, baseline))
    return f"{name} falls from the baseline's {before:.4g} to {now:.4g}."
