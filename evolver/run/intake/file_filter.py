"""Walks the user's folder and sorts its files into those that a version takes and those left out."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING

from evolver.store.git import globs, ignored_paths, is_linked_worktree, is_repository
from evolver.store.programs import RESERVED
from evolver.wording import listed

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

REPORT_MARK = b"<!-- evolver report -->"
_PAIR_ID = re.compile(rb"\br[0-9a-f]{6}-\d+\b")
_SHEET_ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx")
_CELLS = ("xl/sharedStrings.xml", "xl/worksheets/sheet1.xml")
_HEAD_BYTES = 1 << 16

_NOT_WORTH_A_NOTE = (
    *(".git", ".hg", ".svn", ".harness-evolver*", ".DS_Store", "__pycache__", "*.pyc", ".*_cache"),
    *(".cache", ".hypothesis", ".ipynb_checkpoints", "*.egg-info", ".tox", ".nox", ".*.evolver-new"),
    *("evolver.toml", "~$*", ".~lock.*#"),  # the last two stand beside an open spreadsheet
)
_ENV_FILES = (".env", ".env.*", "*.env")
_SECRETS = (
    *(*_ENV_FILES, ".envrc", ".netrc", ".npmrc", ".pypirc", ".git-credentials", ".aws", ".ssh"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "id_rsa", "id_ecdsa", "id_ed25519", "service[-_]account*.json"),
    *("credentials.json", ".credentials.json", "secrets.json", "secrets.toml", "secrets.y*ml", ".secrets"),
)
_BLANK_FORMS = (".example", ".sample", ".template")


class FileFilter:
    """Decides which paths below `root` a version may hold, and remembers why the others stay out."""

    def __init__(self, root: Path, leave_out: Sequence[Path], exclude: Sequence[str]) -> None:
        self.root = root
        self.left_out: dict[str, set[str]] = {}
        self._answers = {path.resolve() for path in leave_out}
        self._exclude = globs(exclude, "--exclude") if exclude else None

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def drop(self, path: Path, reason: str) -> None:
        if reason:
            self.left_out.setdefault(reason, set()).add(_git_name(path, self.root))

    def keep_only(self, wanted: set[str], files: dict[str, Path], reason: str) -> None:
        """Takes all others out of `files`."""
        for name in files.keys() - wanted:
            self.drop(files.pop(name), reason)

    def notes(self) -> list[str]:
        return [f"Left out ({why}): {listed(sorted(names))}" for why, names in sorted(self.left_out.items())]

    def admits(self, path: Path) -> bool:
        """Says whether the path and every folder on the way to it may be taken."""
        for step in reversed((path, *path.parents)):
            if self.root in step.parents and (reason := self._objection(step)) is not None:
                self.drop(step, reason)
                return False
        return True

    def walk(self, folder: Path) -> Iterator[Path]:
        """Yields the files below `folder` that may be taken and that git does not ignore."""
        return self._walk(folder, ignored_paths(folder), ())

    def _walk(
        self, folder: Path, ignored: set[Path] | None, rules: Sequence[tuple[Path, "GitIgnoreSpec"]]
    ) -> Iterator[Path]:
        gitignore = folder / ".gitignore"
        if ignored is None and gitignore.is_file():
            lines = gitignore.read_text(encoding="utf-8-sig", errors="replace").splitlines()
            rules = [(folder, globs(lines, str(gitignore))), *rules]
        for path in sorted(folder.iterdir()):
            reason = self._objection(path)
            if reason is None and (_matched(path, rules) if ignored is None else path in ignored):
                reason = "ignored by git"
            if reason is not None:
                self.drop(path, reason)
            elif not path.is_dir():
                yield path
            elif is_repository(path):
                yield from self.walk(path)
            else:
                yield from self._walk(path, ignored, rules)

    def _objection(self, path: Path) -> str | None:
        """Says why an entry stays out: None for no reason, and "" for one that is not worth a note."""
        if any(fnmatch(path.name, pattern) for pattern in _NOT_WORTH_A_NOTE):
            return ""
        if path in self._answers:
            return "the tasks and the scorer"
        if _holds_secrets(path, _SECRETS):
            return "secrets"
        if path.name == "node_modules" or any(os.path.exists(path / n) for n in ("pyvenv.cfg", "conda-meta")):
            return "installed packages, which the harness uses where they are"
        if is_linked_worktree(path):
            return "other git worktrees"
        if path.parent == self.root and path.name in RESERVED:
            return "names that evolver reserves for its records"
        if self._exclude and self._exclude.match_file(_git_name(path, self.root)):
            return "--exclude"
        if path.is_symlink():
            return self._link_objection(path)
        if not (path.is_file() or path.is_dir()) or not os.access(path, os.R_OK):
            return "not readable as files"
        if is_review_sheet(path):
            return "a review's pairs"
        return "evolver's reports" if _is_report(path) else None

    def _link_objection(self, link: Path) -> str | None:
        target = Path(os.path.realpath(link))
        if self.root not in target.parents or not target.is_file():
            return "links that lead to no file in this folder"
        return None if self.admits(target) else "links to files that are left out"


def is_env_file(path: Path) -> bool:
    return _holds_secrets(path, _ENV_FILES)


def _holds_secrets(path: Path, patterns: Sequence[str]) -> bool:
    return any(fnmatch(path.name, pattern) for pattern in patterns) and path.suffix not in _BLANK_FORMS


def _git_name(path: Path, top: Path) -> str:
    """Returns a path from `top`, with a slash after a folder."""
    return path.relative_to(top).as_posix() + ("/" if path.is_dir() else "")


def _matched(path: Path, rules: Sequence[tuple[Path, "GitIgnoreSpec"]]) -> bool:
    """Says whether a path is ignored, by the nearest `.gitignore` that speaks of it."""
    for folder, spec in rules:
        verdict = spec.check_file(_git_name(path, folder)).include
        if verdict is not None:
            return verdict
    return False


def _is_report(path: Path) -> bool:
    if path.suffix not in (".html", ".htm", ".md") or not path.is_file():
        return False
    with path.open("rb") as file:
        return REPORT_MARK in file.read(64)


def is_review_sheet(path: Path) -> bool:
    """Knows an export of `review` by its cells, since it comes back filled in and under any name."""
    if path.suffix.lower() not in _SHEET_ENDINGS:
        return False
    head = b""
    with suppress(OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):  # damaged or encrypted
        if path.suffix.lower() == ".xlsx":
            with zipfile.ZipFile(path) as book:
                head = b"".join(
                    book.open(part).read(_HEAD_BYTES) for part in book.namelist() if part in _CELLS
                )
        else:
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES).replace(b"\0", b"")  # UTF-16 has those
    return bool(re.search(rb'better["<,;\t\r\n]', head) and _PAIR_ID.search(head))
