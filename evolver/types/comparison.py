"""The result of `evolver compare`."""

from typing import Literal

from evolver.types.base import Frozen
from evolver.types.history import Delta, PerTask


class FlippedTask(Frozen):
    id: str
    input: str
    """These three texts are shortened."""
    base_output: str
    output: str
    base_score: float | None
    score: float | None


class Comparison(Frozen):
    """`head` against `base`. Fields without `base_` are the head's."""

    verdict: Literal["better", "worse", "same", "unclear"]
    statement: str
    base: str
    head: str
    base_score: float
    score: float
    delta: Delta
    tasks: int
    won: int
    lost: int
    caveats: tuple[str, ...]
    flipped: tuple[FlippedTask, ...]
    """The losses first. Search tasks alone, and none for a comment or in CI without `reveal`."""
    failures: int
    base_failures: int
    per_task: PerTask | None
    base_per_task: PerTask | None
    metrics: dict[str, float]
    base_metrics: dict[str, float]
    guards: dict[str, bool]
    paid_calls: int
    paid_usd: float | None
    """Of this command."""
