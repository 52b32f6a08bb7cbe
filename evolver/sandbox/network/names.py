"""Finds the names behind an address, since the kernel sees only numbers."""

import ipaddress
import re
import socket
import time
from collections.abc import Iterable
from contextlib import suppress

_DNS_HEADER = re.compile(rb"..[\x00\x01].\x00\x01\x00\x00\x00\x00\x00[\x00\x01]", re.DOTALL)
_LABEL = re.compile(rb"[\w-]{1,63}")
_FRESH_SEC = 1.0


class Resolver:
    """Remembers every address that a name has had, since a client may still use an earlier one."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, frozenset[str]]] = {}
        self._rotating: set[str] = set()

    def names_of(self, address: str, names: Iterable[str]) -> list[str]:
        """Returns those of the names that lead to the address."""
        return [name for name in names if address in self._addresses(name, address)]

    def may_have_given(self, name: str, address: str) -> bool:
        """Whether the name gets other addresses from lookup to lookup, of the same kind as this one."""
        first, second = _look_up(name), _look_up(name)
        if first and second and first != second:
            self._rotating.add(name)
        return name in self._rotating and _kind(address) in map(_kind, first | second)

    def _addresses(self, name: str, wanted: str) -> frozenset[str]:
        asked_at, addresses = self._known.get(name, (-_FRESH_SEC, frozenset()))
        if wanted in addresses or time.monotonic() - asked_at < _FRESH_SEC:
            return addresses
        addresses |= _look_up(name)
        self._known[name] = time.monotonic(), addresses
        return addresses


def _look_up(name: str) -> set[str]:
    with suppress(OSError, ValueError):
        return {str(entry[4][0]) for entry in socket.getaddrinfo(name, None)}
    return set()


def _kind(address: str) -> tuple[bool, bool, bool]:
    number = ipaddress.ip_address(address)
    return number.is_global, number.is_loopback, number.is_link_local


def names_in_hosts_file(address: str) -> list[str]:
    try:
        with open("/etc/hosts", errors="replace") as file:
            rows = [line.partition("#")[0].lower().split() for line in file]
    except OSError:
        return []
    return [name for row in rows if row[:1] == [address] for name in row[1:]]


def dns_question(packet: bytes) -> str | None:
    """Returns the name that a DNS query asks for, or None for any other data."""
    header = _DNS_HEADER.match(packet)
    if header is None:
        return None
    labels, rest = [], packet[header.end() :]
    while rest and rest[0]:
        label, rest = rest[1 : 1 + rest[0]], rest[1 + rest[0] :]
        if not _LABEL.fullmatch(label):
            return None
        labels.append(label.decode().lower())
    return ".".join(labels) or None
