"""Sends one attempt: reserves its worst case, waits its turn, and settles what it cost."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from evolver.gateway import dialects
from evolver.gateway.admission import Admitted, worst_usd
from evolver.gateway.attempt import Attempt
from evolver.gateway.budget import Reservation
from evolver.gateway.context import CallRefused, Context
from evolver.gateway.documents import Object, as_object
from evolver.gateway.faults import ProviderFault
from evolver.gateway.meter import Outcome, charge
from evolver.gateway.prices import Tokens
from evolver.gateway.ticket import GRACE_SEC
from evolver.types.calls import ModelCall, Refusal

T = TypeVar("T")

_SILENCE_SEC = GRACE_SEC + 0.75
"""Longer than a call can have waited that its run made on the way out."""
_TIME_LIMITS = {"harness": "--timeout", "judge": "eval.timeout_sec in the config"}
_AGENTS_TIME_LIMIT = "evolution.proposer_timeout_sec in the config"
_HELD_BACK = (
    "A stream was held back, in case the output limit that --budget adds would cut it, and its caller "
    "stopped waiting. Set an output limit in the request, or a longer time-out."
)


class Sender:
    """For one call. Time that it is kept waiting is not its caller's."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._health = context.shared.health[context.upstream.url]
        self._held_up = False

    async def send(
        self, admitted: Admitted, spoiled_by_limit: Callable[[Attempt], bool] | None, *, hold_back: bool
    ) -> Attempt:
        """`spoiled_by_limit` is given where the output limit is evolver's own."""
        context = self._context
        async with self._reserved(context, admitted) as reservation, self._turn():
            attempt = _attempt(context, admitted, hold_back=hold_back)
            withheld = hold_back and spoiled_by_limit is not None
            try:
                await attempt.run(context.shared.session, context.ticket)
                attempt.spoiled = spoiled_by_limit is not None and spoiled_by_limit(attempt)
            except asyncio.CancelledError:
                if withheld and attempt.is_stream:
                    context.ticket.refuse(Refusal(kind="provider", message=_HELD_BACK))
                self._blame_silence(attempt)
                raise
            finally:
                dropped = attempt.fault or attempt.refused_usage or attempt.spoiled
                reached_caller = context.caller.stream is not None or not dropped
                call = _settle(context, admitted, attempt, reservation, reached_caller=reached_caller)
                if call and reached_caller:
                    context.ticket.record(call)
            self._tell_health(attempt)
        if withheld and attempt.is_stream and context.caller.missed_reply:
            raise CallRefused("provider", _HELD_BACK)
        return attempt

    async def send_aside(self, context: Context, admitted: Admitted) -> Attempt:
        """A request of the gateway's own, of which the caller sees nothing."""
        async with self._reserved(context, admitted) as reservation, self._turn():
            attempt = _attempt(context, admitted, hold_back=True)
            try:
                await attempt.run(context.shared.session, context.ticket)
            finally:
                _settle(context, admitted, attempt, reservation, reached_caller=False)
            self._tell_health(attempt)
        return attempt

    async def wait(self, wait: Awaitable[T], since: float | None = None) -> T:
        self._held_up = True
        try:
            with self._context.ticket.waiting(since):
                return await wait
        except asyncio.CancelledError:
            self._context.ticket.refuse(self._kept_waiting().refusal)
            raise

    def check_caller(self) -> None:
        if self._held_up and self._context.caller.missed_reply:
            raise self._kept_waiting()

    def refusal(self, fault: ProviderFault) -> CallRefused:
        message = self._context.describe(fault)
        if fault.status:
            message += f" Check {self._context.upstream.key_variables[0]} and its account."
        return CallRefused("provider", message, fault.status)

    @asynccontextmanager
    async def _reserved(self, context: Context, admitted: Admitted) -> AsyncIterator[Reservation]:
        budget = context.shared.budget
        reservation = budget.reserve(worst_usd(context, admitted))
        try:
            if not reservation.granted.done():
                await self.wait(asyncio.shield(asyncio.wrap_future(reservation.granted)))
            if not reservation.granted.result():
                raise CallRefused("budget", _no_room(context, reservation))
            yield reservation
        finally:
            budget.release(reservation)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        turn = self._health.take_turn()
        try:
            if not turn.done():
                await self.wait(turn)
            if fault := self._health.outage():
                raise self.refusal(fault)
            self.check_caller()
            yield
        finally:
            self._health.end_turn(turn)

    def _tell_health(self, attempt: Attempt) -> None:
        if attempt.fault is None:
            self._health.answered(attempt.sent_at)
        elif attempt.fault.passing:
            self._health.slow_down(attempt.sent_at)

    def _blame_silence(self, attempt: Attempt) -> None:
        """A run ended with this call open. That is the provider's fault if it answered no later call."""
        silence = time.monotonic() - attempt.heard_at
        if self._held_up:
            self._context.ticket.refuse(self._kept_waiting().refusal)
        elif silence > _SILENCE_SEC and self._health.newest_answered < attempt.sent_at:
            limit = _TIME_LIMITS.get(self._context.ticket.policy.role, _AGENTS_TIME_LIMIT)
            what = f"was silent for {silence:.0f} s. If the model is only slow, raise {limit}"
            self._context.ticket.refuse(self.refusal(ProviderFault(what)).refusal)

    def _kept_waiting(self) -> CallRefused:
        return self.refusal(ProviderFault("held a call up until its caller stopped waiting"))


def _no_room(context: Context, reservation: Reservation) -> str:
    budget = context.shared.budget
    cap, left = budget.cap_usd or 0.0, budget.left() or 0.0
    state = "cannot cover one call at its worst" if left > cap / 2 else "is spent"
    return (
        f"The budget of ${cap:g} {state}: a call to {context.call.models[0]} "
        f"could cost ${reservation.usd:.4g}, and ${left:.4g} is left for it."
    )


def _attempt(context: Context, admitted: Admitted, *, hold_back: bool) -> Attempt:
    body = _asking_for_usage(context, admitted.body)
    return Attempt(context.call, body, context.upstream, context.caller, hold_back=hold_back)


def _asking_for_usage(context: Context, body: Object) -> Object:
    """A chat stream reports its tokens only when asked."""
    streams = context.call.dialect is dialects.CHAT and body.get("stream") is True
    if not streams or context.upstream.url in context.shared.without_stream_options:
        return body
    return body | {"stream_options": as_object(body.get("stream_options")) | {"include_usage": True}}


def _settle(
    context: Context, admitted: Admitted, attempt: Attempt, reservation: Reservation, *, reached_caller: bool
) -> ModelCall | None:
    call = None
    if context.call.models and (reached_caller or attempt.succeeded):
        outcome: Outcome = "answered" if attempt.succeeded else "cut_short"
        if not attempt.billable:
            outcome = "unbilled"
        call = charge(context, admitted, outcome, attempt.status, attempt.reply, attempt.ms)
    if call and not call.estimated and len(admitted.tariffs) == 1:
        _learn_excess(context, admitted, call)
    elif attempt.billable:
        reservation.unaccounted_usd = max(0.0, reservation.usd - ((call and call.cost_usd) or 0.0))
    return call


def _learn_excess(context: Context, admitted: Admitted, call: ModelCall) -> None:
    if ceiling := admitted.ceiling:
        excess, model = context.shared.excess, context.call.models[0]
        before = excess.get(model, Tokens(0, 0))
        excess[model] = Tokens(
            max(before.input, call.input_tokens - ceiling.tokens.input),
            max(before.output, call.output_tokens - ceiling.tokens.output),
        )
