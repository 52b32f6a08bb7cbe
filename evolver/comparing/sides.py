"""Finds the two sides of a comparison, and the harness's files in each."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evolver.errors import InputError
from evolver.initialising.sources import read_harness
from evolver.intake.harness import HarnessSource
from evolver.options import InitOptions
from evolver.vcs.revisions import CommitHistory

WORKING_TREE = "the working tree"


@dataclass(frozen=True)
class Revision:
    name: str
    """As the user typed it."""
    folder: Path
    """What stands for the working folder on this side."""
    commit: str | None = None
    submodules: tuple[Path, ...] = ()


def open_revision(name: str | None, working: Path, export_to: Path) -> Revision:
    """A name that is both means the revision, and `./NAME` the folder."""
    if name is None:
        return Revision(WORKING_TREE, working)
    try:
        revisions = CommitHistory.around(working, name)
        commit = revisions.resolve(name)
    except InputError:
        if os.path.isdir(name):
            return Revision(name, Path(name).resolve())
        raise
    revisions.export(commit, export_to)
    submodules = tuple(export_to / path for path in revisions.submodules(commit))
    folder = export_to / working.relative_to(revisions.top)
    with contextlib.suppress(OSError):  # It may be new, and the harness above it.
        folder.mkdir(parents=True)
    return Revision(name, folder, commit, submodules)


def harness_of(
    side: Revision, working: Path, path: Path, options: InitOptions, leave_out: Sequence[Path]
) -> HarnessSource:
    """`path` starts at the working folder. A folder that lacks it may be the harness itself."""
    if path.is_absolute() and side.folder != working:
        raise InputError(
            f"The harness {path} lies outside {working}, so {side.name} has no copy of it.",
            "Run the command in a folder that holds the harness.",
        )
    if side.commit is None and not (side.folder / path).exists() and side.folder != working:
        path = Path(path.name) if (side.folder / path.name).is_file() else Path()
    if not (side.folder / path).exists():
        raise _lacks(side, str(path))
    copies = [Path(os.path.normpath(side.folder / os.path.relpath(one, working))) for one in leave_out]
    try:
        with contextlib.chdir(side.folder):
            harness = read_harness(path, options, [*leave_out, *copies])
    except InputError as error:
        hint = f"{error.hint}\nBoth sides are started in the same way, so both need the same entry."
        raise InputError(f"In {side.name}: {error.message}", hint.strip()) from None
    is_whole_folder = (side.folder / path).is_dir()
    if inside := [one for one in side.submodules if is_whole_folder and one.is_relative_to(harness.root)]:
        raise InputError(
            f"The harness holds the submodule {inside[0].name}, whose files {side.name} does not have.",
            f"Check {side.name} out in another folder, with its submodules, and compare with that folder.",
        )
    return harness


def require_entry(side: Revision, harness: HarnessSource, entry: str) -> None:
    if entry and entry not in harness.files:
        raise _lacks(side, entry)


def _lacks(side: Revision, name: str) -> InputError:
    return InputError(
        f"There is no {name} in {side.name}.",
        "Both sides are started in the same way. Compare with a revision that has it, "
        "or name another with --harness and --entry.",
    )
