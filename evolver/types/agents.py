"""What an agent did, in the one form that all agents share."""

from typing import Literal, TypeAlias

from evolver.types.base import Frozen, Json

AgentStop: TypeAlias = Literal[
    "done", "max_turns", "timeout", "interrupted", "budget", "auth", "provider", "error"
]
"""`auth`, `provider` and `budget` are outside failures. `error` is a crash of the agent itself."""


class ToolCall(Frozen):
    id: str
    name: str
    arguments: Json
    result: Json = None
    is_error: bool = False


class Turn(Frozen):
    """One reply of the model."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    stop_reason: str | None = None


class Trajectory(Frozen):
    agent: str
    model: str | None = None
    session_id: str | None = None
    turns: tuple[Turn, ...] = ()
    final_text: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    ms: float = 0.0
    stop_reason: AgentStop
    error: str | None = None

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for turn in self.turns for call in turn.tool_calls]
