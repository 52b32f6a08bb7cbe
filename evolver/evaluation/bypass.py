"""Refuses a run that reached a provider past the gateway, where no model is checked and no call metered."""

from evolver.evaluation.connections import contacted
from evolver.gateway.gateway import Ticket
from evolver.sandbox.addresses import canonical, canonical_addresses
from evolver.types.calls import Refusal
from evolver.types.history import BASELINE
from evolver.types.runs import Execution
from evolver.workspace.folder import Workspace
from evolver.workspace.journal import Journal

_BYPASSED = (
    "It contacted the model provider's own address, past the gateway, and the baseline does not. "
    "Take the base URL from the provider's variable, such as OPENAI_BASE_URL."
)
"""It names nothing of the run, so it serves for held-out tasks too."""


class BypassRule:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._allowed: set[str] = set()

    def refusal(self, version: str, ran: Execution, ticket: Ticket) -> Refusal | None:
        """Of the kind that a forbidden model gets. Under --no-gateway a ticket has no token."""
        hosts = ran.connections.hosts
        if not hosts or not ticket.token or version == BASELINE:
            return None
        providers = canonical_addresses(upstream.url for upstream in ticket.policy.upstreams.values())
        reached = providers & set(map(canonical, hosts))
        if reached <= self._allowed:
            return None
        journals = (Journal(self._workspace, BASELINE, test=test) for test in (False, True))
        baselines = contacted(run for journal in journals for run in journal.runs.values())
        # A baseline whose hosts were not seen may do the same.
        if baselines is None or reached <= baselines:
            self._allowed |= reached
            return None
        return Refusal(kind="model", message=_BYPASSED)
