"""What a sandbox runs once it has a process to start: the server for cold starts, and the watcher."""

import resource
import subprocess
from collections.abc import Mapping
from contextlib import suppress

from evolver.sandbox.keepers import Keepers
from evolver.sandbox.servers import start_server
from evolver.sandbox.watcher import Watcher

_OPEN_FILES = 10_240  # A running process takes seven. macOS allows no more than this.
_CLOSE_TIMEOUT_SEC = 30


class Launcher:
    def __init__(self, scratch: str, env: Mapping[str, str], *, confined: bool) -> None:
        """The server removes `scratch` as it ends, even if evolver was killed."""
        _allow_more_open_files()
        confinement = "confined" if confined else "unconfined"
        # The end of the pipe tells `close` at once that the server has gone.
        self._server, control = start_server("cold", scratch, confinement, env=env, stdout=subprocess.PIPE)
        self.keepers = Keepers(control)
        self.watcher = Watcher()

    def close(self) -> None:
        self.watcher.close()
        self.keepers.close()
        with suppress(subprocess.TimeoutExpired):
            self._server.communicate(timeout=_CLOSE_TIMEOUT_SEC)


def _allow_more_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
