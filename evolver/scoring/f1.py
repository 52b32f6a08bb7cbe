"""The `f1` scorer: how far an output's words overlap with the expected answer's."""

import re
import unicodedata
from collections import Counter

from evolver.scoring.builtin import Grade, caseless, exact
from evolver.types.base import Json
from evolver.wording import some

# Chinese and Japanese put no space between words, so each of their characters is a token.
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+")
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:[,\u202f\u2009]\d{3})+(?!,?\d)")
_BARE_POINT = re.compile(r"(?<![^\s(-])\.(?=\d)")
_NUMBER = re.compile(r"((?:(?<![\w)%-])-[$€£¥]?)?(?:(?<!\d,)\d+,\d+(?![,.]?\d)|\d+(?:[./:]\d+)*))")
_DECIMAL = re.compile(r"[^.]*\.\d+")


def token_f1(output: Json, expected: Json) -> Grade:
    got, wanted = _tokens(output), _tokens(expected)
    if not wanted:
        return exact(output, expected)
    shared = (got & wanted).total()
    explanation = f"{shared} of {wanted.total()} expected tokens, among {got.total()} in the output."
    if missing := list(wanted - got):
        explanation += f" Missing: {some(missing, 10)}."
    return 2 * shared / (got.total() + wanted.total()), explanation


def _tokens(value: Json) -> Counter[str]:
    """Punctuation parts words, but a number keeps its sign and its point."""
    text = _BARE_POINT.sub("0.", caseless(value).replace("−", "-"))
    parts = _NUMBER.split(_THOUSANDS.sub(lambda number: re.sub(r"\D", "", number[0]), text))
    parts[::2] = map(_without_punctuation, parts[::2])
    parts[1::2] = map(_without_last_zeros, parts[1::2])
    return Counter(_TOKEN.findall("".join(parts)))


def _without_punctuation(text: str) -> str:
    return "".join(" " if unicodedata.category(char)[0] == "P" else char for char in text)


def _without_last_zeros(number: str) -> str:
    return number.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(number) else number
