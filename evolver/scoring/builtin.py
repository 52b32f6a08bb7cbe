"""The `exact`, `regex`, `numeric`, `f1` and `json` rules, and what all that compare with an answer share."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from evolver.scoring.numbers import final_number, whole_number
from evolver.scoring.replies import answer_field, json_in, last_object, strict_json_in, without_thinking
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
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:[,\u202f\u2009]\d{3})+(?!,?\d)")
_BARE_POINT = re.compile(r"(?<![^\s(-])\.(?=\d)")
_NUMBER = re.compile(r"((?:(?<![\w)%-])-[$€£¥]?)?(?:(?<!\d,)\d+,\d+(?![,.]?\d)|\d+(?:[./:]\d+)*))")
_DECIMAL = re.compile(r"[^.]*\.\d+")


@dataclass(frozen=True)
class RuleScorer:
    rule: Rule

    def score(self, tasks: Sequence[Task], outputs: Mapping[str, Json]) -> Marks:
        return as_marks(
            {task.id: self.rule(outputs[task.id], task.expected) for task in tasks if task.id in outputs}
        )


def as_marks(grades: Mapping[str, Grade]) -> Marks:
    return Marks(
        outcomes={
            id_: Scored(score=score, feedback={"explanation": why}) for id_, (score, why) in grades.items()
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
        return 1.0, f"{shown(output)} is the expected answer."
    return 0.0, f"Expected {shown(expected)}, got {shown(output)}."


def matches(output: Json, expected: Json) -> Grade:
    import regex  # Unlike `re`, it can give up on a pattern that backtracks without end.

    try:
        found = regex.search(text_of(expected), text_of(output).strip(), timeout=REGEX_TIMEOUT_SEC)
    except TimeoutError:
        return 0.0, f"{shown(expected)} found no match within {REGEX_TIMEOUT_SEC:g} s."
    verb = "matches" if found else "does not match"
    return float(bool(found)), f"{shown(output)} {verb} {shown(expected)}."


def numeric(output: Json, expected: Json, *, tolerance: float) -> Grade:
    got, wanted = number_in(output), whole_number(expected)
    if got is None or wanted is None:
        return 0.0, f"Expected {shown(expected)}, but {shown(output)} gives no number."
    close = abs(got - wanted) <= Fraction(str(tolerance))
    number = got.numerator if got.denominator == 1 or abs(got) > 1e300 else float(got)
    verb = "is" if close else "is not"
    return float(close), f"{shown(number)} {verb} within {tolerance:g} of {text_of(expected)}."


def token_f1(output: Json, expected: Json) -> Grade:
    got, wanted = tokens_of(output), tokens_of(expected)
    if not wanted:
        return exact(output, expected)
    shared = (got & wanted).total()
    explanation = f"{shared} of {wanted.total()} expected tokens, among {got.total()} in the output."
    if missing := list(wanted - got):
        explanation += f" Missing: {some(missing, 10)}."
    return 2 * shared / (got.total() + wanted.total()), explanation


def tokens_of(value: Json) -> Counter[str]:
    """Counts its words. Punctuation parts them, but a number keeps its sign and its point."""
    text = _BARE_POINT.sub("0.", caseless(value).replace("−", "-"))
    parts = _NUMBER.split(_THOUSANDS.sub(lambda number: re.sub(r"\D", "", number[0]), text))
    parts[::2] = map(_without_punctuation, parts[::2])
    parts[1::2] = map(_without_last_zeros, parts[1::2])
    return Counter(_TOKEN.findall("".join(parts)))


def _without_punctuation(text: str) -> str:
    return "".join(" " if unicodedata.category(char)[0] == "P" else char for char in text)


def _without_last_zeros(number: str) -> str:
    return number.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(number) else number


def by_fields(output: Json, expected: Json) -> Grade:
    wanted = as_structure(expected)
    got = structure_given(output, as_list=isinstance(wanted, list))
    if got is None:
        return 0.0, f"{shown(output)} is not a JSON object or list."
    fields = list(_compare(got, wanted, ""))
    wrong = [problem for problem in fields if problem]
    explanation = f"{len(fields) - len(wrong)} of {len(fields)} fields are right."
    return (len(fields) - len(wrong)) / len(fields), " ".join([explanation, *wrong[:10]])


def as_structure(value: Json) -> Json:
    """The object or list that a value is or spells out, or None."""
    found = strict_json_in(value) if isinstance(value, str) else [value]
    return found[-1] if found and isinstance(found[-1], dict | list) else None


def text_of(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def number_in(output: Json) -> Fraction | None:
    if isinstance(output, str):
        output = without_thinking(output)
    fields = last_object(output)
    if (answer := answer_field(fields)) is not None:
        output = answer
    elif isinstance(output, dict) and len(fields) == 1:
        (output,) = fields.values()
    return final_number(output) if isinstance(output, str) else whole_number(output)


def structure_given(output: Json, *, as_list: bool) -> Json:
    """The last object or list of a reply, by the kind that is wanted."""
    if not isinstance(output, str):
        return as_structure(output)
    found = json_in(without_thinking(output), lists=as_list)
    if as_list:
        lists = [value for value in found if isinstance(value, list)]
        found = [value for value in lists if not _may_be_footnote(value)] or lists or found
    return found[-1] if found else None


def _may_be_footnote(items: list[Json]) -> bool:
    """Says whether a list may be a mark such as `[1]`, or the `[ ]` of a checklist."""
    return len(items) <= 1 and all(isinstance(item, int) for item in items)


def _compare(got: Json, wanted: Json, path: str) -> Iterator[str | None]:
    """Yields what is wrong with each expected field, or None for one that is right."""
    if isinstance(wanted, dict) and wanted:
        for key, value in wanted.items():
            yield from _compare(got.get(key) if isinstance(got, dict) else None, value, f"{path}.{key}")
    elif _same(got, wanted):
        yield None
    else:
        yield f"{path.removeprefix('.') or 'The whole'}: expected {shown(wanted)}, got {shown(got)}."


def _same(got: Json, wanted: Json) -> bool:
    if isinstance(got, dict) and isinstance(wanted, dict):
        return got.keys() == wanted.keys() and all(_same(got[key], wanted[key]) for key in got)
    if isinstance(got, list) and isinstance(wanted, list):
        return len(got) == len(wanted) and all(map(_same, got, wanted))
    if isinstance(got, dict | list) and isinstance(wanted, str):  # A table's cell holds JSON as text.
        return (parsed := as_structure(wanted)) is not None and _same(got, parsed)
    if got is None or wanted is None or {type(got), type(wanted)} <= {int, float}:
        return bool(got == wanted)
    return caseless(got) == caseless(wanted)


def caseless(value: Json) -> str:
    return unicodedata.normalize("NFC", text_of(value).replace("\xa0", " ").strip().casefold())


def shown(value: Json) -> str:
    return clipped(json.dumps(value, ensure_ascii=False), 200).encode(errors="backslashreplace").decode()
