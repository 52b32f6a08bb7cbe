"""Explains a baseline that scores 0 nearly everywhere, by trying its outputs on other scorers and fields."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from evolver.errors import InputError
from evolver.project import Project
from evolver.scoring.builtin import exact
from evolver.scoring.table import SUITE, check_tasks, make_scorer
from evolver.types.base import Json
from evolver.types.history import BASELINE
from evolver.types.tasks import Scored, Task
from evolver.wording import counted, show_score

_NEARLY_ALL = 0.9
_HELPS = 0.3
_MOST_TASKS = 200
_FREE_SCORERS = ("numeric", "json", "choice", "exact", "contains", "f1")
"""They call no model. The stricter ones come first."""


def explain_zero_scores(project: Project) -> bool:
    """Whether it has named a flag that would help."""
    evaluator, report = project.evaluator, project.services.report
    name, baseline = evaluator.config.eval.scorer, evaluator.load(BASELINE)
    outcomes = [(task, baseline.outcome(task.id, 0)) for task in evaluator.workspace.tasks("search")]
    scored = [(task, outcome.score) for task, outcome in outcomes if isinstance(outcome, Scored)]
    zeros = sum(score == 0 for _, score in scored)
    if name == SUITE or not scored or zeros < _NEARLY_ALL * len(scored):
        return False
    finding = (
        f"The baseline scores 0 on {zeros:,} of {counted(len(scored), 'search task')}. "
        "That is usually a matter of format, and not of wrong answers."
    )
    tasks = [task for task, _ in scored[:_MOST_TASKS]]
    outputs = evaluator.outputs(baseline, tasks, 0)
    tried = [*_other_scorers(project, tasks, outputs), *_other_fields(tasks, outputs)]
    best = max((score for _, score in tried), default=0.0)
    for flag, score in tried:
        if score >= max(_HELPS, best - 0.1):
            replaced = " in place of --eval" if name is None and flag.startswith("--scorer") else ""
            report.warning(
                f"{finding}\n  With {flag}{replaced}, the same outputs score {show_score(score)}. "
                f"If that is what you mean, run: evolver update {flag}"
            )
            return True
    advice = "--input-field and --expected-field choose other fields"
    if name != "judge":
        advice += ", and --scorer judge accepts other wording"
    report.note(f"{finding}\n  Compare the input, the answer and the output above. {advice}.")
    return False


def _other_scorers(
    project: Project, tasks: Sequence[Task], outputs: Mapping[str, Json]
) -> Iterator[tuple[str, float]]:
    """Only those that `init` would accept for all the tasks."""
    workspace, config, services = project.evaluator.workspace, project.evaluator.config, project.services
    every_task = workspace.all_tasks
    if any(task.expected is None for task in every_task):
        return
    for name in _FREE_SCORERS:
        if name == config.eval.scorer:
            continue
        other = config.model_copy(update={"eval": config.eval.model_copy(update={"scorer": name})})
        try:
            check_tasks(other, every_task)
        except InputError:
            continue
        scorer = make_scorer(
            other, workspace.eval, services.sandbox, services.gateway, services.agents, tasks=every_task
        )
        marks = scorer.score(tasks, outputs).outcomes.values()
        yield f"--scorer {name}", sum(mark.score for mark in marks if isinstance(mark, Scored)) / len(tasks)


def _other_fields(tasks: Sequence[Task], outputs: Mapping[str, Json]) -> Iterator[tuple[str, float]]:
    for field in tasks[0].extra:
        answers = [task.extra.get(field) for task in tasks]
        if len(tasks) > 1 and all(answer == answers[0] for answer in answers):
            continue
        answered = [task for task in tasks if task.extra.get(field) not in (None, "")]
        right = sum(exact(outputs[task.id], task.extra[field])[0] for task in answered)
        yield f"--expected-field {shlex.quote(field)}", right / len(tasks)
