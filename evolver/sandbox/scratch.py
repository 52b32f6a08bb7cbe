"""Temporary folders, and the removal of those that a killed evolver left."""

import fcntl
import itertools
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from evolver.sandbox.guest.folders import remove


class Scratch:
    """A folder that is locked for as long as its owner lives."""

    def __init__(self, temp: str | None = None) -> None:
        """`temp` stands for `$TMPDIR`."""
        self.hidden = _users_folder(temp or tempfile.gettempdir())
        """Holds every run's scratch, and so every scorer's answers."""
        _sweep(self.hidden)
        self.root, self._lock = _make_locked(self.hidden)
        self._names = itertools.count()

    def new(self) -> Path:
        folder = Path(self.root, str(next(self._names)))
        folder.mkdir(mode=0o700)
        return folder

    def close(self) -> None:
        remove(self.root)
        os.close(self._lock)


@contextmanager
def scratch_folder(temp: str | None = None) -> Iterator[Path]:
    """Gives an empty temporary folder, which the next run removes if this one is killed."""
    with closing(Scratch(temp)) as scratch:
        yield Path(scratch.root)


def _users_folder(temp: str) -> str:
    folder = os.path.join(os.path.realpath(temp), f"evolver-{os.getuid()}")
    while True:
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        status = os.lstat(folder)
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid():
            os.chmod(folder, 0o700)
            return folder
        folder += "_"  # Someone else got to the name first.


def _make_locked(parent: str) -> tuple[str, int]:
    while True:
        root = os.path.realpath(tempfile.mkdtemp(prefix="", dir=parent))
        with suppress(FileNotFoundError):  # Another evolver may sweep it before it is locked.
            lock = os.open(root, os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_SH)
            if os.path.isdir(root):
                return root, lock
            os.close(lock)


def _sweep(parent: str) -> None:
    for entry in list(os.scandir(parent)):
        with suppress(OSError):
            lock = os.open(entry.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove(entry.path)
            finally:
                os.close(lock)
