"""Shortens a task's input or output for a list, and keeps the part that sets it apart."""

from evolver.types.base import Json
from evolver.vcs.lines import shared_ends
from evolver.wording import ends_of, json_text

_CONTEXT = 80
"""Characters of shared text that stay on each side of what differs."""
_FIELDS = 12
"""An object or a list with more parts is shortened as one text."""


def excerpt(value: Json, other: Json, most: int) -> str:
    """On one line. `other` is what it is read against: another task's input, or the expected answer."""
    text = _one_line(json_text(value))
    if len(text) <= most:
        return text
    if isinstance(value, dict | list) and len(value) <= _FIELDS:
        by_part = json_text(_by_part(value, other, most // 2))
        if len(by_part) <= 3 * most:
            return _one_line(by_part)
    return _shortened(text, _one_line(json_text(other)), most)


def log_end(log: str, most: int) -> str:
    log = log.strip()
    if len(log) <= most:
        return log
    return f"{_left_out(len(log) - most)}\n{log[-most:]}"


def _by_part(value: Json, other: Json, most: int) -> Json:
    """Each part is shortened alone, so that a short question between long documents stays."""

    def part(own: Json, theirs: Json) -> Json:
        return own if len(json_text(own)) <= most else excerpt(own, theirs, most)

    if isinstance(value, dict):
        fields = other if isinstance(other, dict) else {}
        return {name: part(own, fields.get(name)) for name, own in value.items()}
    items = dict(enumerate(other)) if isinstance(other, list) else {}
    return [part(own, items.get(place)) for place, own in enumerate(value)]


def _shortened(text: str, other: str, most: int) -> str:
    """What it shares with `other` at either end, such as a template, goes first."""
    if text == other:
        return _one_line(ends_of(text, most))
    shared_start, shared_end = shared_ends(text, other)
    start = shared_start - _CONTEXT if shared_start > 2 * _CONTEXT else 0
    cut_end = shared_end - _CONTEXT if shared_end > 2 * _CONTEXT else 0
    own = ends_of(text[start : len(text) - cut_end], most)
    return _one_line(f"{_left_out(start)} {own} {_left_out(cut_end)}")


def _left_out(count: int) -> str:
    return f"[{count:,} characters left out]" if count else ""


def _one_line(text: str) -> str:
    return " ".join(text.split())
