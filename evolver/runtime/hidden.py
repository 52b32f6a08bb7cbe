"""The paths of a project that no confined process may read."""

from pathlib import Path

from evolver.assets import asset
from evolver.vcs.git import git_dirs, work_tree
from evolver.workspace.files import FOLDER
from evolver.workspace.folder import Workspace


def hidden_paths(workspace: Workspace) -> list[Path]:
    """All that holds answers or keys."""
    origin, project = workspace.origin, workspace.project
    users_files = [workspace.to_user_path(path) for path in (*origin.answer_paths, *origin.env_files)]
    folders = [*_own_folders(workspace), *(path.parent for path in users_files)]
    git_histories = {history for folder in set(folders) for history in git_dirs(folder)}
    hidden = [*users_files, *sorted(git_histories), workspace.root, workspace.private]
    hidden += project.glob(f"{FOLDER}*")
    hidden += project.glob("evolver-report.*")
    # The demo's answers lie inside evolver's own install.
    if not project.is_relative_to(asset("examples")):
        hidden.append(asset("examples"))
    return hidden


def source_folders(workspace: Workspace) -> list[Path]:
    """The project, the harness's own folder and their repositories: the user's, wherever they lie."""
    folders = _own_folders(workspace)
    return [*folders, *filter(None, map(work_tree, folders))]


def _own_folders(workspace: Workspace) -> list[Path]:
    return [workspace.project, workspace.to_user_path(workspace.origin.harness_root or "")]
