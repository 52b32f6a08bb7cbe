"""Finds the file or folder that a task names, and refuses one that it may not have."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from evolver.errors import InputError
from evolver.tasks.file_names import FileName
from evolver.wording import clipped

_LITTER = (".DS_Store", "Thumbs.db", "__pycache__")
_NEVER_AT_THE_TOP = (".env", ".git", ".harness-evolver")
_MOVE_IT = "Copy it into that folder, and name it by its path from there."


class FileLookup:
    def __init__(self, tasks_path: Path) -> None:
        """`tasks_path` is the task file, or the folder of them."""
        self._tasks_path = tasks_path
        self._task_file = tasks_path.resolve()
        self.top = tasks_path.parent.resolve()
        self._subfolders: list[str] = []
        if tasks_path.is_dir():
            self.top = self._task_file
            self._subfolders = [entry.name for entry in os.scandir(self.top) if entry.is_dir()]

    def find(self, name: FileName) -> Path:
        """Its path with every link resolved but the last."""
        folder = self._folder_of(name)
        spellings = [
            form
            for text in (name, name.replace("\\", "/"))  # as Windows writes it
            for form in (text, *(unicodedata.normalize(kind, text) for kind in ("NFC", "NFD")))
        ]
        path = next((folder / text for text in spellings if os.path.lexists(folder / text)), None)
        if path is None:
            hint = "Correct the path, which starts at the task file's folder."
            if "://" in name:
                hint = "Download it into the task file's folder, and name it by its path from there."
            raise InputError(f"{name.place}: there is no {clipped(name, 200)} in {folder}.", hint)
        real = self._checked(path, name)
        if folder.is_relative_to(real):
            raise InputError(
                f"{name.place}: {clipped(name, 200)} is the task file's own folder, which holds the answers.",
                "Give each task's files a folder of their own.",
            )
        return path.parent.resolve() / path.name if path.is_symlink() else real

    def contents(self, path: Path, name: FileName) -> Iterator[tuple[str, Path]]:
        """It and all below it: each one's path from its parent, and its real path. Folders come first."""
        waiting = [(path.name, Path(os.path.realpath(path)))]
        while waiting:
            relative, real = waiting.pop()
            if relative != relative.encode(errors="ignore").decode():
                raise InputError(f"{name.place}: the name {relative!a} is not UTF-8.", "Rename that file.")
            yield relative, real
            if not real.is_dir():
                continue
            for inner in sorted(real.iterdir(), reverse=True):
                if inner.is_symlink() and self._checked(inner, name).is_dir():
                    raise InputError(
                        f"{name.place}: {self._shown(inner)} is a link to a folder.",
                        "Put a copy of the folder in its place.",
                    )
                if inner.name not in _LITTER:
                    waiting.append((f"{relative}/{inner.name}", self._checked(inner, name)))

    def _folder_of(self, name: FileName) -> Path:
        """Of its task file, which may lie in a subfolder that is named after a split."""
        steps = name.place.split("/")
        if len(steps) > 2 and steps[0] == self._tasks_path.name and steps[1] in self._subfolders:
            return self.top / steps[1]
        return self.top

    def _checked(self, path: Path, name: FileName) -> Path:
        real = Path(os.path.realpath(path))
        problem, hint = "", "Name a plain file or a folder that belongs to the task."
        if not real.is_relative_to(self.top):
            problem, hint = f"leads out of the task file's folder, {self.top}", _MOVE_IT
        elif real == self._task_file and real.is_file():
            problem = "is the task file, which holds the answers"
        elif str(real.relative_to(self.top)).startswith(_NEVER_AT_THE_TOP):
            problem = "belongs to the project, and may hold its keys or answers"
        elif not (os.path.isfile(real) or os.path.isdir(real)):
            problem = "is a broken link, or no plain file"
        if problem:
            raise InputError(f"{name.place}: {self._shown(path)} {problem}.", hint)
        return real

    def _shown(self, path: Path) -> str:
        return clipped(str(path).removeprefix(f"{self.top}/"), 200)
