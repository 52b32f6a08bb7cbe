"""The scorers: one object for each, found by its name.

`status` reads this file, so what needs `regex`, a sandbox or an agent is imported where it is used.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from evolver.config import Config, EvalConfig
from evolver.errors import InputError
from evolver.scoring import builtin
from evolver.scoring.builtin import Rule, alternatives, any_answer, caseless, text_of
from evolver.scoring.kind import AnswerReader, Problem, RuleKind, ScorerDeps, ScorerKind
from evolver.scoring.numbers import ambiguous_number, whole_number
from evolver.scoring.replies import without_thinking
from evolver.types.base import Json
from evolver.types.tasks import AnswerForm, Scorer, Task
from evolver.wording import clipped

if TYPE_CHECKING:
    from evolver.backends.runner import AgentRunner
    from evolver.gateway.gateway import Gateway
    from evolver.sandbox.box import Sandbox
    from evolver.scoring.rubric import RubricScorer
    from evolver.scoring.script.blame import StandIns

SUITE = "suite"
"""The scorer of a project that was made from a suite."""

_TEXTS = AnswerForm(required=True, bare=True, options="if_found")


class _Exact(RuleKind):
    name = "exact"
    measures = "the share of tasks whose output equals the expected answer"
    answers = replace(_TEXTS, whole_objects=True)
    suits_labels = True

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule:
        return builtin.exact

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        return lambda task, output: caseless(output) if isinstance(output, str) else None


class _Contains(RuleKind):
    name = "contains"
    measures = "the share of tasks whose output contains the expected answer"
    revision = 2
    answers = _TEXTS
    finds_in_text = suits_labels = True

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule:
        from evolver.scoring.contains import Contains

        return any_answer(Contains(task.expected for task in tasks))

    def problem(self, settings: EvalConfig, task: Task) -> Problem | None:
        return _empty_answer(task)

    def warning(self, tasks: Sequence[Task]) -> str | None:
        from evolver.scoring.contains import short_answers_warning

        return short_answers_warning([task for task in tasks if task.split != "test"])

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        from evolver.tasks.near_duplicates import folded

        return lambda task, output: folded(output)


class _Regex(RuleKind):
    name = "regex"
    measures = "the share of tasks whose output matches the expected pattern"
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
                what = f"{clipped(pattern)} is not a regular expression: {error}"
                return what, "Correct it, or use --scorer contains."
        return None

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        return lambda task, output: text_of(output).strip()


class _Numeric(RuleKind):
    name = "numeric"
    measures = "the share of tasks whose output gives the expected number"
    revision = 2
    answers = replace(_TEXTS, numbers=True)

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule:
        return any_answer(partial(builtin.numeric, tolerance=settings.tolerance))

    def problem(self, settings: EvalConfig, task: Task) -> Problem | None:
        if any(whole_number(answer) is None for answer in alternatives(task.expected)):
            return f"{clipped(repr(task.expected))} is not a number", "Correct it, or use another scorer."
        return None

    def check(self, settings: EvalConfig, tasks: Sequence[Task]) -> None:
        super().check(settings, tasks)
        if pair := ambiguous_number(answer for task in tasks for answer in alternatives(task.expected)):
            raise InputError(
                f"The expected answer {pair[0]} could be read two ways, since {pair[1]} has a decimal comma.",
                "Write the answers with a decimal point and no thousands mark.",
            )

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        return lambda task, output: builtin.number_in(output)


class _F1(RuleKind):
    name = "f1"
    measures = "how far an output's words overlap with the expected answer's (F1), from 0 to 1"
    revision = 2
    answers = replace(_TEXTS, prose=True)
    suits_labels = True

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule:
        return any_answer(builtin.token_f1)

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        return lambda task, output: sorted(builtin.tokens_of(output).items()) or None


class _Json(RuleKind):
    name = "json"
    measures = "the share of the expected fields that an output gets right, from 0 to 1"
    revision = 2
    answers = AnswerForm(required=True)

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule:
        return builtin.by_fields

    def problem(self, settings: EvalConfig, task: Task) -> Problem | None:
        if builtin.as_structure(task.expected) is None:
            return (
                f"{clipped(repr(task.expected))} is not a JSON object",
                "Correct it, or use --scorer exact.",
            )
        return None

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        def read(task: Task, output: Json) -> str | None:
            found = [builtin.structure_given(output, as_list=as_list) for as_list in (False, True)]
            return None if found == [None, None] else text_of(found)

        return read


class _Choice(RuleKind):
    name = "choice"
    measures = "the share of tasks whose output gives the right label"
    answers = replace(_TEXTS, options="wanted")
    suits_labels = picks_label = True

    def make_free(self, settings: EvalConfig, tasks: Sequence[Task]) -> Scorer:
        from evolver.scoring.choice import ChoiceScorer

        return ChoiceScorer(tasks)

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule | None:
        return None if self.weigh else builtin.exact

    def problem(self, settings: EvalConfig, task: Task) -> Problem | None:
        for answer in alternatives(task.expected):
            if not isinstance(answer, str | int | float) or not text_of(answer).strip():
                what = f"{clipped(repr(task.expected))} is not a label"
                return what, "Correct it, or use --scorer json or f1."
        return None

    def check(self, settings: EvalConfig, tasks: Sequence[Task]) -> None:
        from evolver.scoring.choice import MAX_LABELS, labels_of

        super().check(settings, tasks)
        if len(labels_of(tasks)) > MAX_LABELS:
            raise InputError(
                f"--scorer {self.name} takes up to {MAX_LABELS:,} labels, "
                "and the tasks have more answers than that.",
                "Use --scorer exact, contains or f1.",
            )

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        from evolver.scoring.choice import ChoiceScorer

        scorer = ChoiceScorer(tasks)
        return lambda task, output: scorer.labels_given(task, output) or None


class _Balanced(_Choice):
    name = "balanced"
    measures = f"{_Choice.measures}, with every class weighing the same"

    @staticmethod
    def weigh(tasks: Sequence[Task]) -> dict[str, float]:
        from evolver.scoring.choice import class_weights

        return class_weights(tasks)

    def warning(self, tasks: Sequence[Task]) -> str | None:
        from evolver.scoring.choice import small_classes_warning

        return small_classes_warning(tasks)


class _Judged(ScorerKind):
    name = "judge"
    measures = "a model's grade for each output, from 0 to 1"
    revision = 2
    answers = AnswerForm(options="if_found")
    may_ask_judge = grades_by_rubric = True

    def make(self, deps: ScorerDeps) -> "RubricScorer":
        from evolver.scoring.judge import project_judge
        from evolver.scoring.rubric import RubricScorer

        return RubricScorer(project_judge(deps.config, deps.agents, deps.sandbox), deps.config.eval.rubric)

    def meaning(self, settings: EvalConfig) -> str:
        sentence = super().meaning(settings)
        if settings.rubric:
            sentence += f" Its rubric: {clipped(' '.join(settings.rubric.split()), 300)}"
        return sentence

    def problem(self, settings: EvalConfig, task: Task) -> Problem | None:
        from evolver.scoring.rubric import rubric_of

        if task.expected is None and not rubric_of(task, settings.rubric):
            return "it has no rubric and no expected answer", "Say what a good output is with --rubric."
        return None

    def asks_judge(self, task: Task) -> bool:
        return True

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule:
        return builtin.exact

    def answer_reader(self, tasks: Sequence[Task]) -> AnswerReader:
        return lambda task, output: without_thinking(output) if isinstance(output, str) else None


class _Assertions(ScorerKind):
    name = "assertions"
    measures = "the weighted share of a task's assertions that its output passes, from 0 to 1"
    answers = AnswerForm(required=True, promptfoo=True)
    may_ask_judge = True

    def make(self, deps: ScorerDeps) -> Scorer:
        from evolver.scoring.assertions.scorer import AssertionScorer

        return AssertionScorer(_Judged().make(deps) if any(map(self.asks_judge, deps.tasks)) else None)

    def check(self, settings: EvalConfig, tasks: Sequence[Task]) -> None:
        from evolver.scoring.assertions.scorer import check_assertions

        check_assertions(tasks)

    def asks_judge(self, task: Task) -> bool:
        from evolver.scoring.assertions.scorer import has_rubric

        return has_rubric(task)


class _Suite(ScorerKind):
    """`suites/` makes this one, since it lies above the scorers."""

    name = SUITE
    measures = "how much of each test case the agent passes, from 0 to 1"
    may_ask_judge = reads_trajectories = True

    def asks_judge(self, task: Task) -> bool:
        return bool(task.expected.get("expectations"))


class _Script(ScorerKind):
    name = "script"
    gives_metrics = True

    def make(self, deps: ScorerDeps) -> Scorer:
        from evolver.scoring.script.scorer import ScriptScorer

        self.check(deps.config.eval, deps.tasks)
        return ScriptScorer.of(deps)

    def meaning(self, settings: EvalConfig) -> str:
        script = clipped(settings.command.rpartition(" ")[2])
        return f"The score is what this project's own script, {script}, gives. Higher is better."

    def check(self, settings: EvalConfig, tasks: Sequence[Task]) -> None:
        if not settings.command.strip():
            raise InputError("There is no scorer.", _HOW_TO_NAME_ONE)


def _empty_answer(task: Task) -> Problem | None:
    if all(text_of(answer).strip() for answer in alternatives(task.expected)):
        return None
    return "one of its answers is empty, so every output would pass", "Remove the empty one."


_RULES = (_Exact(), _Contains(), _Regex(), _Numeric(), _F1(), _Json(), _Choice(), _Balanced())
RULE_SCORERS: dict[str, RuleKind] = {kind.name: kind for kind in _RULES}
SCORERS: dict[str, ScorerKind] = {kind.name: kind for kind in (*_RULES, _Judged(), _Assertions())}
"""Those that `--scorer` can name."""
SCRIPT = _Script()
_STORED: dict[str | None, ScorerKind] = {None: SCRIPT, SUITE: _Suite()}
_HOW_TO_NAME_ONE = f"Give --eval FILE, or --scorer with one of: {', '.join(SCORERS)}."


def scorer_named(name: str | None) -> ScorerKind:
    """Returns the scorer that `eval.scorer` names. No name means the project's own script."""
    kind = _STORED.get(name) or SCORERS.get(name or "")
    if kind is None:
        raise InputError(f"There is no scorer named {name!r}.", _HOW_TO_NAME_ONE)
    return kind


def make_scorer(
    config: Config,
    folder: Path,
    sandbox: "Sandbox",
    gateway: "Gateway",
    agents: "AgentRunner",
    baseline: "StandIns" = lambda _: {},
    tasks: Sequence[Task] = (),
) -> Scorer:
    """Makes the project's scorer. `folder` is `eval/`, and `baseline` gives the baseline's outputs."""
    deps = ScorerDeps(config, folder, sandbox, gateway, agents, baseline, tasks)
    return scorer_named(config.eval.scorer).make(deps)


def check_tasks(config: Config, tasks: Sequence[Task]) -> None:
    scorer_named(config.eval.scorer).check(config.eval, tasks)


def asks_judge(name: str | None, tasks: Sequence[Task]) -> bool:
    return any(map(scorer_named(name).asks_judge, tasks))


def score_meaning(settings: EvalConfig) -> str:
    return scorer_named(settings.scorer).meaning(settings)
