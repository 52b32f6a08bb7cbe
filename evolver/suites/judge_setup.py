"""Sets up a suite's judge: an agent from its files and flags, or a Python function."""

import runpy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from evolver.backends.registry import agent_names
from evolver.config import Route
from evolver.errors import InputError
from evolver.runtime.services import Services
from evolver.scoring.judge import Judge
from evolver.suites.agent.options import BLOCKS
from evolver.suites.agent.scenario import Scenario, check_agent, request_for
from evolver.suites.config_layers import ConfigLayer, ConfigValues, check_ready, merge
from evolver.suites.field_types import flag_choice
from evolver.suites.loading import JudgeConfig, load_judge, load_suite
from evolver.suites.validation import FileContext, Location, validate

JudgeFunction: TypeAlias = Callable[[str, str, list[str]], Sequence[Mapping[str, Any]]]
"""Takes the prompt, the transcript and the expectations. Gives `{"passed", "evidence"}` for each."""

# A judge has no tools and loads no set-up, so the options about those have nothing to act on.
_JUDGE_OPTIONS = (
    "model",
    "env",
    "timeoutMs",
    "binary",
    "effort",
    "fallbackModel",
    "profile",
    "configOverrides",
)


def choose_judge(
    config: Path | None = None,
    suite: Path | None = None,
    adapter: str | None = None,
    model: str | None = None,
    binary: str | None = None,
    timeout_ms: int | None = None,
) -> JudgeConfig:
    """The flags win over a grading file, and that wins over a suite's own judge."""
    if config:
        judge = load_judge(config)
    elif suite:
        judge = load_suite(suite).judge
    else:
        judge = JudgeConfig()
    if adapter:
        judge = replace(judge, agent=flag_choice("--adapter", adapter, agent_names()))
    flags = {"model": model, "timeoutMs": timeout_ms, **{block: {"binary": binary} for block in BLOCKS}}
    location = Location("the judge's flags")
    layer = ConfigLayer(validate(ConfigValues, flags, location, FileContext(Path.cwd())), location)
    return replace(judge, layers=(*judge.layers, layer))


def open_judge(services: Services, config: JudgeConfig, tested: str) -> Judge:
    """A judge that names no agent is the one under test. Raises InputError if it cannot run."""
    agent = config.agent or tested
    check_ready(agent, config.layers, services.environ)
    given = merge(agent, "", config.layers).options
    scenario = Scenario(
        prompt="", agent=agent, options={key: given[key] for key in _JUDGE_OPTIONS if key in given}
    )
    check_agent(scenario, services.environ, tools=False)
    own = request_for(scenario, Path.cwd(), services.environ, confined=services.sandbox.confined)
    args = [] if agent == "gemini-cli" else own.args  # Its only one would approve every tool.
    return Judge(
        services.agents,
        services.sandbox,
        Route(agent=agent, model=own.model),
        own.timeout_sec,
        adjust=lambda request: replace(request, env=own.env, binary=own.binary, args=args),
        mask=services.mask,
    )


def load_function(place: str) -> JudgeFunction:
    """From `FILE:FUNCTION`. It runs in evolver's own process."""
    file, _, name = place.rpartition(":")
    hint = "Name it like judge.py:grade, for `def grade(prompt, transcript, expectations)`."
    try:
        function: JudgeFunction | None = runpy.run_path(file).get(name) if Path(file).is_file() else None
    except Exception as error:
        raise InputError(f"{file} failed to load: {error!r}.", "Correct the file.") from None
    if not callable(function):
        raise InputError(f"--judge {place} names no function.", hint)
    return function
