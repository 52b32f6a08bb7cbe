"""`evolver doctor`: checks the machine, the keys and the project, then probes the agents."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evolver.config import Config, parse_config
from evolver.doctor.health import HealthCheck, check_keys, check_machine, check_project
from evolver.doctor.matrix import ProbeOptions, declared_matrix, probe_agents
from evolver.doctor.report import Checkup
from evolver.errors import EvolverError
from evolver.runtime.environment import find_env_files, project_environment, read_environment
from evolver.types.events import Event, Listener
from evolver.workspace.folder import Workspace


def examine(
    agents: list[str],
    run_flags: Mapping[str, Any],
    on_event: Listener,
    *,
    live: bool | None,
    model: str | None,
    jobs: int | None,
) -> Checkup:
    """With `live` left open, the agents meet a scripted model on loopback."""

    def progress(done: int, total: int) -> None:
        on_event(Event(kind="progress", message="Probing", done=done, total=total))

    began = time.monotonic()
    health, config, project, environ = _project({"run": run_flags})
    checks = [*check_machine(config, project, environ), *check_keys(agents, config, environ), health]
    if live is False:
        matrix = declared_matrix(agents)
    else:
        # Without Landlock, `require` is a failed check above, and the agents are still probed.
        run = config.run.model_copy(update={"sandbox": "off" if config.run.sandbox == "off" else "auto"})
        options = ProbeOptions(run, bool(live), model, jobs or min(8, (os.cpu_count() or 1) + 1))
        matrix = probe_agents(agents, options, environ, progress)
    mode = "loopback" if live is None else "live" if live else "declared"
    return Checkup(mode=mode, checks=checks, matrix=matrix, seconds=round(time.monotonic() - began, 1))


def _project(flags: Mapping[str, Any]) -> tuple[HealthCheck, Config, Path | None, dict[str, str]]:
    """The project's health, settings, folder and variables. Without a sound project, the defaults."""
    config = parse_config("The flags", flags)
    environ = read_environment(find_env_files(Path.cwd()))
    try:
        workspace = Workspace.locate(Path.cwd())
    except EvolverError as error:
        return HealthCheck(name="project", status="warning", detail=error.message), config, None, environ
    health = check_project(workspace)
    try:
        return health, workspace.config(flags), workspace.project, project_environment(workspace)
    except EvolverError:
        return health, config, None, environ
