"""Tasks, and what a run of one can come to."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from evolver.types.base import Frozen, Json
from evolver.types.calls import Refusal, RefusalKind

Split: TypeAlias = Literal["search", "validation", "test"]
SPLITS: tuple[Split, ...] = ("search", "validation", "test")
SEEN: tuple[Split, ...] = ("search", "validation")
"""The splits that a verdict rests on."""
MAX_SCORE = 1e100
"""Past this, the squares in an interval overflow."""


class Task(Frozen):
    id: str
    input: Json
    expected: Json = None
    metadata: dict[str, Json] = {}
    split: Split | None = None
    """None only until the tasks are split."""
    group: str | None = None
    extra: dict[str, Json] = {}
    """The user's other fields. They reach the scorer, never the harness."""
    file: str | None = None
    """Its file's name in the user's folder, which an eval script may rely on."""
    logged_output: str | None = None
    """What the user's app once gave. Like `rating`, it never reaches the harness."""
    rating: float | None = None
    """People's rating of `logged_output`, on their own scale."""
    files: dict[str, str] = {}
    """What `--file-field` names, as in `Attachments.blobs`. The fields hold these stored paths."""

    def for_harness(self) -> dict[str, Json]:
        return {"id": self.id, "input": self.input, "metadata": self.metadata}

    def for_scorer(self) -> dict[str, Json]:
        return {**self.extra, **self.for_harness(), "expected": self.expected}


class Scored(Frozen):
    status: Literal["scored"] = "scored"
    score: float
    feedback: dict[str, Json] = {}
    """Whatever else the scorer said. Built-in scorers give an `explanation`."""

    @property
    def metrics(self) -> dict[str, float]:
        """The numbers among that. True counts as 1."""
        return {
            name: float(value)
            for name, value in self.feedback.items()
            if isinstance(value, int | float) and abs(value) <= MAX_SCORE
        }


class Failed(Frozen):
    """The harness's fault. It gets `failure_score` and stays in the denominator."""

    status: Literal["failed"] = "failed"
    error: str


class Unscored(Frozen):
    """Not the harness's fault. It is tried again and never counted."""

    status: Literal["unscored"] = "unscored"
    cause: RefusalKind | Literal["scorer"]
    error: str

    @classmethod
    def refused(cls, refusal: Refusal) -> "Unscored":
        return cls(cause=refusal.kind, error=refusal.message)


TaskOutcome: TypeAlias = Scored | Failed | Unscored


class Marks(Frozen):
    """A scorer's word on some tasks of one split."""

    outcomes: dict[str, TaskOutcome]
    """By task id, for the tasks with an output. A script with no `per_task` gives no `Scored`."""
    pooled: float | None = None
    """The script's `combined_score`, failed tasks included, where it is no mean of task scores."""
    feedback: dict[str, Json] = {}


@dataclass(frozen=True)
class MetricValues:
    """One metric of one version. A run is named by its task's id and its repeat."""

    runs: Set[tuple[str, int]]
    failed: Set[tuple[str, int]]
    values: Mapping[tuple[str, int], float]

    def at(self, runs: Sequence[tuple[str, int]], missing: float) -> list[float]:
        return [self.values.get(run, missing) for run in runs]


class Scorer(Protocol):
    def score(self, tasks: Sequence[Task], outputs: Mapping[str, Json]) -> Marks:
        """Scores tasks of one split. A task that is not in `outputs` had a failed run."""


@dataclass(frozen=True)
class AnswerForm:
    """How a scorer wants the expected answers read. By default they stay as they were written."""

    required: bool = False
    bare: bool = False
    """The answer is taken out of what a data set keeps around it. The next four refine that."""
    patterns: bool = False
    """A table's cell is never JSON, whatever it looks like."""
    whole_objects: bool = False
    """An object with one key is an answer as it stands, too."""
    prose: bool = False
    """A worked solution is kept whole."""
    numbers: bool = False
    options: Literal["never", "if_found", "wanted"] = "never"
    """When rows are read as multiple choice."""
    promptfoo: bool = False
    """The tasks are promptfoo's tests, and the answers its assertions."""


AS_WRITTEN = AnswerForm()
