"""What a running command tells its listener."""

from collections.abc import Callable, Iterable
from typing import Literal, TypeAlias

from pydantic import Field

from evolver.types.base import Frozen, now

Kind: TypeAlias = Literal[
    "progress", "detail", "note", "warning", "iteration", "proposal", "repair", "verdict", "stop"
]


class Event(Frozen):
    """A line of `events.ndjson` or of `--progress json`. Later releases may add kinds."""

    time: str = Field(default_factory=now)
    kind: Kind
    message: str
    version: str | None = None
    done: int | None = None
    total: int | None = None
    spent_usd: dict[str, float | None] | None = None
    """This command's spend so far, by role."""
    calls_replayed: int | None = None
    passed: bool | None = None
    """On the note that ends one repetition of a suite."""


Listener: TypeAlias = Callable[[Event], None]


def ignore(event: Event) -> None:
    """Drops an event, for a caller that wants none."""


def tell(listener: Listener, notes: Iterable[str], warnings: Iterable[str] = ()) -> None:
    for note in notes:
        listener(Event(kind="note", message=note))
    for warning in warnings:
        listener(Event(kind="warning", message=warning))
