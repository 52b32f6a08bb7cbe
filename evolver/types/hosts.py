"""Hosts as users name them, and where a confined process connected."""

import ipaddress
import os
import re
from dataclasses import dataclass
from typing import Literal

_HOST_AND_PORT = re.compile(r"(?P<host>\[[^\]]+\]|[^:]+)(:(?P<port>\d{1,5}))?")
_NAME = re.compile(r"\*|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_FORMS = "such as api.example.com, localhost:5432, *.example.com or the full path of a Unix socket"


@dataclass(frozen=True)
class RefusedConnection:
    host: str
    """`host:port`, or the path of a Unix socket."""
    cause: Literal["not allowed", "blocked", "telemetry"]
    """Only for the first has nobody chosen that the app goes without it."""
    stack: tuple[str, ...] = ()
    """Each `file:line` that led to it, innermost first, where Python or Node could tell."""


@dataclass(frozen=True)
class Connections:
    """Those of one run, apart from evolver's own ports and the run's."""

    hosts: tuple[str, ...] | None = None
    """Each that it was let through to. None where that cannot be seen."""
    refused: tuple[RefusedConnection, ...] = ()

    @property
    def wanted(self) -> tuple[RefusedConnection, ...]:
        """The refusals that nobody chose."""
        return tuple(one for one in self.refused if one.cause == "not allowed")

    @property
    def refused_hosts(self) -> tuple[str, ...]:
        """Those that the app itself tried, which leaves out telemetry."""
        return tuple(one.host for one in self.refused if one.cause != "telemetry")

    def plus(self, other: "Connections") -> "Connections":
        hosts = self.hosts
        if hosts is None or other.hosts:
            hosts = other.hosts and tuple(sorted({*(self.hosts or ()), *other.hosts}))
        refused = {one.host: one for one in (*other.refused, *self.refused)}
        return Connections(hosts, tuple(refused[host] for host in sorted(refused)))


def split_host(text: str) -> tuple[str, str]:
    """Returns the host and the port, which is empty where none is given, as for a Unix socket."""
    found = _HOST_AND_PORT.fullmatch(text)
    if text.startswith(("/", "@")) or not found:
        return text, ""
    return found["host"].strip("[]"), found["port"] or ""


def host_pattern(typed: str) -> str:
    """Returns the one spelling of what `--allow-host` or `--block-host` was given. Raises ValueError."""
    text = os.path.expanduser(typed.strip())
    if text.startswith(("/", "@")) and text.isprintable():
        return text
    if "://" in text:  # It is not repeated, since a URL may hold a password.
        raise ValueError(f"give a host and not a URL, {_FORMS}")
    host, port = split_host(text)
    try:
        host = str(ipaddress.ip_address(host))
    except ValueError:
        host = _checked_name(host)
    if port and not 0 < int(port) < 65536:
        raise ValueError(f"{port} is no port")
    if ":" in host:
        host = f"[{host}]"
    return f"{host}:{int(port)}" if port else host


def _checked_name(host: str) -> str:
    try:
        name = host.removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        name = ""
    if not _NAME.fullmatch(name):
        raise ValueError(f"give one host at a time, {_FORMS}")
    return name
