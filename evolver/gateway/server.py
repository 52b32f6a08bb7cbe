"""The HTTP server: finds each request's ticket, and turns whatever ends a call into an answer."""

import asyncio
import logging
import re
import socket
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import aiohttp
from aiohttp import web

from evolver.config import Price
from evolver.gateway.budget import Budget
from evolver.gateway.context import MAX_BODY_BYTES, Caller, CallRefused, Context, GatewayState
from evolver.gateway.endpoints import Endpoint
from evolver.gateway.exchange import exchange
from evolver.gateway.providers import KEY_HEADERS, Upstream
from evolver.gateway.replay import Replies
from evolver.gateway.routes import ApiCall, BadRequest, read_call
from evolver.gateway.ticket import TOKEN, Ticket
from evolver.types.base import now
from evolver.types.calls import Refusal

_ADDRESS = re.compile(rf"(?:/(?P<token>{TOKEN.pattern}))?/(?P<provider>[^/]*)(?P<path>.*)", re.DOTALL)
_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=10, sock_read=600)
_KEEP_ALIVE_SEC = 4
"""Less than the 5 s after which many servers close an idle connection."""


def serve(
    listener: socket.socket,
    stop: socket.socket,
    tickets: Mapping[str, Ticket],
    budget: Budget,
    prices: Mapping[str, Price],
    cache: Path | None,
    served_by: dict[str, str],
) -> None:
    """Serves on this thread until `stop` can be read."""

    async def main() -> None:
        loop = asyncio.get_running_loop()
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SEC)
        jar = aiohttp.DummyCookieJar()
        async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT, cookie_jar=jar) as session:
            handler = partial(_handle, GatewayState(session, budget, prices, replies, served_by), tickets)
            # A caller's malformed request is answered; it is not for the user's terminal.
            server = web.Server(handler, access_log=None, logger=logging.Logger("gateway", logging.CRITICAL))
            listening = await loop.create_server(server, sock=listener, backlog=4096)
            stop.setblocking(False)
            await loop.sock_recv(stop, 1)
            listening.close()
            await server.shutdown(0.01)

    replies = Replies(cache) if cache else None
    try:
        asyncio.run(main())
    finally:
        if replies:
            replies.close()


async def _handle(
    shared: GatewayState, tickets: Mapping[str, Ticket], request: web.BaseRequest
) -> web.StreamResponse:
    caller = Caller(request)
    address = _ADDRESS.fullmatch(request.rel_url.raw_path)
    offered = [request.headers.get(name, "").rpartition(" ")[2] for name in KEY_HEADERS]
    offered += [request.query.get("key", ""), (address and address["token"]) or ""]
    ticket = next(filter(None, map(tickets.get, offered)), None)
    task = asyncio.current_task()
    if ticket and address and task:
        with ticket.serving(partial(task.get_loop().call_soon_threadsafe, task.cancel)) as live:
            if live:
                return await _answer(shared, ticket, request, caller, address["provider"], address["path"])
    return caller.refuse(
        401,
        "unauthenticated",
        "This request has no live token. Send the key from the provider's key variable.",
    )


async def _answer(
    shared: GatewayState, ticket: Ticket, request: web.BaseRequest, caller: Caller, provider: str, path: str
) -> web.StreamResponse:
    upstream = ticket.policy.upstreams.get(provider)
    if upstream is None:
        return caller.refuse(404, "not_found", "This address is not below a provider's base URL.")
    if request.headers.get("upgrade", "").lower() == "websocket":
        return caller.refuse(426, "unimplemented", "The gateway does not carry WebSockets.")
    mask = ticket.policy.mask.plus(ticket.token)
    try:
        call = await _read(request, upstream, path)
        return await exchange(Context(shared, ticket, upstream, call, caller, mask, now()))
    except BadRequest as error:
        return caller.refuse(400, "invalid_request_error", str(error))
    except CallRefused as refused:
        refusal = refused.refusal.model_copy(update={"message": mask.value(refused.refusal.message)})
        ticket.refuse(refusal)
        return caller.refuse(refused.status, f"{refusal.kind}_refused", refusal.message)
    except Exception as error:  # A fault of evolver's own must not pass for the harness's wrong answer.
        message = mask.value(f"The gateway failed: {error!r}")
        ticket.refuse(Refusal(kind="provider", message=message))
        return caller.refuse(424, "provider_refused", message)


async def _read(request: web.BaseRequest, upstream: Upstream, path: str) -> ApiCall:
    data = bytearray()
    try:
        if request.headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        while chunk := await request.content.readany():
            data += chunk
            if max(len(data), request.content_length or 0) > MAX_BODY_BYTES:
                raise BadRequest(f"A request may have at most {MAX_BODY_BYTES >> 20} MB.")
    except (ConnectionError, web.RequestPayloadError, aiohttp.http.HttpProcessingError) as error:
        raise BadRequest("The request's body is incomplete or badly encoded.") from error
    if isinstance(upstream, Endpoint):  # Azure shows its URL with a last slash, and code adds another.
        path = re.sub("/{2,}", "/", path)
    elif upstream.url.endswith("/v1"):
        if not path.startswith("/v1/"):
            raise BadRequest("The path leads out of the base URL.")
        path = path.removeprefix("/v1")
    pairs = request.rel_url.raw_query_string.split("&")
    # Google reads a key, and a method in place of the real one, from the query.
    query = "&".join(pair for pair in pairs if unquote(pair.partition("=")[0]) not in ("key", "$httpMethod"))
    headers = {name.lower(): value for name, value in request.headers.items()}
    if isinstance(upstream, Endpoint) and "key" in request.query:
        headers.setdefault("x-goog-api-key", request.query["key"])
    return read_call(request.method, path, query, headers, bytes(data))
