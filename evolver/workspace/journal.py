"""A version's finished task runs and their scores: one line each, written as it ends."""

import threading
from statistics import fmean
from typing import TypeAlias

from evolver.types.base import Frozen, Json
from evolver.types.calls import Usage
from evolver.types.tasks import Failed, Scored, Split
from evolver.workspace.files import append, encode, read_log, remove
from evolver.workspace.folder import Workspace

Key: TypeAlias = tuple[str, int]
"""A task's id, and which of its repeats, from 0."""


class TaskRun(Frozen):
    task: str
    repeat: int = 0
    error: str | None = None
    ms: float = 0.0
    cpu_ms: float = 0.0
    memory_mb: float = 0.0
    usage: Usage | None = None
    """None where it made no call through the gateway."""
    models: tuple[str, ...] = ()
    offset: int | None = None
    """Where its trace starts in the private trace file. None for one in the version's folder."""


class Pooled(Frozen):
    """A whole split's score, where that is no mean of task scores."""

    split: Split
    score: float
    pseudo_values: tuple[float, ...]
    """From a jackknife. They stand in for task scores in an interval."""


class Journal:
    """Test runs have a journal of their own, so that a finished version's never changes."""

    def __init__(self, workspace: Workspace, version: str, *, test: bool = False) -> None:
        self.version = version
        stem = f"{version}.test" if test else version
        self.file = workspace.private / "runs" / f"{stem}.jsonl"
        self.trace_file = workspace.private / "traces" / f"{stem}.jsonl"
        self.runs: dict[Key, TaskRun] = {}
        self.marks: dict[Key, Scored | Failed] = {}
        self.pooled: dict[Split, Pooled] = {}
        self.feedback: list[dict[str, Json]] = []
        """What the scorer said of each batch of search tasks."""
        self._lock = threading.Lock()
        for line in read_log(self.file):
            self._read(line)

    def add_run(self, run: TaskRun) -> None:
        with self._lock:
            append(self.file, encode({"run": run.model_dump(exclude_defaults=True)}))
            self.runs[run.task, run.repeat] = run

    def add_marks(self, marks: dict[str, Scored | Failed], repeat: int, feedback: dict[str, Json]) -> None:
        line = {"marks": {task: mark.model_dump() for task, mark in marks.items()}, "repeat": repeat}
        with self._lock:
            append(self.file, encode({**line, "feedback": feedback}))
            self._mark(marks, repeat, feedback)

    def add_pooled(self, pooled: Pooled) -> None:
        with self._lock:
            append(self.file, encode({"pooled": pooled.model_dump()}))
            self.pooled[pooled.split] = pooled

    def discard(self) -> None:
        remove(self.file)
        remove(self.trace_file)

    def outcome(self, key: Key) -> Scored | Failed | None:
        """None where it has not run, or has no score of its own."""
        run = self.runs.get(key)
        return Failed(error=run.error) if run and run.error is not None else self.marks.get(key)

    def scores(self, failure_score: float) -> dict[str, float]:
        """Each task's mean over its repeats."""
        samples: dict[str, list[float]] = {}
        for key in sorted(self.runs):
            if outcome := self.outcome(key):
                value = outcome.score if isinstance(outcome, Scored) else failure_score
                samples.setdefault(key[0], []).append(value)
        return {task: fmean(values) for task, values in samples.items()}

    def _read(self, line: Json) -> None:
        if "run" in line:
            run = TaskRun.model_validate(line["run"])
            self.runs[run.task, run.repeat] = run
        elif "marks" in line:
            marks = {
                task: Scored(**mark) if mark["status"] == "scored" else Failed(**mark)
                for task, mark in line["marks"].items()
            }
            self._mark(marks, line["repeat"], line["feedback"])
        else:
            pooled = Pooled.model_validate(line["pooled"])
            self.pooled[pooled.split] = pooled

    def _mark(self, marks: dict[str, Scored | Failed], repeat: int, feedback: dict[str, Json]) -> None:
        self.marks.update({(task, repeat): mark for task, mark in marks.items()})
        if feedback:
            self.feedback.append(feedback)
