"""What the built-in agent's process is told on stdin, and how it reports."""

import json
from typing import Literal

from evolver.types.base import Frozen, Json


class AgentJob(Frozen):
    api: Literal["anthropic", "chat", "responses"]
    model: str | None
    """None means the only one that the server lists."""
    prompt: str
    instructions: str
    evidence: str
    tools: bool
    writable: bool
    read: tuple[str, ...]
    hidden: tuple[str, ...] = ()
    commands: tuple[str, ...]
    servers: dict[str, Json]


def emit(type: str, **fields: Json) -> None:
    print(json.dumps({"type": type, **fields}, default=str), flush=True)
