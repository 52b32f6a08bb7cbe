"""Scripts the model behind any of the real agents.

with ScriptedServer(script(agent, Write("harness.py", code), Run("evolver traces"), "Done.")) as server:
    evolver(project, "evolve", "--proposer", agent, "--proposer-model", MODELS[agent],
            env=agent_env(agent, server))
"""

import os
from pathlib import Path
from typing import NamedTuple

from evolver.backends.registry import load_agent
from evolver.conformance.server import Call, Reply
from tests.support.needs import program

PROGRAMS = {"claude-code": "claude", "codex": "codex", "gemini-cli": "gemini", "api": None}
AGENTS = list(PROGRAMS)
MODELS = {
    "claude-code": "claude-sonnet-4-6",
    "codex": "gpt-5",
    "gemini-cli": "gemini-2.5-pro",
    "api": "gpt-5",
}
"""Each has a listed price. Name one: Gemini CLI otherwise makes routing calls, and `api` lists models."""

_PROVIDERS = {"claude-code": "ANTHROPIC", "codex": "OPENAI", "gemini-cli": "GEMINI", "api": "OPENAI"}


class Write(NamedTuple):
    """Writes a whole file. A relative path starts in the agent's working folder."""

    path: str | Path
    text: str


class Run(NamedTuple):
    command: str


def reply(agent, step):
    """The reply that makes this agent take a step: Write, Run, a Call, text to say, or a Reply as it is."""
    match step:
        case Write(path, text):
            return Reply(tool_calls=[Call(*load_agent(agent).edit_call(Path(path), text))])
        case Run(command):
            return Reply(tool_calls=[Call(*load_agent(agent).shell_call(command))])
        case Call():
            return Reply(tool_calls=[step])
        case str():
            return Reply(step)
    return step


def script(agent, *steps):
    """Takes one step a turn, in each conversation anew, and then says "Done."."""
    replies = [reply(agent, step) for step in (*steps, "Done.")]
    return lambda asked: replies[min(len(asked.tool_results), len(steps))]


def agent_path(agent):
    """PATH with the pinned CLIs on it. Skips if this one is missing."""
    folders = [str(program(PROGRAMS[agent]).parent)] if PROGRAMS[agent] else []
    return os.pathsep.join([*folders, os.environ["PATH"]])


def agent_env(agent, server):
    """Variables that log this agent in to the server. evolver itself turns each CLI's telemetry off."""
    keys = {name: value for name, value in server.env().items() if _PROVIDERS[agent] in name}
    return {**keys, "PATH": agent_path(agent), "CLAUDE_CODE_MAX_RETRIES": "0"}
