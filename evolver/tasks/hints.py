"""Guesses what fields with unusual names are for, to suggest a flag that gives no answer away."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from evolver.tasks.rows import TaskRow, is_empty
from evolver.types.base import Json

_ROWS = 200
_SPEAKER = re.compile(r"""["'](?:role|from)["']: ?["'](\w+)""")
_ANSWER = {"answer", "expected", "gold", "golden", "truth", "target", "label", "correct", "best", "ideal"}
_RESULT = {"output", "response", "reply", "completion", "solution", "result", "reference", "summary", "sql"}
_RESULT |= {"translation", "highlight", "chosen", "resolution", "verdict", "decision", "assert", "assertion"}
_CLASS = {"class", "category", "intent", "team", "sentiment"}
_WRONG = {"incorrect", "wrong", "distractor", "rejected", "bad", "predicted", "prediction", "actual", "model"}
_WORKINGS = {"explanation", "rationale", "reasoning", "reason", "rubric", "criteria", "test", "feedback"}
_BOOKKEEPING = {"id", "uuid", "index", "idx", "url", "column"}
_BOOKKEEPING |= {"date", "time", "timestamp", "created", "updated"}
_INPUT = {"question", "prompt", "query", "input", "instruction", "problem", "request", "ticket", "message"}
_INPUT |= {"sentence", "text", "body", "review", "email", "utterance", "dialogue", "source", "premise"}
_MATERIAL = {"context", "passage", "document", "article", "choice", "option", "schema", "table", "history"}
_MATERIAL |= {"system", "tool", "hypothesis", "instruction", "question", "premise", "body"}


def likely_input(names: Sequence[str], rows: Sequence[TaskRow], answer: str | None = None) -> str | None:
    """Returns a field that is named like an input, or else the longest."""

    def rank(name: str) -> tuple[bool, bool, int]:
        words = _words(name)
        named = bool(words & (_INPUT | _MATERIAL))
        return not words & _BOOKKEEPING, named, sum(map(len, _cells(name, rows)))

    answers = [row.values.get(answer) for row in rows[:_ROWS]] if answer else []
    safe = [name for name in names if not _may_tell(name, rows, answers) and any(_cells(name, rows))]
    return max(safe, key=rank, default=None)


def likely_answer(names: Sequence[str], rows: Sequence[TaskRow]) -> str | None:
    """Returns a field that is named like an answer, or else the last that varies."""

    def rank(name: str) -> tuple[bool, ...]:
        words = _words(name)
        usable = not words & (_WRONG | _BOOKKEEPING | _WORKINGS)
        named = [bool(words & kind) for kind in (_ANSWER, _RESULT, _CLASS)]
        varies = len(set(_cells(name, rows))) > 1
        return usable, *named, varies, not name.lower().endswith("s")

    filled = [name for name in names if any(_cells(name, rows))]
    return max(reversed(filled), key=rank, default=None)


def varying(names: Sequence[str], rows: Sequence[TaskRow]) -> list[str]:
    first = rows[0].values
    changed = {name for row in rows for name, value in row.values.items() if value != first.get(name)}
    present = Counter(name for row in rows for name in row.values)
    return [name for name in names if name in changed or present[name] < len(rows)]


def likely_material(names: Collection[str], rows: Sequence[TaskRow], answers: Sequence[Json]) -> list[str]:
    """Returns the fields that are named like something that a task cannot be done without."""
    named = [name for name in names if _words(name) & _MATERIAL and not _words(name) & _BOOKKEEPING]
    return [name for name in named if not _may_tell(name, rows, answers)]


def _may_tell(name: str, rows: Sequence[TaskRow], answers: Sequence[Json]) -> bool:
    """Says whether a field may give the answer away, by its name or by how its values end."""
    if _words(name) & (_ANSWER | _RESULT | _WRONG | _WORKINGS | _CLASS):
        return True
    for cell in _cells(name, rows):
        if _SPEAKER.findall(cell)[-1:] in (["assistant"], ["gpt"]):
            return True
    telling = 0
    for cell, answer in zip(_cells(name, rows), answers, strict=False):
        said, text = str(answer).strip().casefold(), cell.strip().casefold()
        if not is_empty(answer) and said in text:
            telling += len(text) <= 2 * len(said) or text.endswith(said)
    return telling > min(len(rows), _ROWS) / 2


def _words(name: str) -> set[str]:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200]).lower())
    return {*words, *(word.removesuffix("s") for word in words)}


def _cells(name: str, rows: Sequence[TaskRow]) -> list[str]:
    values = (row.values.get(name) for row in rows[:_ROWS])
    return ["" if is_empty(value) else str(value) for value in values]
