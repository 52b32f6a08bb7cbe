"""What the built-in agent's process is told on stdin, and how it reports."""

import json

from evolver.backends.api.routing import ModelApi
from evolver.types.base import Frozen, Json


class AgentJob(Frozen):
    api: ModelApi
    model: str | None
    """None means the only one that the server lists."""
    prompt: str
    instructions: str
    evidence: str
    writable: bool
    read: tuple[str, ...]
    hidden: tuple[str, ...] = ()
    commands: tuple[str, ...]
    servers: dict[str, Json]


def emit(type: str, **fields: Json) -> None:
    print(json.dumps({"type": type, **fields}, default=str), flush=True)
