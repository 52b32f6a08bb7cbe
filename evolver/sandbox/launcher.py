"""What a sandbox runs once it has a process to start: the servers for cold starts, and the watcher."""

import os
import resource
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress

from evolver.sandbox.command import Closed
from evolver.sandbox.guest import wire
from evolver.sandbox.keepers import Keepers, ServerGone, start_server
from evolver.sandbox.network.proxy import users_proxies
from evolver.sandbox.network.rules import HostRules
from evolver.sandbox.network.watch import Network
from evolver.sandbox.process import ProcessSpec
from evolver.sandbox.supervisor import Supervisor, can_supervise
from evolver.sandbox.watcher import Watcher

_OPEN_FILES = 10_240  # A running process takes seven. macOS allows no more than this.
_CLOSE_TIMEOUT_SEC = 30


class Launcher:
    """Thread-safe. Processes with a closed network have their own server, whose filter they inherit."""

    def __init__(self, scratch: str, env: Mapping[str, str], rules: HostRules, *, confined: bool) -> None:
        """A server removes `scratch` as it ends, even if evolver was killed."""
        _allow_more_open_files()
        self._scratch, self._env, self._rules, self._confined = scratch, env, rules, confined
        self._lock = threading.Lock()
        self._closed = False
        self._servers: list[tuple[subprocess.Popen[bytes], Keepers]] = []
        self._open: Keepers | None = None
        self._guarded: tuple[Keepers, Network] | None = None
        self._supervisors: list[Supervisor] = []
        self.running: dict[int, ProcessSpec] = {}
        """By keeper, for the supervisors."""
        self.watcher = Watcher()

    def open_keepers(self) -> Keepers:
        """Returns those for processes that may connect anywhere."""
        with self._lock:
            if self._open is None:
                self._open, _ = self._start(network=False)
            return self._open

    def guarded_keepers(self) -> tuple[Keepers, Network]:
        with self._lock:
            if self._guarded is None:
                keepers, kernel_asks = self._start(network=self._confined or not self._rules.allows_all)
                self._guarded = keepers, Network(self._rules, kernel_asks, users_proxies(self._env))
            return self._guarded

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.watcher.close()
        for _, keepers in self._servers:
            keepers.close()
        for server, _ in self._servers:
            with suppress(subprocess.TimeoutExpired):
                server.communicate(timeout=_CLOSE_TIMEOUT_SEC)
        for supervisor in self._supervisors:
            supervisor.close()

    def _start(self, *, network: bool) -> tuple[Keepers, bool]:
        """Returns a new server's keepers, and whether it has a filter. `network` puts connections in that."""
        if self._closed:
            raise Closed
        confinement = "confined" if self._confined else "unconfined"
        # The end of the pipe tells `close` at once that the server has gone.
        server, control = start_server(
            "cold", self._scratch, confinement, env=self._env, stdout=subprocess.PIPE
        )
        keepers = Keepers(control)
        self._servers.append((server, keepers))
        able = can_supervise(server.pid)
        asks_about = {"network": able and network, "files": able and self._confined}
        try:
            wire.send(control, asks_about)
            listeners = wire.receive(control)[1] if any(asks_about.values()) else []
        except (OSError, EOFError):
            raise ServerGone from None
        for listener in listeners:
            os.set_inheritable(listener, False)
            self._supervisors.append(Supervisor(listener, self._rules, self.running, self._scratch))
        return keepers, bool(listeners)


def _allow_more_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
