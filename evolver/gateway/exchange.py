"""One call from start to end: admit it, then replay it or have it answered and keep the reply."""

import asyncio
import itertools
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from evolver.gateway.admission import Admitted, admit
from evolver.gateway.attempt import Attempt
from evolver.gateway.context import Context
from evolver.gateway.documents import as_object, objects_of, parse
from evolver.gateway.forwarding import Forwarding
from evolver.gateway.meter import record
from evolver.gateway.replay import Replies, StoredReply, fingerprint
from evolver.gateway.routes import ApiCall
from evolver.gateway.unseen import UNBOUNDED, file_tokens, id_of, unseen_tokens
from evolver.types.base import Json


async def exchange(context: Context) -> web.StreamResponse:
    admitted = await admit(context)
    call, replies, replay_key = context.call, context.shared.replies, context.ticket.policy.replay_key
    if replies is None or replay_key is None or call.dialect is None or call.body.get("background"):
        return await _respond(context, await _forward(context, admitted))
    async with _sample(context, replies, replay_key) as key:
        if stored := replies.get(key):
            reply = json.loads(stored.reply)
            record(context, admitted, "replayed", 200, reply, stored.ms)
            _note_held(context, reply)
            return web.Response(body=stored.data, headers={"content-type": stored.content_type})
        attempt = await _forward(context, admitted)
        if stored := _worth_keeping(context, attempt):
            replies.put(key, stored)
        return await _respond(context, attempt)


async def _forward(context: Context, admitted: Admitted) -> Attempt:
    attempt = await Forwarding(context, admitted).run()
    if attempt.succeeded:
        _note_held(context, attempt.reply)
    return attempt


_NEW_ITEMS = re.compile(r"/conversations/([\w-]+)/items/?$")


def note_held(held: dict[str, int], call: ApiCall, reply: Json) -> None:
    """For a call that was answered. `held` has the most tokens behind each id."""
    if call.method != "POST":
        return
    reply = as_object(reply)
    route, added_to = call.path.rstrip("/"), _NEW_ITEMS.search(call.path)
    if call.dialect and call.dialect.keeps_history:
        tokens = call.dialect.tokens(reply)
        total = tokens.input + tokens.output if tokens else UNBOUNDED
        held[id_of(reply.get("id"))] = total
        for item in objects_of(reply.get("output")):
            held[id_of(item.get("id"))] = tokens.output if tokens else UNBOUNDED
        if conversation := call.body.get("conversation"):
            held[id_of(conversation)] = max(total, held.get(id_of(conversation), 0))
    elif route.endswith("/files"):
        held[id_of(reply.get("id"))] = file_tokens(call.data)
    elif route.endswith("/conversations"):
        held[id_of(reply.get("id"))] = _items_tokens(call, held)
    elif added_to and added_to[1] in held:
        held[added_to[1]] += _items_tokens(call, held)
    held.pop(id_of(None), None)  # from a reply or an item that has no id


def _items_tokens(call: ApiCall, held: dict[str, int]) -> int:
    return len(call.data) + unseen_tokens(as_object(parse(call.data)), held)


def _note_held(context: Context, reply: Json) -> None:
    if context.shared.budget.cap_usd is not None:
        note_held(context.shared.held, context.call, reply)


@asynccontextmanager
async def _sample(context: Context, replies: Replies, replay_key: str) -> AsyncIterator[str]:
    """The cache key. The nth identical request of a run gets the nth sample, so a vote stays a vote."""
    request = fingerprint(replay_key, context.upstream.url, context.call)
    taken = context.ticket.samples[request]
    number = next(number for number in itertools.count() if number not in taken)
    taken.add(number)
    key = f"{request}-{number}"
    while other := replies.under_way.get(key):
        with context.ticket.waiting():
            await other.wait()
    replies.under_way[key] = asyncio.Event()
    try:
        yield key
    except BaseException:
        taken.discard(number)
        raise
    finally:
        replies.under_way.pop(key).set()


def _worth_keeping(context: Context, attempt: Attempt) -> StoredReply | None:
    # A reply that came too late for its caller would let the next version beat the same time-out.
    if not attempt.succeeded or context.caller.missed_reply:
        return None
    reply, data = json.dumps(attempt.reply), bytes(attempt.data)
    if context.mask.text(reply) != reply or context.mask.data(data) != data:
        return None
    return StoredReply(attempt.headers.get("content-type", "application/json"), data, reply, attempt.ms)


async def _respond(context: Context, attempt: Attempt) -> web.StreamResponse:
    if attempt.dropped:
        if attempt.data:
            await context.caller.send(attempt.status, attempt.headers, bytes(attempt.data))
        return context.caller.hang_up()
    if context.caller.stream is not None:
        return context.caller.stream
    return web.Response(status=attempt.status, headers=attempt.headers, body=bytes(attempt.data))
