"""Says where another built-in scorer would suit the tasks better. It calls no model."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from evolver.evaluation.evaluator import Evaluator
from evolver.reporter import Reporter
from evolver.scoring.builtin import alternatives, text_of
from evolver.scoring.choice import MAX_LABELS, ChoiceScorer, class_of, options_of
from evolver.scoring.numbers import whole_number
from evolver.types.history import BASELINE
from evolver.types.tasks import SEEN, Task
from evolver.wording import counted, show_score, some

_MIN_TASKS = 10
_SHORT = 3
_WORTH_SAYING = 0.05
_UNEVEN = 3
"""How many times as many tasks the largest class has as the smallest."""
_MIN_CLASS = 5
"""With fewer tasks, a class's weight would make the score mostly luck."""


def advise_on_scorer(evaluator: Evaluator, baseline_score: float | None, report: Reporter) -> None:
    name, workspace = evaluator.config.eval.scorer, evaluator.workspace
    if name not in ("exact", "contains", "f1", "choice", "balanced"):
        return
    tasks = workspace.tasks(*SEEN)
    if name == "balanced":
        _warn_of_small_classes(workspace.all_tasks, report)
        return
    warned = name == "contains" and short_answers_warning(tasks)
    if warned:
        report.warning(warned)
    multiple_choice = all(map(options_of, tasks))
    sizes = Counter(map(class_of, workspace.all_tasks))
    are_classes = len(tasks) >= _MIN_TASKS and 1 < len(sizes) <= min(MAX_LABELS, len(tasks) / 2)
    are_texts = not any(isinstance(one, dict | list) for task in tasks for one in alternatives(task.expected))
    if not (multiple_choice or (are_classes and are_texts)):
        return
    if name != "choice" and not warned and baseline_score is not None:
        _suggest_choice(tasks, baseline_score, evaluator, report)
    largest, smallest = max(sizes.values()), min(sizes.values())
    if not multiple_choice and smallest >= _MIN_CLASS and largest >= _UNEVEN * smallest:
        report.note(
            f"The classes are uneven: the largest has {largest:,} tasks and the smallest {smallest:,}. "
            "If each class matters equally, use --scorer balanced."
        )


def short_answers_warning(tasks: Sequence[Task]) -> str | None:
    short = [
        [text for text in map(text_of, alternatives(task.expected)) if _is_short(text)] for task in tasks
    ]
    count = sum(map(bool, short))
    if count < _WORTH_SAYING * len(tasks):
        return None
    examples = list(dict.fromkeys(text for texts in short for text in texts))
    return (
        f"The answer is so short in {counted(count, 'task')} ({some(examples)}) that `contains` can find it "
        'by chance, as "no" in "I do not know".\n'
        "  Use --scorer choice for labels and options, or --scorer numeric for numbers."
    )


def _is_short(answer: str) -> bool:
    """A number is only found whole, and a Chinese character says as much as a few letters."""
    text = answer.strip()
    if any(unicodedata.east_asian_width(char) == "W" for char in text) or whole_number(text) is not None:
        return len(text) == 1
    return len(text) <= _SHORT and text.isalnum()


def _suggest_choice(tasks: Sequence[Task], score: float, evaluator: Evaluator, report: Reporter) -> None:
    """Under `exact` or `f1`, only where the baseline is losing by the form of its replies."""
    outputs = evaluator.outputs(evaluator.load(BASELINE), tasks, 0)
    scorer = ChoiceScorer(evaluator.workspace.all_tasks)
    would = sum(scorer.grade(task, outputs[task.id])[0] for task in tasks if task.id in outputs) / len(tasks)
    if evaluator.config.eval.scorer == "contains" or would >= score + _WORTH_SAYING:
        report.note(
            "The answers are labels or options. --scorer choice finds the one that a reply gives, "
            f"and would give the baseline {show_score(would)}."
        )


def _warn_of_small_classes(tasks: Sequence[Task], report: Reporter) -> None:
    sizes = Counter(map(class_of, tasks))
    if small := sum(size < _MIN_CLASS for size in sizes.values()):
        report.warning(
            f"There are fewer than {_MIN_CLASS} tasks in {small:,} of the {len(sizes):,} classes. Each of "
            "those tasks weighs so much that a gain is hard to prove.\n"
            "  Add tasks for them, or use --scorer choice."
        )
