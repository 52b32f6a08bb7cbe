"""What evolver knows of a scorer before it scores anything. `table.py` has one such object for each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from evolver.config import Config, EvalConfig
from evolver.errors import InputError
from evolver.scoring.builtin import Rule, RuleScorer
from evolver.types.base import Json
from evolver.types.tasks import AS_WRITTEN, AnswerForm, Scorer, Task
from evolver.wording import clipped

if TYPE_CHECKING:
    from evolver.backends.runner import AgentRunner
    from evolver.gateway.gateway import Gateway
    from evolver.sandbox.box import Sandbox
    from evolver.scoring.script.blame import StandIns

FIRST_REVISION = 1
"""That of every rule in release 1.0."""

Problem: TypeAlias = tuple[str, str]
"""What is wrong with a task, and the fix."""
AnswerReader: TypeAlias = Callable[[Task, Json], object]
"""Returns all of an output that its score depends on, or None if it holds no answer."""


@dataclass(frozen=True)
class ScorerDeps:
    """What a scorer is made from."""

    config: Config
    folder: Path
    sandbox: "Sandbox"
    gateway: "Gateway"
    agents: "AgentRunner"
    baseline: "StandIns"
    tasks: Sequence[Task]
    """All of the project's, for a rule that must know the other answers."""


class ScorerKind:
    """One way to score. Others ask it, and never go by its name."""

    name: str
    measures: str
    """Ends the sentence "The score is ..."."""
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
    grades_by_rubric = False
    """The score is the judge's grade, so it can be checked against people's ratings."""
    finds_in_text = False
    """An output passes if the answer is anywhere in it."""
    suits_labels = False
    picks_label = False
    """It finds the one label that a reply gives."""
    weigh: Callable[[Sequence[Task]], dict[str, float]] | None = None
    """Returns the weights of one split's tasks by id, where they do not all count the same."""

    def make(self, deps: ScorerDeps) -> Scorer:
        raise NotImplementedError

    def meaning(self, settings: EvalConfig) -> str:
        """Returns what the score measures, for someone who did not set the project up."""
        return f"The score is {self.measures}."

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
        read = self.answer_reader(known)
        answered = [task for task in tasks if task.id in ours and task.id in theirs]
        return {task.id for task in answered if _is_same(read, task, ours[task.id], theirs[task.id])}


class RuleKind(ScorerKind):
    """A scorer that compares an output with the expected answer."""

    is_free = True

    def make(self, deps: ScorerDeps) -> Scorer:
        return self.make_free(deps.config.eval, deps.tasks)

    def make_free(self, settings: EvalConfig, tasks: Sequence[Task]) -> Scorer:
        rule = self.rule(settings, tasks)
        assert rule
        return RuleScorer(rule)


def _is_same(read: AnswerReader, task: Task, one: Json, other: Json) -> bool:
    if repr(one) == repr(other):  # To Python, 1 equals True and 1.0. To a scorer it may not.
        return True
    answer = read(task, one)
    return answer is not None and answer == read(task, other)
