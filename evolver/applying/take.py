"""Takes one version's change into a draft. It reads only what a proposer may, since proposers call it."""

from collections.abc import Sequence
from pathlib import Path

from evolver.applying.plan import Conflict, merge_blobs
from evolver.applying.writes import obstacles, read_user_file, write_changes
from evolver.errors import InputError
from evolver.types.base import Frozen
from evolver.types.history import Version
from evolver.vcs.git import Blob, FileChange
from evolver.vcs.lines import is_text, merge_marked
from evolver.workspace.folder import Workspace
from evolver.workspace.programs import own_entries


class Taken(Frozen):
    version: str
    changed: tuple[str, ...]
    conflicts: dict[str, str]
    """By file, what is left to settle."""


def take_change(workspace: Workspace, history: Sequence[Version], row: Version, draft: Path) -> Taken:
    if row.parent is None:
        raise InputError("The baseline has no parent, so it changed nothing.", "Name a later version.")
    before, after = workspace.version_dir(row.parent), workspace.version_dir(row.version)
    old_names, new_names = own_entries(before).keys(), own_entries(after).keys()
    if not any((draft / name).is_file() for name in old_names):
        raise InputError(f"{draft} holds none of the harness's files.", "Name the folder of a copy of them.")
    if any(draft.samefile(workspace.version_dir(one.version)) for one in history):
        raise InputError(f"{draft} is a finished version, which must not change.", "Copy it elsewhere first.")
    if unsettled := [name for name in sorted(new_names) if _has_markers(draft / name)]:
        raise InputError(
            f"{unsettled[0]} still holds a conflict.", "First settle the lines between <<<<<<< and >>>>>>>."
        )
    files, conflicts = {}, {}
    for name in sorted(old_names | new_names):
        base, ours, theirs = (read_user_file(folder / name) for folder in (before, draft, after))
        try:
            merged = merge_blobs(base, ours, theirs)
        except Conflict:
            merged, conflicts[name] = _unsettled(base, ours, theirs, row.version)
        if merged != ours:
            files[draft / name] = FileChange(name, ours, merged)
    blocked = obstacles(files)
    conflicts |= blocked
    write_changes({path: change for path, change in files.items() if change.name not in blocked})
    changed = [change.name for change in files.values() if change.name not in conflicts]
    return Taken(version=row.version, changed=tuple(changed), conflicts=conflicts)


def _has_markers(path: Path) -> bool:
    return path.is_file() and b"<<<<<<< draft" in path.read_bytes().splitlines()


def _unsettled(
    base: Blob | None, ours: Blob | None, theirs: Blob | None, version: str
) -> tuple[Blob | None, str]:
    if ours is None or theirs is None:
        return ours, "one side deletes it and the other changes it, so it is left as the draft has it"
    texts = base.data if base else b"", ours.data, theirs.data
    if not all(map(is_text, texts)):
        return ours, "it is no text, so it is left as the draft has it"
    marked = Blob(merge_marked(*texts, "draft", version), ours.executable)
    return marked, "settle the lines between <<<<<<< and >>>>>>>"
