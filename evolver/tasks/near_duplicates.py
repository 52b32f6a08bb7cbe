"""Tells which tasks ask the same thing, though their inputs differ in punctuation, case or a greeting.

Each input is reduced to a key, so no two tasks are ever compared. Every other word, number and symbol
stays in the key, which keeps apart the tasks that share only a template or a passage.
"""

import hashlib
import json
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import regex

from evolver.tasks.courtesies import without_courtesies
from evolver.tasks.disjoint_sets import DisjointSets
from evolver.types.attachments import without_file_name
from evolver.types.base import Json
from evolver.types.tasks import Task

_WORTH_SAYING = 0.01
"""A smaller share of the test tasks cannot move a score by a point."""
_INVISIBLE = regex.compile(r"[\p{Cf}\ufe0f]")
_WIDTH_FORMS = regex.compile(r"[\uff00-\uffef]+")
_PUNCTUATION = regex.compile(r"(?V1)[[\p{P}`´~]--[#%&*/@\\]][[\p{P}`´~ ]--[#%&*/@\\]]*")
"""A run of marks, less those that are operators."""
_LETTER = regex.compile(r"[\p{L}\p{M}]")
_BRACKET = regex.compile(r"[()\[\]{}]")
_SPACE_IN_NUMBERS = regex.compile(r"(?<=\d) +(?=\d)")


def folded(value: Json) -> str:
    """Equal for values that differ only in case or spacing."""
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def near_key(value: Json) -> str:
    """Equal for near-duplicates."""
    if isinstance(value, dict):
        return _digest(repr(sorted((folded(name), near_key(item)) for name, item in value.items())))
    if isinstance(value, list):
        return _digest(repr([near_key(item) for item in value]))
    return _text_key(without_file_name(value) if isinstance(value, str) else json.dumps(value))


def tied_sets(tasks: Sequence[Task]) -> list[list[int]]:
    """The places of the tasks that are near-duplicates or share a group. Every task is in one set."""
    tied = DisjointSets[int]()
    for ties in ([near_key(task.input) for task in tasks], [task.group for task in tasks]):
        first: dict[str, int] = {}
        for index, tie in enumerate(ties):
            if tie is not None:
                tied.join(index, first.setdefault(tie, index))
    sets = defaultdict(list)
    for index in range(len(tasks)):
        sets[tied.root(index)].append(index)
    return list(sets.values())


def split_caveats(tasks: Sequence[Task]) -> list[str]:
    """For test tasks that are as good as seen. It needs only the tasks, so it serves any stored folder."""
    seen = 0
    for places in tied_sets(tasks):
        splits = [tasks[place].split for place in places]
        if "search" in splits:
            seen += splits.count("test")
    total = sum(task.split == "test" for task in tasks)
    if not seen or seen < _WORTH_SAYING * total:
        return []
    return [
        f"A search task has nearly the same input, or the same group, as {seen:,} of the {total:,} "
        "test tasks, so a gain on those may come from remembering it."
    ]


@lru_cache(maxsize=1 << 18)  # A race asks about the same tasks after every batch.
def _text_key(text: str) -> str:
    if not text.isascii():
        text = _WIDTH_FORMS.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), _INVISIBLE.sub("", text))
    text = folded(text)
    words = _PUNCTUATION.sub(_meaningful_part, without_courtesies(text))
    words = _SPACE_IN_NUMBERS.sub("\n", words).replace(" ", "")
    return _digest(words or text)


def _meaningful_part(run: "regex.Match[str]") -> str:
    """Marks beside words only punctuate them. In `1.5`, `-3`, `(()` or a maze they are the content."""
    marks = run[0]
    preceding = run.string[max(0, run.start() - 2) : run.start()]
    before, after = preceding.rstrip()[-1:], run.string[run.end() : run.end() + 1]
    if len(marks.split()) > 2 or len(_BRACKET.findall(marks)) > 1:
        return marks
    if before and after and not _LETTER.search(before + after):
        return marks
    joins_a_word = len(marks) == 1 and _LETTER.match(preceding[-1:])
    if after.isdigit() and marks[-1] in "-." and not joins_a_word:
        return marks[-1]
    return " "


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
