"""Reads earlier commits, and touches neither the working tree nor the index."""

import shutil
from pathlib import Path

from evolver.errors import InputError
from evolver.vcs.branch import Repository
from evolver.vcs.git import work_tree
from evolver.wording import clipped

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
