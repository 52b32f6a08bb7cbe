"""Reads the `scores.json` of an eval script, and takes nothing for a score that is not one."""

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TypeGuard

from evolver.errors import InputError
from evolver.tasks.limits import check_value
from evolver.types.base import Json
from evolver.types.tasks import MAX_SCORE, Scored
from evolver.wording import clipped, some


@dataclass(frozen=True)
class ScriptFailure:
    """Why a run of the script gave no scores."""

    message: str
    timed_out: bool = False
    unusable: bool = False
    """It ran to its end, and what it gave is no score."""
    declined: bool = False
    """The provider fails one of its requests and answers others, so its scores are not to be trusted."""
    tasks: Mapping[str, str] = field(default_factory=dict)
    """The tasks that it is known to concern, each with what is wrong."""


@dataclass(frozen=True)
class ScriptScores:
    combined: float
    per_task: dict[str, Scored] | None
    """Of the tasks with a result."""
    for_failed: list[float]
    """What the script gave to tasks with no result."""
    feedback: dict[str, Json]

    def is_mean(self, failed: int, failure_score: float) -> bool:
        """Whether `combined` is the mean of the task scores, rounded or not, with the failed tasks or not."""
        if self.per_task is None:
            return False
        scores = [mark.score for mark in self.per_task.values()]
        readings: list[list[float]] = [[], self.for_failed, [0.0] * failed, [failure_score] * failed]
        means = [math.fsum(scores + more) / len(scores + more) for more in readings if scores + more]
        if any(math.isclose(mean, self.combined, rel_tol=1e-6, abs_tol=1e-9) for mean in means):
            return True
        # Task scores with one decimal, such as 1.0 or 0.5, are exact.
        finest = max(map(_decimals, scores), default=0)
        slack = 0.5 * 10 ** -max(2, _decimals(self.combined))
        if finest > 1:
            slack += 0.5 * 10**-finest
        return any(abs(mean - self.combined) <= slack * 1.0001 for mean in means)


def parse_scores(
    data: bytes, files: Mapping[str, str], answered: Collection[str]
) -> ScriptScores | ScriptFailure:
    """Reads the scores. `files` has each task's file name by id, and `answered` the ids with a result."""
    try:
        document = json.loads(data, parse_constant=str, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        return ScriptFailure(f"What it wrote is not valid JSON: {error}.")
    if not isinstance(document, dict):
        return ScriptFailure(f"It wrote {_shown(document)}, not an object with a combined_score.")
    entries = document.pop("per_task", None)
    if not isinstance(entries, dict | None):
        return ScriptFailure(
            f'Its per_task is {_shown(entries)}, not an object like {{"ID": {{"score": 1.0}}}}.'
        )
    marks = {id_: _mark(_entry(entries, id_, files)) for id_ in files} if entries is not None else {}
    if wrong := {id_: mark for id_, mark in marks.items() if id_ in answered and isinstance(mark, str)}:
        problems = some([f"task {id_}: {problem}" for id_, problem in wrong.items()], separator="; ")
        return ScriptFailure(f"It gave no usable score for {problems}.", unusable=True, tasks=wrong)
    combined = document.pop("combined_score", None)
    if not _is_score(combined):
        return ScriptFailure(f"Its combined_score is {_shown(combined)}, not a finite number.", unusable=True)
    scored = {id_: mark for id_, mark in marks.items() if isinstance(mark, Scored)}
    return ScriptScores(
        combined=float(combined),
        per_task=None if entries is None else {id_: mark for id_, mark in scored.items() if id_ in answered},
        for_failed=[mark.score for id_, mark in scored.items() if id_ not in answered],
        feedback=_storable(document),
    )


def _finite(text: str) -> float | str:
    number = float(text)
    return number if math.isfinite(number) else text


def _entry(entries: Mapping[str, Json], id_: str, files: Mapping[str, str]) -> Json:
    """Returns a task's entry, found by its id or else by its file's name."""
    for key in (id_, files[id_].removesuffix(".json"), files[id_]):
        if key in entries and (key == id_ or key not in files):
            return entries[key] if isinstance(entries[key], dict) else {"score": entries[key]}
    return None


def _mark(entry: dict[str, Json] | None) -> Scored | str:
    """A score, or what is wrong with it."""
    if entry is None:
        return "it is left out of per_task"
    if not _is_score(score := entry.get("score")):
        return f"the score is {_shown(score)}, not a finite number"
    feedback = {name: value for name, value in entry.items() if name != "score"}
    return Scored(score=float(score), feedback=_storable(feedback) if feedback else {})


def _is_score(value: Json) -> TypeGuard[float]:
    return isinstance(value, int | float) and abs(value) <= MAX_SCORE


def _storable(feedback: dict[str, Json]) -> dict[str, Json]:
    try:
        check_value(feedback, "feedback")
    except InputError as error:
        return {"left_out": error.message}
    return feedback


def _shown(value: Json) -> str:
    if value in ("NaN", "Infinity", "-Infinity"):
        return str(value)
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "an object"
    return "missing" if value is None else clipped(json.dumps(value))


def _decimals(number: float) -> int:
    return len(f"{number:.15f}".rstrip("0").partition(".")[2])
