"""The `contains` scorer: a substring test that is not fooled by a longer number or a longer answer."""

import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence

from evolver.scoring.builtin import Grade, alternatives, shown, text_of
from evolver.scoring.numbers import whole_number
from evolver.tasks.near_duplicates import folded
from evolver.types.base import Json
from evolver.types.tasks import Task
from evolver.wording import counted, some

_GROUP = r"\d{3}(?!\d)"
_STARTS_IN_NUMBER = re.compile(
    rf"(?:(?<=\d)|(?<=\d\.)|(?<=[^\w.]\.)|(?<=^\.)|(?<=[-−])(?<![\w)%-].))(?=\d)|(?<=\d,)(?={_GROUP})"
)
_ENDS_IN_NUMBER = re.compile(rf"(?<=\d)(?:\d|\.0*[1-9]|,{_GROUP})")
_DECIMAL = re.compile(r"\d\.\d+$")
_ZEROS = re.compile(r"0*")
_SHORT = 3
_SHARE_WORTH_A_WARNING = 0.05
_MAX_PLACES = 1000
_MAX_REACH = 200
"""How many characters before an answer a longer one may start."""


class Contains:
    """A rule for one answer. `answers` are the expected answers of all tasks."""

    def __init__(self, answers: Iterable[Json]) -> None:
        self._synonyms: dict[str, set[str]] = defaultdict(set)
        for expected in answers:
            texts = set(map(folded, alternatives(expected)))
            for text in texts:
                self._synonyms[text] |= texts
        self._sorted = sorted(self._synonyms)
        self._reach = min(_MAX_REACH, max(map(len, self._sorted), default=0))

    def __call__(self, output: Json, expected: Json) -> Grade:
        text, answer = folded(output), folded(expected)
        start = text.find(answer)
        if start < 0:
            return 0.0, f"{shown(output)} does not contain {shown(expected)}."
        for _ in range(_MAX_PLACES):
            if not _in_longer_number(text, answer, start) and not self._in_longer_answer(text, answer, start):
                return 1.0, f"{shown(output)} contains {shown(expected)}."
            if (start := text.find(answer, start + 1)) < 0:
                break
        # The longer answer is not named, since it may be that of a held-out task.
        return 0.0, f"{shown(output)} has {shown(expected)} only inside a longer number or another answer."

    def _in_longer_answer(self, text: str, answer: str, start: int) -> bool:
        end = start + len(answer)
        for first in range(max(0, start - self._reach), start + 1):
            stem = text[first:end]
            for place in range(bisect_left(self._sorted, stem), len(self._sorted)):
                other = self._sorted[place]
                if not other.startswith(stem):
                    break
                if text.startswith(other, first) and answer not in self._synonyms[other]:
                    return True
        return False


def _in_longer_number(text: str, answer: str, start: int) -> bool:
    """13 is not in 130, 1.13 or -13. It is in 13.0, and 2.5 is in 2.50."""
    end = start + len(answer)
    if _DECIMAL.search(answer[-50:]) and (zeros := _ZEROS.match(text, end)):
        end = zeros.end()
    return bool(_STARTS_IN_NUMBER.match(text, start) or _ENDS_IN_NUMBER.match(text, end))


def short_answers_warning(tasks: Sequence[Task]) -> str | None:
    short = [
        [text for text in map(text_of, alternatives(task.expected)) if _is_short(text)] for task in tasks
    ]
    count = sum(map(bool, short))
    if count < _SHARE_WORTH_A_WARNING * len(tasks):
        return None
    examples = list(dict.fromkeys(text for texts in short for text in texts))
    return (
        f"The answer is so short in {counted(count, 'task')} ({some(examples)}) that `contains` can find it "
        'by chance, as "no" in "I do not know".\n'
        "  Use --scorer choice for labels and options, or --scorer numeric for numbers."
    )


def _is_short(answer: str) -> bool:
    """A number is only found whole, and a Chinese character says as much as a few letters."""
    text = answer.strip()
    if any(unicodedata.east_asian_width(char) == "W" for char in text) or whole_number(text) is not None:
        return len(text) == 1
    return len(text) <= _SHORT and text.isalnum()
