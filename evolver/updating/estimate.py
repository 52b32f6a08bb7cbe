"""Says how many task runs and dollars an update will take, before any is spent."""

from evolver.conditions.certificates import changes_since
from evolver.conditions.changes import only_scorer
from evolver.evaluation.costs import judging_usd
from evolver.scoring.table import asks_judge
from evolver.state import History
from evolver.types.calls import add_costs
from evolver.types.history import BASELINE
from evolver.types.tasks import SEEN
from evolver.updating.changes import Changes
from evolver.updating.staging import keeps_scores, lasting_runs
from evolver.workspace.journal import TaskRun


def estimate(history: History, changes: Changes) -> tuple[int, float | None]:
    """The most task runs, and the dollars for those and the judge. None where a price is unknown."""
    inputs = changes.inputs
    in_full = sum(inputs.origin.splits[split] for split in SEEN) * inputs.config.eval.repeats
    versions = list(changes.carried.values()) or list(dict.fromkeys([BASELINE, history.best.version]))
    task_runs, to_judge = 0, 0
    costs: list[float | None] = []
    for version in versions:
        kept = _kept_runs(history, version, changes)
        runs = max(0, in_full - len(kept))
        task_runs += runs
        to_judge += in_full
        if keeps_scores(changes):
            to_judge -= sum(run.task in changes.tasks.same_scores for run in kept)
        if runs:
            per_task = history.record_of(version).row.per_task
            each = per_task.cost_usd if per_task else None
            costs.append(None if each is None else runs * each)
    if to_judge and asks_judge(inputs.config.eval.scorer, inputs.tasks):
        each = judging_usd(history.workspace, history.rows)
        costs.append(to_judge * each if each else None)
    return task_runs, add_costs(costs)


def _kept_runs(history: History, version: str, changes: Changes) -> list[TaskRun]:
    workspace = history.workspace
    if not changes.carried or workspace.config().harness != changes.inputs.config.harness:
        return []
    if not only_scorer(changes_since(history.record_of(version).conditions, workspace)):
        return []
    return lasting_runs(history, version, changes)
