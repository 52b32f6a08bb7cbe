"""Runs a finished version again on a few tasks, to see whether the world around it is as it was."""

from collections.abc import Collection, Sequence
from typing import Literal

from evolver.errors import OutsideError
from evolver.evaluation.evaluator import Evaluator, Policy
from evolver.evaluation.loaded import LoadedVersion
from evolver.selection.intervals import differences
from evolver.selection.race import lead
from evolver.state import History
from evolver.types.tasks import Task
from evolver.wording import last_line
from evolver.workspace.earlier import set_runs_aside
from evolver.workspace.journal import TaskRun

FIRST_TASKS = 12
MORE_TASKS = 36
_WORKING_TASKS = 4
_NEARLY_ALL = 0.9
_CLEAR_LEAD = 2.2
"""Five tasks that all moved one way. A noisy harness gets that far by chance once in thirty times."""


class BrokenWorld(OutsideError):
    """A version that used to work no longer does."""


def breakage(runs: Collection[TaskRun], stored: LoadedVersion, *, metered: bool) -> str | None:
    """Returns what is wrong with nearly all of these runs, and was not with the version's stored ones."""
    before = _stored_runs(stored)
    if not runs or not before:
        return None
    errors = [run.error for run in runs if run.error is not None]
    if (
        len(errors) >= _NEARLY_ALL * len(runs)
        and sum(run.error is not None for run in before) < len(before) / 2
    ):
        return f"crashes on nearly every task, which it did not before: {last_line(errors[0])}"
    always_answered = metered and sum(map(_got_a_reply, before)) >= _NEARLY_ALL * len(before)
    if always_answered and not any(map(_got_a_reply, runs)):
        return "gets no reply from its model, which it did before"
    return None


def broken_world(name: str, what: str, kept: str) -> BrokenWorld:
    return BrokenWorld(
        f"{name} {what.rstrip('.')}.",
        f"{kept} Check that its keys are set in this terminal, and that the services it uses are up.",
    )


def breakage_now(name: str, evaluator: Evaluator, *, replay: bool = False) -> str | None:
    """Tries the version on search tasks that it did not fail."""
    stored = evaluator.load(name)
    tasks = [
        task
        for task in _stored_tasks(stored, evaluator.history)
        if not stored.journal_of(task.id, 0).runs[task.id, 0].error
    ]
    again = evaluator.aside(name)
    evaluator.measure(again, tasks[:_WORKING_TASKS], Policy(score=False, fresh_replies=not replay))
    runs = list(again.journal.runs.values())
    if tasks and all(run.error is not None for run in runs):
        return f"crashes on tasks that it ran before: {last_line(runs[0].error or '')}"
    return breakage(runs, stored, metered=evaluator.config.run.gateway)


def stop_if_the_world_is_broken(crashed: LoadedVersion, evaluator: Evaluator) -> None:
    """A candidate's crashes are not held against it where the best version now crashes too."""
    best = evaluator.history.best.version
    if what := breakage_now(best, evaluator, replay=True):
        evaluator.forget(crashed.name)
        set_runs_aside(evaluator.workspace, crashed.name)
        raise broken_world(
            best, what, f"So the crashes of {crashed.name} do not count, and it waits for its verdict."
        )


def find_drift(name: str, evaluator: Evaluator) -> Literal["model", "outside"] | None:
    """Returns what has moved its scores on search tasks, if anything: the model, or something outside."""
    stored = evaluator.load(name)
    tasks = _stored_tasks(stored, evaluator.history)[:MORE_TASKS]
    if not scores_have_moved(stored, tasks, evaluator):
        return None
    asks_a_model = any(run.usage for run in _stored_runs(stored))
    if asks_a_model and not scores_have_moved(stored, tasks, evaluator, replay=True):
        return "model"
    return "outside"


def scores_have_moved(
    stored: LoadedVersion, tasks: Sequence[Task], evaluator: Evaluator, *, replay: bool = False
) -> bool:
    """Runs the first few of these tasks again, and the rest too if any of those differs."""
    again = evaluator.aside(stored.name)
    for some in (tasks[:FIRST_TASKS], tasks):
        evaluator.measure(again, some, Policy(fresh_replies=not replay))
        moved = score_changes(stored, again, some)
        if not any(moved):
            return False
    return abs(lead(differences(moved, [0.0] * len(moved)))) >= min(_CLEAR_LEAD, (len(moved) / 2) ** 0.5)


def score_changes(stored: LoadedVersion, again: LoadedVersion, tasks: Sequence[Task]) -> list[float]:
    """Returns each task's change of score. Where tasks have no scores, any other output counts as a loss."""
    old, new = stored.scores(), again.scores()
    if shared := [task.id for task in tasks if task.id in old and task.id in new]:
        return list(differences([new[task] for task in shared], [old[task] for task in shared]))
    old_outputs, new_outputs = stored.outputs(tasks), again.outputs(tasks)
    return [-float(old_outputs.get(task.id) != new_outputs.get(task.id)) for task in tasks]


def _stored_tasks(version: LoadedVersion, history: History) -> list[Task]:
    """Returns its search tasks, with good and bad ones in their true proportion from the start."""
    order = version.race_order(history.find(version.name).iteration + 1).search
    return [task for task in order if (task.id, 0) in version.journal_of(task.id, 0).runs]


def _stored_runs(version: LoadedVersion) -> list[TaskRun]:
    return list((version.sealed or version.journal).runs.values())


def _got_a_reply(run: TaskRun) -> bool:
    return run.usage is not None and run.usage.tokens > 0
