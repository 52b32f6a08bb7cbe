"""The agents, by name."""

from collections.abc import Mapping


def agent_names() -> list[str]:
    return ["claude-code", "codex", "gemini-cli", "api"]


def installed_agents(environ: Mapping[str, str]) -> list[str]:
    """In order of preference."""
    return []
