"""Starts a Ray on this machine, or joins one."""

import ipaddress
import logging
import os
import secrets
import socket
from contextlib import ExitStack
from typing import Any
from urllib.parse import urlsplit

from evolver.errors import InputError, OutsideError

_CONNECT_TIMEOUT_SEC = 10
_ADDRESS_HINT = "Give the HOST:PORT that `ray start --head` printed, or `auto`, on a machine of the cluster."


def connect(address: str | None, until_closed: ExitStack) -> Any:
    """Gives the `ray` module, connected."""
    if address not in (None, "auto"):
        _check_reachable(str(address))
    _set_default("RAY_USAGE_STATS_ENABLED", "0", until_closed)
    if address is None:
        # Keep it on loopback, and behind a token: whoever reaches Ray can run code outside the sandbox.
        _set_default("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0", until_closed)
        _set_default("RAY_AUTH_MODE", "token", until_closed)
        _set_default("RAY_AUTH_TOKEN", secrets.token_hex(32), until_closed)
    try:
        import ray
    except ImportError:
        raise InputError(
            "--executor ray needs Ray, which is not installed.",
            "Install evolver with its extra: pip install './evolver[ray]'",
        ) from None
    if ray.is_initialized():
        return ray  # A program that calls evolver's API has joined a cluster itself.
    local: dict[str, Any] = {} if address else {"include_dashboard": False}
    try:
        ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **local)
    except Exception as error:
        doing = f"join the Ray cluster at {address}" if address else "start Ray"
        raise OutsideError(f"Could not {doing}: {error}", _ADDRESS_HINT if address else "") from None
    until_closed.callback(ray.shutdown)
    return ray


def driver_host(ray: Any) -> str | None:
    """This machine's address as the nodes see it. None for loopback."""
    host: str = ray.util.get_node_ip_address()
    try:
        return None if ipaddress.ip_address(host).is_loopback else host
    except ValueError:
        return None if host == "localhost" else host


def _check_reachable(address: str) -> None:
    """Ray itself would retry for many minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if "://" in address or not host or not port:
        raise InputError(f"--ray-address {address} is not HOST:PORT.", _ADDRESS_HINT)
    try:
        socket.create_connection((host, port), _CONNECT_TIMEOUT_SEC).close()
    except (OSError, ValueError) as error:
        raise OutsideError(f"No Ray cluster answers at {address}: {error}.", _ADDRESS_HINT) from None


def _set_default(name: str, value: str, until_closed: ExitStack) -> None:
    if name not in os.environ:
        os.environ[name] = value
        until_closed.callback(os.environ.pop, name, None)
