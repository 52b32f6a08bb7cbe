"""Has a task's Python and Node processes log where they connect, and reads that log. It trusts no line."""

import re
import shutil
import socket
from collections.abc import Mapping
from pathlib import Path

from evolver.sandbox.addresses import address, canonical, canonical_addresses, loopback_port
from evolver.sandbox.files import read_clipped
from evolver.sandbox.installs import GUEST

MAX_HOSTS = 200
_MAX_LOG_BYTES = 256 * 1024
_CONTACT = re.compile(r"^to (\w{1,20}) (.{0,253})", re.MULTILINE | re.ASCII)
_OWN_PORT = re.compile(r"^own (\d{1,5})$", re.MULTILINE | re.ASCII)


class HostHooks:
    """A folder of start-up files. It goes first on `PYTHONPATH`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.python = folder / "sitecustomize.py"
        self._node = folder / "evolver_hosts.cjs"
        folder.mkdir(parents=True)
        shutil.copyfile(GUEST / "hosts.py", self.python)
        shutil.copyfile(GUEST / "hosts.cjs", self._node)
        shutil.copyfile(GUEST / "env_files.py", folder / "evolver_env_files.py")

    def node_options(self, users_options: str) -> str:
        quoted = str(self._node).replace("\\", "\\\\").replace('"', '\\"')
        return f'--require "{quoted}" {users_options}'.rstrip()


def read_hosts(log: str, task_env: Mapping[str, str], *, watched: bool) -> tuple[str, ...] | None:
    """`watched` says that a missing log means no contact, as a warm task writes none until it has to."""
    text = read_log(log)
    if text is None:
        return () if watched else None
    return parse_hosts(text, task_env)


def read_log(log: str) -> str | None:
    data = read_clipped(log, _MAX_LOG_BYTES)
    return None if data is None else data.decode(errors="replace")


def own_port_lines(text: str) -> list[str]:
    return [found[0] for found in _OWN_PORT.finditer(text)]


def parse_hosts(text: str, task_env: Mapping[str, str]) -> tuple[str, ...]:
    """The URLs in `task_env` are evolver's own: the gateway and the LangSmith inbox."""
    evolvers = canonical_addresses(task_env.values())
    own_ports = set(_OWN_PORT.findall(text))
    hosts = set()
    for port, host in _CONTACT.findall(text):
        contacted = address(host or "localhost", port)
        is_own = port in own_ports and (loopback_port(contacted) or host == socket.gethostname())
        if not is_own and canonical(contacted) not in evolvers:
            hosts.add(contacted)
    return tuple(sorted(hosts)[:MAX_HOSTS])
