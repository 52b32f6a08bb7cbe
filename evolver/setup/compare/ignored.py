"""Finds the files that a harness's code names and git ignores."""

import os
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from evolver.run.intake.file_filter import FileFilter
from evolver.run.intake.harness import HarnessSource
from evolver.run.intake.imports import TOO_LARGE, import_root, needed_files
from evolver.settings.options import InitOptions
from evolver.setup.init.own_harness import build_scripts
from evolver.setup.repository import Export

_MOST_FILES = 1000


class _SeeingBorrowed(FileFilter):
    """Takes an export's links to ignored files for those files."""

    def __init__(
        self, root: Path, leave_out: Sequence[Path], exclude: Sequence[str], borrowed: Collection[Path]
    ) -> None:
        super().__init__(root, leave_out, exclude)
        self._borrowed = borrowed

    def _link_objection(self, link: Path) -> str | None:
        is_inside = os.path.isfile(link) and any(folder in self._borrowed for folder in link.parents)
        return None if link in self._borrowed or is_inside else super()._link_objection(link)


class _SeeingIgnored(_SeeingBorrowed):
    """Walks through what git ignores too, and only a little way, since that may be huge."""

    def walk(self, folder: Path) -> Iterator[Path]:
        return islice(self._walk(folder, set(), ()), _MOST_FILES)


def copy_in_needed(export: Export, folder: Path, path: Path, options: InitOptions) -> None:
    """Copies in the ignored files that a harness of one file names, since it takes them in a checkout too."""
    entry = Path(os.path.normpath(folder / path))
    if not entry.is_file():
        return
    export.copy_in(entry)
    entry = entry.parent.resolve() / entry.name
    root = import_root(entry)
    config = folder / options.get("harness_config", entry.with_name("config.json"))
    file_filter = _SeeingBorrowed(root, (), options.get("exclude", ()), export.borrowed)
    export.copy_in(config)
    for start in filter(os.path.isfile, [entry, *build_scripts(root, options)]):
        for file in needed_files(start, config if config.is_file() else None, file_filter):
            export.copy_in(file)


def lacking_paths(
    harness: HarnessSource, options: InitOptions, leave_out: Sequence[Path], borrowed: Collection[Path]
) -> set[Path]:
    """Returns the ignored files and folders that the code names, and the harness does not hold."""
    if harness.entry not in harness.files or options.get("build"):  # A build makes its own.
        return set()
    root, exclude = harness.root, options.get("exclude", ())
    seeing = _SeeingIgnored(root, leave_out, exclude, borrowed)
    named = needed_files(root / harness.entry, harness.files.get("config.json"), seeing)
    named += [root / name for name in seeing.left_out.get(TOO_LARGE, ())]
    lacking = {path for path in named if path.suffix != ".log"}.difference(harness.files.values())
    if not lacking:
        return set()
    present = {*FileFilter(root, (), ()).walk(root), *harness.files.values()}
    held = {step for file in present for step in (file, *file.parents)}
    return {min({path, *path.parents} - held) for path in lacking - held}
