"""What `evolver try` is asked, and what it answers."""

from pydantic import Field

from evolver.types.base import Frozen, Json
from evolver.types.history import PerTask

MAILBOX_VARIABLE = "EVOLVER_TRY"
"""In a proposer's `evolver`, it names the folder through which the running command is asked."""


class TryRequest(Frozen):
    path: str | None = None
    failed: bool = False
    tasks: tuple[str, ...] = ()
    sample: int | None = Field(default=None, ge=1)


class TriedTask(Frozen):
    score: float | None
    """None where the scorer gives no score for single tasks."""
    parent_score: float | None
    """None also where the parent was stopped before this task."""
    input: Json = None
    output: Json
    expected: Json = None
    error: str | None = None
    refused_hosts: tuple[str, ...] = ()
    trace: str
    """The folder with its model calls and logs."""


class TryResult(Frozen):
    """A draft beside its parent, on search tasks."""

    parent: str
    tasks: int
    score: float | None
    parent_score: float | None
    """Both are on the tasks that both ran. If the parent ran none of them, it has no score."""
    won: int
    lost: int
    per_task: dict[str, TriedTask]
    use: PerTask | None = None
    parent_use: PerTask | None = None
    """What each took for a task, on those that both ran."""
    metrics: dict[str, float] = {}
    left_out: int = 0
    """Tasks that were asked for, and for which the allowance was too small."""
    runs_left: int | None = None
    """Of a proposer's allowance."""
