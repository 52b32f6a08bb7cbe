"""Makes the user's edited harness the baseline, and the best version a candidate on top of it."""

from pathlib import Path
from typing import Any

from evolver import state
from evolver.applying.plan import MergeBases, UserPaths, plan_changes
from evolver.applying.writes import UndoStack, obstacles, read_user_file, write_changes
from evolver.state import History
from evolver.types.base import now
from evolver.types.history import BASELINE, SUBMITTED, Authorship, Objective, Version
from evolver.updating.changes import Changes
from evolver.updating.swap_plan import SwapPlan
from evolver.wording import clipped
from evolver.workspace.files import remove, write_atomic
from evolver.workspace.folder import Workspace
from evolver.workspace.journal import Journal
from evolver.workspace.manifest import manifest_file, renamed_manifest
from evolver.workspace.programs import PROPOSAL, lay_files, paths_of, read_program
from evolver.workspace.stored import Candidate, Clash, Plan


def replace_baseline(history: History, staged: Workspace, changes: Changes, plan: SwapPlan) -> Clash | None:
    """Makes the user's harness the baseline, after the newest version. The old one gets a number."""
    workspace, new = history.workspace, History(staged).baseline
    old_name = f"{BASELINE}-{sum(row.verdict == 'baseline' for row in history.rows)}"
    _swap_files(workspace, staged, old_name, plan)
    for record in history.records:
        renamed = record.model_copy(update={"row": _renamed(record.row, old_name)})
        plan.write_outdated(renamed, pooled=new.pooled)
    iteration, (version,) = state.next_round(workspace, history.rows, 1)
    reason = "your edited harness"
    if changes.carried:
        reason = f"your harness, which is {changes.carried[BASELINE]}"
    row = new.row.model_copy(update={"iteration": iteration, "reason": reason})
    record = new.model_copy(update={"sequence": len(history.records), "row": row})
    plan.write(workspace.record_file(BASELINE), record)
    plan.write(workspace.file_of(Plan), workspace.plan().model_copy(update={"round": None}))

    best = history.best.version
    if best == BASELINE:
        return workspace.origin.clash
    if clashes := _add_merge(history, staged, version, iteration + 1, plan):
        base = _renamed(state.lineage(history.rows, best)[0], old_name).version
        return Clash(version=best, base=base, files=tuple(clashes))
    return None


def _swap_files(workspace: Workspace, staged: Workspace, old_name: str, plan: SwapPlan) -> None:
    plan.take(workspace.version_dir(BASELINE), aside=workspace.version_dir(old_name))
    for test in (False, True):
        old, ours = Journal(workspace, BASELINE, test=test), Journal(staged, BASELINE, test=test)
        kept = Journal(workspace, old_name, test=test)
        for file in (ours.file, ours.trace_file):
            if not file.exists():  # only a staged file moves the old one aside
                write_atomic(file, b"")
        plan.take(old.file, aside=kept.file)
        plan.take(old.trace_file, aside=kept.trace_file)
    plan.write(manifest_file(workspace, old_name), renamed_manifest(workspace, BASELINE, old_name))
    plan.take(manifest_file(workspace, BASELINE))


def _add_merge(
    history: History, staged: Workspace, version: str, iteration: int, plan: SwapPlan
) -> list[str]:
    """Adds the merge as a waiting candidate, unless it adds nothing. Returns the files that clash."""
    workspace, harness = history.workspace, staged.version_dir(BASELINE)
    merged = plan.new_path(workspace.version_dir(version))
    clashes = _merge_version(history, history.best.version, harness, merged)
    digest = read_program(merged).digest
    if digest == read_program(harness).digest:
        remove(merged)
        return clashes
    write_atomic(merged / PROPOSAL, _proposal(history).encode(errors="replace"))
    candidate = Candidate(
        version=version,
        parent=BASELINE,
        iteration=iteration,
        started_at=now(),
        proposer=Authorship(name=SUBMITTED, cost_usd=None),
        objective=_objective(history, staged),
        first_digest=digest,
        digest=digest,
    )
    plan.write(workspace.candidate_file(version), candidate)
    return []


def _proposal(history: History) -> str:
    line = state.lineage(history.rows, history.best.version)[1:]
    ideas = " ".join(f"{row.version}: {clipped(row.hypothesis, 200)}" for row in line if row.hypothesis)
    return (
        f"Based on {BASELINE}\n\nThe changes of {history.best.version}, merged onto your harness. {ideas}\n"
    )


def _objective(history: History, staged: Workspace) -> Objective | None:
    """Returns a saving to race for, if that is all that the best version has over the user's harness."""
    objective, harness, scratch = history.best.objective, staged.version_dir(BASELINE), staged.root / "start"
    if objective is None or _merge_version(history, objective.against, harness, scratch):
        return None
    if read_program(scratch).digest != read_program(harness).digest:
        return None
    return objective.model_copy(update={"against": BASELINE})


def _renamed(row: Version, old_name: str) -> Version:
    fields: dict[str, Any] = {
        name: old_name for name in ("version", "parent", "rival") if getattr(row, name) == BASELINE
    }
    if row.objective and row.objective.against == BASELINE:
        fields["objective"] = row.objective.model_copy(update={"against": old_name})
    return row.model_copy(update=fields)


def _merge_version(history: History, version: str, harness: Path, merged: Path) -> list[str]:
    """Merges a version's changes onto the user's harness, in `merged`, or returns the files that clash."""
    workspace = history.workspace
    lay_files(paths_of(read_program(harness)), merged)
    line = [row.version for row in state.lineage(history.rows, version)]
    written = UndoStack(workspace).versions_in_files
    bases = MergeBases([version for version in written if version in line], line)
    plan = plan_changes(workspace, bases, UserPaths(merged.resolve(), {}), read_user_file)
    if clashes := plan.conflicts | obstacles(plan.files):
        return sorted(clashes)
    write_changes(plan.files)
    return []
