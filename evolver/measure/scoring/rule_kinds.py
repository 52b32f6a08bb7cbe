"""The scorers that compare an output with the expected answer, and cost nothing.

`status` reads this file, so what needs `regex` is imported where it is used.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from evolver.measure.scoring import builtin, numeric
from evolver.measure.scoring.answers import Answer, out_of_envelope
from evolver.measure.scoring.builtin import Rule, alternatives, any_answer, caseless, text_of
from evolver.measure.scoring.kind import AnswerReader, Problem, RuleKind
from evolver.measure.scoring.numbers import refuse_ambiguous, whole_number
from evolver.settings.config import EvalConfig
from evolver.types.base import Json
from evolver.types.tasks import AnswerForm, Task
from evolver.wording import clipped

_TEXTS = AnswerForm(required=True, bare=True, options="if_found")


class _Exact(RuleKind):
    name = "exact"
    measures = "the share of tasks whose output equals the expected answer"
    details = "Case and outer space are ignored, and nothing else. Of a list of answers, any one is right."
    revision = 2
    answers = replace(_TEXTS, whole_objects=True)
    suits_labels = True

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule:
        return builtin.exact

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        return lambda task, output: caseless(output) if isinstance(output, str) else None


class _Contains(RuleKind):
    name = "contains"
    measures = "the share of tasks whose output contains the expected answer"
    details = (
        "Case and spacing are ignored. A match inside a longer number or a longer answer does not count."
    )
    revision = 3
    answers = _TEXTS
    finds_in_text = suits_labels = True

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule:
        return any_answer(builtin.Contains(task.expected for task in tasks))

    def problem(self, settings: EvalConfig, task: Task) -> Problem | None:
        return _empty_answer(task)

    def warning(self, tasks: Sequence[Task]) -> str | None:
        return builtin.short_answers_warning([task for task in tasks if task.split != "test"])

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        return lambda task, output: builtin.single_spaced(output)


class _Regex(RuleKind):
    name = "regex"
    measures = "the share of tasks whose output matches the expected pattern"
    details = "The pattern may match anywhere, and case counts."
    revision = 2
    answers = replace(_TEXTS, patterns=True)
    finds_in_text = True

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule:
        return any_answer(builtin.matches)

    def problem(self, settings: EvalConfig, task: Task) -> Problem | None:
        import regex

        if empty := _empty_answer(task):
            return empty
        for pattern in map(text_of, alternatives(task.expected)):
            try:
                regex.compile(pattern)
            except (regex.error, RecursionError, OverflowError, ValueError) as error:
                return _is_not(pattern, f"a regular expression: {error}", "--scorer contains")
        return None

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        return lambda task, output: text_of(output).strip()


class _Numeric(RuleKind):
    name = "numeric"
    measures = "the share of tasks whose output gives the expected number"
    details = "It must be within {tolerance:g}. A bare number is the safest output."
    revision = 3
    answers = replace(_TEXTS, numbers=True)

    def grader(self, settings: EvalConfig, tasks: Sequence[Task]) -> Callable[[Task, Json], builtin.Grade]:
        return partial(numeric.grade_task, tolerance=settings.tolerance)

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule:
        return any_answer(partial(numeric.grade, tolerance=settings.tolerance))

    def problem(self, settings: EvalConfig, task: Task) -> Problem | None:
        if any(whole_number(answer) is None for answer in alternatives(task.expected)):
            return _is_not(repr(task.expected), "a number", "another scorer")
        return None

    def check(self, settings: EvalConfig, tasks: Sequence[Task]) -> None:
        super().check(settings, tasks)
        refuse_ambiguous(answer for task in tasks for answer in alternatives(task.expected))

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        return numeric.answer_given


class _F1(RuleKind):
    name = "f1"
    measures = "how far an output's words overlap with the expected answer's (F1), from 0 to 1"
    details = "Order, case and punctuation are ignored. Extra words cost as missing ones do."
    revision = 3
    answers = replace(_TEXTS, prose=True)
    suits_labels = True

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule:
        return any_answer(builtin.token_f1)

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        return lambda task, output: sorted(builtin.tokens_of(output).items()) or None


class _Json(RuleKind):
    name = "json"
    measures = "the share of the expected fields that an output gets right, from 0 to 1"
    details = (
        "A task's fields weigh the same, nested ones too, and each is right or wrong as a whole. Texts must "
        "be equal but for case, outer space and the style of quotes and dashes. A number equals its text. A "
        "list is one field, in its order. A missing field is wrong even where null is expected. Extra "
        "fields cost nothing, so a guess never does worse than leaving a field out."
    )
    revision = 3
    answers = AnswerForm(required=True)

    def answer_in(self, task: Task, output: Json) -> Answer:
        return out_of_envelope(super().answer_in(task, output), task.expected)

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule:
        return builtin.by_fields

    def problem(self, settings: EvalConfig, task: Task) -> Problem | None:
        if builtin.as_structure(task.expected) is None:
            return _is_not(repr(task.expected), "a JSON object", "--scorer exact")
        return None

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        def read(task: Task, output: Json) -> str | None:
            found = [builtin.structure_given(output, as_list=as_list) for as_list in (False, True)]
            return None if found == [None, None] else text_of(found)

        return read


class _Choice(RuleKind):
    name = "choice"
    measures = "the share of tasks whose output gives the right label"
    details = "The label may stand in a sentence. An output that gives several labels, or none, scores 0."
    revision = 2
    answers = replace(_TEXTS, options="wanted")
    suits_labels = picks_label = True

    def grader(self, settings: EvalConfig, tasks: Sequence[Task]) -> Callable[[Task, Json], builtin.Grade]:
        from evolver.measure.scoring.choice import ChoiceScorer

        return ChoiceScorer(tasks).grade

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule | None:
        return None if self.weigh else builtin.exact

    def problem(self, settings: EvalConfig, task: Task) -> Problem | None:
        for answer in alternatives(task.expected):
            if not isinstance(answer, str | int | float) or not text_of(answer).strip():
                return _is_not(repr(task.expected), "a label", "--scorer json or f1")
        return None

    def check(self, settings: EvalConfig, tasks: Sequence[Task]) -> None:
        from evolver.measure.scoring.choice import refuse_many_labels

        super().check(settings, tasks)
        refuse_many_labels(tasks, self.name)

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        from evolver.measure.scoring.choice import ChoiceScorer

        scorer = ChoiceScorer(tasks)
        return lambda task, output: scorer.labels_given(task, output) or None


class _Balanced(_Choice):
    name = "balanced"
    measures = f"{_Choice.measures}, with every class weighing the same"
    details = "So a task of a rare class counts for more. An output that gives several labels scores 0."

    @staticmethod
    def weigh(tasks: Sequence[Task]) -> dict[str, float]:
        from evolver.measure.scoring.choice import class_weights

        return class_weights(tasks)

    def warning(self, tasks: Sequence[Task]) -> str | None:
        from evolver.measure.scoring.choice import small_classes_warning

        return small_classes_warning(tasks)


def _is_not(answer: str, what: str, other_scorer: str) -> Problem:
    return f"{clipped(answer)} is not {what}", f"Correct it, or use {other_scorer}."


def _empty_answer(task: Task) -> Problem | None:
    if all(text_of(answer).strip() for answer in alternatives(task.expected)):
        return None
    return "one of its answers is empty, so every output would pass", "Remove the empty one."


_RULES = (_Exact(), _Contains(), _Regex(), _Numeric(), _F1(), _Json(), _Choice(), _Balanced())
RULE_SCORERS: dict[str, RuleKind] = {kind.name: kind for kind in _RULES}
