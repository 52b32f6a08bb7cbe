"""The strict test on the sealed tasks, and what a test set of some size can prove."""

import math
from dataclasses import dataclass

import numpy as np

from evolver.selection.intervals import Clusters, Scores, paired_delta, right_or_wrong
from evolver.selection.quantiles import normal_quantile, t_quantile
from evolver.types.history import Delta
from evolver.wording import counted

POWER = 0.8
"""Forecasts are for a gain that is proven four times in five."""

_CHURN = 0.6
"""The variance of a difference that comes with any change, as a share of the scores' own."""


@dataclass(frozen=True)
class Proof:
    delta: Delta
    proven: bool
    tasks_needed: int | None
    """To prove a gain as large as the one seen. None if it is proven, or if none was seen."""


def alpha_at(look: int) -> float:
    """0.05, 0.017, 0.008 and so on. The lower tails of all looks add up to 5%, however many."""
    return 0.1 / (look * (look + 1))


def prove_gain(
    candidate: Scores,
    baseline: Scores,
    look: int,
    clusters: Clusters = None,
    tasks: int | None = None,
    heaviest: float = 0.0,
) -> Proof:
    """`look` counts from 1. `tasks` is how many tasks the scores stand for, if they are pseudo-values."""
    alpha = alpha_at(look)
    delta = paired_delta(candidate, baseline, alpha, clusters, heaviest)
    proven = delta.low > 0
    needed = None
    if not proven and delta.mean > 1e-9 * (delta.high - delta.low):
        # The margin shrinks with the root of the count, until the gain clears it with room for luck.
        margin = max(delta.mean - delta.low, (delta.high - delta.low) / 2)
        room = 1 + normal_quantile(POWER) / normal_quantile(1 - alpha / 2)
        needed = _round_up((tasks or len(candidate)) * (room * margin / delta.mean) ** 2)
    return Proof(delta, proven, needed)


def provable_gain(test_tasks: int, baseline_scores: Scores, power: float = POWER) -> float:
    """The smallest true gain that a first look proves with chance `power`, by the baseline's spread."""
    scores = np.asarray(baseline_scores, float)
    luck = normal_quantile(power)
    if not right_or_wrong(scores):
        unit = float(np.abs(scores).max())
        spread = float((scores / unit).std()) * unit
        return (t_quantile(0.975, max(1, test_tasks - 1)) + luck) * spread / math.sqrt(test_tasks)
    # A gain g flips that share of the tasks, so it solves g² = k · (churn + g − g²).
    k = (normal_quantile(0.975) + luck) ** 2 / test_tasks
    churn = _CHURN * float(scores.var()) + 1 / test_tasks
    return min(1.0, (k + math.sqrt(k**2 + 4 * (1 + k) * k * churn)) / (2 * (1 + k)))


def provable_sentence(test_tasks: int, baseline_scores: Scores) -> str:
    """What `init` says about a test set of at least one task."""
    likely, even = (provable_gain(test_tasks, baseline_scores, power) for power in (POWER, 0.5))
    opening = f"With {counted(test_tasks, 'test task')},"
    if not likely:
        return f"{opening} the smallest provable gain is unknown: the baseline scores the same on every task."
    points = right_or_wrong(baseline_scores)
    large, small = (
        f"{float(f'{100 * gain:.2g}'):g} points" if points else f"{float(f'{gain:.2g}'):g}"
        for gain in (likely, even)
    )
    sentence = (
        f"{opening} a true gain of about {large} is proven four times in five, "
        f"and one of {small} half the time."
    )
    if points and even > 1 - float(np.mean(baseline_scores)):
        sentence += " The baseline leaves less room than that: add more tasks, or harder ones."
    return sentence


def _round_up(count: float) -> int:
    """To two significant digits, which is all that a forecast has."""
    step = int(10 ** max(0, math.floor(math.log10(count)) - 1))
    return math.ceil(count / step) * step
