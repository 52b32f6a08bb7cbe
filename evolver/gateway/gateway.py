"""The gateway as the rest of evolver sees it: a port, and a ticket for each run."""

import selectors
import socket
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

from evolver.config import RunConfig
from evolver.errors import InputError
from evolver.gateway.budget import Budget
from evolver.gateway.endpoints import endpoint_keys, find_endpoints, require_urls
from evolver.gateway.port import Port
from evolver.gateway.providers import Upstream, find_upstreams, without_keys
from evolver.gateway.snapshots import SnapshotLog
from evolver.gateway.ticket import CallPolicy, Ticket, new_token
from evolver.secrets import Mask
from evolver.types.calls import Role

__all__ = ["Gateway", "Ticket"]


class Gateway:
    """Binds its port at once, but loads and starts the server only when something connects.

    `cache` is the SQLite file for replay. `host` is the address to listen on, if not loopback.
    `served_by` names the model that is known to answer for each Azure deployment.
    """

    def __init__(
        self,
        run: RunConfig,
        budget: Budget,
        environ: Mapping[str, str],
        *,
        cache: Path | None = None,
        host: str | None = None,
        served_by: Mapping[str, str] | None = None,
    ) -> None:
        if not run.gateway and budget.cap_usd is not None:
            raise InputError(
                "--budget cannot hold with --no-gateway, which meters nothing.",
                "Leave out one of them. --max-task-runs works without the gateway.",
            )
        if run.gateway:
            require_urls(environ, run.upstreams)
        self.is_on = run.gateway
        self.budget = budget
        self.prices = run.prices
        self.snapshots = SnapshotLog()
        self._replay_scope = ""
        self._run = run
        self._environ = dict(environ)
        self._served_by = dict(served_by or {})
        self.endpoints = find_endpoints(environ, run.upstreams) if run.gateway else {}
        self.upstreams: Mapping[str, Upstream] = {**self.endpoints, **find_upstreams(environ)}
        self.mask = Mask.of(environ)
        self._cache_file = cache
        self._cache = cache if run.cache else None
        self._tickets: dict[str, Ticket] = {}
        self._port = Port(host)
        self.url = self._port.url
        self._stop_sender, self._stop = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, name="gateway", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def public_env(self) -> dict[str, str]:
        """The environment for confined processes, over which each lays its ticket's."""
        if not self.is_on:
            return dict(self._environ)
        withheld = {*self.endpoints, *endpoint_keys(self.endpoints.values())}
        return {name: value for name, value in without_keys(self._environ).items() if name not in withheld}

    def open(
        self,
        role: Role,
        *,
        replay_key: str | None = None,
        models: Collection[str] | None = None,
        environ: Mapping[str, str] | None = None,
        token: str | None = None,
        own: bool = False,
    ) -> Ticket:
        """A ticket for one run.

        `replay_key` names the task and repeat; without one nothing is replayed. `models` are the only
        ones that it may call. `environ` is laid over the user's, for an agent's own provider settings.
        `token` is for a process that keeps one through many tickets, each closed before the next is opened.
        `own` is for calls that evolver makes itself, which pass the gateway even where it is off for others.
        """
        if replay_key is not None:
            replay_key = self._replay_scope + replay_key
        settings = {**self._environ, **environ} if environ else self._environ
        upstreams = self._upstreams_of(settings) if environ else self.upstreams
        mask = Mask.of(settings) if environ else self.mask
        policy = CallPolicy(role, replay_key, models, upstreams, settings, mask)
        if not self.is_on and not own:
            return Ticket("", {}, policy, revoke=lambda: None)
        token = token or new_token()
        env = self._port.no_proxy(settings) if upstreams else {}
        for upstream in upstreams.values():
            env |= upstream.env(self._port.url, token)
        ticket = self._tickets[token] = Ticket(token, env, policy, lambda: self._tickets.pop(token, None))
        ticket.on_call = lambda call: self.snapshots.add(role, call.model, call.reply, replayed=call.replayed)
        return ticket

    @contextmanager
    def fresh_replies(self, scope: str | None = None) -> Iterator[str]:
        """Tickets opened meanwhile share replies with each other, and with no earlier or later one.

        Yields their scope, by which a later block can ask for the same replies.
        """
        outer, self._replay_scope = self._replay_scope, scope or new_token()
        try:
            yield self._replay_scope
        finally:
            self._replay_scope = outer

    def forget_replies(self, model_names: Sequence[str] | None) -> None:
        """Those that name one of these models, or else all. Also where this command replays none."""
        if self._cache_file and self._cache_file.exists():
            from evolver.gateway.replay import Replies

            with closing(Replies(self._cache_file)) as replies:
                replies.forget(model_names)

    def close(self) -> None:
        self._stop_sender.close()
        self._thread.join()

    def _upstreams_of(self, settings: Mapping[str, str]) -> dict[str, Upstream]:
        """An agent with no provider is on a subscription, and its ticket must give it no variables."""
        providers = find_upstreams(settings)
        if not providers:
            return {}
        return {**find_endpoints(settings, self._run.upstreams), **providers}

    def _serve(self) -> None:
        with self._port.socket, self._stop:
            with selectors.DefaultSelector() as selector:
                selector.register(self._port.socket, selectors.EVENT_READ)
                selector.register(self._stop, selectors.EVENT_READ)
                if any(key.fileobj is self._stop for key, _ in selector.select()):
                    return
            with ExitStack() as loading:
                for ticket in list(self._tickets.values()):
                    loading.enter_context(ticket.waiting())
                from evolver.gateway.server import serve
            serve(
                self._port.socket,
                self._stop,
                self._tickets,
                self.budget,
                self.prices,
                self._cache,
                self._served_by,
            )
