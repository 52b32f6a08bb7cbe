"""Gives each process a /dev/shm of its own, and watches the machine's where the system refuses that."""

import os
import socket
import stat
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from evolver.sandbox.guest import wire
from evolver.sandbox.guest.folders import remove
from evolver.sandbox.guest.namespaces import SHARED_MEMORY
from evolver.sandbox.keepers import start_server
from evolver.sandbox.landlock import Access, within

_SEMAPHORE_BYTES = 32


@dataclass(frozen=True)
class PrivateMemory:
    """Descriptors. The folder and all in it last until they are closed."""

    user_namespace: int
    mount_namespace: int
    folder: int

    @property
    def path(self) -> str:
        """As evolver reaches it."""
        return f"/proc/self/fd/{self.folder}/."

    def empty(self) -> None:
        os.fchmod(self.folder, 0o1777)
        for name in os.listdir(self.folder):
            remove(f"{self.path}/{name}")

    def close(self) -> None:
        for fd in (self.user_namespace, self.mount_namespace, self.folder):
            os.close(fd)


class SharedMemory:
    """Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._closed = False
        self._shared_since: float | None = None

    def private(self, access: Access, mounts: Sequence[tuple[str, str]] = ()) -> PrivateMemory | None:
        """None means that the process has to use the machine's. A mount lays a folder over another."""
        with self._lock:
            fds = []
            if not self._closed and can_cover(access):
                with suppress(OSError, EOFError):
                    fds = self._ask(mounts)
            if not fds:
                self._shared_since = self._shared_since or time.time()
                return None
        for fd in fds:
            os.set_inheritable(fd, False)
        return PrivateMemory(*fds)

    @property
    def written_while_shared(self) -> bool:
        since = self._shared_since
        return since is not None and any(changed >= since for changed in _change_times())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._server:
                server, control = self._server
                control.close()
                server.kill()
                server.wait()

    def _ask(self, mounts: Sequence[tuple[str, str]]) -> list[int]:
        if self._server is None:
            self._server = start_server("namespaces")
        _, control = self._server
        wire.send(control, list(mounts))
        return wire.receive(control)[1]


def can_cover(access: Access) -> bool:
    """Not if the project, the scratch folder or a `--read` path lies in the machine's /dev/shm."""
    return not any(within(path, SHARED_MEMORY) for path in (*access.read, *access.write, *access.hidden))


def holds_files() -> bool:
    """Whether the machine's /dev/shm holds anything that a task could have left."""
    return any(_change_times())


def _change_times() -> Iterator[float]:
    """Of this user's files. Landlock lets a task make nothing else there, and a semaphore holds no text."""
    with suppress(OSError):
        for name in os.listdir(SHARED_MEMORY):
            with suppress(FileNotFoundError):
                status = os.lstat(f"{SHARED_MEMORY}/{name}")
                is_semaphore = name.startswith("sem.") and status.st_size <= _SEMAPHORE_BYTES
                if stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and not is_semaphore:
                    yield status.st_ctime
