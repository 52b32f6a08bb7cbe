"""One sandbox's scratch folder, and the removal of those that a killed evolver left."""

import fcntl
import itertools
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from evolver.sandbox.guest.folders import remove


class Scratch:
    """A folder that is locked for as long as its owner lives."""

    def __init__(self) -> None:
        shared = _users_folder()
        if shared:
            _sweep(shared)
        self.root, self._lock = _make_locked(shared)
        self.hidden = shared or self.root
        """Holds every run's scratch, and so every scorer's answers."""
        self._names = itertools.count()

    def new(self) -> Path:
        folder = Path(self.root, str(next(self._names)))
        folder.mkdir(mode=0o700)
        return folder

    def close(self) -> None:
        remove(self.root)
        os.close(self._lock)


def _users_folder() -> str | None:
    """None if someone else got to the name first."""
    folder = os.path.join(os.path.realpath(tempfile.gettempdir()), f"evolver-{os.getuid()}")
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    status = os.lstat(folder)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
        return None
    os.chmod(folder, 0o700)
    return folder


def _make_locked(parent: str | None) -> tuple[str, int]:
    while True:
        root = os.path.realpath(tempfile.mkdtemp(prefix="" if parent else "evolver-", dir=parent))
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
