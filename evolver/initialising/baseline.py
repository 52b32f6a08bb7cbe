"""Scores the baseline, and refuses a harness or scorer that cannot work before much is paid."""

from collections.abc import Sequence
from functools import partial

from evolver.errors import InputError
from evolver.evaluation.aggregation import aggregation_of
from evolver.evaluation.evaluator import Evaluator, ScorerFault
from evolver.evaluation.loaded import LoadedVersion
from evolver.evaluation.race_order import TRIAL_TASKS
from evolver.evaluation.totals import Totals
from evolver.initialising.advice import resident_suggestion
from evolver.initialising.built_files import build_baseline
from evolver.project import Project
from evolver.reporter import Reporter
from evolver.sandbox.network.wanted import HostsWanted
from evolver.search.checking import check_guards, require_guarded_metrics, run_checks
from evolver.search.decision import Decision
from evolver.search.gateway_advice import refused_token_advice, unmetered_warning
from evolver.search.hosts import SURVEY_TASKS, survey_hosts
from evolver.search.record import record
from evolver.selection.verdicts import provable_sentence
from evolver.types.base import now
from evolver.types.history import BASELINE, CheckResult, Version
from evolver.types.tasks import SEEN, Failed, Task
from evolver.wording import counted, last_line
from evolver.workspace.earlier import set_runs_aside
from evolver.workspace.journal import Journal

_ENOUGH_FAILURES = 20
"""A harness that fails this many tasks in a row, with no success, is taken to be broken."""


def score_baseline(project: Project) -> Version:
    row = Version(version=BASELINE, combined_score=None, parent=None, verdict="baseline", started_at=now())
    evaluator, report = project.evaluator, project.services.report
    build_baseline(project)
    baseline = evaluator.load(BASELINE)
    for warning in evaluator.executor.import_warnings(baseline.program):
        report.warning(warning)
    try:
        conditions = project.conditions.now(baseline.program)
        working_task = _try_first_tasks(baseline, evaluator, report)
        if _replayed_an_old_snapshot(baseline, working_task, project):
            evaluator.scheduler.drop(baseline)
            evaluator.forget(BASELINE)
            set_runs_aside(evaluator.workspace, BASELINE)
            baseline = evaluator.load(BASELINE)
            working_task = _try_first_tasks(baseline, evaluator, report)
        if project.config.eval.scorer:  # a script may give a metric for later tasks only
            require_guarded_metrics(evaluator)
        if suggestion := resident_suggestion(baseline.journal.runs.copy().values()):
            report.note(suggestion)
        evaluator.fit_jobs(Totals(evaluator, baseline).load)
        _measure(baseline, evaluator.race_order(BASELINE, 0).tasks, evaluator)
        aggregation = aggregation_of(evaluator, baseline)
        if not aggregation.is_mean:
            report.note("The scorer's combined_score is no mean of task scores, so there is no racing.")
        aggregation.complete(baseline, SEEN)
        results = _check(project, baseline, working_task)
        if test_tasks := evaluator.workspace.origin.splits["test"]:
            report.note(provable_sentence(test_tasks, aggregation.task_spread(baseline)))
        _warn_of_failures(baseline, report)
        if any(run.unmetered for run in baseline.journal.runs.values()):  # Later tasks may reach more hosts.
            _warn_of_bypass(baseline, evaluator, report)
        project.conditions.note_snapshots()
        conditions = conditions.model_copy(update={"observed": evaluator.workspace.observed()})
        return record(Decision(row, results), conditions, evaluator, project.services)
    except HostsWanted:
        if evaluator.wanted_hosts.wanted:  # Other tasks may want other hosts.
            survey_hosts(baseline, evaluator.race_order(BASELINE, 0).search[:SURVEY_TASKS], evaluator)
        raise
    except ScorerFault as fault:
        raise InputError(f"The scorer does not work on the baseline. {fault.message}") from None


def require_working_scorer(baseline: Journal) -> None:
    """On the baseline, a scorer that trips is the scorer's fault, whichever output it tripped on."""
    for (task, _), mark in baseline.marks.items():
        if isinstance(mark, Failed):
            raise InputError(f"The scorer fails on the baseline's output for task {task}.", mark.error)


def _replayed_an_old_snapshot(baseline: LoadedVersion, task: Task, project: Project) -> bool:
    """Replies from an earlier `init` hold only if one fresh run shows that the model is still theirs."""
    if not any(run.usage and run.usage.replayed for run in baseline.journal.runs.copy().values()):
        return False
    with project.evaluator.trial_of(BASELINE) as fresh:
        project.evaluator.run(fresh, [task])
    moves = project.conditions.note_snapshots()
    for move in moves:
        project.services.report.warning(f"{move}, so the replies of an earlier `init` are not replayed.")
    return bool(moves)


def _try_first_tasks(baseline: LoadedVersion, evaluator: Evaluator, report: Reporter) -> Task:
    """Gives one on which the harness works."""
    order, run = evaluator.race_order(BASELINE, 0).search, evaluator.config.run
    if run.jobs:  # there is nothing to measure first, so the other workers need not idle through the trial
        evaluator.start(baseline, order[: max(1, run.jobs // evaluator.config.eval.repeats)], urgent=False)
    for count in (TRIAL_TASKS, _ENOUGH_FAILURES):
        tried = order[:count]
        _measure(baseline, tried, evaluator)
        working = [task for task in tried if not baseline.journal.runs[task.id, 0].error]
        if working:
            break
    if not working:
        error = baseline.journal.runs[tried[0].id, 0].error
        runs = [baseline.journal.runs[task.id, 0] for task in tried]
        if advice := refused_token_advice(baseline.program, runs, evaluator.gateway):
            error = f"{last_line(error or '')}\n{advice}"
        raise InputError(
            f"The harness failed on each of the {len(tried)} tasks tried.", f"Task {tried[0].id}: {error}"
        )
    if run.gateway:
        _warn_of_bypass(baseline, evaluator, report)
    return working[0]


def _measure(baseline: LoadedVersion, tasks: Sequence[Task], evaluator: Evaluator) -> None:
    splits = evaluator.workspace.origin.splits
    evaluator.measure(baseline, tasks, of=sum(splits[split] for split in SEEN))
    require_working_scorer(baseline.journal)


def _check(project: Project, baseline: LoadedVersion, smoke_task: Task) -> list[CheckResult]:
    require_guarded_metrics(project.evaluator)
    smoke = partial(project.evaluator.error_if_all_fail, baseline, [smoke_task])
    results = run_checks(BASELINE, smoke, project.evaluator, project.checks, project.services)
    if per_task := Totals(project.evaluator, baseline).per_task:
        results += project.checks.after(per_task)
    results += check_guards(baseline, baseline, project.config)
    for result in results:
        if not result.passed:
            project.services.report.warning(
                f"The baseline fails the check {result.name}, which candidates must pass:\n{result.output}"
            )
    return results


def _warn_of_bypass(baseline: LoadedVersion, evaluator: Evaluator, report: Reporter) -> None:
    runs = list(baseline.journal.runs.copy().values())
    if warning := unmetered_warning(baseline.program, runs, evaluator.gateway):
        report.warning(warning)


def _warn_of_failures(baseline: LoadedVersion, report: Reporter) -> None:
    failed = [run for run in baseline.journal.runs.values() if run.error]
    on_search_tasks = [run for run in failed if run.offset is None]
    if on_search_tasks:
        example = on_search_tasks[0]
        report.warning(
            f"{counted(len(failed), 'task run')} failed, such as {example.task}: "
            f"{last_line(example.error or '')}\n"
            "  `evolver traces baseline --failed` shows them."
        )
