"""A version's finished task runs and their scores: one line each, written as it ends."""

import math
import threading
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import Field

from evolver.types.base import Frozen, Json
from evolver.types.calls import Usage
from evolver.types.history import BASELINE
from evolver.types.tasks import Failed, Marks, Scored, Split, Task, Unscored
from evolver.workspace.files import append, encode, read_log, reading, remove
from evolver.workspace.folder import Workspace

Key: TypeAlias = tuple[str, int]
"""A task's id, and which of its repeats, from 0."""


class WorkerLoad(Frozen):
    """What a resident worker took to load."""

    ms: float
    cpu_ms: float
    usage: Usage | None = None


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
    hosts: tuple[str, ...] | None = None
    """Each `host:port` that it contacted, apart from evolver's own. None where that was not seen."""
    unmetered: tuple[str, ...] = ()
    """Those of them that serve models. With any, its cost is unknown."""
    refused: tuple[str, ...] = ()
    """The hosts that it tried in vain, apart from telemetry."""
    offset: int | None = None
    """Where its trace starts in the private trace file. None for one in the version's folder."""
    raw_offset: int | None = None
    """Where its unmasked output starts in that file. None where masking changed nothing in it."""
    startup_ms: float | None = None
    """The part of `ms` that went on starting and loading a function that is not resident."""
    loading: WorkerLoad | None = None
    """Of the resident worker that was started for it. Only `models` and `hosts` include that."""


class Pooled(Frozen):
    """A whole split's score, where that is no mean of task scores."""

    split: Split
    score: float
    pseudo_values: tuple[float, ...]
    """From a jackknife. They stand in for task scores in an interval."""


class Batch(Frozen):
    """What one call of the scorer gave."""

    repeat: int = 0
    marks: dict[str, Annotated[Scored | Failed, Field(discriminator="status")]]
    unmarked: tuple[str, ...] = ()
    """Tasks that it saw and that get no mark: their runs failed, or it gives no `per_task`."""
    feedback: dict[str, Json] = {}
    """Kept for search tasks alone, since it goes to the proposer."""
    not_a_mean: bool = False
    declined: tuple[str, ...] = ()
    """Tasks that it would not score, and that are left out."""

    @classmethod
    def of(cls, marks: Marks, tasks: Sequence[Task], repeat: int, *, decline: bool = False) -> "Batch":
        """Makes a batch of marks. An unscored task is tried again later, unless `decline` gives it up."""
        unscored = [task for task, mark in marks.outcomes.items() if isinstance(mark, Unscored)]
        return cls(
            repeat=repeat,
            marks={task: mark for task, mark in marks.outcomes.items() if not isinstance(mark, Unscored)},
            unmarked=tuple(task.id for task in tasks if task.id not in marks.outcomes),
            feedback=marks.feedback if tasks[0].split == "search" else {},
            not_a_mean=marks.pooled is not None,
            declined=tuple(unscored) if decline else (),
        )


class Void(Frozen):
    """Takes back runs of an experiment, with their scores."""

    keys: tuple[Key, ...]
    both_failed: bool = False


Entry: TypeAlias = TaskRun | Batch | Pooled | Void
_LINES: dict[str, type[Entry]] = {"run": TaskRun, "batch": Batch, "pooled": Pooled, "void": Void}
_KINDS = {model: kind for kind, model in _LINES.items()}


class Journal:
    """What a version runs after its verdict has a journal of its own, so that a manifest can cover the first.

    An experiment keeps its journals in its `folder`. Any other late run goes to the one called `test`.
    """

    def __init__(
        self, workspace: Workspace, version: str, *, test: bool = False, folder: Path | None = None
    ) -> None:
        self.version = version
        name = f"{version}.test.jsonl" if test else f"{version}.jsonl"
        self.file = (folder or workspace.private) / "runs" / name
        self.trace_file = (folder or workspace.private) / "traces" / name
        self.declined: set[Key] = set()
        self.ran_again: set[Key] = set()
        """After both sides of an experiment had failed."""
        self.runs: dict[Key, TaskRun] = {}
        self.marks: dict[Key, Scored | Failed] = {}
        self.scorer_saw: set[Key] = set()
        self.batches: list[Batch] = []
        self.pooled: dict[Split, Pooled] = {}
        self._lock = threading.Lock()
        with reading(self.file):
            for line in read_log(self.file):
                for kind, fields in line.items():
                    self._keep(_LINES[kind].model_validate(fields))

    def add(self, entry: Entry) -> None:
        line = {_KINDS[type(entry)]: entry.model_dump(exclude_defaults=isinstance(entry, TaskRun))}
        with self._lock:
            append(self.file, encode(line))
            self._keep(entry)

    def discard(self) -> None:
        remove(self.file)
        remove(self.trace_file)

    def outcome(self, key: Key) -> Scored | Failed | None:
        """Returns a run's outcome, or None where it has not run or has no score of its own."""
        run = self.runs.get(key)
        return Failed(error=run.error) if run and run.error is not None else self.marks.get(key)

    def run_scores(self, failure_score: float) -> dict[Key, float]:
        scores = {}
        for key in sorted(self.runs):
            if outcome := self.outcome(key):
                scores[key] = outcome.score if isinstance(outcome, Scored) else failure_score
        return scores

    def scores(self, failure_score: float) -> dict[str, float]:
        """Returns each task's mean over its repeats."""
        samples: dict[str, list[float]] = {}
        for (task, _), score in self.run_scores(failure_score).items():
            samples.setdefault(task, []).append(score)
        return {task: mean(values) for task, values in samples.items()}

    def _keep(self, entry: Entry) -> None:
        if isinstance(entry, TaskRun):
            self.runs[entry.task, entry.repeat] = entry
        elif isinstance(entry, Batch):
            self.batches.append(entry)
            seen = (*entry.marks, *entry.unmarked, *entry.declined)
            self.scorer_saw.update((task, entry.repeat) for task in seen)
            self.marks.update({(task, entry.repeat): mark for task, mark in entry.marks.items()})
            self.declined.update((task, entry.repeat) for task in entry.declined)
        elif isinstance(entry, Pooled):
            self.pooled[entry.split] = entry
        else:
            self._take_back(entry)

    def _take_back(self, void: Void) -> None:
        for key in void.keys:
            self.runs.pop(key, None)
            self.marks.pop(key, None)
        self.scorer_saw.difference_update(void.keys)
        self.declined.difference_update(void.keys)
        self.pooled.clear()
        if void.both_failed:
            self.ran_again.update(void.keys)


def certified_journals(workspace: Workspace, version: str) -> tuple[Journal, Journal]:
    """Returns the test runs behind a version's certificate: its own, and the baseline's beside them."""
    looks = workspace.looks()
    certificate, look = looks.certificates.get(version), looks.latest.get(version)
    if certificate and look:
        folder = look.folder(workspace.look_dir(certificate.look), version)
        if folder.exists():
            if certificate.against not in (None, BASELINE):
                folder /= BASELINE
            return Journal(workspace, version, folder=folder), Journal(workspace, BASELINE, folder=folder)
    return Journal(workspace, version, test=True), Journal(workspace, BASELINE, test=True)  # release 1.0's


def mean(values: Collection[float]) -> float:
    """Returns a mean that is the same in any order, so that no score depends on which task ended first."""
    try:
        return math.fsum(values) / len(values)
    except OverflowError:
        return math.fsum(value / len(values) for value in values)
