"""`evolver doctor`: checks the machine, the keys and the project, then probes the agents."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from evolver.config import Config, parse_config
from evolver.doctor.health import HealthCheck, check_keys, check_machine, check_project
from evolver.doctor.matrix import Matrix, ProbeOptions, declared_matrix, probe_agents
from evolver.doctor.probes import PROBES
from evolver.errors import EvolverError
from evolver.runtime.environment import find_env_files, project_environment, read_environment
from evolver.types.base import Frozen
from evolver.types.events import Event, Listener
from evolver.workspace.folder import Workspace

SOURCES = {
    "loopback": "Measured against a scripted model on loopback, at no cost.",
    "live": "Measured against the real providers.",
    "declared": "As declared. Nothing was measured.",
}


class Checkup(Frozen):
    mode: Literal["loopback", "live", "declared"]
    checks: list[HealthCheck]
    matrix: Matrix
    seconds: float

    @property
    def ok(self) -> bool:
        cells = (cell for row in self.matrix.values() for cell in row.values())
        return all(cell.status != "DRIFT" for cell in cells) and all(
            check.status != "failed" for check in self.checks
        )

    def rows(self) -> list[list[str]]:
        return [[probe, *(row[probe].status for row in self.matrix.values())] for probe in PROBES]

    def notes(self) -> Iterator[str]:
        """Why each cell is what it is. Cells of one agent with one reason share a line."""
        for agent, row in self.matrix.items():
            reasons: dict[str, list[str]] = {}
            for probe, cell in row.items():
                reason = cell.detail
                if cell.status == "DRIFT":
                    reason = f"Declared {cell.declared}, seen {cell.observed}. {reason}"
                reasons.setdefault(reason.strip(), []).append(probe)
            for reason, probes in reasons.items():
                which = "all probes" if len(probes) == len(row) else ", ".join(probes)
                if reason:
                    yield f"{agent}, {which}: {reason}"

    def markdown(self) -> str:
        checks = [[check.name, check.status, _plain(check.detail)] for check in self.checks]
        notes = "".join(f"- {_plain(note)}\n" for note in self.notes())
        parts = [_table(["Check", "Result", "Detail"], checks), _table(["Probe", *self.matrix], self.rows())]
        return "\n".join(filter(None, [*parts, f"{SOURCES[self.mode]}\n", notes]))


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))


def _plain(text: str) -> str:
    return re.sub(r"([\\|<>\[\]*`])", r"\\\1", " ".join(text.split()))


def examine(
    agents: list[str],
    run_flags: Mapping[str, Any],
    on_event: Listener,
    *,
    live: bool | None,
    model: str | None,
    jobs: int | None,
) -> Checkup:
    """Runs all checks and probes. With `live` left open, the agents meet a scripted model on loopback."""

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
