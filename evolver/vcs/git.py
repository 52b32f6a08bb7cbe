"""Finds the user's repository, asks it what it ignores, and writes patches in git's format."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from evolver.errors import InputError
from evolver.types.runs import Program
from evolver.vcs.lines import is_text, split_lines, unified_hunks

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


@dataclass(frozen=True)
class Blob:
    """A file as git sees it."""

    data: bytes
    executable: bool = False

    @classmethod
    def read(cls, path: Path) -> "Blob":
        return cls(path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))

    @property
    def mode(self) -> str:
        return "100755" if self.executable else "100644"


@dataclass(frozen=True)
class FileChange:
    """One file before and after. None means that it is not there."""

    name: str
    old: Blob | None
    new: Blob | None

    @property
    def kind(self) -> str:
        if self.old is None:
            return "added"
        if self.new is None:
            return "deleted"
        return "changed"


def changes(old: Program, new: Program) -> list[FileChange]:
    before, after = set(old.files), set(new.files)
    found = []
    for name in sorted(before | after):
        old_blob = Blob.read(old.folder / name) if name in before else None
        new_blob = Blob.read(new.folder / name) if name in after else None
        if old_blob != new_blob:
            found.append(FileChange(name, old_blob, new_blob))
    return found


def patch(old: Program, new: Program, old_name: str, new_name: str) -> str:
    """Returns a patch that `git apply` takes. It needs no git, so it is the same on every machine."""
    return "".join(file_patch(change, old_name, new_name) for change in changes(old, new))


def file_patch(change: FileChange, old_name: str = "a", new_name: str = "b") -> str:
    old, new = change.old, change.new
    left = _quoted(f"{old_name}/{change.name}")
    right = _quoted(f"{new_name}/{change.name}")
    head = f"diff --git {left} {right}\n"
    if old and new and old.mode != new.mode:
        head += f"old mode {old.mode}\nnew mode {new.mode}\n"
    elif new and not old:
        head += f"new file mode {new.mode}\n"
        left = os.devnull
    elif old and not new:
        head += f"deleted file mode {old.mode}\n"
        right = os.devnull
    before = old.data if old else b""
    after = new.data if new else b""
    if before == after:
        return head
    if not (is_text(before) and is_text(after)):
        return f"{head}Binary files {left} and {right} differ\n"
    tab = "\t" if " " in change.name else ""  # tells `patch` where a name with spaces ends
    hunks = b"".join(unified_hunks(split_lines(before), split_lines(after)))
    return f"{head}--- {left}{tab}\n+++ {right}{tab}\n{hunks.decode(errors='replace')}"


def _quoted(name: str) -> str:
    if name.isprintable() and not {'"', "\\"} & set(name):
        return name
    plain = set(range(32, 127)) - set(b'"\\')
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(name)) + '"'


def is_repository(folder: Path) -> bool:
    """Says whether a folder is a repository's top. As for git, an empty `.git` folder makes none."""
    entry = folder / ".git"
    return os.path.isfile(entry) or os.path.lexists(entry / "HEAD")


def is_linked_worktree(folder: Path) -> bool:
    """Says whether `git worktree add` made it for a repository above it."""
    store = _pointed_to(folder / ".git", prefix="gitdir:")
    common = store and _pointed_to(store / "commondir")
    return common is not None and common in git_dirs(folder.parent)


def work_tree(path: Path) -> Path | None:
    """Returns the top of the repository that holds `path`."""
    start = path.resolve()
    return next(filter(is_repository, (start, *start.parents)), None)


def git_dirs(path: Path) -> list[Path]:
    """Returns every store of history above `path`, with those that a worktree or submodule points to."""
    found = []
    for entry in _git_entries(path):
        found.append(entry)
        if entry.is_file() and (linked := _pointed_to(entry, prefix="gitdir:")):
            found.append(linked)
            if common := _pointed_to(linked / "commondir"):
                found.append(common)
    return list(dict.fromkeys(found))


def _git_entries(path: Path) -> Iterator[Path]:
    start = path.resolve()
    return (folder / ".git" for folder in (start, *start.parents) if os.path.exists(folder / ".git"))


def _pointed_to(file: Path, prefix: str = "") -> Path | None:
    try:
        target = (file.parent / os.fsdecode(file.read_bytes()).removeprefix(prefix).strip()).resolve()
    except (OSError, ValueError):
        return None
    return target if (target / "HEAD").is_file() else None


def globs(patterns: Sequence[str], flag: str) -> "GitIgnoreSpec":
    """Reads globs as `.gitignore` does, with `./` for the top. `flag` names their source in an error."""
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(
            f"/{glob[2:]}" if glob.startswith("./") else glob for glob in patterns
        )
    except ValueError as error:
        raise InputError(
            f"{flag}: {error}.", "Write a glob as in .gitignore, such as 'app/**/*.py'."
        ) from None


def ignored_paths(folder: Path) -> set[Path] | None:
    """Returns what git ignores below `folder`, or None where git has no say or ignores the whole folder."""
    paths = _listed_by_git(folder, "--others", "--ignored", "--exclude-standard", "--directory")
    return None if paths is None or folder in paths else paths


def untracked_paths(folder: Path) -> set[Path]:
    """Returns the files below `folder` that git neither holds nor ignores."""
    return _listed_by_git(folder, "--others", "--exclude-standard") or set()


def is_tracked(path: Path) -> bool:
    """Says whether git holds the path, or anything below it."""
    return bool(_listed_by_git(path.parent, "--", f":(literal){path.name}"))


def _listed_by_git(folder: Path, *arguments: str) -> set[Path] | None:
    if not work_tree(folder) or not shutil.which("git"):
        return None
    import git

    try:
        listing = git.Git(folder).ls_files("-z", *arguments, stdout_as_string=False)
    except git.GitError:
        return None
    return {folder / os.fsdecode(name) for name in listing.split(b"\0") if name}
