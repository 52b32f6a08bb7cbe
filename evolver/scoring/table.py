"""The scorers by name, and what each asks of the tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from evolver.config import Config
from evolver.errors import InputError
from evolver.gateway.gateway import Gateway
from evolver.sandbox.box import Sandbox
from evolver.scoring import builtin
from evolver.scoring.builtin import RuleScorer, alternatives, any_answer, text_of
from evolver.scoring.choice import MAX_LABELS, ChoiceScorer, labels_of
from evolver.scoring.contains import Contains
from evolver.scoring.f1 import token_f1
from evolver.scoring.numbers import ambiguous_number, whole_number
from evolver.scoring.script.blame import StandIns
from evolver.scoring.script.run import EvalScript
from evolver.scoring.script.scorer import ScriptScorer
from evolver.types.base import Json
from evolver.types.tasks import Scorer, Task
from evolver.wording import clipped

if TYPE_CHECKING:
    from evolver.backends.runner import AgentRunner
    from evolver.scoring.rubric import RubricScorer

JUDGE_JOBS = 4
SUITE = "suite"
"""The scorer of a project that was made from a suite. `suites/` has it."""


@dataclass(frozen=True)
class ScorerDeps:
    """What a scorer is made from."""

    config: Config
    sandbox: Sandbox
    agents: "AgentRunner"
    tasks: Sequence[Task]
    """All of the project's, for a rule that must know the other answers."""


def _judge(deps: ScorerDeps) -> "RubricScorer":
    from evolver.scoring.judge import project_judge
    from evolver.scoring.rubric import RubricScorer

    config = deps.config
    judge = project_judge(config, deps.agents, deps.sandbox)
    return RubricScorer(judge, config.eval.rubric, config.run.jobs or JUDGE_JOBS)


def _assertions(deps: ScorerDeps) -> Scorer:
    from evolver.scoring.assertions.scorer import AssertionScorer, has_rubric

    return AssertionScorer(_judge(deps) if any(map(has_rubric, deps.tasks)) else None)


SCORERS: dict[str, Callable[[ScorerDeps], Scorer]] = {
    "exact": lambda _: RuleScorer(builtin.exact),
    "contains": lambda deps: RuleScorer(any_answer(Contains(task.expected for task in deps.tasks))),
    "regex": lambda _: RuleScorer(any_answer(builtin.matches)),
    "numeric": lambda deps: RuleScorer(
        any_answer(partial(builtin.numeric, tolerance=deps.config.eval.tolerance))
    ),
    "f1": lambda _: RuleScorer(any_answer(token_f1)),
    "json": lambda _: RuleScorer(builtin.by_fields),
    "choice": lambda deps: ChoiceScorer(deps.tasks),
    "balanced": lambda deps: ChoiceScorer(deps.tasks),  # `evaluation/weights.py` weighs its classes
    "judge": _judge,
    "assertions": _assertions,
}


def make_scorer(
    config: Config,
    folder: Path,
    sandbox: Sandbox,
    gateway: Gateway,
    agents: "AgentRunner",
    baseline: StandIns = lambda _: {},
    tasks: Sequence[Task] = (),
) -> Scorer:
    """`folder` is `eval/`. `baseline` gives the baseline's outputs for some tasks, as far as it has any."""
    _check_name(config)
    if config.eval.scorer is None:
        return ScriptScorer(EvalScript(config.eval, folder.absolute(), sandbox, gateway), baseline)
    return SCORERS[config.eval.scorer](ScorerDeps(config, sandbox, agents, tasks))


def check_tasks(config: Config, tasks: Sequence[Task]) -> None:
    """Refuses tasks that the scorer could not score, before any is paid for."""
    _check_name(config)
    name = config.eval.scorer
    for task in tasks:
        if found := _problem(config, task):
            problem, fix = found
            raise InputError(f"--scorer {name} cannot score task {clipped(task.id)}: {problem}.", fix)
    if name == "numeric" and (pair := ambiguous_number(a for t in tasks for a in alternatives(t.expected))):
        raise InputError(
            f"The expected answer {pair[0]} could be read two ways, since {pair[1]} has a decimal comma.",
            "Write the answers with a decimal point and no thousands mark.",
        )
    if name in ("choice", "balanced") and len(labels_of(tasks)) > MAX_LABELS:
        raise InputError(
            f"--scorer {name} takes up to {MAX_LABELS:,} labels, and the tasks have more answers than that.",
            "Use --scorer exact, contains or f1.",
        )
    if name == "assertions":
        from evolver.scoring.assertions.scorer import check_assertions

        check_assertions(tasks)


def _check_name(config: Config) -> None:
    name = config.eval.scorer
    has_script = name is None and config.eval.command.strip()
    if not has_script and name not in (*SCORERS, SUITE):
        raise InputError(
            f"There is no scorer named {name!r}." if name else "There is no scorer.",
            f"Give --eval FILE, or --scorer with one of: {', '.join(SCORERS)}.",
        )


def _problem(config: Config, task: Task) -> tuple[str, str] | None:
    """What is wrong with a task, and the fix."""
    answers = alternatives(task.expected)
    match config.eval.scorer:
        case "judge" if task.expected is None:
            from evolver.scoring.rubric import rubric_of

            if not rubric_of(task, config.eval.rubric):
                return "it has no rubric and no expected answer", "Say what a good output is with --rubric."
        case "numeric" if any(whole_number(answer) is None for answer in answers):
            return f"{clipped(repr(task.expected))} is not a number", "Correct it, or use another scorer."
        case "json" if builtin.as_structure(task.expected) is None:
            return (
                f"{clipped(repr(task.expected))} is not a JSON object",
                "Correct it, or use --scorer exact.",
            )
        case "contains" | "regex" if not all(text_of(answer).strip() for answer in answers):
            return "one of its answers is empty, so every output would pass", "Remove the empty one."
        case "choice" | "balanced" if not all(map(_is_label, answers)):
            return f"{clipped(repr(task.expected))} is not a label", "Correct it, or use --scorer json or f1."
        case "regex":
            return next(filter(None, map(_regex_problem, map(text_of, answers))), None)
    return None


def _is_label(answer: Json) -> bool:
    return isinstance(answer, str | int | float) and bool(text_of(answer).strip())


def _regex_problem(pattern: str) -> tuple[str, str] | None:
    import regex

    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, ValueError) as error:
        return (
            f"{clipped(pattern)} is not a regular expression: {error}",
            "Correct it, or use --scorer contains.",
        )
    return None
