"""Tells an outage during a certificate from a real result, by the past runs of the version compared with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from evolver.conditions.changes import changes_between, describe
from evolver.conditions.watch import ConditionsWatch
from evolver.evaluation.aggregation import aggregation_of
from evolver.evaluation.evaluator import Evaluator, Policy
from evolver.evaluation.experiment import Experiment, PairKey
from evolver.search.controls import (
    MORE_TASKS,
    BrokenWorld,
    breakage,
    breakage_now,
    broken_world,
    find_drift,
    scores_have_moved,
)
from evolver.search.paired_test import Claim, PairedTest
from evolver.selection.verdicts import is_far_below
from evolver.wording import counted, named
from evolver.workspace.journal import mean

_RETRIED_TASKS = 4
_AGAIN = "`evolver certify` tests it again, as one more look."


@dataclass(frozen=True)
class Collapse:
    """What it means that the control scores far below its own search score."""

    obstacle: str | None = None
    caveat: str | None = None


def run_test_tasks(
    experiment: Experiment, evaluator: Evaluator, after_first_pairs: Callable[[], None]
) -> str | None:
    """Returns why the experiment is unfinished, if it is. Raises BrokenWorld if its control hardly runs."""

    def check_first_pairs(pairs: Sequence[PairKey]) -> None:
        _require_working_control(experiment, pairs, evaluator)
        after_first_pairs()

    experiment.run_all(check_first_pairs)
    control, outage = experiment.sides[1].name, None
    if experiment.failed_on_both_sides():
        # They may be the two versions' own failures, or an outage that has not ended or only just has.
        outage = breakage_now(control, evaluator)
        if not outage:
            experiment.run_failed_again()
    failed = len(experiment.failed_on_both_sides())
    _require_working_control(experiment, experiment.pairs, evaluator)
    if not outage:
        return None
    return (
        f"the test is unfinished. Both versions failed on {counted(failed, 'test run')}, "
        f"and {named(control)} {outage.rstrip('.')}. "
        "Once that is mended, `evolver certify` runs those again, in the same look."
    )


def is_unspent(experiment: Experiment, error: Exception) -> bool:
    """Says whether a look that this error stopped has shown nothing, and can be taken back."""
    return isinstance(error, BrokenWorld) or len(experiment.missing()) == len(experiment.pairs)


def find_accident(
    test: PairedTest, claim: Claim, evaluator: Evaluator, watch: ConditionsWatch
) -> tuple[str | None, list[str]]:
    """Returns what has spoiled the look, and caveats. An accident can make a gain, and also hide one."""
    caveats = []
    if test.samples and not test.scoring_obstacle:
        collapse = _find_collapse(test.experiment, test.samples.theirs, evaluator, watch)
        if collapse.obstacle:
            return collapse.obstacle, []
        if claim and collapse.caveat:
            caveats.append(collapse.caveat)
    obstacle = test.obstacle(claim)
    if obstacle is None:
        return None, caveats
    if not test.scoring_obstacle and find_drift(test.experiment.sides[1].name, evaluator) == "model":
        watch.note_model_drift()
    return f"{obstacle} {_AGAIN}", caveats


def _require_working_control(experiment: Experiment, pairs: Sequence[PairKey], evaluator: Evaluator) -> None:
    """The control is the version that is compared with: the baseline, or where a saving started."""
    control = experiment.sides[1].name
    journal, before = experiment.sides[1].journal, evaluator.load(control)
    metered = experiment.metered
    what = breakage([journal.runs[task.id, repeat] for task, repeat in pairs], before, metered=metered)
    if what is None:
        return
    if breakage_now(control, evaluator) is None:
        again, tasks = evaluator.aside(control), [task for task, _ in pairs[:_RETRIED_TASKS]]
        evaluator.measure(again, tasks, Policy(score=False, fresh_replies=True))
        if breakage(again.journal.runs.values(), before, metered=metered):
            return  # it works on its search tasks, so these tasks are what it cannot do
        if len(pairs) < len(experiment.pairs):
            return  # that has passed
    experiment.void(pairs)
    raise broken_world(
        named(control).replace("the", "The"),
        what,
        "These runs are not kept, and they cost no look at the test tasks.",
    )


def _find_collapse(
    experiment: Experiment, scores: Sequence[float], evaluator: Evaluator, watch: ConditionsWatch
) -> Collapse:
    """Finds out whether the control's `scores` are far below its own search score, and why."""
    control = experiment.sides[1].name
    record, stored = evaluator.history.record_of(control), evaluator.load(control)
    usual = record.usual_search_score
    if usual is None or record.reopened:
        return Collapse()
    spread = aggregation_of(evaluator, stored).task_spread(stored)
    floor = min(0.0, experiment.failure_score)
    if not is_far_below(scores, usual, spread, floor):
        return Collapse()
    here = f"{named(control)} scores {mean(scores):.3f} here"
    fact = f"{here}, far below its {usual:.3f} on the search tasks"
    changes = changes_between(record.conditions, watch.now(stored.program, earlier=record.conditions))
    if known := [change for change in changes if change.kind != "outside"]:
        return Collapse(caveat=f"Note that {fact}, which it ran before this changed: {describe(known)}.")
    drift = find_drift(control, evaluator)
    if drift == "model":
        watch.note_model_drift()
        return Collapse(f"{fact}, since its model now answers differently. {_AGAIN}")
    tasks = [task for task, repeat in experiment.pairs if repeat == 0][:MORE_TASKS]
    if (
        drift
        or is_far_below(spread, usual, spread, floor)
        or scores_have_moved(experiment.sides[1], tasks, evaluator)
    ):
        return Collapse(
            f"{fact}, as when a service that it uses is down. Once that is mended, {_AGAIN} "
            "If it is to stay so, start again with `evolver init --force`."
        )
    return Collapse(
        caveat=f"Note that {fact}, which it still reaches. So the test tasks are harder, or of another kind."
    )
