"""How many task runs a decision is worth, by what a run costs beside a proposal."""

import math
from dataclasses import dataclass

from evolver.types.history import Delta

USUAL_PROPOSAL_USD = 2.0
"""For a proposal with no known price. A person's or a local model's costs time instead."""

# A candidate whose lead, in standard errors, falls below the bar is dropped.
GENTLE_BAR = -1.5
FIRM_BAR = -0.5
STRICT_BAR = 0.0

STEPPING_STONE_SAVING = 0.25
"""A version that saves so much is worth building on, though it scores lower."""

NOISE_CHECKS = (5, 10, 20)
"""`init` runs so many tasks again, and stops at the first of these counts that shows noise."""
MOST_REPEATS = 3
_FEW_TASKS = 50
_REPEATS_SECONDS = 600
_FEWEST_TRY_RUNS, _MOST_TRY_RUNS = 5, 200


@dataclass(frozen=True)
class RaceRule:
    bar: float
    second_run: bool
    """The tasks on which the two versions differ run once more."""

    def repeats_ties(self, tasks: int) -> bool:
        """On few tasks the others do too, since a tie may hide a difference and every one counts."""
        return self.second_run and tasks <= _FEW_TASKS


def race_rule(evaluation_usd: float, proposal_usd: float, *, noisy: bool) -> RaceRule:
    """Chooses how to race. `evaluation_usd` pays for one version on all search and validation tasks."""
    if not proposal_usd:
        return RaceRule(STRICT_BAR, second_run=False)
    if evaluation_usd < proposal_usd:
        return RaceRule(GENTLE_BAR, second_run=noisy)
    return RaceRule(FIRM_BAR, second_run=False)


def noise_checks(evaluation_usd: float, search_tasks: int) -> list[int]:
    """Where runs are dear, little is done about noise, so little is spent on finding it."""
    counts = NOISE_CHECKS if evaluation_usd < USUAL_PROPOSAL_USD else NOISE_CHECKS[:1]
    return sorted({min(count, search_tasks) for count in counts})


def certificate_repeats(usd: float, seconds: float, *, noisy: bool) -> int:
    """Returns how often to run each test task. The further runs may cost as much as one proposal.

    `usd` and `seconds` are for both versions on each test task once.
    """
    repeats = MOST_REPEATS if noisy else 1
    while (repeats - 1) * usd > USUAL_PROPOSAL_USD or (repeats - 1) * seconds > _REPEATS_SECONDS:
        repeats -= 1
    return repeats


def try_allowance(search_runs: int, run_usd: float) -> int:
    """Returns one proposer's runs of `evolver try`: the search tasks twice, for at most half a proposal."""
    runs = min(2 * search_runs, _MOST_TRY_RUNS)
    if runs * run_usd <= USUAL_PROPOSAL_USD / 2:
        return runs
    return min(runs, max(_FEWEST_TRY_RUNS, int(USUAL_PROPOSAL_USD / 2 / run_usd)))


def saving_bar(rule: RaceRule, saving: Delta) -> float:
    """Returns the bar of a race for a saving, by what the candidate has saved so far.

    One that takes more is dropped whatever it scores. One that saves much runs all tasks, which are cheap
    then, so that a later proposal can mend what it lost.
    """
    if saving.high < 0:
        return math.inf
    if saving.mean >= STEPPING_STONE_SAVING and rule.bar != STRICT_BAR:
        return -math.inf
    return rule.bar
