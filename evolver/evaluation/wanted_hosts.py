"""Gathers the hosts that the baseline's runs were refused, so that one stop names them all."""

from collections.abc import Mapping

from evolver.sandbox.network.wanted import HostsWanted, Source, WantedHost
from evolver.types.runs import Execution, Program


class WantedHosts:
    """For one command. `environ` is the user's, whose variables may name a host."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self.tasks: set[str] = set()
        """Those whose runs were refused a host, and so were not stored."""
        self.wanted: dict[str, WantedHost] = {}
        self.likely: list[WantedHost] = []

    def stop_for(self, program: Program, task: str, ran: Execution) -> None:
        """Raises HostsWanted if this run of the baseline met a refusal that the user did not choose."""
        if not ran.connections.wanted:
            return
        source = Source("the harness", program.folder, program.files, self._environ)
        self.tasks.add(task)
        for refused in ran.connections.wanted:
            if refused.host not in self.wanted:
                self.wanted[refused.host] = source.wanting(refused.host, refused.stack)
        if ran.error and not self.likely:
            self.likely = list(source.named_hosts())
        raise HostsWanted(self.wanted.values())
