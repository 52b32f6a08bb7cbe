"""Reads search-task results from the files that a proposer may read, and from no other."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evolver.types.base import Json
from evolver.types.scores import Scores, TaskScore
from evolver.workspace.files import json_files, read_bytes, read_log
from evolver.workspace.folder import Workspace


@dataclass(frozen=True)
class SearchRun:
    task: str
    input: Json
    expected: Json
    score: float | None
    error: str | None
    feedback: dict[str, Json]
    folder: Path

    @property
    def output(self) -> Json:
        return _load(self.folder / "output.json").get("output")

    @property
    def calls(self) -> list[Json]:
        return list(read_log(self.folder / "model_calls.jsonl"))

    def missed(self, top: float) -> bool:
        """Tells whether it fell short, where `top` is the highest score among its version's tasks."""
        if self.error is not None:
            return True
        if self.score is None:
            return bool(self.output != self.expected)
        return self.score < (1.0 if 0 <= top <= 1 else top)


def search_runs(workspace: Workspace, version: str) -> list[SearchRun]:
    folder = workspace.version_dir(version)
    per_task = _load(folder / "scores.json").get("per_task")
    tasks = {
        str(task.get("id", path.stem)): task
        for path in json_files(workspace.eval / "tasks")
        if (task := _load(path))
    }
    return [
        SearchRun(
            task=name,
            input=tasks[name].get("input"),
            expected=tasks[name].get("expected"),
            score=entry["score"] if isinstance(entry.get("score"), int | float) else None,
            error=str(entry.get("error")) if entry.get("status") == "failed" else None,
            feedback={key: value for key, value in entry.items() if key not in TaskScore.model_fields},
            # 0.1 named a trace by its task's id, and its fields were all the scorer's.
            folder=folder / (trace if isinstance(trace := entry.get("trace"), str) else f"traces/{name}"),
        )
        for name, entry in (per_task.items() if isinstance(per_task, dict) else ())
        if name in tasks and isinstance(entry, dict)
    ]


def missed_runs(runs: Sequence[SearchRun]) -> list[SearchRun]:
    top = max((run.score for run in runs if run.score is not None), default=0.0)
    return [run for run in runs if run.missed(top)]


def worst_first(runs: Sequence[SearchRun]) -> list[SearchRun]:
    return sorted(runs, key=lambda run: (not run.error, run.score or 0.0))


def scorer_feedback(workspace: Workspace, version: str) -> dict[str, Json]:
    """Returns what the scorer said of the version as a whole."""
    scores = _load(workspace.version_dir(version) / "scores.json")
    return {name: value for name, value in scores.items() if name not in Scores.model_fields}


def _load(path: Path) -> dict[str, Json]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        if isinstance(value := json.loads(read_bytes(path)), dict):
            return value
    return {}
