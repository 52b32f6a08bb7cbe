"""What is asked of an agent, and what an agent must provide."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evolver.types.calls import Role


@dataclass(frozen=True)
class Request:
    prompt: str
    cwd: Path
    role: Role
    instructions: str = ""
    """The standing prompt, added to the system prompt."""
    model: str | None = None
    writable: bool = True
    """Whether it may change `cwd`."""
    tools: bool = True
    """False asks for one plain reply."""
    read: Sequence[Path] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    commands: Sequence[str] = ()
    """Shell commands that it may run, such as "evolver traces"."""
    docs_servers: bool = False
    """Pass the user's documentation MCP servers."""
    evidence: str = ""
    """What a model without tool calls is shown in place of the files that it cannot open."""
    under_test: bool = False
    """The agent loads the set-up in `cwd`, and evolver adds no tool limits of its own."""
    args: Sequence[str] = ()
    """More flags for the CLI, which win over evolver's."""
    binary: str | None = None
    replay_key: str | None = None
    models: Collection[str] | None = None
    max_turns: int | None = None
    timeout_sec: float = 1800
