"""What paired scores show: a certificate's proof, the verdict of `compare`, and signs of an accident."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from evolver.selection.intervals import Clusters, Scores, Values, paired_delta, right_or_wrong
from evolver.selection.margin import shown_margin
from evolver.selection.noise import normal_quantile, t_quantile
from evolver.selection.race import lead
from evolver.types.history import Delta
from evolver.wording import counted

POWER = 0.8
"""Forecasts are for a gain that is proven four times in five."""

_CHURN = 0.6
"""The variance of a difference that comes with any change, as a share of the scores' own."""

Outcome: TypeAlias = Literal["better", "worse", "same", "unclear"]

ALPHA = 0.04
"""Of `compare`. On few tasks a 95% interval misses the truth a little more than one time in twenty."""

_KUIPER_AT_1_PERCENT = 2.0
_CLEAR_LEAD = 1.64
_FAR_BELOW_SHARE = 0.6
_FAR_BELOW_ERRORS = 2.0


@dataclass(frozen=True)
class Proof:
    delta: Delta
    proven: bool
    tasks_needed: int | None
    """To prove a gain as large as the one seen. None if it is proven, or if none was seen."""


def alpha_at(look: int) -> float:
    """Returns a look's alpha: 0.05, 0.017, 0.008 and so on. The lower tails of all looks add up to 5%."""
    return 0.1 / (look * (look + 1))


def prove_gain(
    candidate: Scores,
    baseline: Scores,
    look: int,
    clusters: Clusters = None,
    tasks: int | None = None,
    heaviest: float = 0.0,
) -> Proof:
    """Tests for a gain at a look, counted from 1. `tasks` is how many tasks pseudo-values stand for."""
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
    """Rounds up to two significant digits, which is all that a forecast has."""
    step = int(10 ** max(0, math.floor(math.log10(count)) - 1))
    return math.ceil(count / step) * step


def comparison_verdict(
    head: Scores,
    base: Scores,
    within: float | None = None,
    clusters: Clusters = None,
    *,
    failure_score: float = 0.0,
    heaviest: float = 0.0,
    by_task: bool = True,
) -> Outcome:
    """Returns the verdict on outputs that differ. A difference shown to lie `within` a margin is none."""
    if within is not None:
        margin = partial(shown_margin, failure_score=failure_score, heaviest=heaviest, by_task=by_task)
        if max(margin(head, base, ALPHA, clusters), margin(base, head, ALPHA, clusters)) <= within:
            return "same"
    delta = paired_delta(head, base, ALPHA, clusters, heaviest)
    if delta.low > 0:
        return "better"
    return "worse" if delta.high < 0 else "unclear"


def gain_is_one_stretch(apart: Values) -> bool:
    """Says whether a gain was made only in one stretch of an experiment, by Kuiper's statistic.

    `apart` is in the random order in which the pairs ran, so a version's own gain is spread evenly.
    """
    unit = np.abs(apart).max(initial=0.0)
    if not unit or not np.ptp(apart):
        return False
    scaled = apart / unit
    path = np.concatenate([[0.0], np.cumsum(scaled - scaled.mean())])
    if np.ptp(path) <= _KUIPER_AT_1_PERCENT * scaled.std() * math.sqrt(len(scaled)):
        return False
    lowest, highest = int(path.argmin()), int(path.argmax())
    if lowest > highest:  # the stretch is at both ends, or at one
        return lead(apart[highest:lowest]) < _CLEAR_LEAD
    return lead(np.concatenate([apart[:lowest], apart[highest:]])) < _CLEAR_LEAD


def is_far_below(scores: Scores, usual: float, usual_scores: Scores, floor: float) -> bool:
    """Whether `scores` have lost much of the way from the `usual` mean down to `floor`, and not by chance."""
    now, before = np.asarray(scores, float), np.asarray(usual_scores, float)
    if not len(before) or now.mean() - floor >= _FAR_BELOW_SHARE * (usual - floor):
        return False
    error = math.sqrt(now.var() / len(now) + before.var() / len(before))
    return bool(usual - now.mean() > _FAR_BELOW_ERRORS * error)
