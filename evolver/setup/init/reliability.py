"""Checks how far scores can be trusted: whether the harness is noisy, and the judge agrees with people."""

import json
from collections import Counter
from collections.abc import Sequence

from evolver.errors import BudgetSpent, InputError
from evolver.measure.evaluator import Evaluator, ScorerFault, scoring_error
from evolver.measure.loaded import TRIAL_TASKS
from evolver.measure.scoring.agreement import AGREEMENT_FILE, Agreement, judge_settings, save_agreement
from evolver.measure.scoring.builtin import text_of
from evolver.measure.scoring.judge import rubric_of
from evolver.measure.scoring.pairwise import ORDERS, TIE, Matchup
from evolver.measure.scoring.table import scorer_named
from evolver.measure.statistics.race import NOISE_CHECKS, noise_checks
from evolver.measure.totals import evaluation_usd
from evolver.project import Project
from evolver.proof.controls import score_changes
from evolver.types.base import Json
from evolver.types.events import Reporter
from evolver.types.history import BASELINE
from evolver.types.tasks import Scored, Task
from evolver.wording import clipped, counted

MAX_GRADED = 200
PAIRWISE_TRIAL_CALLS = ORDERS * TRIAL_TASKS
_SHOWN = 5
_LOOKED_AT = 20
_WEAK_KAPPA = 0.4
_SCALES = ((0, 1), (-1, 1), (1, 5), (0, 5), (1, 10), (0, 10), (0, 100))


def most_noise_runs(repeats: int, search_tasks: int) -> int:
    return 0 if repeats > 1 else min(NOISE_CHECKS[-1], search_tasks)


def check_noise(project: Project) -> None:
    """Finds out whether the recorded baseline's scores vary between runs. --repeats says that they do."""
    evaluator, history, report = project.evaluator, project.history, project.services.report
    if project.config.eval.repeats > 1:
        return
    baseline, again = evaluator.load(BASELINE), evaluator.aside(BASELINE, replay_scope="noise")
    order = baseline.race_order(1).search
    changes: list[float] = []
    try:
        for count in noise_checks(evaluation_usd(history.workspace, history.rows, 1), len(order)):
            evaluator.measure(again, order[:count])
            changes = score_changes(baseline, again, order[:count])
            if any(changes):
                break
    except (BudgetSpent, ScorerFault):
        report.note("The check for noise could not be finished, so the harness is taken to be steady.")
        return
    moved, tasks = sum(map(bool, changes)), counted(len(changes), "task")
    if not moved:
        report.note(f"The harness looks steady: {tasks} ran again, with the same scores.")
        return
    history.amend(BASELINE, noisy=True)
    report.note(
        f"The harness is noisy: {tasks} ran again, and {moved} scored differently. "
        "Close races and the certificate will repeat tasks, where that costs little."
    )


def try_pairwise_judge(project: Project) -> None:
    """Has a pairwise judge tell a few outputs from those for other tasks.

    The baseline's ties took no call. So this shows that the judge works, and what it costs.
    """
    if not scorer_named(project.config.eval.scorer).is_relative:
        return
    baseline = project.evaluator.load(BASELINE)
    tasks = baseline.race_order(0).search[:_LOOKED_AT]
    outputs = baseline.outputs(tasks)
    matchups = {}
    for task, output in list(outputs.items())[:TRIAL_TASKS]:
        others = (other for other in outputs.values() if other != output)
        matchups[task] = Matchup(output, next(others, ""))
    marks = project.evaluator.score([task for task in tasks if task.id in matchups], matchups)
    scores = [mark.score for mark in marks.outcomes.values() if isinstance(mark, Scored)]
    error = scoring_error(marks)
    if error and not isinstance(error, ScorerFault):
        raise error
    if error and not scores:
        raise InputError("The judge cannot compare two outputs.", f"{error}\nTry another --judge-model.")
    if scores and max(scores) <= TIE:
        project.services.report.warning(
            f"On {counted(len(scores), 'search task')}, the judge did not prefer the baseline's output to "
            "one for another task.\n  If the baseline is any good, try a sharper --rubric or another "
            "--judge-model."
        )


def judge_is_checked(project: Project) -> bool:
    return (project.workspace.private / AGREEMENT_FILE).exists()


def check_judge(project: Project) -> None:
    """Compares the judge with people on search tasks only, since that leads the user to change the rubric."""
    config, workspace, report = project.config, project.history.workspace, project.services.report
    if not scorer_named(config.eval.scorer).grades_by_rubric:
        report.note("No judge was checked against the ratings. That takes --scorer judge.")
        return
    low, high = _scale([task.rating for task in workspace.all_tasks if task.rating is not None])
    middle = (low + high) / 2
    search = project.evaluator.load(BASELINE).race_order(0).search
    rated = [
        _without_itself(task) for task in search if task.logged_output and task.rating not in (None, middle)
    ]
    tasks = [task for task in rated if task.expected is not None or rubric_of(task, config.eval.rubric)]
    grades = _grades(tasks[:MAX_GRADED], project.evaluator, report)
    if not grades:
        report.warning(
            "The judge is unchecked: it graded no rated output.\n  That takes search tasks with a logged "
            "output and a rating, and a --rubric or an expected answer other than that output."
        )
        return
    verdicts = [(grade.score > 0.5, (task.rating or 0) > middle) for task, grade in grades]
    counts = Counter(verdicts)
    agreement = Agreement(
        judge=judge_settings(config),
        both=counts[True, True],
        neither=counts[False, False],
        only_judge=counts[True, False],
        only_people=counts[False, True],
    )
    save_agreement(workspace, agreement)
    differing = [pair for pair, (judge, people) in zip(grades, verdicts, strict=True) if judge != people]
    scale = f"  Good is a rating above {middle:g} on a scale from {low:g} to {high:g}, or a grade above 0.5."
    report.note("\n".join([agreement.sentence(), scale, *_differences(differing)]))
    if agreement.kappa is not None and agreement.kappa < _WEAK_KAPPA:
        report.warning(
            "The judge agrees poorly with people, so a higher score may not mean a better output.\n"
            "  Give `evolver update` a sharper --rubric, or another --judge-model."
        )


def _scale(ratings: Sequence[float]) -> tuple[float, float]:
    """Returns the narrowest usual scale that holds them all."""
    least, most = min(ratings, default=0), max(ratings, default=1)
    return next(((low, high) for low, high in _SCALES if low <= least and most <= high), (least, most))


def _without_itself(task: Task) -> Task:
    """Drops an expected answer that is the rated output itself, against which any judge would pass it."""
    if text_of(task.expected).strip() == (task.logged_output or "").strip():
        return task.model_copy(update={"expected": None})
    return task


def _grades(tasks: Sequence[Task], evaluator: Evaluator, report: Reporter) -> list[tuple[Task, Scored]]:
    marks = evaluator.score(tasks, {task.id: task.logged_output for task in tasks})
    error = scoring_error(marks)
    if error and not isinstance(error, ScorerFault):
        raise error
    grades = [(task, mark) for task in tasks if isinstance(mark := marks.outcomes[task.id], Scored)]
    if len(grades) < len(tasks):
        report.warning(f"The judge gave no grade for {counted(len(tasks) - len(grades), 'rated output')}.")
    return grades


def _differences(differing: Sequence[tuple[Task, Scored]]) -> list[str]:
    lines = []
    for task, grade in differing[:_SHOWN]:
        lines += [
            f"  Task {clipped(task.id)}: people gave {task.rating:g}, the judge {grade.score:g}.",
            f"    input   {_quoted(task.input)}",
            f"    output  {_quoted(task.logged_output)}",
            f"    judge   {_quoted(grade.feedback.get('explanation'))}",
        ]
    if len(differing) > _SHOWN:
        lines.append(f"  They differ on {len(differing) - _SHOWN:,} more.")
    return lines


def _quoted(value: Json) -> str:
    return clipped(json.dumps(value, ensure_ascii=False), 200)
