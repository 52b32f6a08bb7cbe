"""How much less a version takes than another, and when that is clear or proven."""

import math
from collections.abc import Sequence

import numpy as np

from evolver.selection.intervals import Clusters, Scores, cluster_totals
from evolver.selection.noise import t_quantile
from evolver.types.history import Delta, Measure

SAFE_SAVING = 0.10
"""Costs are skewed, so an interval that only just clears zero does so too often. One above this does not."""
_WORTH_PROMOTING: dict[Measure, float] = {"cost": 0.02, "tokens": 0.02, "latency": SAFE_SAVING}
MOST_STEPS = 3
_UNSEEN_RUN = 3.0
"""It exceeds its share by so many times as much as the worst run that was seen."""
_WORST_AT_LEAST = 4.0
"""Standard deviations. A few tasks may have missed all dear runs."""


def saving_interval(ours: Scores, theirs: Scores, clusters: Clusters = None) -> Delta:
    """Returns a race's saving, as a share of what the other version took on the same tasks."""
    return _interval(ours, theirs, clusters, 0.05, unseen=0.0)


def certified_saving(ours: Scores, theirs: Scores, alpha: float, clusters: Clusters = None) -> Delta:
    """Returns a certificate's saving, whose lower end allows for one dear run that the tasks missed."""
    return _interval(ours, theirs, clusters, alpha, unseen=_UNSEEN_RUN)


def clearly_saves(saving: Delta, measure: Measure) -> bool:
    """Says whether the saving is enough for a promotion."""
    return saving.low > 0 and saving.mean >= _WORTH_PROMOTING[measure]


def proves_saving(saving: Delta, measure: Measure) -> bool:
    """A small saving is proven only where it is steady. Time varies too much for that."""
    if saving.low > SAFE_SAVING:
        return True
    return measure != "latency" and saving.low > saving.mean - saving.low


def steps_to_test(savings: Sequence[Delta], start: int = 0) -> list[int]:
    """Which of a search's promotions a certificate tests, oldest first. Each saving is over the one before.

    A later step saves more and may have lost more. Testing in a fixed order, up to the first that fails,
    spends no more of the error rate than one test. Steps before `start` are settled.
    """
    last = len(savings) - 1
    shares_left = np.cumprod([1 - saving.low for saving in savings])
    first = next((step for step, left in enumerate(shares_left) if 1 - left > SAFE_SAVING), last)
    return sorted({round(step) for step in np.linspace(max(first, start), last, MOST_STEPS)})


def _interval(ours: Scores, theirs: Scores, clusters: Clusters, alpha: float, *, unseen: float) -> Delta:
    """Returns Student's interval for a ratio of two totals."""
    mine, other = (cluster_totals(np.asarray(side, float), clusters) for side in (ours, theirs))
    if not other.any():
        loss = -float(mine.any())
        return Delta(mean=loss, low=loss, high=loss)
    ratio, count = float(mine.sum() / other.sum()), len(mine)
    if count < 2:
        return Delta(mean=1 - ratio, low=min(0.0, 1 - ratio), high=1.0)
    excess = (mine - ratio * other) / other.mean()
    spread = float(excess.std(ddof=1))
    room = t_quantile(1 - alpha / 2, count - 1) * spread / math.sqrt(count)
    missed = unseen * max(_WORST_AT_LEAST * spread, float(excess.max())) / count
    return Delta(mean=1 - ratio, low=1 - ratio - room - missed, high=min(1.0, 1 - ratio + room))
