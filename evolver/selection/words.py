"""Reduces text to its words, so that a quotation matches however a source file spells it."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from evolver.types.base import Json

Words: TypeAlias = tuple[str, ...]

# Any run of backslashes opens an escape, so that text reads alike however often it was escaped.
_ESCAPE = re.compile(r"\\+(?:u([\da-fA-F]{4})|x([\da-fA-F]{2})|U(000[\da-fA-F]{5})|(?i:[bfnrtv])?)")
# Thai, Japanese and Chinese put no spaces between words, so each character stands for one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|[{_UNSPACED}]")


def words(text: str) -> Words:
    """Without escapes, case, punctuation or white space."""
    if "\\" in text:
        text = _ESCAPE.sub(_unescape, text)
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return tuple(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def json_words(value: Json, *, sort_keys: bool = False) -> Words:
    return words(value if isinstance(value, str) else json.dumps(value, sort_keys=sort_keys))


def fields(value: Json) -> Iterator[Words]:
    """The words of each string, number and truth value in `value`, in order."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict | list):
            pending.extend(reversed(item.values() if isinstance(item, dict) else item))
        elif item is not None and (found := json_words(item)):
            yield found


def phrases(text: Sequence[str], length: int) -> Iterator[Words]:
    """Every run of `length` words, from the first word on."""
    return zip(*(text[start:] for start in range(length)), strict=False)


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[match.lastindex], 16)) if match.lastindex else " "
