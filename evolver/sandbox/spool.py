"""Holds a process's output on disk for a reader, so that neither has to wait for the other."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator

_CHUNK = 256 * 1024


class Spool:
    LIMIT = 256 * 1024 * 1024

    def __init__(self, folder: str) -> None:
        self._fd, path = tempfile.mkstemp(dir=folder)
        os.unlink(path)
        weakref.finalize(self, os.close, self._fd)
        self._changed = threading.Condition()
        self._size = 0
        self._ended = False

    def add(self, data: bytes) -> bool:
        """False once it is full."""
        if self._size + len(data) > self.LIMIT:
            return False
        while data:
            written = os.write(self._fd, data)
            data = data[written:]
            with self._changed:
                self._size += written
                self._changed.notify_all()
        return True

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def lines(self) -> Iterator[bytes]:
        offset = 0
        unfinished: list[bytes] = []
        while chunk := self._read(offset):
            offset += len(chunk)
            *whole, rest = chunk.split(b"\n")
            for line in whole:
                yield b"".join([*unfinished, line, b"\n"])
                unfinished = []
            unfinished.append(rest)
        if any(unfinished):
            yield b"".join(unfinished)

    def _read(self, offset: int) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._ended or self._size > offset)
        return os.pread(self._fd, _CHUNK, offset)
