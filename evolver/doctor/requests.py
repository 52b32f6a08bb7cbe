"""Reads a request in any of the four model APIs."""

import json
import re
from collections.abc import Iterator, Mapping

from evolver.doctor.exchange import ModelRequest, ProviderName
from evolver.types.base import Json


def read_request(path: str, body: Json, headers: Mapping[str, str]) -> ModelRequest | None:
    """None for a route that is no model call."""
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
