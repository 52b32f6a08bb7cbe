"""Reads from a process's memory where one of its system calls would send."""

import os
import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

from evolver.sandbox.guest.seccomp import LONGEST_DNS_QUESTION
from evolver.sandbox.network.names import dns_question

_MESSAGE = struct.Struct("=QI4xQQ")
"""How a `msghdr` begins: its address and that one's size, then its buffers and their count."""
_BUFFER = struct.Struct("=QQ")
_MESSAGE_STRIDE, _MOST_MESSAGES, _LONGEST_ADDRESS = 64, 1024, 128


@dataclass
class NetworkCall:
    pid: int
    fd: int
    connects: bool
    places: list[tuple[str, str]] = field(default_factory=list)
    """Each host and port that it names. A Unix socket has no port."""
    looked_up: list[str] = field(default_factory=list)
    """The names in the DNS questions that it sends."""

    def is_datagram(self) -> bool:
        return os.getxattr(f"/proc/{self.pid}/fd/{self.fd}", "system.sockprotoname").startswith(b"UDP")


def read_network_call(name: str, pid: int, args: Sequence[int], memory: int) -> NetworkCall:
    """Raises ValueError for an address of a kind that no rule can allow."""
    call = NetworkCall(pid, args[0] & 0xFFFFFFFF, connects=name == "connect")
    if call.connects:
        _read_address(call, memory, args[1], args[2])
    elif name == "sendto":
        _read_address(call, memory, args[4], args[5])
        _read_data(call, memory, args[1], args[2])
    else:
        count = args[2] & 0xFFFFFFFF if name == "sendmmsg" else 1
        for index in range(min(count, _MOST_MESSAGES)):
            header = os.pread(memory, _MESSAGE.size, args[1] + index * _MESSAGE_STRIDE)
            address, size, buffers, buffer_count = _MESSAGE.unpack(header)
            _read_address(call, memory, address, size)
            if buffer_count == 1:
                _read_data(call, memory, *_BUFFER.unpack(os.pread(memory, _BUFFER.size, buffers)))
    return call


def _read_data(call: NetworkCall, memory: int, start: int, size: int) -> None:
    if 0 < size < LONGEST_DNS_QUESTION and (name := dns_question(os.pread(memory, size, start))):
        call.looked_up.append(name)


def _read_address(call: NetworkCall, memory: int, start: int, size: int) -> None:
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
