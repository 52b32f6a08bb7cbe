"""Starts a Ray on this machine, or joins one."""

import importlib.metadata
import importlib.util
import ipaddress
import logging
import math
import os
import secrets
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evolver.errors import InputError, OutsideError
from evolver.run.sandbox.box import Command, Sandbox
from evolver.run.sandbox.files import scratch_folder
from evolver.wording import install_extra

_MAX_FOLDER_FOR_SOCKETS = 36  # Ray adds some 65 characters, and a socket's path may have 103.
_CONNECT_TIMEOUT_SEC = 10
_ADDRESS_HINT = "Give the HOST:PORT that `ray start --head` printed, or `auto`, on a machine of the cluster."


def connect(address: str | None, until_closed: ExitStack) -> Any:
    """Gives the `ray` module, connected. With no address, to a Ray of its own."""
    if not importlib.util.find_spec("ray"):
        raise InputError(
            "--executor ray needs Ray, which is not installed.",
            f"Install it: {install_extra('ray')}.",
        )
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return sys.modules["ray"]  # A program that calls evolver's API has joined a cluster itself.
    _require_tokens(importlib.metadata.version("ray"))
    _set_default("RAY_USAGE_STATS_ENABLED", "0", until_closed)
    if address not in (None, "auto"):
        _check_reachable(str(address))
    address = address or _start_local(until_closed)
    import ray

    _read_token_anew()
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        raise OutsideError(f"Could not join the Ray cluster at {address}: {error}", _ADDRESS_HINT) from None
    until_closed.callback(ray.shutdown)
    return ray


def _read_token_anew() -> None:
    """Ray reads its token and whether to send it once in a process, and a program may call evolver twice."""
    internals = importlib.import_module("ray._raylet")
    internals.Config.initialize("")
    internals.AuthenticationTokenLoader.instance().reset_cache()


def _require_tokens(version: str) -> None:
    """Refuses an old Ray. The extra's bound does not hold for one that was installed without it."""
    if [int(part) for part in version.split(".")[:2]] < [2, 52]:
        raise InputError(
            f"Ray {version} has no token authentication, so a harness could leave its sandbox through it.",
            "Upgrade it: pip install 'ray>=2.52'",
        )


def _start_local(until_closed: ExitStack) -> str:
    """Starts Ray under a keeper: its agents would outlive a killed evolver if `ray.init` started them."""
    # On loopback, and behind a token: whoever reaches Ray can run code outside the sandbox.
    _set_default("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0", until_closed)
    _set_default("RAY_AUTH_MODE", "token", until_closed)
    _set_default("RAY_AUTH_TOKEN", secrets.token_hex(32), until_closed)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    sandbox = until_closed.enter_context(Sandbox("off", env=os.environ))
    folder = str(until_closed.enter_context(sandbox.scratch()))
    if len(folder) > _MAX_FOLDER_FOR_SOCKETS:
        folder = str(until_closed.enter_context(scratch_folder("/tmp")))
    argv = [
        *(sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--head", "--block", f"--port={port}"),
        *("--include-dashboard=false", "--dashboard-agent-listen-port=0", f"--temp-dir={folder}"),
        *("--min-worker-port=0", "--max-worker-port=0"),
    ]
    env = {"TMPDIR": tempfile.gettempdir()}
    head = until_closed.enter_context(
        sandbox.start(Command(argv, Path(folder), env, timeout_sec=math.inf, open_network=True))
    )
    importlib.import_module("ray")  # Slow, so it is done while Ray starts.
    if not any(b"Ray runtime started" in line for line in head.lines()):
        raise OutsideError(f"Could not start Ray. {head.wait().problem or ''}", "Try --executor local.")
    return f"127.0.0.1:{port}"


def driver_host(ray: Any) -> str | None:
    """Returns this machine's address as the nodes see it, or None for loopback."""
    host: str = ray.util.get_node_ip_address()
    try:
        return None if ipaddress.ip_address(host).is_loopback else host
    except ValueError:
        return None if host == "localhost" else host


def _check_reachable(address: str) -> None:
    """Fails at once where nothing answers. Ray itself would retry for many minutes."""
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
