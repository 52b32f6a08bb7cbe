"""Notices a command that is run in another checkout than the project's, such as a worktree below it."""

import shlex
from pathlib import Path

from evolver.errors import InputError
from evolver.vcs.git import work_tree
from evolver.workspace.folder import Workspace


def other_checkout(workspace: Workspace, start: Path) -> Path | None:
    """Returns the worktree, clone or submodule below the project that holds `start` and not the harness."""
    top = work_tree(start)
    if top is None or workspace.project not in top.parents or top.is_relative_to(workspace.root):
        return None
    root = workspace.origin.harness_root
    if root and workspace.to_user_path(root).resolve().is_relative_to(top):
        return None
    return top


def require_own_checkout(workspace: Workspace, start: Path, otherwise: str) -> None:
    """Stops a command that would read or write the user's files. `otherwise` is its way to act at `start`."""
    if checkout := other_checkout(workspace, start):
        raise InputError(
            f"You are in the git checkout {checkout}, but the project and its files are in "
            f"{workspace.project}. Nothing was changed.",
            f"To work on those files, first run: cd {shlex.quote(str(workspace.project))}\n{otherwise}",
        )
