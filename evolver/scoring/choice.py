"""The `choice` and `balanced` scorers: is the one label or option that a reply gives the right one?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from string import ascii_uppercase

from evolver.scoring.builtin import Grade, alternatives, as_marks, shown, text_of
from evolver.scoring.mentions import LabelFinder, name_key
from evolver.scoring.replies import answer_field, last_object, without_thinking
from evolver.types.base import Json
from evolver.types.tasks import Marks, Task
from evolver.wording import some

MAX_LABELS = 2000
MIN_CLASS = 5
"""With fewer tasks, a class's weight would make the score mostly luck."""


class ChoiceScorer:
    """The labels are the expected answers of `tasks`. A multiple-choice task has its own options."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks = tasks

    def score(self, tasks: Sequence[Task], outputs: Mapping[str, Json]) -> Marks:
        return as_marks({task.id: self.grade(task, outputs[task.id]) for task in tasks if task.id in outputs})

    def grade(self, task: Task, output: Json) -> Grade:
        finder = self._finder(task)
        right = {finder.named(text_of(answer)) for answer in alternatives(task.expected)}
        given = _given(finder, output)
        if not given:
            return 0.0, f"Expected {shown(task.expected)}, but {shown(output)} gives no label or option."
        if right.issuperset(given):
            return 1.0, f"It gives {some(given)}, the expected answer."
        if len(given) > 1:
            return 0.0, f"Expected {shown(task.expected)} alone, but it gives several: {some(given)}."
        return 0.0, f"Expected {shown(task.expected)}, but it gives {some(given)}."

    def labels_given(self, task: Task, output: Json) -> list[str]:
        return sorted(_given(self._finder(task), output))

    def _finder(self, task: Task) -> LabelFinder:
        options = options_of(task)
        return LabelFinder(options) if options else self._label_finder

    @cached_property
    def _label_finder(self) -> LabelFinder:
        return LabelFinder(labels_of(self._tasks))


def labels_of(tasks: Sequence[Task]) -> dict[str, str]:
    """Returns the tasks' expected labels, by their keys."""
    texts = {
        text_of(label) for task in tasks if not options_of(task) for label in alternatives(task.expected)
    }
    return {name_key(text): text for text in sorted(texts)}


def options_of(task: Task) -> dict[str, str]:
    """Returns each option's letter, by the keys of its letter and its text. Empty unless multiple choice."""
    choices = task.input.get("choices") if isinstance(task.input, dict) else None
    if not isinstance(choices, list) or len(choices) > len(ascii_uppercase):
        return {}
    lettered = list(zip(ascii_uppercase, choices, strict=False))
    # Of two options with one text, the text stands for the right one.
    lettered.sort(key=lambda option: option[0] == task.expected)
    names = {name_key(text_of(choice)): letter for letter, choice in lettered}
    names |= {name_key(letter): letter for letter, _ in lettered}
    answers = [name_key(text_of(answer)) for answer in alternatives(task.expected)]
    return names if all(answer in names for answer in answers) else {}


def class_of(task: Task) -> tuple[str, ...]:
    return tuple(sorted(name_key(text_of(answer)) for answer in alternatives(task.expected)))


def class_weights(tasks: Sequence[Task]) -> dict[str, float]:
    """Returns a weight by task id. They average 1, and add up to the same for each class."""
    classes = {task.id: class_of(task) for task in tasks}
    sizes = Counter(classes.values())
    return {task: len(tasks) / (len(sizes) * sizes[name]) for task, name in classes.items()}


def small_classes_warning(tasks: Sequence[Task]) -> str | None:
    sizes = Counter(map(class_of, tasks))
    small = sum(size < MIN_CLASS for size in sizes.values())
    if not small:
        return None
    return (
        f"There are fewer than {MIN_CLASS} tasks in {small:,} of the {len(sizes):,} classes. Each of "
        "those tasks weighs so much that a gain is hard to prove.\n"
        "  Add tasks for them, or use --scorer choice."
    )


def _given(finder: LabelFinder, output: Json) -> list[str]:
    if isinstance(output, str):
        output = without_thinking(output)
    fields = last_object(output)
    if (answer := answer_field(fields)) is not None:
        return finder.given(text_of(answer))
    # Under any other name, a field that is a label and nothing else beats the prose around it.
    named = [label for value in fields.values() if (label := finder.named(text_of(value)))]
    return list(dict.fromkeys(named)) or finder.given(text_of(output))
