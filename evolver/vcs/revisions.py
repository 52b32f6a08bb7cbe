"""Reads earlier commits and lays them out, and touches neither the working tree nor the index."""

import os
import shutil
from pathlib import Path

from evolver.errors import InputError
from evolver.vcs.branch import SUBMODULE, Repository
from evolver.vcs.git import ignored_paths, is_repository, work_tree
from evolver.wording import clipped
from evolver.workspace.programs import MAX_BYTES

TRAILER = "Evolver-Version"
"""Marks the commit of `apply --branch`."""


class CommitHistory(Repository):
    @classmethod
    def around(cls, folder: Path, wanted: str) -> "CommitHistory":
        if not (work_tree(folder) and shutil.which("git")):
            cause = "git is not installed" if work_tree(folder) else f"{folder} is in no git repository"
            raise InputError(
                f"{clipped(wanted)} is no folder, and {cause}.", "Name two folders: evolver compare OLD NEW"
            )
        return cls(folder)

    def resolve(self, name: str) -> str:
        if not name.startswith("-") and "\0" not in name and (commit := self.commit_of(name)):
            return commit
        if ".." in name.strip("./"):
            raise InputError(f"{clipped(name)} is a range.", "Name its two ends: evolver compare BASE HEAD")
        if not self.commit_of("HEAD"):
            raise InputError(f"{self.top} has no commit yet.", "Commit your files, or name two folders.")
        if self._word("rev-parse", "--is-shallow-repository") == "true":
            raise InputError(
                f"This is a shallow clone, and it does not have {clipped(name)}.",
                "In a GitHub workflow, give actions/checkout `fetch-depth: 0`. Elsewhere, run:\n"
                "git remote set-branches origin '*' && git fetch --unshallow",
            )
        branches = self._word(
            "for-each-ref", "--count=8", "--sort=-committerdate", "--format=%(refname:short)"
        )
        raise InputError(
            f"{clipped(name)} is neither a folder nor a revision of {self.top}.",
            f"Check its name, or run `git fetch`. The latest are: {', '.join(branches.split()) or 'none'}.",
        )

    def check_out(self, commit: str, folder: Path) -> None:
        """Writes a commit's files into a new repository, which has their index and ignores all else."""
        index = {"GIT_INDEX_FILE": f"{folder}/.git/index"}
        (folder / ".git/info").mkdir(parents=True)
        (folder / ".git/info/exclude").write_text("*\n")
        hashes = self._word("rev-parse", "--show-object-format")
        self._run("init", "--template=", f"--object-format={hashes}", GIT_DIR=f"{folder}/.git")
        self._run(
            "-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "read-tree", commit, **index
        )
        self._run("checkout-index", "--all", f"--prefix={folder}/", **index)

    def count_between(self, old: str, new: str, *, marked: bool = False) -> int:
        """Counts the commits that `new` has and `old` lacks. With `marked`, only those that evolver made."""
        only = [f"--grep=^ *{TRAILER}: "] if marked else []
        return int(self._word("rev-list", "--count", *only, f"{old}..{new}"))


class Export:
    """A commit's files and submodules in `top`, with an index that says which of them git holds.

    What the user's checkout ignores belongs to no commit, so it is borrowed from there. It may be huge, so
    it is a link until `copy_in` is asked for it. Nothing is ever written through such a link.
    """

    def __init__(self, repository: CommitHistory, commit: str, top: Path) -> None:
        self.top = top
        self.borrowed: set[Path] = set()
        self.missing: list[Path] = []
        """The submodules whose commit is not at hand, and is not the working tree's either."""
        self._checkout = repository.top
        self._links: list[Path] = []
        self._write(repository, commit, top)
        for link in list(self._links):
            self.copy_in(link)

    def original(self, path: Path) -> Path:
        """Returns the same place in the user's checkout."""
        return self._checkout / path.relative_to(self.top)

    def copy_in(self, file: Path) -> None:
        """Replaces a borrowed file, or the one that a link leads to, with a copy."""
        if not os.path.isfile(file) or not os.access(file, os.R_OK) or file.stat().st_size > MAX_BYTES:
            return
        self._own(file)
        real = file.resolve()
        if real.is_relative_to(self._checkout) and not real.is_relative_to(self.top):
            self._own(self.top / real.relative_to(self._checkout))

    def _write(self, repository: CommitHistory, commit: str, folder: Path) -> None:
        repository.check_out(commit, folder)
        for name, (mode, digest) in repository.entries(commit).items():
            path = folder / name
            if path.is_symlink():
                self._link(path, path.readlink())
            elif mode == SUBMODULE:
                original = self.original(path)
                if not is_repository(original):
                    if repository.entries("HEAD").get(name) != (mode, digest):
                        self.missing.append(path)
                elif CommitHistory(original).commit_of(digest):
                    self._write(CommitHistory(original), digest, path)
                else:
                    self.missing.append(path)
        for ignored in sorted(ignored_paths(repository.top) or ()):
            path = folder / ignored.relative_to(repository.top)
            above = [parent for parent in path.parents if folder in parent.parents]
            if not any(parent.is_symlink() or parent.is_file() for parent in above):
                path.parent.mkdir(parents=True, exist_ok=True)
                self._borrow(path)

    def _borrow(self, path: Path) -> None:
        """Fills in what the commit lacks at `path`."""
        original = self.original(path)
        if os.path.lexists(path):
            if all(folder.is_dir() and not folder.is_symlink() for folder in (path, original)):
                for entry in original.iterdir():
                    self._borrow(path / entry.name)
        elif original.is_symlink():
            self._link(path, original.readlink())
        else:
            path.symlink_to(original)
            self.borrowed.add(path)

    def _link(self, path: Path, target: Path) -> None:
        """Makes a link that leads where it does in the checkout, or to the export's own of that place."""
        reached = Path(os.path.normpath(self.original(path).parent / target))
        if not reached.is_relative_to(self._checkout):
            target = reached
        elif not Path(os.path.normpath(path.parent / target)).is_relative_to(self.top):
            target = self.top / reached.relative_to(self._checkout)
        path.unlink(missing_ok=True)
        path.symlink_to(target)
        self._links.append(path)

    def _own(self, file: Path) -> None:
        for step in reversed((file, *file.parents)):
            if step not in self.borrowed:
                continue
            self.borrowed.remove(step)
            step.unlink()
            if step == file:
                shutil.copy(self.original(step), step)
            else:
                step.mkdir()
                self._borrow(step)
