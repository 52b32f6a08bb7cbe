"""Starts a server of `guest/` in evolver's own interpreter."""

import socket
import subprocess
import sys
from collections.abc import Mapping

from evolver.sandbox.installs import GUEST


def start_server(
    module: str, *args: str, env: Mapping[str, str] | None = None, stdout: int = subprocess.DEVNULL
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Gives the process, and the socket that it takes its messages from."""
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-I", "-S", GUEST / "boot.py", module, *args],
            cwd="/",
            env=env,
            stdin=theirs.fileno(),
            stdout=stdout,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for evolver, which then ends things in order.
        )
    return server, ours
