"""Gets a call answered: tries again while that may help, and finds out what is to blame if it does not."""

import asyncio
import time
from functools import cached_property

from evolver.gateway import outages
from evolver.gateway.admission import Admitted
from evolver.gateway.attempt import Attempt
from evolver.gateway.canary import can_repeat, canary_answered
from evolver.gateway.context import CallRefused, Context
from evolver.gateway.faults import ProviderFault
from evolver.gateway.meter import record
from evolver.gateway.output_limit import added_limit, was_cut
from evolver.gateway.replay import fingerprint
from evolver.gateway.sending import Sender

_LONGEST_CONTROL_WAIT = 3
"""As the number of a backoff. There is no outage to wait out while other requests are answered."""


class Forwarding:
    def __init__(self, context: Context, admitted: Admitted) -> None:
        self._context = context
        self._admitted = admitted
        self._health = context.shared.health[context.upstream.url]
        self._blame = context.blame
        self._sender = Sender(context)
        self._limit = added_limit(context, admitted)
        self._failures = 0

    async def run(self) -> Attempt:
        """The attempt that the caller gets: an answer, or an error of its own request's making."""
        context = self._context
        while True:
            attempt = await self._send()
            if attempt.spoiled:
                await self._discard(attempt)
            elif attempt.refused_usage:
                context.shared.without_stream_options.add(context.upstream.url)
            elif attempt.fault is None:
                self._note_answer(attempt)
                break
            elif self._caller_waits_it_out(attempt.fault):
                self._blame.failed(self._request)
                await attempt.pass_on()
                break
            elif await self._is_own_fault(attempt, attempt.fault):
                self._decline(attempt, attempt.fault)
                break
        self._sender.check_caller()
        return attempt

    @cached_property
    def _request(self) -> str:
        return fingerprint("", self._context.upstream.url, self._context.call)

    async def _send(self) -> Attempt:
        limit = self._limit
        if limit is None:
            return await self._sender.send(self._admitted, None, hold_back=self._may_break_off())
        while True:
            admitted = limit.affordable()
            hold_back = self._may_break_off() or (limit.is_sent and not self._may_risk_cut())
            try:
                return await self._sender.send(admitted, limit.adjust, hold_back=hold_back)
            except CallRefused as refused:
                if refused.refusal.kind != "budget" or not limit.check_room():
                    raise

    def _may_break_off(self) -> bool:
        """A stream is held back if it has failed before, or is a judge's, which gets no second run."""
        if self._context.ticket.policy.role == "judge":
            return True
        return self._blame.has_suspects and self._blame.is_suspect(self._request)

    def _caller_waits_it_out(self, fault: ProviderFault) -> bool:
        """An agent asks again after a rate limit in mid-stream, and its work so far is paid for."""
        is_agent = self._context.ticket.policy.role not in ("harness", "judge")
        return is_agent and fault.is_rate_limit and self._context.caller.stream is not None

    def _may_risk_cut(self) -> bool:
        """A task run is run again if its stream is cut. From then on, streams are held back."""
        policy = self._context.ticket.policy
        is_task_run = policy.role == "harness" and policy.replay_key is not None
        return is_task_run and not self._context.shared.stream_was_cut

    async def _discard(self, attempt: Attempt) -> None:
        context = self._context
        if context.caller.stream is not None:
            context.shared.stream_was_cut = True
            raise CallRefused(
                "provider",
                f"A stream of {context.call.models[0]} was cut by the output limit that --budget adds. "
                "Set an output limit in the request.",
            )
        if was_cut(attempt):  # The time that it took is not the caller's.
            await self._sender.wait(asyncio.sleep(0), since=attempt.sent_at)

    def _note_answer(self, attempt: Attempt) -> None:
        if not attempt.succeeded:
            return
        call, blame = self._context.call, self._blame
        blame.answered(attempt.sent_at)
        if blame.has_suspects:
            blame.recovered(self._request)
        size = len(call.data) + len(attempt.data)
        if blame.is_smallest(size) and can_repeat(call):
            blame.keep_smallest(call, size)

    async def _is_own_fault(self, attempt: Attempt, fault: ProviderFault) -> bool:
        """False once it is time for another try. Raises if the provider or the key is to blame."""
        self._failures += 1
        self._blame.failed(self._request)
        can_retry = self._context.caller.stream is None
        if can_retry and fault.suspicion:
            due = self._blame.wants_control(self._request, fault.suspicion)
            if due or self._health.is_out_of_patience():
                if await self._sender.wait(self._control(), since=attempt.sent_at):
                    return self._blame.convicts(self._request, fault.suspicion, attempt.sent_at)
                self._blame.control_failed(self._request)
        delay = self._health.failed(fault, self._failures) if fault.passing else None
        if delay is None or not can_retry:
            raise self._sender.refusal(fault)
        await self._sender.wait(asyncio.sleep(delay), since=attempt.sent_at)
        return False

    async def _control(self) -> bool:
        """Whether the provider answers another request that is sent from now on."""
        since = time.monotonic()
        await asyncio.sleep(outages.backoff(min(self._failures, _LONGEST_CONTROL_WAIT)))
        if self._blame.others_answered(self._request, since):
            return True
        return await canary_answered(self._context, self._sender, since)

    def _decline(self, attempt: Attempt, fault: ProviderFault) -> None:
        context = self._context
        context.ticket.declined = context.describe(fault)
        if context.call.models:
            record(context, self._admitted, "unbilled", attempt.status, attempt.reply, attempt.ms)
