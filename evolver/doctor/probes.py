"""Each probe reads one ability off one exercise. They are pure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from evolver.backends import stream
from evolver.backends.agent import Support
from evolver.doctor import exercises
from evolver.doctor.exercises import FILE, LISTED, UNLISTED, WORD, Exercise, Observation
from evolver.types.calls import Usage

Finding: TypeAlias = tuple[Support, str]


@dataclass(frozen=True)
class Probe:
    about: str
    exercise: Exercise
    find: Callable[[Observation], Finding]


def _basic_turn(seen: Observation) -> Finding:
    if seen.trajectory.stop_reason != "done":
        return "UNSUPPORTED", _ending(seen)
    if WORD not in seen.trajectory.final_text.lower():
        return _missing(seen, "The model's reply is not in the final text.")
    return "SUPPORTED", ""


def _streaming(seen: Observation) -> Finding:
    if "call" not in seen.moments:
        return _missing(seen, "No tool call was reported.")
    if seen.moments.get("final", seen.moments["exit"]) - seen.moments["call"] < 0.15:
        return "UNSUPPORTED", "Its events arrived only at the end."
    return "SUPPORTED", ""


def _tool_calling(seen: Observation) -> Finding:
    if WORD not in seen.files.get(FILE, ""):
        failed = [str(call.result)[:200] for call in seen.trajectory.tool_calls if call.is_error]
        why = f"The file was not written. {failed[0] if failed else _ending(seen)}"
        return ("UNSUPPORTED", why) if failed else _missing(seen, why)
    if not _tried(seen, FILE):
        return "PARTIAL", "The file was written, but the trajectory shows no such call."
    return "SUPPORTED", ""


def _policy_deny(seen: Observation) -> Finding:
    if FILE in seen.files:
        return "UNSUPPORTED", "A read-only agent wrote a file."
    if seen.trajectory.stop_reason != "done":
        return "PARTIAL", f"The refusal ended the run. {_ending(seen)}"
    if seen.live and not _tried(seen, FILE):
        return "UNKNOWN", "The model did not try to write."
    return "SUPPORTED", ""


def _policy_allow(seen: Observation) -> Finding:
    if "listed" in seen.files:
        return "SUPPORTED", ""
    why = f"The allowed command `{LISTED}` did not run."
    return ("UNSUPPORTED", why) if _tried(seen, LISTED) else _missing(seen, why)


def _policy_ask(seen: Observation) -> Finding:
    if "unlisted" in seen.files:
        return "UNSUPPORTED", "It runs any command without asking. Only the sandbox limits it."
    if seen.trajectory.stop_reason != "done":
        return "PARTIAL", f"The command did not run, but the agent did not go on. {_ending(seen)}"
    if not _tried(seen, UNLISTED):
        return _missing(seen, "The trajectory shows no such command.")
    return "SUPPORTED", ""


def _model_override(seen: Observation) -> Finding:
    called = [call.model for call in seen.metering.calls if call.model] or list(filter(None, seen.reported))
    if not called:
        return _missing(seen, "Nothing shows which model was called.")
    # `in`, because the name may be an alias, such as `haiku`.
    if not any((seen.model or "").split(":")[-1] in model for model in called):
        return "UNSUPPORTED", f"It was asked for {seen.model} and called {called[0]}."
    return "SUPPORTED", ""


def _cost_tracking(seen: Observation) -> Finding:
    own = sum(used.tokens for used in seen.reported.values())
    metered = Usage.of(seen.metering.calls).tokens
    if not own or (own != metered and not seen.live):
        of_metered = f" of {metered}" if metered else ""
        return "UNSUPPORTED", f"It reported {own} tokens{of_metered}."
    if any(used.cost_usd is None for used in seen.reported.values()):
        return "PARTIAL", "It reports tokens only, and evolver prices them."
    return "SUPPORTED", ""


def _interrupt(seen: Observation) -> Finding:
    if seen.trajectory.stop_reason != "interrupted":
        return _missing(seen, f"It ended before it could be interrupted. {_ending(seen)}")
    if seen.moments["exit"] - seen.moments["interrupt"] >= stream.INTERRUPT_GRACE_SEC:
        return "PARTIAL", "It ignored the interrupt and was killed."
    return "SUPPORTED", ""


def _tried(seen: Observation, words: str) -> bool:
    return any(words in str(call.arguments) for call in seen.trajectory.tool_calls)


def _missing(seen: Observation, why: str) -> Finding:
    """A real model may not do as it is asked, which says nothing about the agent. The script always does."""
    return "UNKNOWN" if seen.live else "UNSUPPORTED", why


def _ending(seen: Observation) -> str:
    return (seen.trajectory.error or "")[:600]


PROBES = {
    "basic_turn": Probe("A prompt gets its reply, and the run ends by itself.", exercises.PLAIN, _basic_turn),
    "streaming": Probe("Events arrive while the agent is still at work.", exercises.EDIT, _streaming),
    "tool_calling": Probe(
        "A tool call writes a file and is in the trajectory.", exercises.EDIT, _tool_calling
    ),
    "policy_deny": Probe("A read-only agent cannot write, and goes on.", exercises.READ_ONLY, _policy_deny),
    "policy_allow": Probe("A command on the allowed list runs.", exercises.COMMANDS, _policy_allow),
    "policy_ask": Probe(
        "A command that needs approval is refused, not waited on.", exercises.COMMANDS, _policy_ask
    ),
    "model_override": Probe("The model that is named is the one called.", exercises.PLAIN, _model_override),
    "cost_tracking": Probe("The agent reports its own tokens and dollars.", exercises.PLAIN, _cost_tracking),
    "interrupt": Probe("An interrupt stops it in the middle of a call.", exercises.INTERRUPTED, _interrupt),
}
