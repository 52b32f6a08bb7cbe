"""Prices one call, writes it on its ticket and charges it to the budget."""

import json
from typing import Literal, TypeAlias

from evolver.gateway.admission import Admitted
from evolver.gateway.context import Context
from evolver.gateway.dialects import Dialect
from evolver.gateway.documents import Object, as_object
from evolver.gateway.prices import Tariff, Tokens, find_tariff
from evolver.gateway.usage import billed_apart
from evolver.types.base import Json
from evolver.types.calls import ModelCall, Usage, add_costs

Outcome: TypeAlias = Literal["answered", "replayed", "cut_short", "unbilled"]

_BYTES_PER_TOKEN = 4


def record(
    context: Context, admitted: Admitted, outcome: Outcome, status: int, reply: Json, ms: float
) -> None:
    context.ticket.record(charge(context, admitted, outcome, status, reply, ms))


def charge(
    context: Context,
    admitted: Admitted,
    outcome: Outcome,
    status: int,
    reply: Json,
    ms: float,
) -> ModelCall:
    """Leaves the ticket alone: what the gateway sent for its own reasons is no part of a version's cost."""
    call, mask = context.call, context.mask
    cost: float | None
    if outcome == "unbilled":
        tokens, cost, estimated = Tokens(0, 0), 0.0, False
    else:
        tokens, cost, estimated = _count(
            context, _tariff(context, admitted, reply), reply, whole=outcome != "cut_short"
        )
    recorded = ModelCall(
        provider=context.upstream.provider,
        route=mask.text(call.path),
        model=mask.text(call.models[0]),
        request=mask.value(call.body),
        reply=mask.value(reply),
        status=status,
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cost_usd=cost,
        ms=ms,
        replayed=outcome == "replayed",
        estimated=estimated,
        started_at=context.started_at,
    )
    context.shared.budget.charge(context.ticket.policy.role, Usage.of([recorded]))
    return recorded


def _tariff(context: Context, admitted: Admitted, reply: Json) -> Tariff | None:
    """A deployment costs what the model costs that its reply names, unless `--price` names the deployment."""
    shared, asked, answered = context.shared, context.call.models[0], as_object(reply).get("model")
    if (
        context.is_deployment
        and context.call.dialect
        and asked not in shared.prices
        and isinstance(answered, str)
    ):
        tariff = find_tariff(answered, shared.prices, context.upstream.url)
        if tariff:
            shared.served_by[asked] = answered
            return tariff
    return admitted.tariffs[0] if admitted.tariffs else None


def _count(
    context: Context, tariff: Tariff | None, reply: Json, *, whole: bool
) -> tuple[Tokens, float | None, bool]:
    """Tokens, their cost, and whether the tokens had to be estimated."""
    call = context.call
    if call.dialect is None:
        return Tokens(0, 0), None, False
    reported = call.dialect.tokens(as_object(reply))
    if reported and whole:
        return *_add_up(context, call.dialect, tariff, reply), False
    tokens = Tokens(
        reported.input if reported else len(call.data) // _BYTES_PER_TOKEN,
        len(json.dumps(reply)) // _BYTES_PER_TOKEN if reply and call.dialect.output_fields else 0,
    )
    return tokens, tariff.cost(tokens) if tariff else None, True


def _add_up(
    context: Context, dialect: Dialect, tariff: Tariff | None, reply: Object
) -> tuple[Tokens, float | None]:
    """The reply's own counts, and those of the steps that they leave out."""
    parts = [(reply, tariff)]
    for step in billed_apart(reply):
        if isinstance(step["model"], str):
            parts.append((step, find_tariff(step["model"], context.shared.prices, context.upstream.url)))
        else:
            parts.append((step, tariff))
    counts, costs = [], []
    for part, rates in parts:
        tokens = dialect.tokens(part) or Tokens(0, 0)
        counts.append(tokens)
        costs.append(rates.cost(tokens, dialect.itemised(part)) if rates else None)
    return Tokens(sum(each.input for each in counts), sum(each.output for each in counts)), add_costs(costs)
