"""Evolver's end of a keeper server: hands out keepers, and takes them back for the next process."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass

from evolver.errors import OutsideError
from evolver.sandbox.guest import wire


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
