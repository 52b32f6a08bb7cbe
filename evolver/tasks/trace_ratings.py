"""Puts the feedback on traces on one scale, from 0 for bad to 1 for good."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from evolver.errors import InputError
from evolver.tasks.fields import plain
from evolver.tasks.ratings import RATING_WORDS
from evolver.tasks.rows import RowSet
from evolver.tasks.trace_formats import Feedback
from evolver.types.base import Json
from evolver.wording import clipped, some

GOOD = 0.75
"""Four stars of five."""

_QUALITY = re.compile(
    "correct|accura|feedback|thumb|rating|stars|helpful|quality|approv|satisf|^(user|human)?score$"
)
_FAULT = re.compile("incorrect|inaccura|unhelpful|dis(approv|satisf)|down$|negative|toxic|hallucinat")


def rate(feedback: Mapping[str, Sequence[Feedback]], wanted: str | None, source: RowSet) -> dict[str, float]:
    """Each rated trace's lowest rating. Unless one is `wanted`, the name must say that more is better."""
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    found: dict[str, None] = {}
    for trace, given in feedback.items():
        for each in given:
            if (number := _number(each.value)) is not None:
                found[each.name] = None
                if _counts(each, wanted):
                    scores[each.name][trace].append(number)
    if wanted and not scores:
        raise InputError(
            f"{source.name} has no ratings named {wanted}, which --rating-field names.",
            f"Found: {some(list(found), 12) or 'none'}.",
        )
    ratings: dict[str, float] = {}
    for name, by_trace in scores.items():
        low, high = _scale([number for numbers in by_trace.values() for number in numbers])
        good = low + GOOD * (high - low)
        source.notes.append(
            f"Read {clipped(name)} as a rating from {low:g} to {high:g}, and good from {good:g}."
        )
        for trace, numbers in by_trace.items():
            ratings[trace] = min(ratings.get(trace, 1.0), (fmean(numbers) - low) / (high - low))
    if not wanted and (unused := [name for name in found if name not in scores]):
        source.notes.append(
            f"Not taken for people's ratings: {some(unused)}. "
            "If more of one is better, name it with --rating-field."
        )
    return ratings


def _counts(feedback: Feedback, wanted: str | None) -> bool:
    name = plain(feedback.name)
    if wanted:
        return name == plain(wanted)
    return bool(_QUALITY.search(name)) and not _FAULT.search(name) and not feedback.automatic


def _number(value: Json) -> float | None:
    if isinstance(value, str) and plain(value) in RATING_WORDS:
        return RATING_WORDS[plain(value)]
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and abs(number) < 1e9 else None


def _scale(numbers: Sequence[float]) -> tuple[float, float]:
    """The smallest usual one that holds them all."""
    least, most = min(numbers), max(numbers)
    for low, high in ((0, 1), (-1, 1), (1, 5), (0, 5), (0, 10), (0, 100)):
        if low <= least and most <= high:
            return low, high
    return min(least, 0), max(most, 1)
