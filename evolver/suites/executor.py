"""Runs an agent under test in a fresh copy: of a version's files, or of a suite's working folder."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evolver.backends.account import outside_refusal
from evolver.backends.agent import Request
from evolver.backends.runner import AgentRunner
from evolver.errors import InputError
from evolver.run.environment import find_secrets
from evolver.run.intake.file_filter import is_env_file
from evolver.run.sandbox.box import Sandbox
from evolver.secrets import Mask
from evolver.settings.config import Config
from evolver.store.files import FOLDER
from evolver.store.programs import lay_files, paths_of
from evolver.suites.scenario import ADDED_FOLDERS, AGENTS_AT_ONCE, Scenario, request_for, unset_variables
from evolver.suites.view import transcript_of
from evolver.types.calls import Metering, Trajectory
from evolver.types.runs import Connections, Execution, Job, Program, TaskLoad

MAX_MB = 2000


class AgentExecutor:
    """Runs a suite's tasks. The output is the trajectory. `environ` fills in the `${VAR}` of its `env`."""

    def __init__(
        self, agents: AgentRunner, sandbox: Sandbox, environ: Mapping[str, str], config: Config
    ) -> None:
        self._agents, self._sandbox, self._environ = agents, sandbox, environ
        self._timeout_sec = config.harness.timeout_per_task_sec
        self._at_once = config.run.jobs or AGENTS_AT_ONCE
        self._pool = ThreadPoolExecutor(self._at_once, thread_name_prefix="agent")

    @property
    def confined(self) -> bool:
        return self._sandbox.confined

    @property
    def kernel_closes_network(self) -> bool:
        return self._sandbox.network.kernel_asks

    def default_jobs(self, load: TaskLoad | None) -> int:
        """Returns a fixed number, since an agent's load is not measured."""
        return AGENTS_AT_ONCE

    def import_warnings(self, program: Program) -> list[str]:
        return []

    def submit(self, job: Job) -> Future[Execution]:
        return self._pool.submit(self._run, job)

    def release(self, program: Program) -> None:
        """Does nothing, since no copy outlives its run."""

    def close(self) -> None:
        """Drops the queued runs. The agents themselves end with the sandbox."""
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _run(self, job: Job) -> Execution:
        scenario = Scenario.model_validate(job.task["input"])
        seen = [Connections()]
        with self._sandbox.scratch() as scratch:
            request = self._prepare(job, scenario, scratch / "harness")
            trajectory, metering = self._agents.metered(scenario.agent, request, seen.append)
        counts = can_be_checked(scenario, trajectory, metering)
        if not counts and metering.refusal is None:
            metering = metering.model_copy(update={"refusal": outside_refusal(trajectory, metering)})
        return Execution(
            output=own_time(trajectory, metering).model_dump() if counts else None,
            error=None if counts else trajectory.error or trajectory.stop_reason,
            extra={"transcript.md": transcript_of(trajectory, scenario.prompt).encode(errors="replace")},
            ms=trajectory.ms,
            connections=seen[-1],
            metering=metering,
        )

    def _prepare(self, job: Job, scenario: Scenario, copy: Path) -> Request:
        for text in scenario.options.get("env", {}).values():
            if unset := unset_variables(text, self._environ):
                raise InputError(f"The suite needs ${{{unset[0]}}}, which is not set.", "Export it.")
        lay_files(paths_of(job.program), copy)
        request = request_for(scenario, copy, self._environ, confined=self.confined)
        # A version holds no empty folders.
        for folder in scenario.paths("cwd", *ADDED_FOLDERS):
            with suppress(OSError):
                if not folder.is_absolute():
                    (copy / folder).mkdir(parents=True)
        return replace(
            request,
            read=[copy, *request.read],
            # Nothing outside the copy may change, or one run would leave its mark on the next.
            write=[copy] if request.writable else [],
            replay_key=job.replay_key,
            models=job.models,
            timeout_sec=request.timeout_sec if "timeoutMs" in scenario.options else self._timeout_sec,
            budget_share=1 / self._at_once,
        )


def run_in_a_copy(
    agents: AgentRunner, sandbox: Sandbox, agent: str, request: Request
) -> tuple[Trajectory, Metering]:
    """Runs the request in a copy of `cwd`, unless it cannot write or the suite opens `cwd` by name."""
    folder = request.cwd.resolve()
    if not request.writable or any(folder.is_relative_to(path.resolve()) for path in request.write):
        return agents.metered(agent, request)
    with sandbox.scratch() as scratch:
        copy = scratch / (folder.name or "root")
        _copy(folder, copy, sandbox)
        # The copy's links lead to the original, and so may a set-up's full paths.
        trajectory, metering = agents.metered(agent, replace(request, cwd=copy, read=[folder, *request.read]))
    # The folder's path stands for the copy's, so that assertions on paths hold in every repetition.
    old, new = (json.dumps(str(path))[1:-1] for path in (copy, request.cwd))
    written = json.dumps(trajectory.model_dump()).replace(old, new)
    return Trajectory.model_validate(json.loads(written)), metering


def secrets_within(paths: Iterable[Path]) -> Mask:
    """Returns the mask of every `.env` file that an agent could read at or below these paths."""
    places = set(paths)
    found = list(places)
    for place in places:
        for parent, folders, files in os.walk(place):
            folders[:] = [
                name for name in folders if name != ".git" and not _is_installed(Path(parent, name))
            ]
            found += (Path(parent, name) for name in files if ".env" in name)
    readable = [
        file for file in found if is_env_file(file) and os.path.isfile(file) and os.access(file, os.R_OK)
    ]
    return find_secrets({}, readable).mask


def can_be_checked(scenario: Scenario, trajectory: Trajectory, metering: Metering) -> bool:
    """Says whether the run counts. It does if the suite's own `maxTurns` or `maxBudgetUsd` cut it short."""
    if metering.refusal:
        return False
    if trajectory.stop_reason == "budget":
        return "maxBudgetUsd" in scenario.options and bool(trajectory.turns)
    return trajectory.stop_reason in ("done", "max_turns")


def own_time(trajectory: Trajectory, metering: Metering) -> Trajectory:
    """Times the run without the gateway's waits, and with the first time of each replayed call."""
    replayed_ms = sum(call.ms for call in metering.calls if call.replayed)
    return trajectory.model_copy(update={"ms": max(0.0, trajectory.ms - metering.waited_ms) + replayed_ms})


def _copy(folder: Path, copy: Path, sandbox: Sandbox) -> None:
    paths = list(_contents(folder, sandbox))
    copy.mkdir()
    for path in paths:
        target = copy / path.relative_to(folder)
        # Skips what has gone meanwhile, and what the agent could not have read either.
        with suppress(FileNotFoundError, PermissionError):
            if path.is_symlink() or path.is_file():
                shutil.copy2(path, target, follow_symlinks=False)
            elif _is_git_store(path):
                (target / "info").mkdir(parents=True)
                (target / "info/alternates").write_bytes(os.fsencode(f"{path}\n"))
            elif _is_installed(path):
                target.symlink_to(path)
            elif path.is_dir():
                target.mkdir()


def _contents(folder: Path, sandbox: Sandbox) -> Iterator[Path]:
    """Lists each folder before what it holds. Raises InputError once the files pass `MAX_MB`."""
    size = 0
    for parent, folders, files in os.walk(folder):
        inner = [Path(parent, name) for name in folders if not name.startswith(FOLDER)]
        inner = [path for path in inner if not sandbox.is_scratch(path)]
        folders[:] = [path.name for path in inner if not (_is_git_store(path) or _is_installed(path))]
        yield from inner
        for path in (Path(parent, name) for name in files):
            with suppress(FileNotFoundError, PermissionError):
                size += path.lstat().st_size
                yield path
        if size > MAX_MB << 20:
            raise InputError(
                f"{folder} holds over {MAX_MB:,} MB, which is too much to copy for each repetition.",
                "Give the suite a smaller `cwd`. To let the agent change this folder itself, "
                "list it under `addDirs` (`includeDirectories` for Gemini CLI).",
            )


def _is_git_store(path: Path) -> bool:
    """Tells git's objects, which a copy can borrow."""
    return path.name == "objects" and path.parent.name == ".git"


def _is_installed(path: Path) -> bool:
    return path.name == "node_modules" or os.path.isfile(path / "pyvenv.cfg")
