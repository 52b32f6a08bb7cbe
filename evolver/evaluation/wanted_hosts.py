"""Gathers the hosts that the user's own versions were refused, so that one stop names them all."""

from collections.abc import Iterable, Mapping

from evolver.evaluation.loaded import LoadedVersion
from evolver.sandbox.network.wanted import HostsWanted, UserCode, WantedHost
from evolver.sandbox.network.watch import MAX_HOSTS
from evolver.types.history import BASELINE
from evolver.types.runs import Execution, Program
from evolver.workspace.journal import TaskRun


def hosts_tried(runs: Iterable[TaskRun]) -> tuple[str, ...]:
    return tuple(sorted({host for run in runs for host in (*(run.hosts or ()), *run.refused)})[:MAX_HOSTS])


class WantedHosts:
    """For one command. `environ` is the user's, whose variables may name a host."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self.users_own = {BASELINE}
        """The versions that are never scored on a refusal which the user did not choose."""
        self.tasks: set[str] = set()
        """Those whose runs were refused a host, and so were not stored."""
        self.wanted: dict[str, WantedHost] = {}
        self.likely: list[WantedHost] = []
        self.program: Program | None = None
        """The last that was refused a host."""

    def stop_for(self, version: LoadedVersion, task: str, ran: Execution) -> None:
        """Raises HostsWanted if this run met such a refusal."""
        if not ran.connections.wanted or version.name not in self.users_own:
            return
        self.program = program = version.program
        source = UserCode("the harness", program.folder, program.files, self._environ)
        self.tasks.add(task)
        for refused in ran.connections.wanted:
            if refused.host not in self.wanted:
                self.wanted[refused.host] = source.wanting(refused.host, refused.stack)
        if ran.error and not self.likely:
            self.likely = list(source.named_hosts())
        raise HostsWanted(self.wanted.values())
