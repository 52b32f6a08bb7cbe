"""What every scorer must say of itself, and what those that follow a rule share."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from evolver.errors import InputError
from evolver.measure.scoring import builtin
from evolver.measure.scoring.answers import Answer, AnswerScorer, find_answer
from evolver.measure.scoring.builtin import Rule, RuleScorer, alternatives
from evolver.measure.scoring.replies import has_thinking_tag, plain_typography
from evolver.measure.scoring.turns import by_turn, single_turns
from evolver.settings.config import EvalConfig
from evolver.types.base import Json
from evolver.types.conversations import PlayedConversation, is_scored_by_turn
from evolver.types.tasks import AS_WRITTEN, AnswerForm, Scorer, Task
from evolver.wording import clipped

FIRST_REVISION = 1
"""That of every rule in release 1.0."""

Problem: TypeAlias = tuple[str, str]
"""What is wrong with a task, and the fix."""
AnswerReader: TypeAlias = Callable[[Task, Json], object]
"""Returns all of an answer that its score depends on, or None if it finds nothing to go by."""


class ScorerKind:
    """One way to score. Others ask it, and never go by its name."""

    name: str
    measures: str
    """Ends the sentence "The score is ..."."""
    details = ""
    """The rest of its rule, for a proposer."""
    revision = FIRST_REVISION
    """Raise it when the rule is corrected. Stored outputs are then scored again."""
    answers: AnswerForm = AS_WRITTEN

    is_free = False
    """It is a rule of evolver's own, and calls no model."""
    gives_metrics = False
    """It may give other numbers beside a score, which a guard can name."""
    reads_trajectories = False
    """An output is all that an agent did, so its form is never the user's to get wrong."""
    may_ask_judge = False
    reads_conversations = False
    """Where a run had turns, it gets all their messages in place of the last output."""
    grades_by_rubric = False
    """The score is the judge's grade, so it can be checked against people's ratings."""
    is_relative = False
    """A score says how an output compares with another version's, and nothing of it alone."""
    finds_in_text = False
    """An output passes if the answer is anywhere in it."""
    suits_labels = False
    picks_label = False
    """It finds the one label that a reply gives."""
    weigh: Callable[[Sequence[Task]], dict[str, float]] | None = None
    """Returns the weights of one split's tasks by id, where they do not all count the same."""

    def meaning(self, settings: EvalConfig) -> str:
        """Returns what the score measures, for someone who did not set the project up."""
        return f"The score is {self.measures}."

    def rule_in_words(self, settings: EvalConfig) -> str:
        """Returns what a proposer must know of the rule, beyond what it `measures`."""
        if settings.rubric:
            return f"{self.details} The rubric: {settings.rubric}"
        return self.details.format(tolerance=settings.tolerance)

    def check(self, settings: EvalConfig, tasks: Sequence[Task]) -> None:
        """Refuses tasks that it could not score, before any is paid for."""
        for task in tasks:
            if found := self.problem(settings, task):
                what, fix = found
                raise InputError(f"--scorer {self.name} cannot score task {clipped(task.id)}: {what}.", fix)

    def problem(self, settings: EvalConfig, task: Task) -> Problem | None:
        return None

    def warning(self, tasks: Sequence[Task]) -> str | None:
        """Returns why it may mislead on these tasks, which are all of a project's."""
        return None

    def asks_judge(self, task: Task) -> bool:
        return False

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule | None:
        """Returns a rule that scores a bare answer as it does, or nearly, and costs nothing."""
        return None

    def answer_in(self, task: Task, output: Json) -> Answer:
        """Returns what it scores of an output. A script and a suite get the output as it is."""
        return Answer(output)

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        return lambda task, output: None

    def same_answers(
        self,
        tasks: Sequence[Task],
        ours: Mapping[str, Json],
        theirs: Mapping[str, Json],
        known: Sequence[Task],
    ) -> set[str]:
        """Returns the ids of the tasks on which two versions give the same answer, and so must tie.

        `known` are all of the project's tasks. Outputs that hold no answer are the same only if identical.
        """
        read = self.answer_reader(single_turns(known))

        def is_same(task: Task) -> bool:
            if is_scored_by_turn(task) or isinstance(ours[task.id], PlayedConversation):
                return builtin.identical(ours[task.id], theirs[task.id])
            one, other = (self.answer_in(task, side[task.id]).value for side in (ours, theirs))
            if builtin.identical(one, other):
                return True
            answer = read(task, one)
            return answer is not None and answer == read(task, other)

        return {task.id for task in tasks if task.id in ours and task.id in theirs and is_same(task)}


class RuleKind(ScorerKind):
    """A scorer that compares an output with the expected answer."""

    is_free = True

    def answer_in(self, task: Task, output: Json) -> Answer:
        texts = [text for text in alternatives(task.expected) if isinstance(text, str)]
        # A pattern that spells out such signs, or has a code for any, is there to test for them.
        tests_typography = self.answers.patterns and any(
            plain_typography(text) != text or re.search(r"\\[xuUNpP]", text) for text in texts
        )
        tests_thinking = any(map(has_thinking_tag, texts))
        return find_answer(
            output, task.expected, keep_thinking=tests_thinking, keep_typography=tests_typography
        )

    def output_scorer(self, settings: EvalConfig, tasks: Sequence[Task]) -> Scorer:
        """Returns the scorer of outputs as a harness gives them. `grader` takes their answers."""
        return by_turn(
            lambda own: AnswerScorer(RuleScorer(self.grader(settings, own)), self.answer_in), tasks
        )

    def grader(self, settings: EvalConfig, tasks: Sequence[Task]) -> Callable[[Task, Json], builtin.Grade]:
        rule = self.rule(settings, tasks)
        assert rule
        return lambda task, answer: rule(answer, task.expected)
