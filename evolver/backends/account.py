"""Turns the end of a run into its stop reason and its model."""

from collections import Counter

from evolver.backends.bill import own_requests
from evolver.backends.transcript import OUT_OF_TURNS, Transcript, cause_of
from evolver.sandbox.box import Finished
from evolver.types.agents import AgentStop, Trajectory
from evolver.types.calls import Metering, Refusal

BUDGET_SPENT = "The budget is spent."
_ENDINGS = {"interrupted": "It was interrupted.", "max_turns": OUT_OF_TURNS, "budget": BUDGET_SPENT}


def stop_of(
    transcript: Transcript, finished: Finished, ended_for: AgentStop | None, metering: Metering
) -> tuple[AgentStop, str | None]:
    """Each CLI can fail with exit code 0, so only a final event says that it is done."""
    if ended_for:
        return ended_for, _ENDINGS[ended_for]
    if transcript.stop in ("done", "max_turns"):
        return transcript.stop, transcript.error
    if metering.refusal:
        return _refused(metering.refusal), metering.refusal.message
    if metering.declined and transcript.stop != "budget":  # Its own words would blame the key or an outage.
        return "error", f"{metering.declined} It answers other requests."
    if transcript.stop:
        return transcript.stop, transcript.error
    if finished.timed_out:
        return "timeout", finished.problem
    complaint = finished.stderr.decode(errors="replace").strip()[-1000:]
    silent = f"It ended without a final event. {complaint}".strip()
    return cause_of(complaint), finished.problem or silent


def outside_refusal(trajectory: Trajectory, metering: Metering) -> Refusal | None:
    """What stopped an agent, if that was the cap, a price or its provider, and not the agent itself."""
    message = trajectory.error or trajectory.stop_reason
    if trajectory.stop_reason in ("auth", "provider"):
        return Refusal(kind="provider", message=message)
    if trajectory.stop_reason != "budget":
        return None
    if metering.refusal and metering.refusal.kind == "price":
        return Refusal(kind="price", message=message)
    return Refusal(kind="budget", message=message)


def model_of(transcript: Transcript, asked: str | None, metering: Metering) -> str | None:
    """The model that did the work. An agent may name none, or an alias, or fall back on another."""
    tokens: Counter[str | None] = Counter()
    for call in metering.calls:
        if call.status < 300:
            tokens[call.model] += call.input_tokens + call.output_tokens
    if not tokens:
        for name, used in own_requests(transcript, asked):
            tokens[name] += used.tokens
    del tokens[None]
    named = transcript.model or asked
    if not tokens or (named and named.partition("[")[0] in tokens):  # as in "claude-opus-5[1m]"
        return named
    return tokens.most_common(1)[0][0]


def _refused(refusal: Refusal) -> AgentStop:
    if refusal.kind == "provider":
        return "auth" if cause_of(refusal.message) == "auth" else "provider"
    return "error" if refusal.kind == "model" else "budget"
