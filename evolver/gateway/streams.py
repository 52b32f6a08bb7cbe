"""Splits server-sent events, and assembles each API's events into the reply that it would have sent whole."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from evolver.gateway.documents import Object, as_count, as_object, objects_of, parse
from evolver.types.base import Json

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\r?\n|\r\r")
_GROWING = {"content", "text", "refusal", "arguments", "reasoning", "reasoning_content", "transcript", "data"}
_OPENINGS = (
    *("response.created", "response.queued", "response.in_progress"),
    *("interaction.created", "interaction.status_update"),
)


class Splitter:
    """Cuts a stream into whole events, whatever the chunks that it arrives in."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that `chunk` completes. An empty chunk ends the stream and gives what is left."""
        searched = max(0, len(self._buffer) - 3)
        self._buffer += chunk
        ends = [found.end() for found in _BLANK_LINE.finditer(self._buffer, searched)]
        if not chunk and self._buffer:
            ends = [len(self._buffer)]
        events = [bytes(self._buffer[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
        del self._buffer[: ends[-1] if ends else 0]
        return events


def payload(event: bytes) -> Object:
    """An event's data, or an empty object for a comment or a keep-alive."""
    data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))
    return {"done": True} if data.strip() == b"[DONE]" else as_object(parse(data))


def is_opening(event: Object) -> bool:
    """Whether it only says that the request has arrived. OpenAI checks its rate limits after these."""
    return event.get("type", event.get("event_type")) in _OPENINGS


@dataclass(frozen=True)
class Assembled:
    reply: Object
    finished: bool
    """Whether the stream reached its proper end."""


def assemble_chat(events: Sequence[Object]) -> Assembled:
    reply: Object = {}
    choices: dict[int, Object] = {}
    tool_calls: dict[int, dict[int, Object]] = {}
    for event in events:
        reply |= {key: value for key, value in event.items() if value not in (None, "")}
        for part in objects_of(event.get("choices")):
            index = as_count(part.get("index"))
            delta = dict(as_object(part.get("delta")))
            for call in objects_of(delta.pop("tool_calls", None)):
                _grow(tool_calls.setdefault(index, {}).setdefault(as_count(call.get("index")), {}), call)
            rest = {key: value for key, value in part.items() if key != "delta"}
            _grow(choices.setdefault(index, {}), rest | {"message": delta})
    for index, calls in tool_calls.items():
        choices[index]["message"]["tool_calls"] = list(calls.values())
    ended = bool(choices) and all(choice.get("finish_reason") for choice in choices.values())
    finished = bool(reply.pop("done", False)) or ended
    return Assembled(reply | {"choices": list(choices.values())}, finished)


def assemble_responses(events: Sequence[Object]) -> Assembled:
    reply: Object = {}
    items = []
    finished = False
    for event in events:
        reply = as_object(event.get("response")) or reply
        finished |= event.get("type") in ("response.completed", "response.incomplete")
        if event.get("type") == "response.output_item.done":
            items.append(event.get("item"))
    return Assembled(reply | {"output": reply.get("output") or items}, finished)


def assemble_messages(events: Sequence[Object]) -> Assembled:
    reply: Object = {}
    usage: Object = {}
    blocks: dict[int, Object] = {}
    for event in events:
        kind, index = event.get("type"), as_count(event.get("index"))
        delta = as_object(event.get("delta"))
        if kind == "message_start":
            reply = dict(as_object(event.get("message")))
            usage = dict(as_object(reply.get("usage")))
        elif kind == "content_block_start":
            blocks[index] = dict(as_object(event.get("content_block")))
        elif kind == "content_block_delta":
            _extend_block(blocks.setdefault(index, {}), delta)
        elif kind == "message_delta":
            reply |= delta
            usage |= {key: count for key, count in as_object(event.get("usage")).items() if count}
    for block in blocks.values():
        if isinstance(arguments := block.pop("partial_json", None), str) and arguments:
            parsed = parse(arguments.encode(errors="replace"))
            block["input"] = arguments if parsed is None else parsed
    finished = any(event.get("type") == "message_stop" for event in events)
    return Assembled(reply | {"content": list(blocks.values()), "usage": usage}, finished)


def assemble_gemini(events: Sequence[Object]) -> Assembled:
    reply: Object = {}
    candidates: dict[int, Object] = {}
    parts: dict[int, list[Object]] = {}
    for event in events:
        reply |= event
        for candidate in objects_of(event.get("candidates")):
            index = as_count(candidate.get("index"))
            candidates.setdefault(index, {}).update(candidate)
            for part in objects_of(as_object(candidate.get("content")).get("parts")):
                _add_part(parts.setdefault(index, []), part)
    for index, candidate in candidates.items():
        candidate["content"] = {"role": "model", "parts": parts.get(index, [])}
    blocked = as_object(reply.get("promptFeedback")).get("blockReason")
    finished = bool(blocked) or any(candidate.get("finishReason") for candidate in candidates.values())
    return Assembled(reply | {"candidates": list(candidates.values())}, finished)


def assemble_interaction(events: Sequence[Object]) -> Assembled:
    reply: Object = {}
    steps: dict[int, Object] = {}
    for event in events:
        kind, index = event.get("event_type"), as_count(event.get("index"))
        reply |= as_object(event.get("interaction"))
        if kind == "step.start":
            steps[index] = dict(as_object(event.get("step")))
        elif kind == "step.delta":
            _extend_step(steps.setdefault(index, {}), as_object(event.get("delta")))
    finished = any(event.get("event_type") == "interaction.completed" for event in events)
    return Assembled(reply | {"steps": reply.get("steps") or list(steps.values())}, finished)


def _extend_step(step: Object, delta: Object) -> None:
    if step.get("type") == "model_output":
        step["content"] = [dict(part) for part in objects_of(step.get("content"))]
        _add_part(step["content"], delta)
    else:
        _extend_block(step, delta)


def _grow(whole: Object, delta: Object) -> None:
    for key, value in delta.items():
        before = whole.get(key)
        if isinstance(value, dict):
            whole[key] = as_object(before)
            _grow(whole[key], value)
        elif isinstance(value, list):
            whole[key] = before if isinstance(before, list) else []
            whole[key] += value
        elif key in _GROWING and isinstance(value, str) and isinstance(before, str):
            whole[key] = before + value
        elif value or before is None:
            whole[key] = value


def _extend_block(block: Object, delta: Object) -> None:
    for key, value in delta.items():
        before: Json = block.get(key)
        if key == "citation":
            block["citations"] = [*objects_of(block.get("citations")), value]
        elif key != "type":
            block[key] = before + value if isinstance(before, str) and isinstance(value, str) else value


def _add_part(parts: list[Object], part: Object) -> None:
    last = parts[-1] if parts else {}
    both_text = isinstance(last.get("text"), str) and isinstance(part.get("text"), str)
    if both_text and last.get("thought") == part.get("thought"):
        last |= part | {"text": last["text"] + part["text"]}
    else:
        parts.append(dict(part))
