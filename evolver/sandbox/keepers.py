"""Starts the servers of `guest/`, hands out their keepers, and takes those back for the next process."""

import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from evolver.errors import OutsideError
from evolver.sandbox.guest import wire
from evolver.sandbox.installs import GUEST


@dataclass(frozen=True)
class Keeper:
    channel: socket.socket
    pid: int


class ServerGone(OutsideError):
    def __init__(self) -> None:
        super().__init__(
            "The process that starts evolver's programs has died.",
            "The machine may be short of memory or processes. Run the command again, with fewer --jobs.",
        )


class Keepers:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._idle: list[Keeper] = []
        self._lock = threading.Lock()
        self._closed = False

    def take(self) -> Keeper:
        with self._lock:
            if self._idle:
                return self._idle.pop()
        ours, theirs = socket.socketpair()
        try:
            with theirs, self._lock:
                wire.send(self._control, None, [theirs.fileno()])
            return Keeper(ours, wire.receive(ours)[0])
        except (OSError, EOFError):
            ours.close()
            raise ServerGone from None

    def give_back(self, keeper: Keeper) -> None:
        with self._lock:
            if self._closed:
                keeper.channel.close()
            else:
                self._idle.append(keeper)

    def close(self) -> None:
        """The server then ends every keeper and all below them."""
        with self._lock:
            self._closed = True
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_RDWR)  # Also for a fork of ours that holds a copy.
            self._control.close()
            while self._idle:
                self._idle.pop().channel.close()


def start_server(
    module: str, *args: str, env: Mapping[str, str] | None = None, stdout: int = subprocess.DEVNULL
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Gives the process, and the socket that it takes its messages from."""
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-I", "-S", GUEST / "boot.py", module, *args],
            cwd="/",
            env=env,
            stdin=theirs.fileno(),
            stdout=stdout,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for evolver, which then ends things in order.
        )
    return server, ours
