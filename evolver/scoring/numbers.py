"""Reads numbers as people and models write them."""

import re
from collections.abc import Iterable
from fractions import Fraction

from evolver.types.base import Json

_POINT = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_COMMA = r"(?:\d{1,3}(?:\.\d{3})+(?!\d)|\d+)(?:,\d+)?"
_MAX_LENGTH = 300


def _pattern(digits: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?:(?<![\w)])(?P<sign>[-−])[$€£¥]?)?(?<![\d.])(?P<digits>{digits})"
        r"(?:(?P<exponent>[eE][-+]?\d{1,3})(?!\d)|/(?P<over>[1-9]\d*))?"
    )


_WITH_POINT, _WITH_COMMA = _pattern(_POINT), _pattern(_COMMA)


def whole_number(value: Json) -> Fraction | None:
    """The number that a value is, apart from a currency or percent sign. `1,234` has a thousands mark."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    text = _bare(str(value))
    match = _WITH_POINT.fullmatch(text) or _WITH_COMMA.fullmatch(text)
    return _value(match) if match else None


def last_number(text: str) -> Fraction | None:
    """Where a worked answer ends."""
    matches = list(_WITH_POINT.finditer(text[-10_000:]))
    return _value(matches[-1]) if matches else None


def ambiguous_number(values: Iterable[Json]) -> tuple[str, str] | None:
    """A number like `1,234` or `1.234`, and another that shows decimal commas are in use."""
    texts = [_bare(value) for value in values if isinstance(value, str)]
    unclear = next((text for text in texts if re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", text)), None)
    comma = next(
        (text for text in texts if _WITH_COMMA.fullmatch(text) and not _WITH_POINT.fullmatch(text)), None
    )
    return (unclear, comma) if unclear and comma else None


def _bare(text: str) -> str:
    text = text.strip().strip("$€£¥%+ \xa0")
    text = re.sub(r"^0,(?=\d{3}$)", "0.", text)
    return re.sub(r"(?<=\d)[ \xa0\u202f'’](?=\d{3}(?!\d))", "", text)


def _value(match: re.Match[str]) -> Fraction | None:
    if len(match[0]) > _MAX_LENGTH:
        return None
    digits = match["digits"]
    digits = digits.replace(",", "") if match.re is _WITH_POINT else digits.replace(".", "").replace(",", ".")
    number = Fraction(digits + (match["exponent"] or "")) / int(match["over"] or 1)
    return -number if match["sign"] else number
