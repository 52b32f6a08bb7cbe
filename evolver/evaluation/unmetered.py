"""Notices model calls that pass the gateway by. Their cost is unknown, and no cap covers them."""

from collections.abc import Callable, Iterable

from evolver.gateway.gateway import Gateway
from evolver.gateway.providers import is_model_host
from evolver.sandbox.addresses import canonical, canonical_addresses
from evolver.state import History
from evolver.types.calls import Usage
from evolver.types.history import BASELINE
from evolver.workspace.journal import Journal, TaskRun


def unmetered_hosts(hosts: Iterable[str] | None, gateway: Gateway) -> tuple[str, ...]:
    """Those that sell model calls, or that the gateway would have called for the harness."""
    if not hosts or not gateway.is_on:
        return ()
    upstreams = canonical_addresses(upstream.url for upstream in gateway.upstreams.values())
    return tuple(host for host in hosts if is_model_host(host) or canonical(host) in upstreams)


def stored_unmetered_runs(history: History) -> list[TaskRun]:
    """Of the two versions that nearly every command runs."""
    names = {BASELINE, history.best.version} if history.records else set()
    runs = (run for name in sorted(names) for run in Journal(history.workspace, name).runs.values())
    return [run for run in runs if run.unmetered]


def cap_warnings(runs: Iterable[TaskRun]) -> list[str]:
    """A host that only held-out runs contacted is not named, since its name could carry a task's text."""
    runs = [run for run in runs if run.unmetered]
    named = sorted({host for run in runs if run.offset is None for host in run.unmetered})
    if runs and not named:
        named = ["a model host"]
    return [
        f"--budget does not cover the harness's calls to {host}, which do not pass the gateway. "
        "Their cost is unknown. --max-task-runs limits them."
        for host in named
    ]


def build_cap_warnings(history: History) -> list[str]:
    rows = [history.baseline.row, history.best] if history.records else []
    hosts = sorted({host for row in rows if row.build for host in row.build.unmetered})
    return [
        f"--budget does not cover the build's calls to {host}, which do not pass the gateway. "
        "Their cost is unknown."
        for host in hosts
    ]


class UnmeteredCalls:
    """For one command."""

    def __init__(self) -> None:
        self._warn: Callable[[str], None] | None = None
        self._warned = False

    def warn_under_budget(self, history: History, gateway: Gateway, warn: Callable[[str], None]) -> None:
        """Of those in earlier runs at once, and of others as they come."""
        if gateway.budget.cap_usd is not None:
            self._warn = warn
            self._tell(stored_unmetered_runs(history))
            for warning in build_cap_warnings(history):
                warn(warning)

    def add(self, run: TaskRun, gateway: Gateway) -> None:
        if not run.unmetered:
            return
        gateway.budget.charge("harness", Usage(cost_usd=None))
        if run.offset is None or not self._warned:
            self._tell([run])

    def _tell(self, runs: list[TaskRun]) -> None:
        if self._warn:
            for warning in cap_warnings(runs):
                self._warn(warning)
                self._warned = True
