"""The options of the commands and of the Python API, and the settings that they stand for."""

import os
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict

from evolver.config import Effort, RunConfig, SandboxMode
from evolver.types.history import Measure

Place: TypeAlias = str | PathLike[str]


class RunOptions(TypedDict, total=False):
    """For any call that runs tasks."""

    jobs: int
    executor: Literal["local", "ray"]
    ray_address: str
    sandbox: SandboxMode
    warm: bool
    cache: bool
    gateway: bool
    budget: float
    prices: Mapping[str, tuple[float, float]]
    """Dollars per million input and output tokens, by model."""
    allow_models: Sequence[str]
    allow_hosts: Sequence[str]
    block_hosts: Sequence[str]
    """Each is `HOST[:PORT]`, `*.example.com`, `*` or the path of a Unix socket."""


class UpdateOptions(RunOptions, total=False):
    """What names the harness's entry, the scorer and the tasks."""

    entry: str
    eval: Place
    scorer: str
    tolerance: float
    rubric: str
    judge: str
    judge_model: str
    failure_score: float
    tasks: Place
    encoding: str
    langsmith_dataset: str
    suite: Place
    input_fields: Sequence[str]
    expected_field: str
    metadata_fields: Sequence[str]
    file_fields: Sequence[str]
    rating_field: str
    sample: int


class ProjectOptions(UpdateOptions, total=False):
    """All that says how a harness is run and scored."""

    harness_config: Place
    command: str
    read: Sequence[Place]
    build: str
    build_inputs: Sequence[str]
    writable: Sequence[Place]
    allow_install: bool
    resident: bool
    upstreams: Sequence[str]
    guards: Sequence[str]
    """Each is a metric's name, or a bound on its mean such as `safe>=0.99`."""
    include: Sequence[str]
    exclude: Sequence[str]
    timeout: float
    memory: int
    repeats: int
    seed: int


class InitOptions(ProjectOptions, total=False):
    goal: str
    model: str
    proposer: str
    proposer_command: str
    proposer_model: str
    max_repair_rounds: int
    checks: Mapping[str, str | Mapping[str, Any]]
    split: str
    force: bool


class CompareOptions(ProjectOptions, total=False):
    harness: Place
    within: float
    split: str
    reveal: bool
    """Show the text of search tasks in a comment, and in CI."""


class SubmitOptions(RunOptions, total=False):
    minimize: Measure
    within: float


class EvolveOptions(SubmitOptions, total=False):
    iterations: int
    candidates_per_iter: int
    target: float
    stagnation: int
    certify: bool
    proposer: str
    proposer_command: str
    proposer_model: str
    effort: Effort
    max_repair_rounds: int
    max_task_runs: int
    hints: Sequence[str]
    try_runs: int
    seed: int


_SETTINGS = {
    **{name: f"run.{name}" for name in RunOptions.__annotations__},
    "budget": "run.budget_usd",
    "max_task_runs": "run.max_task_runs",
    "timeout": "harness.timeout_per_task_sec",
    "memory": "harness.memory_mb",
    **{name: f"harness.{name}" for name in ("build", "build_inputs", "allow_install", "resident")},
    "upstreams": "run.upstreams",
    **{name: f"eval.{name}" for name in ("scorer", "tolerance", "rubric", "repeats", "failure_score")},
    "langsmith_dataset": "eval.langsmith.dataset",
    "checks": "checks",
    "iterations": "evolution.max_iterations",
    "target": "evolution.target_score",
    "stagnation": "evolution.stagnation_limit",
    **{
        name: f"evolution.{name}"
        for name in (
            *("candidates_per_iter", "proposer", "proposer_command", "proposer_model"),
            *("effort", "max_repair_rounds", "seed", "goal", "try_runs"),
        )
    },
}
CAPS = ("budget", "max_task_runs")
"""These hold for one command, and are never stored."""
SCORER_SOURCES = ("eval", "scorer", "suite")
TASK_SOURCES = ("tasks", "langsmith_dataset", "suite")
_PATHS = ("harness", "eval", "tasks", "suite", "harness_config", "read")
_PATHS_OR_NOT = ("rubric", "writable")
"""A rubric may be the text itself, and a writable path may start at the harness's folder."""


def setting_of(name: str) -> str | None:
    """Its place in `config.json`, such as `eval.repeats`."""
    return _SETTINGS.get(name)


def to_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are settings, nested like `config.json`."""
    settings: dict[str, Any] = {}
    for name, value in options.items():
        if name not in _SETTINGS:
            continue
        *sections, key = _SETTINGS[name].split(".")
        place = settings
        for section in sections:
            place = place.setdefault(section, {})
        if name == "prices":
            value = {model: {"input": pair[0], "output": pair[1]} for model, pair in value.items()}
        place[key] = value
    return settings


def rebased(options: Mapping[str, Any], old: Path, new: Path) -> dict[str, Any]:
    """The same options, with paths that started at the folder `old` starting at `new`."""
    old, new = old.resolve(), new.resolve()

    def moved(name: str, path: Place) -> Place:
        if name in _PATHS_OR_NOT and not os.path.exists(old / path):
            return path
        full = Path(os.path.abspath(old / path))
        if os.path.isabs(path) and not full.is_relative_to(new):
            return str(full)
        return os.path.relpath(full, new)

    return with_paths(options, moved)


def with_paths(options: Mapping[str, Any], moved: Callable[[str, Place], Place]) -> dict[str, Any]:
    """`moved` takes an option's name and one of its paths, and gives the new path."""
    result = dict(options)
    for name in result.keys() & {*_PATHS, *_PATHS_OR_NOT}:
        if isinstance(result[name], list | tuple):
            result[name] = [moved(name, path) for path in result[name]]
        else:
            result[name] = moved(name, result[name])
    return result


def hosts_of(run: RunConfig) -> dict[str, tuple[str, ...]]:
    """Returns the allowed and the blocked hosts of the settings, as options."""
    return {"allow_hosts": run.allow_hosts, "block_hosts": run.block_hosts}


def with_hosts_of(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the later options, whose hosts add to the earlier ones. The later choice for a host wins."""
    options = dict(later)
    for name, opposite in (("allow_hosts", "block_hosts"), ("block_hosts", "allow_hosts")):
        new_opposites = set(later.get(opposite, ())) - set(earlier.get(opposite, ()))
        hosts = [host for host in (*earlier.get(name, ()), *later.get(name, ())) if host not in new_opposites]
        if hosts or name in earlier:
            options[name] = tuple(dict.fromkeys(hosts))
    return options


def overlaid(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. One that names another scorer or other tasks also drops those of the earlier.

    Hosts add up.
    """
    options: dict[str, Any] = {}
    for layer in layers:
        for rivals in (SCORER_SOURCES, TASK_SOURCES):
            if layer.keys() & set(rivals):
                options = {name: value for name, value in options.items() if name not in rivals}
        options |= with_hosts_of(options, layer)
    return options
