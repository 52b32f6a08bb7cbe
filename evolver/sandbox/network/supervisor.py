"""Answers the kernel, which holds up each call that `guest/seccomp.py` names until evolver has seen it.

The kernel reads a call's address again once it goes on. So this stops mistakes and ordinary code, and not a
program that is written to change the address in between.
"""

import errno
import fcntl
import os
import re
import select
import socket
import struct
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from evolver.sandbox.guest.seccomp import CALLS, LONGEST_DNS_QUESTION
from evolver.sandbox.network.names import dns_question
from evolver.sandbox.network.rules import HostRules
from evolver.sandbox.network.watch import Watch

_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTICE = struct.Struct("=QII iIQ 6Q")
_ANSWER = struct.Struct("=QqiI")
_MESSAGE = struct.Struct("=QI4xQQ")
"""How a `msghdr` begins: its address and that one's size, then its buffers and their count."""
_BUFFER = struct.Struct("=QQ")
_MESSAGE_STRIDE, _MOST_MESSAGES, _LONGEST_ADDRESS = 64, 1024, 128
_CAN_CONTINUE = (5, 5)
_THREADS = 64
"""For the questions that take a look at /proc or a lookup of names."""


@dataclass
class _Call:
    id: int
    pid: int
    fd: int
    connects: bool
    places: list[tuple[str, str]] = field(default_factory=list)
    """Each host and port that it names. A Unix socket has no port."""
    looked_up: list[str] = field(default_factory=list)


def can_supervise(child: int) -> bool:
    """Whether the kernel can let a call go on, and lets evolver read the addresses in a child's memory."""
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if sys.platform != "linux" or release < _CAN_CONTINUE:
        return False
    try:
        os.close(os.open(f"/proc/{child}/mem", os.O_RDONLY))
    except OSError:
        return False
    return True


class Supervisor:
    def __init__(self, listener: int, rules: HostRules, watches: Mapping[int, Watch]) -> None:
        """`watches` go by the keeper whose processes they watch."""
        self._listener, self._rules, self._watches = listener, rules, watches
        self._stop_reader, self._stop_writer = os.pipe()
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="network")
        self._thread = threading.Thread(target=self._serve, name="network", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """From then on the kernel fails each such call."""
        os.write(self._stop_writer, b".")
        self._thread.join()
        self._pool.shutdown(cancel_futures=True)
        for fd in (self._listener, self._stop_reader, self._stop_writer):
            os.close(fd)

    def _serve(self) -> None:
        events = select.poll()
        events.register(self._listener, select.POLLIN)
        events.register(self._stop_reader, select.POLLIN)
        while events.poll() == [(self._listener, select.POLLIN)]:
            notice = bytearray(_NOTICE.size)
            with suppress(OSError):  # The caller has gone meanwhile.
                fcntl.ioctl(self._listener, _RECEIVE, notice)
                self._take(notice)

    def _take(self, notice: bytearray) -> None:
        call_id, pid, _, number, _, _, *args = _NOTICE.unpack(notice)
        call = _Call(call_id, pid, args[0], connects=number == CALLS["connect"])
        try:
            _read_arguments(call, number, args)
        except (OSError, ValueError, OverflowError, struct.error):
            self._answer(call, errno.EACCES)  # What cannot be seen is not let through.
            return
        call.places = [place for place in call.places if self._rules.verdict(*place) != "free"]
        if call.places or call.looked_up:
            self._pool.submit(self._decide, call)
        else:
            self._answer(call, 0)

    def _decide(self, call: _Call) -> None:
        error = errno.ECONNREFUSED
        try:
            keeper = _ancestor_among(call.pid, self._watches)
            watch = self._watches[keeper]
            watch.looked_up(call.looked_up)
            datagram = os.getxattr(f"/proc/{call.pid}/fd/{call.fd}", "system.sockprotoname").startswith(
                b"UDP"
            )
            for host, port in call.places:
                if host.startswith("/") and not os.path.exists(host):
                    error = errno.ENOENT
                    return
                if not watch.admits(keeper, host, port, datagram=datagram, connects=call.connects):
                    return
            error = 0
        finally:
            self._answer(call, error)

    def _answer(self, call: _Call, error: int) -> None:
        with suppress(OSError):
            fcntl.ioctl(self._listener, _SEND, _ANSWER.pack(call.id, 0, -error, 0 if error else _CONTINUE))


def _read_arguments(call: _Call, number: int, args: list[int]) -> None:
    memory = os.open(f"/proc/{call.pid}/mem", os.O_RDONLY)
    try:
        if call.connects:
            _read_address(call, memory, args[1], args[2])
        elif number == CALLS["sendto"]:
            _read_address(call, memory, args[4], args[5])
            _read_data(call, memory, args[1], args[2])
        else:
            count = args[2] & 0xFFFFFFFF if number == CALLS["sendmmsg"] else 1
            for index in range(min(count, _MOST_MESSAGES)):
                header = os.pread(memory, _MESSAGE.size, args[1] + index * _MESSAGE_STRIDE)
                address, size, buffers, buffer_count = _MESSAGE.unpack(header)
                _read_address(call, memory, address, size)
                if buffer_count == 1:
                    _read_data(call, memory, *_BUFFER.unpack(os.pread(memory, _BUFFER.size, buffers)))
    finally:
        os.close(memory)


def _read_data(call: _Call, memory: int, start: int, size: int) -> None:
    if 0 < size < LONGEST_DNS_QUESTION and (name := dns_question(os.pread(memory, size, start))):
        call.looked_up.append(name)


def _read_address(call: _Call, memory: int, start: int, size: int) -> None:
    size &= 0xFFFFFFFF
    if not (start and size):
        return
    data = os.pread(memory, min(size, _LONGEST_ADDRESS), start)
    (family,) = struct.unpack_from("=H", data)
    port = str(int.from_bytes(data[2:4]))
    if family == socket.AF_UNIX:
        call.places.append((_socket_path(call.pid, data[2:]), ""))
    elif family == socket.AF_INET6:
        call.places.append((socket.inet_ntop(family, data[8:24]).removeprefix("::ffff:"), port))
    elif family == socket.AF_INET or (family == socket.AF_UNSPEC and not call.connects):
        call.places.append((socket.inet_ntop(socket.AF_INET, data[4:8]), port))
    elif family not in (socket.AF_UNSPEC, socket.AF_NETLINK):  # To disconnect, or to ask the kernel.
        raise ValueError(family)


def _socket_path(pid: int, name: bytes) -> str:
    if name.startswith(b"\0"):
        return "@" + os.fsdecode(name[1:].rstrip(b"\0").replace(b"\0", b"@"))
    path = os.path.join(f"/proc/{pid}/cwd", os.fsdecode(name.partition(b"\0")[0]))
    return os.path.realpath(path.replace("/proc/self/", f"/proc/{pid}/", 1))


def _ancestor_among(pid: int, keepers: Mapping[int, Watch]) -> int:
    """A keeper adopts orphans, so every process of a run stays below it. Raises OSError if there is none."""
    while pid not in keepers:
        with open(f"/proc/{pid}/stat", "rb") as file:
            pid = int(file.read().rpartition(b")")[2].split()[1])
    return pid
