"""Bounds what a request can use before it is sent, and gives it an output limit if it has none."""

import json
from collections.abc import Mapping

from evolver.gateway.dialects import Dialect
from evolver.gateway.documents import Object, as_count, as_object, objects_of
from evolver.gateway.prices import Ceiling, Tokens
from evolver.gateway.unseen import refers_to_more, unseen_tokens
from evolver.types.calls import Role

OUTPUT_LIMIT = 4096
AGENT_OUTPUT_LIMIT = 16_384
"""For the roles that reason at length and write whole files."""

_TEMPLATE_TOKENS = 128
_TOOL_PROMPT_TOKENS = 1024
_SEARCHES = 10
_LEAST_COMPACTED = 50_000
"""Anthropic compacts no input of fewer tokens."""

_HOSTED_TOOLS = (
    *("websearch", "webfetch", "filesearch", "codeinterpreter", "codeexecution", "mcp", "imagegeneration"),
    *("googlesearch", "googlemaps", "urlcontext", "advisor"),
)


def first_limit(role: Role) -> int:
    return OUTPUT_LIMIT if role in ("harness", "judge") else AGENT_OUTPUT_LIMIT


def is_self_contained(body: Object) -> bool:
    """Whether it uses no tool that runs at the provider, and nothing that the provider holds."""
    return not _searches(body) and not refers_to_more(body)


def bound(
    body: Object, dialect: Dialect, role: Role, context_window: int, held: Mapping[str, int] | None = None
) -> tuple[Object, Ceiling]:
    """The request as it is sent under a budget, and the most that it can use.

    `held` has the most tokens behind each id that the gateway has seen.
    """
    limited, output = dialect.limit(body, first_limit(role))
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    # No tokenizer makes more than one token of a byte.
    size = len(text.encode(errors="replace"))
    size += _TEMPLATE_TOKENS + (_TOOL_PROMPT_TOKENS if body.get("tools") else 0)
    searches = _searches(body)
    size += context_window if searches else min(context_window, unseen_tokens(body, held or {}))
    if size > _LEAST_COMPACTED and _may_compact(body):  # The summary is one more reading and one more reply.
        size, output = 2 * size, 2 * output
    tier, speed = body.get("service_tier"), body.get("speed")
    return limited, Ceiling(
        Tokens(size, output),
        searches,
        long_cache='"ttl":"1h"' in text,
        service_tier=tier if tier in ("priority", "fast") else None,
        speed=speed if speed == "fast" else None,
    )


def _may_compact(body: Object) -> bool:
    edits = objects_of(as_object(body.get("context_management")).get("edits"))
    return any(str(edit.get("type")).startswith("compact") for edit in edits)


def _searches(body: Object) -> int:
    """How often the tools that run at the provider may be used."""
    uses = _SEARCHES if "web_search_options" in body else 0
    for tool in objects_of(body.get("tools")):
        if any(kind.replace("_", "").lower().startswith(_HOSTED_TOOLS) for kind in _kinds(tool)):
            uses += as_count(tool.get("max_uses")) or as_count(body.get("max_tool_calls")) or _SEARCHES
    return uses


def _kinds(tool: Object) -> list[str]:
    if "type" in tool:
        return [str(tool["type"])]
    if "name" in tool:  # The caller's own, in Anthropic's form.
        return []
    return list(tool)  # Gemini names a tool by its key.
