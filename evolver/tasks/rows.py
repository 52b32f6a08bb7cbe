"""What every file format is read into, and what the reader gives back."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from evolver.tasks.file_names import FileName
from evolver.tasks.limits import MAX_TASKS, too_many
from evolver.types.base import Json
from evolver.types.tasks import Split, Task

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("search", "train", "training"), "search"),
    **dict.fromkeys(("validation", "val", "valid", "dev", "development"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}


class TaskRow(NamedTuple):
    """One task as the user wrote it."""

    place: str
    """Such as `tasks.csv, line 5`."""
    values: dict[str, Json]
    split: Split | None = None
    """From the name of the file, sheet or list that holds it."""
    file: str | None = None
    logged_output: str | None = None
    rating: float | None = None


@dataclass
class RowSet:
    """Rows that share their field names."""

    name: str
    rows: list[TaskRow]
    columns: list[str] | None = None
    """A table's header. None for JSON and YAML."""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)
    """What a field was made from, where the file does not have it as it is."""

    def names(self) -> list[str]:
        return self.columns or list({name: None for row in self.rows for name in row.values})


@dataclass(frozen=True)
class TaskSet:
    tasks: list[Task]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    file_names: list[FileName] = field(default_factory=list)
    """Of every row, whether or not it became a task."""


def is_empty(value: Json) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def unwrapped(value: Json) -> Json:
    """An object with one key stands for its value."""
    if isinstance(value, dict) and len(value) <= 1:
        return next(iter(value.values()), None)
    return value


def take(rows: Iterable[TaskRow], name: str) -> list[TaskRow]:
    """Stops reading at the limit."""
    taken = list(islice(rows, MAX_TASKS + 1))
    if len(taken) > MAX_TASKS:
        raise too_many(name)
    return taken
