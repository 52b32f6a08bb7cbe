"""The `judge` scorer: a model grades each output against a rubric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evolver.scoring.builtin import text_of
from evolver.scoring.judge import Judge, instructions, mark_each
from evolver.scoring.replies import without_thinking
from evolver.tasks.fields import plain
from evolver.types.base import Json
from evolver.types.tasks import Failed, Marks, Scored, Task, TaskOutcome

MAX_OUTPUT_CHARS = 200_000


def rubric_of(task: Task, rubric: str | None) -> Json:
    """Returns the task's own `rubric` field, or else the project's rubric."""
    return next((value for name, value in task.extra.items() if plain(name) == "rubric" and value), rubric)


@dataclass(frozen=True)
class RubricScorer:
    judge: Judge
    rubric: str | None

    def score(self, tasks: Sequence[Task], outputs: Mapping[str, Json]) -> Marks:
        return mark_each(tasks, outputs, self.grade, self.judge.pace)

    def grade(self, task: Task, output: Json) -> TaskOutcome:
        if isinstance(output, str):
            output = without_thinking(output)
        text = text_of(output)
        if len(text) > MAX_OUTPUT_CHARS:
            return Failed(
                error=f"The output has {len(text):,} characters; the judge reads {MAX_OUTPUT_CHARS:,}."
            )
        # No version, id or split: the judge sees the same for the same output, whoever gave it.
        known = {"rubric": rubric_of(task, self.rubric), "input": task.input, "reference": task.expected}
        material = {name: value for name, value in known.items() if value is not None} | {"output": output}
        return self.judge.ask(
            instructions("evolver.scoring", "rubric.md"), material, _read_grade, judged=[text]
        )


def _read_grade(value: Json) -> Scored | None:
    score = value.get("score") if isinstance(value, dict) else None
    if isinstance(score, bool) or not isinstance(score, int | float) or not 0 <= score <= 1:
        return None
    return Scored(
        score=score, feedback={"explanation": text_of(value.get("explanation") or "The judge gave none.")}
    )
