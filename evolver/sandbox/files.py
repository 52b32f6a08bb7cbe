"""Reads files that a confined process wrote, and says how a file is run."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evolver.errors import InputError

_INTERPRETERS = {".py": "python3", ".js": "node", ".mjs": "node", ".cjs": "node", ".sh": "bash"}


def read_plain(path: Path | str, limit: int) -> bytes | None:
    """None if it is missing, is a link or anything else but a plain file, or is over `limit` bytes."""
    with _opened(path) as (fd, size):
        return None if fd is None or size > limit else _read(fd, size, 0)


def read_clipped(path: Path | str, limit: int) -> bytes | None:
    """Like `read_plain`, but a longer file gives its head and its tail."""
    with _opened(path) as (fd, size):
        if fd is None:
            return None
        if size <= limit:
            return _read(fd, size, 0)
        half = limit // 2
        return _read(fd, half, 0) + _marker(size - 2 * half) + _read(fd, half, size - half)


def read_from(path: Path | str, start: int, limit: int) -> bytes | None:
    """Like `read_plain`, but gives up to `limit` bytes from `start` on."""
    with _opened(path) as (fd, size):
        return None if fd is None else _read(fd, max(0, min(limit, size - start)), start)


class Clip:
    """The head and the tail of a stream, in bounded memory."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = self._tail = b""
        self._size = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-self._half :]

    def value(self) -> bytes:
        cut = self._size - len(self._head) - len(self._tail)
        return self._head + (_marker(cut) if cut else b"") + self._tail


def command_for(file: Path) -> list[str]:
    """The words that run this file from its own folder."""
    name = f"./{file.name}" if file.name.startswith("-") else file.name
    if interpreter := _INTERPRETERS.get(file.suffix.lower()):
        return [interpreter, name]
    if file.is_file() and os.access(file, os.X_OK):
        return [f"./{file.name}"]
    raise InputError(
        f"{file} is not a .py, .js or .sh file, and is not executable.",
        "Make it executable with chmod +x. For a harness, --command also says how to run it.",
    )


def _marker(cut: int) -> bytes:
    return f"\n[... evolver cut {cut:,} bytes ...]\n".encode()


def _read(fd: int, size: int, offset: int) -> bytes:
    return os.pread(fd, size, offset) if size else b""


@contextmanager
def _opened(path: Path | str) -> Iterator[tuple[int | None, int]]:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        yield None, 0
        return
    try:
        status = os.fstat(fd)
        yield (fd if stat.S_ISREG(status.st_mode) else None), status.st_size
    finally:
        os.close(fd)
