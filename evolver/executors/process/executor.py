"""Runs tasks on this machine, each in a confined process of its own."""

import itertools
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field

from evolver.config import HarnessConfig
from evolver.executors.concurrency import choose_jobs, local_capacity
from evolver.executors.process.origins import import_warnings
from evolver.executors.process.runner import VersionRunner
from evolver.executors.process.staging import StagedVersion, base_environment
from evolver.sandbox.box import Closed, Process, Sandbox
from evolver.sandbox.warm import WarmStart
from evolver.types.runs import Execution, Job, Program, StageKey, TaskLoad


@dataclass
class _Version:
    runner: Future[VersionRunner] = field(default_factory=Future)
    users: int = 1
    """Its jobs in flight, and one more until it is released."""


class LocalExecutor:
    """Thread-safe. Futures end on the sandbox's one thread, so their callbacks must not wait on it."""

    def __init__(
        self, sandbox: Sandbox, harness: HarnessConfig, *, warm: bool, notify: Callable[[str], None]
    ) -> None:
        self._sandbox, self._harness = sandbox, harness
        self._until_closed = ExitStack()
        self._home = self._until_closed.enter_context(sandbox.scratch())
        self._env = base_environment(sandbox) | sandbox.network_variables()
        # Elsewhere, system libraries do not survive a fork.
        self._warm = (
            WarmStart(sandbox, self._home, self._env, notify) if warm and sys.platform == "linux" else None
        )
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._versions: dict[StageKey, _Version] = {}
        self._running: dict[Future[Execution], Process] = {}
        self._closed = False

    @property
    def confined(self) -> bool:
        return self._sandbox.confined

    @property
    def kernel_closes_network(self) -> bool:
        return self._sandbox.network.kernel_asks

    def submit(self, job: Job) -> Future[Execution]:
        result: Future[Execution] = Future()
        result.set_running_or_notify_cancel()
        with self._lock:
            if self._closed:
                raise Closed
            version = self._versions.get(job.program.stage_key)
            if version is None:
                version = self._versions[job.program.stage_key] = _Version()
                threading.Thread(target=self._prepare, args=(job.program, version), daemon=True).start()
            version.users += 1
        result.add_done_callback(lambda _: self._leave(version, result))
        version.runner.add_done_callback(lambda runner: self._start(runner, job, result))
        return result

    def release(self, program: Program) -> None:
        with self._lock:
            keys = [key for key in self._versions if key[0] == program.digest]
            versions = [self._versions.pop(key) for key in keys]
        for version in versions:
            self._leave(version)

    def default_jobs(self, load: TaskLoad | None) -> int:
        return choose_jobs(load, local_capacity())

    def import_warnings(self, program: Program) -> list[str]:
        return import_warnings(program, self._harness, self._sandbox)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            running = list(self._running.values())
            versions, self._versions = self._versions, {}
        for process in running:
            process.cancel()
        for process in running:
            process.done.exception()
        for version in versions.values():
            self._leave(version)
        if self._warm:
            self._warm.close()
        self._until_closed.close()

    def _prepare(self, program: Program, version: _Version) -> None:
        try:
            staged = StagedVersion(
                program, self._home / str(next(self._numbers)), self._harness, self._sandbox, self._env
            )
            runner = VersionRunner(staged, self._harness, self._sandbox, self._env, self._warm)
        except Exception as error:
            version.runner.set_exception(Closed() if self._closed else error)
        else:
            version.runner.set_result(runner)

    def _start(self, runner: Future[VersionRunner], job: Job, result: Future[Execution]) -> None:
        try:
            if self._closed:
                raise Closed
            process = runner.result().start(job, result)
        except Exception as error:
            result.set_exception(error)
            return
        with self._lock:
            if not result.done():
                self._running[result] = process
            if self._closed:
                process.cancel()

    def _leave(self, version: _Version, result: Future[Execution] | None = None) -> None:
        with self._lock:
            if result:
                self._running.pop(result, None)
            version.users -= 1
            unused = not version.users
        if unused and not version.runner.exception():
            version.runner.result().close()
