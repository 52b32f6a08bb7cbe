"""Makes the staged tasks, scorer, baseline and best version the project's own, in one swap."""

from collections.abc import Mapping
from typing import Any

from evolver.builds.store import prune
from evolver.conditions.changes import changes_between
from evolver.errors import InputError
from evolver.initialising.earlier_tasks import earlier_tasks_file
from evolver.project import start_project
from evolver.scoring.agreement import AGREEMENT_FILE
from evolver.search.controls import BrokenWorld
from evolver.state import History
from evolver.types.base import now
from evolver.types.events import Listener
from evolver.updating.changes import Changes
from evolver.updating.measuring import measure
from evolver.updating.new_baseline import replace_baseline
from evolver.updating.staging import stage
from evolver.updating.swap_plan import SwapPlan
from evolver.workspace.files import remove
from evolver.workspace.folder import Workspace
from evolver.workspace.journal import Journal
from evolver.workspace.manifest import SCORER, TASKS, manifest_file
from evolver.workspace.stored import Looks, Observed


def take_in(history: History, changes: Changes, settings: Mapping[str, Any], on_event: Listener) -> float:
    """Measures the changes in a staged copy and swaps that in. Returns the dollars that it paid."""
    waiting = history.workspace.pending()
    if changes.update.harness_changed and waiting:
        first = waiting[0].version
        raise InputError(
            f"{first} waits for its verdict, and was made from your earlier harness.",
            f"`evolver evolve` goes on with it, and `evolver discard {first}` gives it up.",
        )
    staged = stage(history, changes)
    try:
        with start_project(staged, staged.config(settings), on_event) as project:
            measure(project, changes)
            spent = project.services.budget.spent().values()
            needed = project.preparer.needed()
    except (InputError, BrokenWorld) as error:
        remove(staged.root)
        error.hint = f"{error.hint}\nThe project is as it was.".strip()
        raise
    _graft(history, staged, changes)
    if not history.workspace.pending():  # else their verdicts see to it
        prune(history.workspace, needed)
    return sum(usage.paid_usd or 0.0 for usage in spent)


def _graft(history: History, staged: Workspace, changes: Changes) -> None:
    workspace, plan = history.workspace, SwapPlan(history.workspace, staged)
    staged.file_store.mkdir(exist_ok=True)
    for path in (
        workspace.config_file,
        workspace.eval,
        workspace.tasks_file,
        workspace.file_store,
        manifest_file(workspace, SCORER),
        manifest_file(workspace, TASKS),
        earlier_tasks_file(workspace),
        workspace.file_of(Observed),
        workspace.private / AGREEMENT_FILE,
    ):
        plan.take(path)
    origin: dict[str, Any] = {
        "updates": (*staged.origin.updates, changes.update.model_copy(update={"at": now()}))
    }
    if changes.update.harness_changed:
        origin["clash"] = replace_baseline(history, staged, changes, plan)
    else:
        _replace_runs(history, staged, plan)
    plan.write(workspace.origin_file, staged.origin.model_copy(update=origin))
    plan.write(workspace.file_of(Looks), _looks(workspace, staged))
    plan.carry_out()


def _looks(workspace: Workspace, staged: Workspace) -> Looks:
    """Returns the looks, in which a check that has changed counts as not run."""
    looks, before, after = workspace.looks(), workspace.config().checks, staged.config().checks
    certificates = {}
    for version, certificate in looks.certificates.items():
        checks = {name: ok for name, ok in certificate.checks.items() if before.get(name) == after.get(name)}
        certificates[version] = certificate.model_copy(update={"checks": checks})
    doubts = {name: True for name in ("unconfined", "shared_memory") if getattr(staged.looks(), name)}
    return looks.model_copy(update={"certificates": certificates, **doubts})


def _replace_runs(history: History, staged: Workspace, plan: SwapPlan) -> None:
    workspace, measured = history.workspace, History(staged)
    best = measured.record_of(history.best.version)
    is_outdated = staged.origin.revisions != workspace.origin.revisions
    if best.conditions and changes_between(history.record_of(best.row.version).conditions, best.conditions):
        is_outdated = True
    new_records = {record.row.version: record for record in measured.records}
    for record in history.records:
        name = record.row.version
        if name in new_records:
            _take_version(workspace, name, plan)
            plan.write(
                workspace.record_file(name),
                new_records[name].model_copy(update={"sequence": record.sequence}),
            )
        elif is_outdated:
            plan.write_outdated(record, pooled=best.pooled)


def _take_version(workspace: Workspace, name: str, plan: SwapPlan) -> None:
    journal = Journal(workspace, name)
    for path in (workspace.version_dir(name), journal.file, journal.trace_file):
        plan.take(path)
    plan.take(manifest_file(workspace, name))
