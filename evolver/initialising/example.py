"""Shows one search task as it was understood, and what the baseline made of it."""

import json
import textwrap

from evolver.binary_text import without_binary
from evolver.evaluation.evaluator import Evaluator
from evolver.initialising.preview import ExampleTask
from evolver.types.base import Json
from evolver.types.history import BASELINE
from evolver.types.tasks import Failed, Task
from evolver.wording import clipped, last_line, show_score

_MOST = 400
_MOST_OF_A_PART = 160


def describe_task(task: Task | ExampleTask) -> list[str]:
    lines = [f"Search task {clipped(task.id)}, as the harness gets it:", _line("input", _shown(task.input))]
    if task.metadata:
        lines.append(_line("metadata", _shown(task.metadata)))
    expected = "none" if task.expected is None else _shown(task.expected)
    return [*lines, "The harness never sees:", _line("expected", expected)]


def describe_run(evaluator: Evaluator) -> str:
    """Of the first search task that the baseline did not fail."""
    baseline, tasks = evaluator.load(BASELINE), evaluator.workspace.tasks("search")
    task = next((task for task in tasks if not isinstance(baseline.outcome(task.id, 0), Failed)), tasks[0])
    outcome = baseline.outcome(task.id, 0)
    lines = [*describe_task(task), "The baseline:"]
    if isinstance(outcome, Failed):
        return "\n".join([*lines, _line("failed", last_line(outcome.error))])
    lines.append(_line("output", _shown(evaluator.shown_output(baseline, task))))
    if outcome is None:
        lines.append(_line("score", "none of its own, since the scorer gives one for all tasks"))
    else:
        why = " ".join(str(outcome.feedback.get("explanation") or "").split())
        lines.append(_line("score", f"{show_score(outcome.score)}  {clipped(why, _MOST)}".strip()))
    return "\n".join(lines)


def _line(name: str, text: str) -> str:
    return f"  {name:<9}" + textwrap.indent(text, " " * 11).lstrip()


def _shown(value: Json) -> str:
    """As JSON, so that text differs from a number. A long field does not hide the next one."""
    text = json.dumps(without_binary(value), ensure_ascii=False)
    if len(text) <= _MOST_OF_A_PART or not isinstance(value, dict):
        return clipped(text, _MOST)
    parts = [
        f"{clipped(json.dumps(name, ensure_ascii=False))}: "
        + clipped(json.dumps(without_binary(part), ensure_ascii=False), _MOST_OF_A_PART)
        for name, part in list(value.items())[:12]
    ]
    if len(value) > len(parts):
        parts.append("…")
    return "{" + ",\n ".join(parts) + "}"
