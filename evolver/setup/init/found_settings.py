"""Works out the settings that follow from the user's files."""

import os
import shlex
from pathlib import Path
from typing import Any

from evolver.errors import InputError
from evolver.measure.checks.guards import guard_settings
from evolver.measure.scoring.table import asks_judge
from evolver.run.intake.harness import HarnessSource
from evolver.run.intake.stack import detect_stack
from evolver.run.venv import find_venv
from evolver.settings.config import ENVIRONMENT, SUITE, Route
from evolver.settings.options import InitOptions
from evolver.setup.environment import user_model
from evolver.setup.init.sources import Sources
from evolver.store.files import FOLDER
from evolver.store.folder import Workspace


def found_settings(draft: Workspace, sources: Sources, options: InitOptions) -> dict[str, Any]:
    """Returns the settings that follow from the user's files, nested like `config.json`."""
    harness = sources.harness
    venv = _venv(draft, sources)
    running: dict[str, Any] = {
        "venv": venv,
        "command": harness.command,
        "entry": harness.entry,
        "function": harness.function,
        "read": [draft.from_user_path(Path(path)) for path in options.get("read", ())],
        "writable": _writable(draft, harness, options),
    }
    if "suite" in options and "timeout" not in options:
        running["timeout_per_task_sec"] = 600
    if sources.scorer:
        scoring = {"command": sources.scorer.command, "function": sources.eval_function}
    else:
        scoring = {"scorer": options.get("scorer", SUITE if sources.suite else ENVIRONMENT)}
    if sources.rubric is not None:
        scoring["rubric"] = sources.rubric
    words = shlex.split(harness.command)
    python = words[0] if words and "python" in Path(words[0]).name else "python3"
    if venv and os.sep not in python:
        python = str(draft.to_user_path(venv).absolute() / "bin" / python)
    own = [name for name, path in harness.files.items() if path == harness.root / name]
    return {
        "harness": running,
        "eval": scoring,
        "environment": {
            "entry": sources.environment.entry,
            "user_model": user_model(options, [*sources.tasks, *sources.unlabelled], sources.environ),
        },
        "stack": {"detected": detect_stack(harness.root, own, python)},
        "roles": {"judge": _judge(options, sources).model_dump()},
        "checks": guard_settings(options.get("guards", ()), options.get("checks", {})),
    }


def _venv(draft: Workspace, sources: Sources) -> str | None:
    if draft.root.name == FOLDER and draft.origin_file.exists():  # A project keeps its interpreter.
        return draft.config().harness.venv
    venv = find_venv([draft.project, sources.harness.root], sources.harness.command, sources.environ)
    return draft.from_user_path(venv) if venv else None


def _judge(options: InitOptions, sources: Sources) -> Route:
    """Chooses the judge now, so that no later flag changes it under the baseline's scores."""
    if sources.suite:
        return sources.suite.judge
    if not asks_judge(options.get("scorer"), sources.tasks):
        return Route()
    from evolver.measure.scoring.judge import default_judge

    agent = options.get("judge") or default_judge(sources.environ)
    return Route(agent=agent, model=options.get("judge_model"))


def _writable(draft: Workspace, harness: HarnessSource, options: InitOptions) -> list[str]:
    """Returns the writable paths as they are stored.

    One in a `--read` path starts at the project, or is a full path. Others start at the harness.
    """
    read = [Path(os.path.abspath(path)) for path in options.get("read", ())]
    settings = []
    for typed in map(Path, options.get("writable", ())):
        path = Path(os.path.abspath(typed))
        real = path.parent.resolve() / path.name
        if any(path.is_relative_to(folder) for folder in read):
            settings.append(str(path) if typed.is_absolute() else draft.from_user_path(path))
            continue
        if real.is_relative_to(harness.root):
            name = real.relative_to(harness.root).as_posix()
        elif (
            typed.is_absolute()
            or ".." in typed.parts
            or (path.exists() and not (harness.root / typed).exists())
        ):
            raise InputError(
                f"--writable {typed} lies neither in the harness's folder nor in a --read path.",
                f"Add --read {typed}.",
            )
        else:
            name = typed.as_posix()
        _require_source(name, harness, options)
        settings.append(name)
    return settings


def _require_source(name: str, harness: HarnessSource, options: InitOptions) -> None:
    """Refuses a store that is no part of the harness, since its tasks would open an empty one."""
    taken = name == "." or any(f"{file}/".startswith(f"{name}/") for file in harness.files)
    path = harness.root / name
    holds_something = path.is_file() or (path.is_dir() and any(path.iterdir()))
    if holds_something and not taken and "build" not in options:
        shown = os.path.relpath(path)
        raise InputError(
            f"--writable {shown} is not among the harness's files, so each task would find it empty.",
            f"Add --read {shown}, or have --build make it.",
        )
