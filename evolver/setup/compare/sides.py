"""Finds the two sides of a comparison, gathers the harness in each, and says what else differs there."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from evolver.errors import InputError
from evolver.run.intake.harness import HarnessSource
from evolver.settings.file import NAME
from evolver.settings.options import InitOptions
from evolver.setup.compare.ignored import copy_in_needed, lacking_paths
from evolver.setup.init.inputs import Inputs
from evolver.setup.init.own_harness import read_harness
from evolver.setup.repository import Export, Repository
from evolver.store.folder import Workspace
from evolver.store.programs import digest_path
from evolver.wording import counted, listed


class ComparedSide:
    """A git revision, a folder, or the working tree. `./NAME` is the folder where a name is both."""

    harness: HarnessSource
    lacking: set[Path]
    """What its code names and git ignores. `gather` sets both."""

    def __init__(self, name: str | None, working: Path, export_to: Path, *, sparse: bool = False) -> None:
        self.name = "the working tree" if name is None else name
        self.folder = self._working = working
        """What stands for the working folder on this side."""
        self.commit: str | None = None
        self.export: Export | None = None
        self.read_files: dict[str, Path] = {}
        """Its own files of the `--read` paths that differ, by their names beside the harness's."""
        self.variables: dict[str, str] = {}
        """Its own values of the `.env` variables that differ."""
        if name is None:
            return
        try:
            repository = Repository(working, name)
            self.commit = repository.resolve(name)
        except InputError:
            if not os.path.isdir(name):
                raise
            self.folder = Path(name).resolve()
            return
        self.export = Export(repository, self.commit, export_to, sparse=sparse)
        self.folder = export_to / working.relative_to(repository.top)
        with contextlib.suppress(OSError):  # It may be new, and the harness above it.
            self.folder.mkdir(parents=True)

    @property
    def files(self) -> dict[str, Path]:
        return self.read_files | self.harness.files

    @property
    def entry_folder(self) -> Path:
        return (self.harness.root / (self.harness.entry or "entry")).parent

    def lasting(self, path: Path) -> Path:
        """Returns the user's own path for one of this side, which may lie in a temporary export."""
        if self.export and path.is_relative_to(self.export.top):
            return self.export.original(path)
        return path

    def gather(self, path: Path, options: InitOptions, leave_out: Sequence[Path]) -> None:
        """Gathers the harness at `path` from the working folder. A folder without it may be the harness."""
        folder, working = self.folder, self._working
        if path.is_absolute() and folder != working:
            raise InputError(
                f"The harness {path} lies outside {working}, so {self.name} has no copy of it.",
                "Run the command in a folder that holds the harness.",
            )
        if self.commit is None and not (folder / path).exists() and folder != working:
            path = Path(path.name) if (folder / path.name).is_file() else Path()
        if not (folder / path).exists():
            raise self.lacks(str(path))
        copies = [Path(os.path.normpath(folder / os.path.relpath(one, working))) for one in leave_out]
        if self.export:
            copy_in_needed(self.export, folder, path, options)
        try:
            with contextlib.chdir(folder):
                self.harness = read_harness(path, options, [*leave_out, *copies])
        except InputError as error:
            hint = f"{error.hint}\nBoth sides are started in the same way, so both need the same entry."
            raise InputError(f"In {self.name}: {error.message}", hint.strip()) from None
        borrowed = self.export.borrowed if self.export else ()
        self.lacking = lacking_paths(self.harness, options, [*leave_out, *copies], borrowed)

    def lacks(self, file: str) -> InputError:
        return InputError(
            f"There is no {file} in {self.name}.",
            "Both sides are started in the same way. Compare with a revision that has it, "
            "or name another with --harness and --entry.",
        )


def history_caveats(base: ComparedSide, head: ComparedSide, working: Path) -> list[str]:
    if base.commit is None or (head.commit is None and head.folder != working):
        return []
    revisions = Repository(working)
    tip = head.commit or revisions.commit_of("HEAD")
    if tip is None:
        return []
    caveats = []
    if revisions.count_between(base.commit, tip, marked=True):
        caveats.append(
            "evolver made this change, and these tasks shaped it, so they flatter it. "
            "Go by its certificate, in the commit's message."
        )
    if behind := revisions.count_between(tip, base.commit):
        caveats.append(
            f"{base.name} has {counted(behind, 'commit')} that {head.name} lacks, "
            "so the difference may come from there."
        )
    return caveats


def scoring_caveats(sides: Sequence[ComparedSide], inputs: Inputs, workspace: Workspace) -> list[str]:
    """Returns a caveat where a side's tasks, scorer or settings are not the working folder's."""
    origin = inputs.origin
    scorer = [workspace.from_user_path(path) for path in inputs.own_scorer_files.values()]
    paths = dict.fromkeys([*origin.answer_paths, *(one.path for one in origin.scorer_imports), *scorer, NAME])
    changed = [path for path in paths if any(_differs(side, path, workspace.project) for side in sides)]
    if not changed:
        return []
    return [
        f"The change also touches {listed(changed, 4)}. Both sides got the working "
        "folder's tasks, scorer and settings, so check that those do not favour one."
    ]


def _differs(side: ComparedSide, path: str, working: Path) -> bool:
    own, theirs = working / path, side.folder / path
    if own == theirs or not own.exists():
        return False
    if not theirs.exists():  # A folder need not hold them, nor a commit what git ignores.
        return side.commit is not None and not Repository(working).ignores(own)
    if own.is_file() and theirs.is_file():
        return own.read_bytes().splitlines() != theirs.read_bytes().splitlines()
    return digest_path(own) != digest_path(theirs)
