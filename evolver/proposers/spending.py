"""Where a version's tokens, money and time go, call by call, for a proposer that seeks a saving."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from evolver.config import Price
from evolver.gateway.prices import cost_of
from evolver.types.base import Json
from evolver.types.calls import add_costs
from evolver.workspace.journal import mean
from evolver.workspace.public import SearchRun

_TASKS_READ = 100
_CALLS_APART = 6
"""A task's later calls share one row."""
_PRICED_TOKENS = 1000
"""Few enough to be under any price tier."""


@dataclass(frozen=True)
class CallRow:
    """All tasks' calls to one model at one place. The figures are means for a call."""

    place: str
    model: str
    per_task: float
    input_tokens: float
    output_tokens: float
    cost_usd: float | None
    ms: float


def call_rows(runs: Sequence[SearchRun], prices: Mapping[str, Price]) -> list[CallRow]:
    sample = runs[:: len(runs) // _TASKS_READ + 1]
    groups: dict[tuple[int, str], list[Json]] = defaultdict(list)
    for run in sample:
        for place, call in enumerate(run.calls, 1):
            groups[min(place, _CALLS_APART + 1), call["model"] or "unknown"].append(call)
    rows = []
    for (place, model), calls in sorted(groups.items()):
        total = add_costs(_cost(call, prices) for call in calls)
        rows.append(
            CallRow(
                place=str(place) if place <= _CALLS_APART else f"{place} and later",
                model=model,
                per_task=len(calls) / len(sample),
                input_tokens=mean([call["input_tokens"] for call in calls]),
                output_tokens=mean([call["output_tokens"] for call in calls]),
                cost_usd=total and total / len(calls),
                ms=mean([call["ms"] for call in calls]),
            )
        )
    return rows


def price_list(models: Iterable[str], prices: Mapping[str, Price]) -> dict[str, Price | None]:
    """Returns the prices for the brief, or None where one is unknown."""
    listed: dict[str, Price | None] = {}
    for model in models:
        reading = cost_of(model, _PRICED_TOKENS, 0, prices)
        writing = cost_of(model, 0, _PRICED_TOKENS, prices)
        listed[model] = None
        if reading is not None and writing is not None:
            listed[model] = Price(input=reading * 1e6 / _PRICED_TOKENS, output=writing * 1e6 / _PRICED_TOKENS)
    return listed


def _cost(call: Json, prices: Mapping[str, Price]) -> float | None:
    if call["model"] in prices:
        return cost_of(call["model"], call["input_tokens"], call["output_tokens"], prices)
    usd: float | None = call["cost_usd"]
    return usd
