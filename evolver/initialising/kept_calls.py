"""Keeps the model calls that were paid for across `--force` and a refusal, so that `init` replays them."""

import shutil
from pathlib import Path

from evolver.workspace.files import FOLDER, draft_name, remove
from evolver.workspace.folder import Workspace
from evolver.workspace.programs import lay_files

_KEPT = f"{FOLDER}.calls"


def keep_calls(draft: Workspace) -> None:
    """Of a refused `init`, whose folder is about to be removed."""
    if draft.cache_file.exists():
        files = {file.name: file for file in _cache_files(draft, draft.private)}
        lay_files({**files, ".gitignore": draft.root / ".gitignore"}, draft.project / _KEPT)


def inherit_calls(draft: Workspace, earlier: Workspace | None) -> None:
    """Those of a refused `init`, or else of the folder that is being replaced."""
    kept = draft.project / _KEPT
    source = earlier.private if earlier else None
    if kept.is_dir():
        source = kept
    if source and not draft.cache_file.exists():
        for file in _cache_files(draft, source):
            copy = draft.private / draft_name(file.name)
            shutil.copyfile(file, copy)
            copy.rename(draft.private / file.name)
    remove(kept)


def _cache_files(draft: Workspace, folder: Path) -> list[Path]:
    """The database comes after its log, since a copy counts as whole once that is there."""
    return sorted(folder.glob(f"{draft.cache_file.name}*"), reverse=True)
