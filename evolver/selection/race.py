"""Races a candidate against the incumbent: run more tasks, drop it, or promote it."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from evolver.selection.evidence import Standings, lead
from evolver.selection.intervals import Values
from evolver.selection.reasons import explain

__all__ = ["Ruling", "RunMore", "Standings", "decide", "decide_in_full", "race_order"]

FIRST_BATCH = 20
"""All search tasks, so that even the worst loser leaves traces to learn from."""
GROWTH = 1.4
FEWEST_VALIDATION = 10
"""A mean over fewer would tell the proposer too much about single tasks."""

# Leads, in standard errors. benchmarks/simulation.py shows what a change to these would do.
PROMOTING = 0.5
CONVINCING = 1.64
LOSING = -2.0
SAFE = 2.0

# The bar that a candidate must stay above: see `_bar`.
HEAD_START = 0.3
PACE = 1.3
SHORTEST_COURSE = 400
DOUBT = 1.0


@dataclass(frozen=True)
class RunMore:
    """Decide again once the first `search` and `validation` tasks are in."""

    search: int
    validation: int
    ahead_search: int
    ahead_validation: int
    """Tasks up to these are nearly sure to be needed, so they may start now and keep workers busy."""


@dataclass(frozen=True)
class Ruling:
    promoted: bool
    reason: str
    overfit: bool


def race_order(ids: Sequence[str], seed: int, salt: str) -> list[str]:
    """A shuffle that depends on nothing but its arguments, and not on the order of `ids`."""

    def rank(task_id: str) -> bytes:
        return hashlib.sha256(f"{seed}\0{salt}\0{task_id}".encode(errors="surrogatepass")).digest()

    return sorted(ids, key=rank)


def decide(standings: Standings) -> RunMore | Ruling:
    """The next step of a race, which starts with empty standings."""
    ran_search, ran_validation = len(standings.search), len(standings.validation)
    stages = [
        (max(search, ran_search), max(validation, ran_validation))
        for search, validation in _stages(standings.search_total, standings.validation_total)
        if search > ran_search or validation > ran_validation
    ]
    if not stages:
        return decide_in_full(standings, split=True)
    if standings.lopsided:
        evidence, course = standings.validation, standings.validation_total
    else:
        evidence, course = standings.fair, standings.search_total + standings.validation_total
    if _hopeless(evidence, course):
        return _rule(standings, promoted=False)
    ahead = stages[1] if len(stages) > 1 and lead(evidence) >= SAFE else stages[0]
    return RunMore(*stages[0], *ahead)


def decide_in_full(standings: Standings, *, split: bool) -> Ruling:
    """The ruling once all tasks are in. Without a split the higher mean wins, and a tie stays."""
    if not split:
        promoted = lead(standings.fair) > 0
    elif standings.lopsided:
        promoted = lead(standings.validation) >= CONVINCING
    else:
        shared = not len(standings.validation) or lead(standings.validation) > 0
        promoted = shared and lead(standings.fair) >= PROMOTING
    return _rule(standings, promoted=promoted)


def _rule(standings: Standings, *, promoted: bool) -> Ruling:
    unshared = len(standings.validation) > 0 and lead(standings.validation) <= 0
    overfit = standings.lopsided or (unshared and lead(standings.search) >= CONVINCING)
    return Ruling(promoted, explain(standings, promoted=promoted, overfit=overfit), overfit)


def _hopeless(evidence: Values, course: int) -> bool:
    if not evidence.any():
        # A fix for a rare case ties on most tasks, so a tie gets longer than a mixed record does.
        return len(evidence) >= min(max(150, course / 2), 1000)
    return lead(evidence, DOUBT) < _bar(len(evidence), course)


def _bar(ran: int, course: int) -> float:
    """The lead needed to go on after `ran` tasks of `course`.

    This is the lower line of Wald's sequential test, for a gain that the whole course could just
    show: the summed difference gets a head start, and then has to keep up a pace. A short course
    is judged as the start of a longer one, since there is little to save on it.
    """
    root = math.sqrt(ran / max(course, SHORTEST_COURSE))
    return min(max(PACE * root - HEAD_START / root, LOSING), PROMOTING)


@lru_cache(maxsize=16)
def _stages(search_total: int, validation_total: int) -> tuple[tuple[int, int], ...]:
    """How many search and validation tasks are in at each decision."""
    total = search_total + validation_total
    stages = [(min(FIRST_BATCH, search_total), 0)] if search_total else []
    size = FIRST_BATCH * GROWTH
    while size * math.sqrt(GROWTH) < total:
        validation = min(max(round(size * validation_total / total), FEWEST_VALIDATION), validation_total)
        stages.append((min(max(round(size) - validation, FIRST_BATCH), search_total), validation))
        size *= GROWTH
    return tuple(dict.fromkeys([*stages, (search_total, validation_total)]))
