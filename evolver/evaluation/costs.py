"""What one more task run is likely to cost, by the runs so far."""

from collections.abc import Sequence

from evolver import state
from evolver.config import Config
from evolver.selection.effort import try_allowance
from evolver.types.calls import Usage
from evolver.types.history import PerTask, Version
from evolver.workspace.folder import Workspace


def judging_usd(workspace: Workspace, history: Sequence[Version]) -> float | None:
    """The judge's bill for one task run. None where its price is unknown."""
    total = workspace.spend().roles.get("judge", Usage()).cost_usd
    return None if total is None else total / max(1, sum(row.task_runs for row in history))


def harness_usd(per_task: PerTask | None) -> float:
    """Returns the harness's cost for one task, with an unknown price as nothing."""
    return (per_task.cost_usd or 0.0) if per_task else 0.0


def run_usd(workspace: Workspace, history: Sequence[Version]) -> float:
    """Returns the cost of one task run of the best version, with the judge's share."""
    return harness_usd(state.best(history).per_task) + (judging_usd(workspace, history) or 0.0)


def evaluation_usd(workspace: Workspace, history: Sequence[Version], repeats: int) -> float:
    """Returns the cost of the best version on all search and validation tasks."""
    splits = workspace.origin.splits
    return run_usd(workspace, history) * (splits["search"] + splits["validation"]) * repeats


def certificate_start_up_usd(sides: Sequence[Version]) -> float:
    """Returns the cost of loading resident workers, and of building again if a side fetches something."""
    costs = [row.loading.usage.paid_usd for row in sides if row.loading and row.loading.usage]
    builds = [row.build for row in sides if row.build]
    if any(build.hosts != () for build in builds):
        costs += [build.cost_usd for build in builds]
    return sum(cost or 0.0 for cost in costs)


def try_runs(config: Config, workspace: Workspace, history: Sequence[Version]) -> int:
    """What one proposer may spend on `evolver try`."""
    if config.evolution.try_runs is not None:
        return config.evolution.try_runs
    return try_allowance(workspace.origin.splits["search"] * config.eval.repeats, run_usd(workspace, history))
