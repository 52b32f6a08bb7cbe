"""Finds the two sides of a comparison, and gathers the harness's files in each by the same rule."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evolver.errors import InputError
from evolver.initialising.sources import read_harness
from evolver.intake.file_filter import FileFilter
from evolver.intake.harness import HarnessSource
from evolver.intake.imports import import_root, needed_files
from evolver.settings.options import InitOptions
from evolver.vcs.revisions import CommitHistory, Export

WORKING_TREE = "the working tree"


@dataclass(frozen=True)
class Revision:
    name: str
    """As the user typed it."""
    folder: Path
    """What stands for the working folder on this side."""
    commit: str | None = None
    export: Export | None = None

    def lasting(self, path: Path) -> Path:
        """Returns the user's own path for one of this side, which may lie in a temporary export."""
        if self.export and path.is_relative_to(self.export.top):
            return self.export.original(path)
        return path


def open_revision(name: str | None, working: Path, export_to: Path) -> Revision:
    """Opens a git revision, or else a folder. `./NAME` is the folder where a name is both."""
    if name is None:
        return Revision(WORKING_TREE, working)
    try:
        revisions = CommitHistory.around(working, name)
        commit = revisions.resolve(name)
    except InputError:
        if os.path.isdir(name):
            return Revision(name, Path(name).resolve())
        raise
    export = Export(revisions, commit, export_to)
    folder = export_to / working.relative_to(revisions.top)
    with contextlib.suppress(OSError):  # It may be new, and the harness above it.
        folder.mkdir(parents=True)
    return Revision(name, folder, commit, export)


def harness_of(
    side: Revision, working: Path, path: Path, options: InitOptions, leave_out: Sequence[Path]
) -> HarnessSource:
    """Gathers the harness at `path` from the working folder. A folder that lacks it may be the harness."""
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
    if side.export:
        _copy_in_needed(side.export, side.folder, path, options)
    try:
        with contextlib.chdir(side.folder):
            return read_harness(path, options, [*leave_out, *copies])
    except InputError as error:
        hint = f"{error.hint}\nBoth sides are started in the same way, so both need the same entry."
        raise InputError(f"In {side.name}: {error.message}", hint.strip()) from None


class _SeeingBorrowed(FileFilter):
    """Takes an export's links to ignored files for those files."""

    def __init__(self, root: Path, exclude: Sequence[str], export: Export) -> None:
        super().__init__(root, (), exclude)
        self._export = export

    def _link_objection(self, link: Path) -> str | None:
        borrowed = self._export.borrowed
        if link in borrowed or (os.path.isfile(link) and not borrowed.isdisjoint(link.parents)):
            return None
        return super()._link_objection(link)


def _copy_in_needed(export: Export, folder: Path, path: Path, options: InitOptions) -> None:
    """Copies in the ignored files that a harness of one file names, since it takes them in a checkout too."""
    entry = Path(os.path.normpath(folder / path))
    if not entry.is_file():
        return
    export.copy_in(entry)
    entry = entry.parent.resolve() / entry.name
    root = import_root(entry)
    config = folder / options.get("harness_config", entry.with_name("config.json"))
    words = re.findall(r"[\w./-]+", options.get("build", ""))
    scripts = [root / name for word in words for name in (word, word.replace(".", "/") + ".py")]
    file_filter = _SeeingBorrowed(root, options.get("exclude", ()), export)
    export.copy_in(config)
    for start in filter(os.path.isfile, [entry, *scripts]):
        for file in needed_files(start, config if config.is_file() else None, file_filter):
            export.copy_in(file)


def require_entry(side: Revision, harness: HarnessSource, entry: str) -> None:
    if entry and entry not in harness.files:
        raise _lacks(side, entry)


def _lacks(side: Revision, name: str) -> InputError:
    return InputError(
        f"There is no {name} in {side.name}.",
        "Both sides are started in the same way. Compare with a revision that has it, "
        "or name another with --harness and --entry.",
    )
