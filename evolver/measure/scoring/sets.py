"""Scores an output against a list of answers that are all required, in any order."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from evolver.measure.scoring.builtin import (
    Grade,
    Rule,
    as_structure,
    exact,
    shown,
    structure_given,
    text_of,
)
from evolver.measure.scoring.choice import ChoiceScorer, name_key
from evolver.measure.scoring.kind import AnswerReader, RuleKind
from evolver.measure.scoring.replies import answer_field, json_in
from evolver.settings.config import EvalConfig
from evolver.tasks.rows import as_list, is_empty
from evolver.types.base import Json
from evolver.types.tasks import Task
from evolver.wording import folded, some

_SEPARATOR = r"\n|[;|、，；]|(?<!\d),|,(?!\d{3}\b)|\sand\s"
_LEAD_IN = re.compile(r"^[^:\n]{1,80}:[*_]*\s", re.MULTILINE)
_BULLET = re.compile(r"\A(?:[-*•]|\d+[.)])\s+")
_NOTHING = ("", "none")
_MOST_ITEMS = 1000


class AllRequired(RuleKind):
    """One of the scorers that compare answers, under `--answers all`."""

    measures = "how far the answers that an output gives overlap with the required ones (F1), from 0 to 1"
    details = "Each listed answer is required, in any order. An extra one costs as a missing one does."

    def __init__(self, single: RuleKind, settings: EvalConfig) -> None:
        self.name = single.name
        self._single = single
        self._settings = settings

    def grader(self, settings: EvalConfig, tasks: Sequence[Task]) -> Callable[[Task, Json], Grade]:
        return self._scorer(tasks).grade

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule:
        grade = self.grader(settings, tasks)
        return lambda output, expected: grade(Task(id="", input="", expected=expected), output)

    def check(self, settings: EvalConfig, tasks: Sequence[Task]) -> None:
        if self._single.answers.bare:
            tasks = _one_for_each_answer(tasks)
        self._single.check(settings, tasks)

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        if not self._single.answers.bare:
            return self._single.answer_reader(tasks)
        scorer = self._scorer(tasks)
        return lambda task, output: scorer.given(task, output) or None

    def _scorer(self, tasks: Sequence[Task]) -> "SetScorer":
        single = self._single
        if single.picks_label:
            return LabelSetScorer(tasks)
        rule = single.rule(self._settings, tasks)
        assert rule
        if single.finds_in_text:
            return FoundSetScorer(rule, tasks)
        if not single.answers.bare:
            return FieldSetScorer(rule)
        return SetScorer(rule, prose=single.answers.prose)


class SetScorer:
    """Gives the F1 of the items that an output lists. `rule` compares one item with one answer."""

    def __init__(self, rule: Rule, *, prose: bool = False) -> None:
        """With `prose`, an item need not be an answer word for word."""
        self._rule = rule
        self._prose = prose

    def grade(self, task: Task, output: Json) -> Grade:
        return self._overlap(self.given(task, output), self._wanted(task))

    def given(self, task: Task, output: Json) -> list[Json]:
        """Returns the different items that an output gives, in a fixed order."""
        return sorted(_distinct(self._read(task, output)), key=text_of)

    def _overlap(self, given: Sequence[Json], wanted: Sequence[Json]) -> Grade:
        """Pairs each answer with one item at most, the best matches first."""
        if not wanted and not given:
            return 1.0, "It gives nothing, as expected."
        pairs = [
            (self._match(item, answer), at, to)
            for at, item in enumerate(given[:_MOST_ITEMS])
            for to, answer in enumerate(wanted)
        ]
        extra, missing, credit = dict(enumerate(given)), dict(enumerate(wanted)), 0.0
        for score, at, to in sorted(pairs, key=lambda pair: -pair[0]):
            if score > 0 and at in extra and to in missing:
                credit += score
                del extra[at], missing[to]
        explanation = f"It gives {len(wanted) - len(missing)} of the {len(wanted)} required."
        for heading, left in (("Missing", missing), ("Extra", extra)):
            if left:
                explanation += f" {heading}: {some([shown(item) for item in left.values()], 10)}."
        return 2 * credit / (len(given) + len(wanted)), explanation

    def _wanted(self, task: Task) -> list[Json]:
        return _distinct(as_list(task.expected))

    def _match(self, item: Json, answer: Json) -> float:
        return self._rule(item, answer)[0]

    def _read(self, task: Task, output: Json) -> list[Json]:
        if isinstance(task.expected, dict):
            return [output]
        answers = [text_of(answer) for answer in as_list(task.expected)]
        listed = _listed(output)
        if not isinstance(listed, str):
            return as_list(listed)
        if self._prose and any(re.search(_SEPARATOR, answer) for answer in answers):
            return list(listed.splitlines())
        return list(_pieces(listed, answers))


class LabelSetScorer(SetScorer):
    """Finds labels as `choice` does. In a list, an item that is no label is an extra one."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        super().__init__(exact)
        self._choice = ChoiceScorer(_one_for_each_answer(tasks))

    def _wanted(self, task: Task) -> list[Json]:
        return _distinct(self._labels(task, as_list(task.expected)))

    def _read(self, task: Task, output: Json) -> list[Json]:
        items, listed = _distinct(super()._read(task, output))[:_MOST_ITEMS], _listed(output)
        if isinstance(listed, str):
            bare = sum(self._is_label(task, item) for item in items)
            if bare <= len(items) / 2:  # It is a sentence, whose other words are no labels.
                return list(self._choice.labels_given(task, listed))
        return self._labels(task, items)

    def _is_label(self, task: Task, item: str) -> bool:
        return name_key(item) in map(name_key, self._choice.labels_given(task, item))

    def _labels(self, task: Task, items: Sequence[Json]) -> list[Json]:
        return [label for item in items for label in self._choice.labels_given(task, text_of(item)) or [item]]


class FoundSetScorer(SetScorer):
    """Looks for each answer in the whole output. Where the answers are classes, any other one is extra."""

    def __init__(self, rule: Rule, tasks: Sequence[Task]) -> None:
        super().__init__(rule)
        uses = Counter(text_of(answer) for task in tasks for answer in self._wanted(task))
        self._classes = list(uses) if len(uses) <= min(_MOST_ITEMS, uses.total() / 2) else []

    def _read(self, task: Task, output: Json) -> list[Json]:
        return [answer for answer in (*self._wanted(task), *self._classes) if self._rule(output, answer)[0]]

    def _match(self, item: Json, answer: Json) -> float:
        return float(item == answer)


class FieldSetScorer(SetScorer):
    """Gives the mean over the expected fields, as `json` does. Each list among them is a set."""

    def grade(self, task: Task, output: Json) -> Grade:
        wanted = as_structure(task.expected)
        got = structure_given(output, as_list=isinstance(wanted, list))
        if got is None:
            return self._rule(output, wanted)
        if isinstance(wanted, list):
            return self._overlap(_distinct(as_list(got)), _distinct(wanted))
        grades = list(self._fields(got, wanted)) or [self._rule(got, wanted)]
        problems = [why for score, why in grades if score < 1]
        return sum(score for score, _ in grades) / len(grades), " ".join(
            problems[:10]
        ) or "All fields are right."

    def _fields(self, got: Json, wanted: dict[str, Json]) -> Iterator[Grade]:
        fields = got if isinstance(got, dict) else {}
        for name, value in wanted.items():
            if isinstance(value, dict) and value:
                yield from self._fields(fields.get(name), value)
            elif isinstance(value, list) and fields.get(name) is not None:
                score, why = self._overlap(_distinct(as_list(fields[name])), _distinct(value))
                yield score, f"{name}: {why}"
            else:
                yield self._rule(fields, {name: value})

    def _match(self, item: Json, answer: Json) -> float:
        return self._rule({"item": item}, {"item": answer})[0]


def _one_for_each_answer(tasks: Sequence[Task]) -> list[Task]:
    """Returns a task for each item of each set, which a scorer can check as it does a single answer."""
    return [
        task.model_copy(update={"expected": answer})
        for task in tasks
        for answer in _distinct(as_list(task.expected))
    ]


def _distinct(items: Sequence[Json]) -> list[Json]:
    first: dict[str, Json] = {}
    for item in items:
        if not is_empty(item):
            first.setdefault(folded(item), item)
    return list(first.values())


def _listed(output: Json) -> Json:
    """Returns the list that an output is or holds, or else its answer as it stands."""
    if isinstance(output, str):
        found = json_in(output) or [each for each in json_in(output, lists=True) if _may_be_labels(each)]
        if not found:
            return output
        output = found[-1]
    if not isinstance(output, dict):
        return output
    lists = [value for value in output.values() if isinstance(value, list)]
    if (answer := answer_field(output)) is not None:
        return answer
    if len(lists) == 1:
        return lists[0]
    return next(iter(output.values())) if len(output) == 1 else output


def _may_be_labels(items: Json) -> bool:
    """Says whether a list in a sentence is more than a mark such as `[1]` or `[ ]`."""
    return len(items) > 1 or any(isinstance(item, str) for item in items)


def _pieces(text: str, answers: Sequence[str]) -> list[str]:
    """Splits a text that lists items. An answer that holds a separator stays whole."""
    whole = sorted((answer for answer in answers if re.search(_SEPARATOR, answer)), key=len, reverse=True)
    if not any(":" in answer for answer in answers):
        text = _LEAD_IN.sub("", text)
    kept = "|".join(map(re.escape, whole)) or "(?!)"
    parts = re.split(f"({kept})|{_SEPARATOR}", text, flags=re.IGNORECASE)
    spelled = set(map(folded, answers))
    pieces = []
    for part in filter(None, parts):
        piece = _BULLET.sub("", part.strip())
        if folded(piece) not in spelled:
            piece = piece.rstrip(". ").strip("*`\"'[] ")
        if folded(piece) in spelled or folded(piece) not in _NOTHING:
            pieces.append(piece)
    return pieces
