"""Merges a version's changes onto the user's edited harness."""

from pathlib import Path

from evolver import state
from evolver.applying.plan import MergeBases, UserPaths, plan_changes
from evolver.applying.writes import UndoStack, obstacles, read_user_file, write_changes
from evolver.state import History
from evolver.workspace.programs import lay_files, paths_of, read_program


def merge_version(history: History, version: str, harness: Path, merged: Path) -> list[str]:
    """Lays out the result in `merged`. Gives the files that clash, and then it holds only the harness."""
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
