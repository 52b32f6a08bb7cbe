"""A request to a scripted model, read from any of the four model APIs, and the reply that it gets."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from evolver.types.base import Json

ProviderName: TypeAlias = Literal["anthropic", "openai", "gemini"]


@dataclass(frozen=True)
class ModelRequest:
    provider: ProviderName
    path: str
    model: str
    system: str
    text: str
    """All that the user said."""
    tools: list[str]
    tool_results: list[str]
    """Those of the conversation so far."""
    body: Json
    headers: Mapping[str, str]
    """With lower-case names."""


class Call(NamedTuple):
    """A tool call. Text in place of arguments is the input of a free-form tool."""

    name: str
    arguments: Json


@dataclass(frozen=True)
class Reply:
    text: str = ""
    """With an error status, the error's message."""
    tool_calls: Sequence[Call] = ()
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    delay_sec: float = 0.0
    input_tokens: int = 100
    output_tokens: int = 20
    model: str | None = None
    """The snapshot that it names, if that is not the model that was asked for."""


def read_request(path: str, body: Json, headers: Mapping[str, str]) -> ModelRequest | None:
    """Returns the request in one form for all APIs, or None for a route that is no model call."""
    route = path.partition("?")[0]
    provider: ProviderName
    if gemini := re.search(r"/models/([^:]+):(stream)?generateContent$", route, re.IGNORECASE):
        said = list(_gemini(body))
        provider = "gemini"
        model = gemini[1]
        tools = [tool for group in body.get("tools") or () for tool in group.get("functionDeclarations", ())]
    elif route.endswith(("/messages", "/chat/completions", "/responses")):
        said = list(_messages(body))
        provider = "anthropic" if route.endswith("/messages") else "openai"
        model = body.get("model", "")
        tools = body.get("tools") or []
    else:
        return None

    def by(*roles: str) -> list[str]:
        return [text for role, text in said if role in roles]

    return ModelRequest(
        provider=provider,
        path=path,
        model=model,
        system="\n".join(by("system", "developer")),
        text="\n".join(by("user")),
        tools=list(_tool_names(tools)),
        tool_results=by("tool"),
        body=body,
        headers=headers,
    )


def _tool_names(tools: Json, prefix: str = "") -> Iterator[str]:
    for tool in tools:
        name = tool.get("function", tool).get("name") or tool.get("type")
        if tool.get("type") == "namespace":
            yield from _tool_names(tool["tools"], f"{name}.")
        else:
            yield prefix + name


def _messages(body: Json) -> Iterator[tuple[str, str]]:
    yield "system", _text(body.get("system") or body.get("instructions"))
    items = body.get("messages") or body.get("input") or []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if item.get("type", "").endswith("_output"):
            yield "tool", _text(item.get("output"))
            continue
        content = item.get("content")
        for block in content if isinstance(content, list) else ():
            if block.get("type") == "tool_result":
                yield "tool", _text(block.get("content"))
        if (text := _text(content)) or item.get("role") == "tool":
            yield item.get("role", ""), text


def _gemini(body: Json) -> Iterator[tuple[str, str]]:
    yield "system", _text((body.get("systemInstruction") or {}).get("parts"))
    for content in body.get("contents", ()):
        for part in content.get("parts", ()):
            if "functionResponse" in part:
                yield "tool", json.dumps(part["functionResponse"].get("response"), ensure_ascii=False)
            elif "text" in part:
                yield content.get("role", "user"), part["text"]


def _text(content: Json) -> str:
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if "text" in block)
    return content or ""
