"""The scorers: one object for each, found by its name.

`status` reads this file, so what needs a sandbox or an agent is imported where it is used.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from evolver.errors import InputError
from evolver.measure.scoring import builtin
from evolver.measure.scoring.answers import Answer, AnswerScorer, find_answer
from evolver.measure.scoring.builtin import Rule
from evolver.measure.scoring.kind import Problem, RuleKind, ScorerKind
from evolver.measure.scoring.rule_kinds import RULE_SCORERS
from evolver.measure.scoring.turns import by_turn, check_scripts, single_turns
from evolver.settings.config import ENVIRONMENT, SUITE, Config, EvalConfig
from evolver.types.base import Json
from evolver.types.conversations import CONVERSATION, PlayedConversation, is_scored_by_turn
from evolver.types.tasks import AnswerForm, Scorer, Task
from evolver.wording import clipped

if TYPE_CHECKING:
    from evolver.backends.runner import AgentRunner
    from evolver.gateway.gateway import Gateway
    from evolver.measure.scoring.pairwise import Rivals
    from evolver.measure.scoring.script import StandIns
    from evolver.run.sandbox.box import Sandbox


class _Judged(ScorerKind):
    name = "judge"
    measures = "a model's grade for each output, from 0 to 1"
    details = "The judge sees the input, the output, and any expected answer or rubric of the task."
    revision = 3
    answers = AnswerForm(options="if_found")
    may_ask_judge = grades_by_rubric = reads_conversations = True

    def meaning(self, settings: EvalConfig) -> str:
        sentence = super().meaning(settings)
        if settings.rubric:
            sentence += f" Its rubric: {clipped(' '.join(settings.rubric.split()), 300)}"
        return sentence

    def problem(self, settings: EvalConfig, task: Task) -> Problem | None:
        from evolver.measure.scoring.judge import rubric_of

        if task.expected is None and not rubric_of(task, settings.rubric):
            return "it has no rubric and no expected answer", "Say what a good output is with --rubric."
        return None

    def asks_judge(self, task: Task) -> bool:
        return True

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> Rule | None:
        return builtin.exact

    def answer_in(self, task: Task, output: Json) -> Answer:
        if isinstance(output, PlayedConversation):
            return Answer(output)
        # A model reads any typography, and a rubric may be about it.
        return find_answer(output, task.expected, keep_thinking=False, keep_typography=True)


class _Pairwise(_Judged):
    name = "pairwise"
    measures = (
        "how a judge finds each output beside the baseline's: 1 if better, 0 if worse, and 0.5 for a tie, "
        "which is the baseline's own score"
    )
    revision = 1
    grades_by_rubric = False
    is_relative = True

    def check(self, settings: EvalConfig, tasks: Sequence[Task]) -> None:
        if settings.failure_score:
            raise InputError("With --scorer pairwise, a crash is a loss.", "Leave out --failure-score.")
        super().check(settings, tasks)

    def rule(self, settings: EvalConfig, tasks: Sequence[Task]) -> None:
        return None


class _Assertions(ScorerKind):
    name = "assertions"
    measures = "the weighted share of a task's assertions that its output passes, from 0 to 1"
    details = "Each task's `expected` lists them, in promptfoo's form."
    revision = 2
    answers = AnswerForm(required=True, promptfoo=True)
    may_ask_judge = True

    def answer_in(self, task: Task, output: Json) -> Answer:
        # promptfoo checks the text of a reply as it was written.
        return find_answer(output, None, keep_thinking=True, keep_typography=True)

    def check(self, settings: EvalConfig, tasks: Sequence[Task]) -> None:
        from evolver.measure.scoring.assertions import check_assertions

        check_assertions(tasks)

    def asks_judge(self, task: Task) -> bool:
        from evolver.measure.scoring.assertions import has_rubric

        return has_rubric(task)


class _Suite(ScorerKind):
    """`suites/` makes this one, since it lies above the scorers."""

    name = SUITE
    measures = "how much of each test case the agent passes, from 0 to 1"
    may_ask_judge = reads_trajectories = True

    def asks_judge(self, task: Task) -> bool:
        return bool(task.expected.get("expectations"))


class _OfEnvironment(ScorerKind):
    name = ENVIRONMENT
    measures = "what the environment's own `score` gives for the final state. Higher is better"
    gives_metrics = reads_trajectories = True


class _Script(ScorerKind):
    name = "script"
    gives_metrics = True

    def meaning(self, settings: EvalConfig) -> str:
        script = clipped(settings.command.rpartition(" ")[2])
        if settings.function:
            return f"The score is what the function {settings.function} in {script} gives. Higher is better."
        return f"The score is what this project's own script, {script}, gives. Higher is better."

    def check(self, settings: EvalConfig, tasks: Sequence[Task]) -> None:
        if not settings.command.strip():
            raise InputError("There is no scorer.", _HOW_TO_NAME_ONE)


SCORERS: dict[str, ScorerKind] = {
    kind.name: kind for kind in (*RULE_SCORERS.values(), _Judged(), _Pairwise(), _Assertions())
}
"""Those that `--scorer` can name."""
SCRIPT = _Script()
_STORED: dict[str | None, ScorerKind] = {None: SCRIPT, SUITE: _Suite(), ENVIRONMENT: _OfEnvironment()}
_HOW_TO_NAME_ONE = f"Give --eval FILE, or --scorer with one of: {', '.join(SCORERS)}."


def scorer_named(name: str | None) -> ScorerKind:
    """Returns the scorer that `eval.scorer` names. No name means the project's own script."""
    kind = _STORED.get(name) or SCORERS.get(name or "")
    if kind is None:
        raise InputError(f"There is no scorer named {name!r}.", _HOW_TO_NAME_ONE)
    return kind


def scorer_of(settings: EvalConfig) -> ScorerKind:
    """Returns the scorer as the settings have it: under `--answers all`, one that scores sets."""
    kind = scorer_named(settings.scorer)
    if settings.answers == "all" and isinstance(kind, RuleKind):
        from evolver.measure.scoring.sets import AllRequired

        return AllRequired(kind, settings)
    return kind


def make_scorer(
    config: Config,
    folder: Path,
    sandbox: "Sandbox",
    gateway: "Gateway",
    agents: "AgentRunner",
    baseline: "StandIns" = lambda _: {},
    tasks: Sequence[Task] = (),
    rivals: "Rivals" = lambda _: {},
    python: str = "python3",
) -> Scorer:
    """Makes the project's scorer. `folder` is `eval/`, and `baseline` gives the baseline's outputs.

    `rivals` gives those of all its repeats, for a relative scorer. `python` runs an eval function.
    """
    kind = scorer_of(config.eval)
    if isinstance(kind, RuleKind):
        return kind.output_scorer(config.eval, tasks)
    if kind is SCRIPT:
        from evolver.measure.scoring.script import ScriptScorer
        from evolver.measure.scoring.script_run import EvalScript

        kind.check(config.eval, tasks)
        script = EvalScript(config.eval, folder.absolute(), sandbox, gateway, python)
        return by_turn(lambda _: ScriptScorer(script, baseline), tasks)
    from evolver.measure.scoring.assertions import AssertionScorer
    from evolver.measure.scoring.judge import RubricScorer, project_judge
    from evolver.measure.scoring.pairwise import PairwiseScorer

    if kind.is_relative:
        judge = project_judge(config, agents, sandbox)
        return PairwiseScorer(judge, config.eval.rubric, kind.answer_in, rivals)
    if not kind.grades_by_rubric and not any(map(kind.asks_judge, tasks)):
        return AnswerScorer(AssertionScorer(None), kind.answer_in)
    rubrics = RubricScorer(project_judge(config, agents, sandbox), config.eval.rubric)
    return AnswerScorer(rubrics if kind.grades_by_rubric else AssertionScorer(rubrics), kind.answer_in)


def check_tasks(config: Config, tasks: Sequence[Task]) -> None:
    kind = scorer_of(config.eval)
    if config.environment.entry == CONVERSATION:
        check_scripts(tasks, config.environment.max_turns)
    if kind.weigh and any(map(is_scored_by_turn, tasks)):
        raise InputError(
            f"--scorer {kind.name} cannot weigh an answer for each turn.", "Use --scorer choice."
        )
    kind.check(config.eval, single_turns(tasks))


def asks_judge(name: str | None, tasks: Sequence[Task]) -> bool:
    return any(map(scorer_named(name).asks_judge, tasks))


def score_meaning(config: Config) -> str:
    if config.in_containers:
        return "The score is the reward that each task's own tests give its container. Higher is better."
    return scorer_of(config.eval).meaning(config.eval)
