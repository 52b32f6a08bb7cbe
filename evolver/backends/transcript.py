"""Gathers an agent's events, as they arrive, into turns."""

import re
from dataclasses import dataclass, field

from pydantic import NonNegativeFloat, NonNegativeInt

from evolver.types.base import Frozen, Json
from evolver.types.calls import AgentStop, ToolCall, Trajectory, Turn, Usage

OUT_OF_TURNS = "It reached its limit of turns."

_CAUSES: tuple[tuple[AgentStop, str], ...] = (
    (
        "auth",
        r"\b40[123]\b|unauthori[sz]ed|authenticat|not logged in|(log|sign) ?in again|/login"
        r"|api.key.*(invalid|not valid|expired)|invalid.(api.key|grant)|refresh token|credit balance"
        r"|authorization is required",
    ),
    (
        "provider",
        r"\b(408|429|5[0-2]\d)\b|rate.?limit|(usage|spend|hit your|weekly) limit|quota|overloaded|exhausted"
        r"|high demand|capacity|connection|unable to connect|disconnected|fetch failed|error sending request",
    ),
)


class Spend(Frozen):
    """An agent's own account of what it used of one model. Input includes cached tokens."""

    input_tokens: NonNegativeInt = 0
    cached_tokens: NonNegativeInt = 0
    cache_write_tokens: NonNegativeInt = 0
    output_tokens: NonNegativeInt = 0
    cost_usd: NonNegativeFloat | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass
class _Reply:
    id: Json
    text: str = ""
    calls: list[str] = field(default_factory=list)
    stop_reason: str | None = None


class Transcript:
    """A run so far. Every method refuses a value of the wrong type, so a trajectory can always be made."""

    def __init__(self) -> None:
        self.events: list[Json] = []
        """As the agent printed them."""
        self.model: str | None = None
        self.session_id: str | None = None
        self.spend: dict[str | None, Spend] = {}
        """By model."""
        self.requests: list[tuple[str | None, Spend]] = []
        """The model and the use of each request, where the agent lists them."""
        self.calls: dict[str, ToolCall] = {}
        self.stop: AgentStop | None = None
        """Set by the final event."""
        self.error: str | None = None
        self._replies: list[_Reply] = []
        self._answered = True

    @property
    def replies(self) -> int:
        return len(self._replies)

    def identify(self, *, session: Json = None, model: Json = None) -> None:
        self.session_id = _text(session) or self.session_id
        self.model = _text(model) or self.model

    def say(self, text: Json, *, reply: Json = None, joint: str = "\n") -> None:
        """Adds text to a turn. Without the id of a `reply`, a turn ends at its first tool result."""
        if said := _text(text):
            current = self._reply(reply)
            current.text += (joint if current.text else "") + said

    def call(self, id: Json, name: Json, arguments: Json, *, reply: Json = None) -> None:
        call = ToolCall(id=id, name=name, arguments=arguments)
        if call.id not in self.calls:
            self._reply(reply).calls.append(call.id)
        self.calls[call.id] = call

    def answer(self, id: Json, result: Json, *, is_error: bool) -> None:
        self.calls[id] = self.calls[id].model_copy(update={"result": result, "is_error": is_error})
        self._answered = True

    def end(self, stop: AgentStop, error: Json = None, *, reason: Json = None) -> None:
        """Notes how the run ended. `reason` is the model's own, such as `end_turn`."""
        self.error, self.stop = _text(error) or None, stop
        if self._replies:
            self._replies[-1].stop_reason = _text(reason) or None

    def fail(self, error: Json, status: Json = None) -> None:
        message = _text(error) or "The agent reported an error and gave no cause."
        self.end(cause_of(message, status), message)

    def turns(self) -> tuple[Turn, ...]:
        return tuple(
            Turn(
                text=reply.text,
                tool_calls=tuple(self.calls[id] for id in reply.calls),
                stop_reason=reply.stop_reason or ("tool_use" if reply.calls else None),
            )
            for reply in self._replies
        )

    def trajectory(self, agent: str, used: Usage, ms: float, stop: AgentStop, why: str | None) -> Trajectory:
        return Trajectory(
            agent=agent,
            model=self.model,
            session_id=self.session_id,
            turns=self.turns(),
            final_text=self._replies[-1].text if self._replies else "",
            input_tokens=used.input_tokens,
            output_tokens=used.output_tokens,
            cost_usd=used.cost_usd,
            ms=ms,
            stop_reason=stop,
            error=why,
        )

    def _reply(self, id: Json) -> _Reply:
        if not self._replies or (self._answered if id is None else id != self._replies[-1].id):
            self._replies.append(_Reply(id))
        self._answered = False
        if self.stop == "done":
            self.stop = None  # It went on after what looked like its final event.
        return self._replies[-1]


def cause_of(error: str, status: Json = None) -> AgentStop:
    """Tells an outside failure from a crash. Only for errors, never for what a model said."""
    for text in (str(status), error):
        for cause, pattern in _CAUSES:
            if re.search(pattern, text[:4000], re.IGNORECASE):
                return cause
    return "error"


def _text(value: Json) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    raise TypeError(f"not text: {type(value).__name__}")
