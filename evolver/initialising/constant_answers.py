"""Says what a constant answer would score, where a search could win that way. It calls no model."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

from evolver.evaluation.evaluator import Evaluator
from evolver.scoring import builtin
from evolver.scoring.builtin import Rule, RuleScorer, alternatives, any_answer, text_of
from evolver.scoring.contains import Contains
from evolver.scoring.table import SUITE
from evolver.tasks.near_duplicates import folded
from evolver.types.base import Json
from evolver.types.history import BASELINE
from evolver.types.tasks import SEEN, Task
from evolver.wording import clipped, show_score

_MIN_TASKS = 10
_MAX_LABELS = 500
_CLOSE = 0.05
_TELLING = 0.2
"""How far a constant must score above a guess among equally common answers."""
_CONTAINS = any_answer(Contains([]))


def constant_answer_warnings(evaluator: Evaluator, baseline_score: float | None) -> list[str]:
    name = evaluator.config.eval.scorer
    tasks = evaluator.workspace.tasks(*SEEN)
    unanswered = any(task.expected is None for task in tasks)
    if (
        baseline_score is None
        or name in (SUITE, "assertions", "balanced")
        or len(tasks) < _MIN_TASKS
        or unanswered
    ):
        return []
    if isinstance(evaluator.scorer, RuleScorer):
        rule, verb = evaluator.scorer.rule, "scores"
    elif name == "choice":
        rule, verb = builtin.exact, "scores"
    elif name == "judge":
        rule, verb = builtin.exact, "would score about"
    elif alike := _rule_like_script(
        tasks, evaluator.outputs(evaluator.load(BASELINE), tasks, 0), baseline_score
    ):
        rule, verb = alike, "would score about"
    else:
        return []

    answers = [task.expected for task in tasks]
    labels = sorted({text_of(label) for answer in answers for label in alternatives(answer)})
    least = max(baseline_score - _CLOSE, 1 / max(len(set(map(folded, labels))), 2) + _TELLING)
    against = f"against the baseline's {show_score(baseline_score)}"
    warnings = []
    commonest = _commonest(answers)
    if (score := _score_of(commonest, rule, answers)) >= least:
        warnings.append(
            f"Always answering {clipped(json.dumps(commonest, ensure_ascii=False))} {verb} "
            f"{show_score(score)}, {against}, so a version can gain by ignoring the input.\n"
            "  Give rare answers their weight with --scorer balanced, or a script such as macro-F1. "
            "Or add tasks with other answers."
        )
    are_classes = 1 < len(labels) <= min(_MAX_LABELS, len(tasks) / 2)
    cause = "since the scorer finds the answer anywhere in it.\n  Use --scorer choice, which refuses several."
    if rule is _CONTAINS:
        cause = "if your script finds the answer anywhere in an output.\n  Check that it refuses several."
    finds_in_text = name in ("contains", "regex") or rule is _CONTAINS
    if finds_in_text and are_classes and (score := _score_of(" ".join(labels), rule, answers)) >= least:
        warnings.append(
            f"One output that lists all {len(labels)} answers {verb} {show_score(score)}, {against}, {cause}"
        )
    return warnings


def _rule_like_script(tasks: Sequence[Task], outputs: Mapping[str, Json], score: float) -> Rule | None:
    """A script may call a model, so a built-in rule stands in if it gives the baseline the same score."""
    for rule in (builtin.exact, _CONTAINS):
        total = sum(rule(outputs[task.id], task.expected)[0] for task in tasks if task.id in outputs)
        if abs(total / len(tasks) - score) <= 0.005:
            return rule
    return None


def _commonest(answers: Sequence[Json]) -> Json:
    options = [option for answer in answers for option in alternatives(answer)]
    counts = Counter(map(folded, options))
    return max(options, key=lambda option: counts[folded(option)])


def _score_of(output: Json, rule: Rule, answers: Sequence[Json]) -> float:
    counts = Counter(map(text_of, answers))
    distinct = {text_of(answer): answer for answer in answers}
    return sum(rule(output, answer)[0] * counts[text] for text, answer in distinct.items()) / len(answers)
