"""What the steps of a call share: with its caller, with each other, and with all other calls."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from evolver.config import Price
from evolver.gateway.blame import Blame
from evolver.gateway.budget import Budget
from evolver.gateway.endpoints import AZURE
from evolver.gateway.faults import ProviderFault
from evolver.gateway.outages import ProviderHealth
from evolver.gateway.prices import Tariff, Tokens
from evolver.gateway.providers import Upstream
from evolver.gateway.replay import Replies
from evolver.gateway.routes import ApiCall
from evolver.gateway.ticket import Ticket
from evolver.secrets import Mask
from evolver.types.calls import Refusal, RefusalKind

_STATUS = {"model": 403, "price": 402, "budget": 402, "provider": 424}
"""No SDK retries these, so none multiplies the gateway's own tries."""
MAX_BODY_BYTES = 64 * 2**20
"""Of a request, and of a reply."""


class Caller:
    """A caller that hangs up raises nothing: its call is still finished and counted."""

    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request
        self._missed_stream = False
        self.stream: web.StreamResponse | None = None
        """Set once part of a reply has gone out, after which the call cannot be tried again."""

    @property
    def missed_reply(self) -> bool:
        """Whether it hung up before the reply began."""
        return self._gone if self.stream is None else self._missed_stream

    @property
    def _gone(self) -> bool:
        transport = self._request.transport
        return transport is None or transport.is_closing()

    async def send(self, status: int, headers: Mapping[str, str], events: bytes) -> None:
        with suppress(ConnectionError):
            if self.stream is None:
                self._missed_stream = self._gone
                self.stream = web.StreamResponse(status=status, headers=headers)
                if transport := self._request.transport:
                    # A caller that stops reading must not keep its reservation and its turn.
                    transport.set_write_buffer_limits(high=2 * MAX_BODY_BYTES)
                await self.stream.prepare(self._request)
            if not self._gone:
                await self.stream.write(events)

    def hang_up(self) -> web.StreamResponse:
        if transport := self._request.transport:
            transport.close()
        return web.Response() if self.stream is None else self.stream

    def refuse(self, status: int, code: str, message: str) -> web.StreamResponse:
        """An error in a form that all three providers' SDKs read, and none of them retries."""
        if self.stream is not None:
            return self.hang_up()
        error = {"type": code, "code": status, "status": code.upper(), "message": f"evolver: {message}"}
        return web.json_response(
            {"type": "error", "error": error}, status=status, headers={"x-should-retry": "false"}
        )


class CallRefused(Exception):
    """Ends a call, and with it the chance that its run counts."""

    def __init__(self, kind: RefusalKind, message: str, status: int | None = None) -> None:
        self.refusal = Refusal(kind=kind, message=message)
        self.status = status or _STATUS[kind]


@dataclass
class OutputNeeds:
    """What one model has shown of the output limits that a budget adds, in tokens. 0 if nothing yet."""

    needed: int = 0
    accepted: int = 0
    too_high: int = 0


@dataclass
class GatewayState:
    """Lives on the gateway's event loop."""

    session: aiohttp.ClientSession
    budget: Budget
    prices: Mapping[str, Price]
    replies: Replies | None
    served_by: dict[str, str]
    """By Azure deployment, the model that its replies name."""
    held: dict[str, int] = field(default_factory=dict)
    """Under a budget, the most tokens behind each id of a reply, conversation or file."""
    health: defaultdict[str, ProviderHealth] = field(default_factory=lambda: defaultdict(ProviderHealth))
    """By upstream URL."""
    tariffs: dict[tuple[str, str], Tariff | None] = field(default_factory=dict)
    excess: dict[str, Tokens] = field(default_factory=dict)
    """By model, the most by which a server has passed a ceiling, as with a hidden prompt of its own."""
    without_stream_options: set[str] = field(default_factory=set)
    """Upstreams that refuse to be asked for a stream's usage."""
    output_needs: defaultdict[tuple[str, str], OutputNeeds] = field(
        default_factory=lambda: defaultdict(OutputNeeds)
    )
    """By upstream URL and model."""
    stream_was_cut: bool = False
    blame: defaultdict[tuple[object, ...], Blame] = field(default_factory=lambda: defaultdict(Blame))


@dataclass(frozen=True)
class Context:
    shared: GatewayState
    ticket: Ticket
    upstream: Upstream
    call: ApiCall
    caller: Caller
    mask: Mask
    """For all that is stored: the token, and every secret in the user's environment."""
    started_at: str

    @property
    def blame(self) -> Blame:
        """One model can be down, and one key or route be barred, while others work."""
        return self.shared.blame[self.upstream.url, self.upstream.keys, self.call.path, self.call.models]

    @property
    def is_deployment(self) -> bool:
        """Whether the request names its model by a name of the user's choosing, which tells no price."""
        return self.upstream.provider == AZURE or "/deployments/" in self.call.path

    def describe(self, fault: ProviderFault) -> str:
        return self.mask.text(f"The provider at {self.upstream.url.partition('?')[0]} {fault.what}.")
