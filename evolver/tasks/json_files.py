"""Reads JSON and JSONL by their content, since people give either one either name.

The lenient parsers do not fit: json5, pyjson5 and RapidJSON refuse `#` comments, Hjson reads a typing
mistake as text, and none of them gives the line of each task.
"""

import json
import math
import re
from collections.abc import Iterator

from evolver.errors import InputError
from evolver.tasks.documents import as_row, rows_in
from evolver.tasks.fields import Fields
from evolver.tasks.limits import too_deep
from evolver.tasks.rows import TaskRow, take
from evolver.types.base import Json

# Files that were joined together keep their byte-order marks.
_SPACE = re.compile(r"[\s\ufeff]*")
_TEXT = r'(?P<text>"(?:[^"\\\n]++|\\.)*+"?)'
_SLIPS = (re.compile(_TEXT + r"|(?://|#).*|/\*(?s:.*?)(?:\*/|\Z)"), re.compile(_TEXT + r"|,(?=\s*+[\]}])"))
_FIX = "Mend it there. Keys and text need double quotes, and a line break inside text is written \\n."


class _NotJson(InputError):
    """The syntax is wrong, as opposed to what it says."""


def _object(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    value = dict(pairs)
    if len(value) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} appears twice in one object")
            seen.add(key)
    return value


def _constant(name: str) -> float | None:
    """pandas writes a missing value as NaN."""
    return None if name == "NaN" else math.inf


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant)


class _Cursor:
    """Takes one value at a time, so that each has a line and a huge file is refused early."""

    def __init__(self, text: str, name: str) -> None:
        self._text, self._name = text, name
        self._at, self._line = 0, 1
        self._move(0)

    @property
    def place(self) -> str:
        return f"{self._name}, line {self._line}"

    @property
    def ended(self) -> bool:
        return self._at == len(self._text)

    def skip(self, sign: str) -> bool:
        found = self._text.startswith(sign, self._at)
        if found:
            self._move(self._at + 1)
        return found

    def value(self) -> Json:
        try:
            value, end = _DECODER.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            problem = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise _NotJson(f"{self.place}: this is not valid JSON. {problem}.", _FIX) from None
        except RecursionError:
            raise too_deep(self.place) from None
        except ValueError as error:
            raise InputError(f"{self.place}: {error}.", "Mend it there.") from None
        self._move(end)
        return value

    def _move(self, to: int) -> None:
        space = _SPACE.match(self._text, to)
        end = space.end() if space else to
        self._line += self._text.count("\n", self._at, end)
        self._at = end


def read_json(text: str, name: str, fields: Fields) -> list[TaskRow]:
    try:
        return take(_rows(text, name, fields), name)
    except _NotJson:
        # Hand-edited files have comments and trailing commas. Blanking them keeps every line and column.
        for slip in _SLIPS:
            text = slip.sub(lambda match: match["text"] or re.sub(".", " ", match[0]), text)
        return take(_rows(text, name, fields), name)


def _rows(text: str, name: str, fields: Fields) -> Iterator[TaskRow]:
    cursor = _Cursor(text, name)
    first = True
    while not cursor.ended:
        place = cursor.place
        if cursor.skip("["):
            yield from _items(cursor)
        else:
            value = cursor.value()
            if first and cursor.ended:
                try:
                    yield from rows_in(value, name, fields)
                except RecursionError:
                    raise too_deep(name) from None
            else:
                yield as_row(value, place)
                cursor.skip(",")
        first = False


def _items(cursor: _Cursor) -> Iterator[TaskRow]:
    while not cursor.skip("]"):
        place = cursor.place
        value = cursor.value()
        if value is not None:
            yield as_row(value, place)
        if cursor.skip("]"):
            return
        if not cursor.skip(","):
            raise _NotJson(f"{cursor.place}: this is not valid JSON. A comma or ] is missing.", _FIX)


def strict_json(text: str) -> Json:
    """Raises ValueError, also for a key that appears twice."""
    return _DECODER.decode(text)
