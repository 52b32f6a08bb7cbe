"""The figures, the verdict and the caveats of a finished comparison."""

from collections.abc import Sequence

from evolver.comparing.setup import Setup
from evolver.errors import OutsideError
from evolver.evaluation.aggregation import aggregation_of
from evolver.evaluation.connections import new_hosts
from evolver.evaluation.constant import constant_output_caveat
from evolver.evaluation.evaluator import Evaluator
from evolver.evaluation.experiment import Experiment
from evolver.evaluation.metrics import metric_means
from evolver.evaluation.samples import PairedSamples
from evolver.evaluation.totals import Totals
from evolver.project import Project
from evolver.reports.flips import Flip
from evolver.search import doubts
from evolver.search.checking import check_guards
from evolver.selection.comparison import ALPHA, Outcome, comparison_verdict
from evolver.selection.intervals import differences, paired_delta
from evolver.types.calls import Usage
from evolver.types.comparison import Comparison, FlippedTask
from evolver.types.history import CheckResult
from evolver.types.tasks import SEEN
from evolver.wording import clipped, counted, last_line
from evolver.workspace.journal import mean


def comparison_of(
    experiment: Experiment, project: Project, setup: Setup, flips: Sequence[Flip], within: float | None
) -> Comparison:
    evaluator, (head, base) = project.evaluator, experiment.sides
    paired = aggregation_of(evaluator, head, base).pair(head, base, SEEN)
    if paired is None:
        raise OutsideError("The scorer gave no score for these outputs.", "Check that it works on them.")
    ours, theirs = (side.scores(evaluator.failure_score) for side in experiment.sides)
    shared = sorted(ours.keys() & theirs.keys())
    apart = differences([ours[task] for task in shared], [theirs[task] for task in shared])
    guards = check_guards(head, base, project.config)
    verdict, why = _verdict(experiment, paired, guards, within, evaluator)
    our_totals, their_totals = (Totals(evaluator, side) for side in experiment.sides)
    spent = Usage.total(project.services.budget.spent().values())
    search = {task.id for task in setup.search}
    return Comparison(
        verdict=verdict,
        statement=why,
        base=setup.base.name,
        head=setup.head.name,
        base_score=mean(paired.theirs),
        score=mean(paired.ours),
        delta=paired_delta(paired.ours, paired.theirs, ALPHA, paired.clusters, paired.heaviest),
        tasks=len(shared) or len(setup.workspace.all_tasks),
        won=int((apart > 0).sum()),
        lost=int((apart < 0).sum()),
        caveats=(*setup.caveats, *_caveats(experiment, paired, verdict, evaluator)),
        flipped=tuple(map(_flipped, flips)),
        failures=our_totals.failures,
        base_failures=their_totals.failures,
        per_task=our_totals.per_task,
        base_per_task=their_totals.per_task,
        metrics=metric_means(head.journal, project.config.guards, named_by=search),
        base_metrics=metric_means(base.journal, project.config.guards, named_by=search),
        guards={guard.name: guard.passed for guard in guards},
        paid_calls=spent.calls - spent.replayed,
        paid_usd=spent.paid_usd,
    )


def _verdict(
    experiment: Experiment,
    paired: PairedSamples,
    guards: Sequence[CheckResult],
    within: float | None,
    evaluator: Evaluator,
) -> tuple[Outcome, str]:
    if _same_outputs(experiment, evaluator):
        return "same", "Every output is the same."
    if failed := [guard for guard in guards if not guard.passed]:
        return "worse", f"The guard on {clipped(failed[0].name)} fails: {last_line(failed[0].output)}"
    verdict = comparison_verdict(
        paired.ours,
        paired.theirs,
        within,
        paired.clusters,
        failure_score=evaluator.failure_score,
        heaviest=paired.heaviest,
        by_task=paired.by_task,
    )
    if verdict == "better" and doubts.is_one_stretch(experiment, evaluator.failure_score):
        return "unclear", "The whole gain comes from one stretch of the run, as when a service is down."
    if verdict == "same":
        return verdict, f"The scores are shown to lie within {within:g} of each other."
    if verdict == "unclear":
        return verdict, "Outputs differ, and these tasks cannot tell the scores apart."
    return verdict, f"The {'gain' if verdict == 'better' else 'loss'} is larger than chance explains."


def _same_outputs(experiment: Experiment, evaluator: Evaluator) -> bool:
    tasks = evaluator.workspace.all_tasks
    for repeat in range(experiment.repeats):
        ours, theirs = (evaluator.outputs(side, tasks, repeat) for side in experiment.sides)
        if repr(ours) != repr(theirs):  # to Python, 1 equals True
            return False
    return True


def _caveats(
    experiment: Experiment, paired: PairedSamples, verdict: Outcome, evaluator: Evaluator
) -> list[str]:
    head, base = experiment.sides
    tasks, caveats = evaluator.workspace.all_tasks, []
    if not evaluator.executor.confined:
        caveats.append("Both sides ran unconfined, so nothing kept them from the answers.")
    ours, theirs = (Totals(evaluator, side) for side in experiment.sides)
    if ours.failures or theirs.failures:
        caveats.append(
            f"{counted(ours.failures, 'run')} failed after the change, and {theirs.failures:,} before it. "
            "They count at the failure score."
        )
    if declined := {task for side in experiment.sides for task, _ in side.journal.declined}:
        caveats.append(
            f"The scorer gave no score on {counted(len(declined), 'task')}, so those are left out."
        )
    if hosts := new_hosts(ours.runs, theirs.runs):
        caveats.append(f"After the change, the harness contacts {counted(len(hosts), 'new host')}.")
    if verdict == "better":
        caveats += doubts.skew(paired, 1, evaluator.failure_score).caveats
        outputs = (evaluator.outputs(side, tasks, 0) for side in (head, base))
        caveats += filter(None, [constant_output_caveat(*outputs)])
    return caveats


def _flipped(flip: Flip) -> FlippedTask:
    return FlippedTask(
        id=flip.id,
        input=clipped(flip.input, 300),
        base_output=clipped(flip.before.brief, 300),
        output=clipped(flip.after.brief, 300),
        base_score=flip.before.score,
        score=flip.after.score,
    )
