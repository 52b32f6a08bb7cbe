"""Answers the kernel, which holds up each call that `guest/seccomp.py` names until evolver has seen it.

The kernel reads a call's arguments again once it goes on. So this stops mistakes and ordinary code, and not a
program that is written to change them in between.
"""

import errno
import fcntl
import os
import re
import select
import struct
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from evolver.sandbox.file_calls import changed_file, may_change
from evolver.sandbox.guest.seccomp import FILE_CALLS, NETWORK_CALLS
from evolver.sandbox.network.calls import NetworkCall, read_network_call
from evolver.sandbox.network.rules import HostRules
from evolver.sandbox.process import ProcessSpec

_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTICE = struct.Struct("=QII iIQ 6Q")
_ANSWER = struct.Struct("=QqiI")
_NAMES = {number: name for name, number in (NETWORK_CALLS | FILE_CALLS).items()}
_CAN_CONTINUE = (5, 5)
_THREADS = 64
"""For the connections that take a look at /proc or a lookup of names."""


def can_supervise(child: int) -> bool:
    """Whether the kernel can let a call go on, and lets evolver read the arguments in a child's memory."""
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if sys.platform != "linux" or release < _CAN_CONTINUE:
        return False
    try:
        os.close(os.open(f"/proc/{child}/mem", os.O_RDONLY))
    except OSError:
        return False
    return True


class Supervisor:
    def __init__(
        self, listener: int, rules: HostRules, running: Mapping[int, ProcessSpec], scratch: str
    ) -> None:
        """`running` goes by each process's keeper."""
        self._listener, self._rules, self._running, self._scratch = listener, rules, running, scratch
        self._stop_reader, self._stop_writer = os.pipe()
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="supervisor")
        self._thread = threading.Thread(target=self._serve, name="supervisor", daemon=True)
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
            try:
                fcntl.ioctl(self._listener, _RECEIVE, notice)
            except OSError:
                continue  # The caller has gone meanwhile.
            call_id, pid, _, number, _, _, *args = _NOTICE.unpack(notice)
            name = _NAMES[number]
            try:
                self._take(call_id, name, pid, args)
            except (OSError, ValueError, OverflowError, struct.error):
                # No connection passes unseen. But an agent that hides its memory must still set modes.
                self._answer(call_id, 0 if name in FILE_CALLS else errno.EACCES)

    def _take(self, call_id: int, name: str, pid: int, args: Sequence[int]) -> None:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            if name in FILE_CALLS:
                self._answer(call_id, self._file_error(changed_file(name, pid, args, memory.fileno()), pid))
                return
            call = read_network_call(name, pid, args, memory.fileno())
        call.places = [place for place in call.places if self._rules.verdict(*place) != "free"]
        if call.places or call.looked_up:
            self._pool.submit(self._decide, call_id, call)
        else:
            self._answer(call_id, 0)

    def _file_error(self, path: str, pid: int) -> int:
        if path.startswith(f"{self._scratch}/"):  # Nearly all are, and need no search for their run.
            return 0
        access = self._run_of(pid)[1].access
        return 0 if access is None or may_change(path, pid, access) else errno.EACCES

    def _decide(self, call_id: int, call: NetworkCall) -> None:
        error = errno.ECONNREFUSED
        try:
            keeper, spec = self._run_of(call.pid)
            assert spec.watch
            spec.watch.looked_up(call.looked_up)
            datagram = call.is_datagram()
            for host, port in call.places:
                if host.startswith("/") and not os.path.exists(host):
                    error = errno.ENOENT
                    return
                if not spec.watch.admits(keeper, host, port, datagram=datagram, connects=call.connects):
                    return
            error = 0
        finally:
            self._answer(call_id, error)

    def _run_of(self, pid: int) -> tuple[int, ProcessSpec]:
        """Returns the nearest keeper above it, which adopts orphans. Raises OSError if there is none."""
        while (spec := self._running.get(pid)) is None:
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
        return pid, spec

    def _answer(self, call_id: int, error: int) -> None:
        with suppress(OSError):
            fcntl.ioctl(self._listener, _SEND, _ANSWER.pack(call_id, 0, -error, 0 if error else _CONTINUE))
