"""The scorers that need no script. Each compares one output with its expected answer, and explains."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from evolver.scoring.numbers import last_number, whole_number
from evolver.scoring.replies import json_in
from evolver.types.base import Json
from evolver.types.tasks import Marks, Scored, Task
from evolver.wording import clipped, some

Grade: TypeAlias = tuple[float, str]
"""A score from 0 to 1, and its explanation."""
Rule: TypeAlias = Callable[[Json, Json], Grade]
"""Takes the output, then the expected answer."""

REGEX_TIMEOUT_SEC = 1.0

# Chinese and Japanese put no space between words, so each of their characters is a token.
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+")


@dataclass(frozen=True)
class RuleScorer:
    rule: Rule

    def score(self, tasks: Sequence[Task], outputs: Mapping[str, Json]) -> Marks:
        grades = {task.id: self.rule(outputs[task.id], task.expected) for task in tasks if task.id in outputs}
        return Marks(
            outcomes={
                id_: Scored(score=score, feedback={"explanation": why})
                for id_, (score, why) in grades.items()
            }
        )


def alternatives(expected: Json) -> list[Json]:
    """A list of answers means that any of them is right."""
    return expected if isinstance(expected, list) and expected else [expected]


def any_answer(rule: Rule) -> Rule:
    def best(output: Json, expected: Json) -> Grade:
        return max((rule(output, answer) for answer in alternatives(expected)), key=lambda grade: grade[0])

    return best


def exact(output: Json, expected: Json) -> Grade:
    if any(_same(output, answer) for answer in (expected, *alternatives(expected))):
        return 1.0, f"{_shown(output)} is the expected answer."
    return 0.0, f"Expected {_shown(expected)}, got {_shown(output)}."


def contains(output: Json, expected: Json) -> Grade:
    found = " ".join(_folded(expected).split()) in " ".join(_folded(output).split())
    return float(found), f"{_shown(output)} {'contains' if found else 'does not contain'} {_shown(expected)}."


def matches(output: Json, expected: Json) -> Grade:
    import regex  # Unlike `re`, it can give up on a pattern that backtracks without end.

    try:
        found = regex.search(text_of(expected), text_of(output).strip(), timeout=REGEX_TIMEOUT_SEC)
    except TimeoutError:
        return 0.0, f"{_shown(expected)} found no match within {REGEX_TIMEOUT_SEC:g} s."
    verb = "matches" if found else "does not match"
    return float(bool(found)), f"{_shown(output)} {verb} {_shown(expected)}."


def numeric(output: Json, expected: Json, *, tolerance: float) -> Grade:
    got, wanted = whole_number(output), whole_number(expected)
    if got is None and isinstance(output, str):
        got = last_number(output)
    if got is None or wanted is None:
        return 0.0, f"Expected {_shown(expected)}, but {_shown(output)} gives no number."
    close = abs(got - wanted) <= Fraction(str(tolerance))
    number = got.numerator if got.denominator == 1 or abs(got) > 1e300 else float(got)
    verb = "is" if close else "is not"
    return float(close), f"{_shown(number)} {verb} within {tolerance:g} of {text_of(expected)}."


def token_f1(output: Json, expected: Json) -> Grade:
    got, wanted = _tokens(output), _tokens(expected)
    if not wanted:
        return exact(output, expected)
    shared = (got & wanted).total()
    explanation = f"{shared} of {wanted.total()} expected tokens, among {got.total()} in the output."
    if missing := list(wanted - got):
        explanation += f" Missing: {some(missing, 10)}."
    return 2 * shared / (got.total() + wanted.total()), explanation


def by_fields(output: Json, expected: Json) -> Grade:
    got, wanted = as_structure(output), as_structure(expected)
    if got is None:
        return 0.0, f"{_shown(output)} is not a JSON object or list."
    fields = list(_compare(got, wanted, ""))
    wrong = [problem for problem in fields if problem]
    explanation = f"{len(fields) - len(wrong)} of {len(fields)} fields are right."
    return (len(fields) - len(wrong)) / len(fields), " ".join([explanation, *wrong[:10]])


def as_structure(value: Json) -> Json:
    """The object or list that a value is or spells out, or None."""
    found = json_in(value) if isinstance(value, str) else [value]
    return found[-1] if found and isinstance(found[-1], dict | list) else None


def text_of(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _compare(got: Json, wanted: Json, path: str) -> Iterator[str | None]:
    """For each expected field, what is wrong with it."""
    if isinstance(wanted, dict) and wanted:
        for key, value in wanted.items():
            yield from _compare(got.get(key) if isinstance(got, dict) else None, value, f"{path}.{key}")
    elif _same(got, wanted):
        yield None
    else:
        yield f"{path.removeprefix('.') or 'The whole'}: expected {_shown(wanted)}, got {_shown(got)}."


def _same(got: Json, wanted: Json) -> bool:
    if isinstance(got, dict) and isinstance(wanted, dict):
        return got.keys() == wanted.keys() and all(_same(got[key], wanted[key]) for key in got)
    if isinstance(got, list) and isinstance(wanted, list):
        return len(got) == len(wanted) and all(map(_same, got, wanted))
    if isinstance(got, dict | list) and isinstance(wanted, str):  # A table's cell holds JSON as text.
        return (parsed := as_structure(wanted)) is not None and _same(got, parsed)
    if got is None or wanted is None or {type(got), type(wanted)} <= {int, float}:
        return bool(got == wanted)
    return _folded(got) == _folded(wanted)


def _folded(value: Json) -> str:
    return unicodedata.normalize("NFC", text_of(value).replace("\xa0", " ").strip().casefold())


def _tokens(value: Json) -> Counter[str]:
    spaced = "".join(" " if unicodedata.category(char)[0] == "P" else char for char in _folded(value))
    return Counter(_TOKEN.findall(spaced))


def _shown(value: Json) -> str:
    return clipped(json.dumps(value, ensure_ascii=False), 200).encode(errors="backslashreplace").decode()
