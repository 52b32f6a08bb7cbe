"""Sends a request that a working provider answers, to learn whether it works."""

import json
from collections.abc import Iterator
from dataclasses import replace

from evolver.gateway import dialects
from evolver.gateway.admission import admit
from evolver.gateway.ceiling import is_self_contained
from evolver.gateway.context import Context
from evolver.gateway.documents import Object
from evolver.gateway.output_limit import was_cut
from evolver.gateway.routes import UNNAMED, ApiCall
from evolver.gateway.sending import Sender

_TEXT = "Say OK."
_OUTPUT_TOKENS = 16
"""The least that OpenAI's Responses API takes."""


def can_repeat(call: ApiCall) -> bool:
    """Whether sending it again changes nothing at the provider, and has a known cost."""
    return call.dialect is not None and not call.body.get("background") and is_self_contained(call.body)


async def canary_answered(context: Context, sender: Sender, since: float) -> bool:
    """Calls that fail together share one. It is charged, but stays out of the run's record."""
    blame = context.blame
    async with blame.canary_turn:
        if (shared := blame.canary_since(since)) is not None:
            return shared
        for call in _canaries(context.call, blame.smallest):
            own = replace(context, call=call)
            attempt = await sender.send_aside(own, await admit(own))
            answered = attempt.succeeded or was_cut(attempt)
            blame.canary_ended(attempt.sent_at, answered=answered)
            if answered or attempt.fault:
                return answered
        return False


def _canaries(failed: ApiCall, smallest: ApiCall | None) -> Iterator[ApiCall]:
    """The best first. Each has the headers of the failed call, whose token is live."""
    if smallest and smallest.body != failed.body:
        yield replace(smallest, headers=failed.headers)
    if failed.dialect:
        body = _minimal(failed)
        if "max_completion_tokens" in failed.body:
            body["max_completion_tokens"] = _OUTPUT_TOKENS
        body, _ = failed.dialect.limit(body, _OUTPUT_TOKENS)
        yield replace(failed, body=body, data=json.dumps(body).encode(), models=failed.models[:1])


def _minimal(call: ApiCall) -> Object:
    model, content = call.models[0], {"role": "user", "parts": [{"text": _TEXT}]}
    if call.dialect is dialects.GEMINI:
        return {"contents": [content]}
    if call.dialect is dialects.GEMINI_EMBEDDINGS:
        one = {"model": f"models/{model}", "content": content}
        return {"requests": [one]} if "requests" in call.body else one
    body: Object = {} if model == UNNAMED else {"model": model}
    if call.body.get("stream") is True:
        body["stream"] = True
    if call.dialect is dialects.EMBEDDINGS:
        return body | {"input": _TEXT}
    if call.dialect is dialects.RESPONSES:
        return body | {"input": [{"role": "user", "content": _TEXT}], "store": False}
    if call.dialect is dialects.INTERACTIONS:
        return body | {"input": _TEXT, "store": False}
    if "prompt" in call.body:
        return body | {"prompt": _TEXT}
    return body | {"messages": [{"role": "user", "content": _TEXT}]}
