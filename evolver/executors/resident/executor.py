"""Gives each job to a worker that has loaded its version, and starts workers as they are needed."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from evolver.config import Config
from evolver.executors.concurrency import MEMORY_SHARE, choose_jobs, local_capacity
from evolver.executors.process.executor import LocalExecutor
from evolver.executors.resident.pool import WorkerPool
from evolver.executors.resident.worker import ResidentWorker
from evolver.gateway.gateway import Gateway
from evolver.sandbox.box import Closed
from evolver.types.runs import Execution, Job, Loading, Program, TaskLoad

_MOST_THREADS = 4096
"""As many as --jobs allows. One is made only when all others are busy."""


class ResidentExecutor:
    """Thread-safe. `local` starts the workers, and is closed with this.

    `redirect_traces` is told that a worker with the first environment now runs a task that has the second.
    """

    def __init__(
        self,
        local: LocalExecutor,
        config: Config,
        gateway: Gateway,
        redirect_traces: Callable[[Mapping[str, str], Mapping[str, str]], None],
    ) -> None:
        self._local = local
        self._gateway = gateway
        self._redirect_traces = redirect_traces
        self._memory_limit_mb = config.harness.memory_mb
        self._capacity = local_capacity()
        self._pool = WorkerPool(config.eval.repeats, self._capacity.memory_mb * MEMORY_SHARE)
        self._threads = ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="resident")
        self._lock = threading.Lock()
        self._waiting: list[tuple[Job, Future[Execution]]] = []
        self._loading = 0
        self._most_loading = 2 * choose_jobs(None, self._capacity)
        """Loading may need the cores where tasks only wait, and in a crowd it would time out."""
        self._closed = False

    @property
    def confined(self) -> bool:
        return self._local.confined

    @property
    def kernel_closes_network(self) -> bool:
        return self._local.kernel_closes_network

    def default_jobs(self, load: TaskLoad | None) -> int:
        # For each busy worker, an idle one of another split or version is kept.
        return self._local.default_jobs(load and replace(load, memory_mb=2 * load.memory_mb))

    def import_warnings(self, program: Program) -> list[str]:
        return self._local.import_warnings(program)

    def submit(self, job: Job) -> Future[Execution]:
        result: Future[Execution] = Future()
        result.set_running_or_notify_cancel()
        with self._lock:
            if self._closed:
                raise Closed
            self._waiting.append((job, result))
            self._dispatch()
        return result

    def release(self, program: Program) -> None:
        with self._lock:
            self._pool.drop(program)
        self._local.release(program)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._pool.drop()
        self._local.close()
        self._threads.shutdown(wait=False)
        while self._waiting:
            self._waiting.pop()[1].set_exception(Closed())

    def _dispatch(self) -> None:
        """With the lock held."""
        if self._closed:
            return
        waiting, self._waiting = self._waiting, []
        for job, result in waiting:
            worker = self._pool.take(job)
            if worker is None and self._loading < self._most_loading:
                self._loading += 1
                worker = ResidentWorker(job, self._gateway, self._memory_limit_mb)
                self._pool.add(worker)
            if worker:
                self._threads.submit(self._serve, worker, job, result)
            else:
                self._waiting.append((job, result))

    def _serve(self, worker: ResidentWorker, job: Job, result: Future[Execution]) -> None:
        outcome: Execution | Exception | None
        try:
            outcome = self._run(worker, job)
        except Exception as error:
            worker.reusable = False
            outcome = error
        with self._lock:  # First, so that the job which follows this one finds the worker idle.
            self._pool.give_back(worker)
            if outcome is None and self._closed:
                outcome = Closed()
            elif outcome is None:
                self._waiting.insert(0, (job, result))
            self._dispatch()
        if isinstance(outcome, Exception):
            result.set_exception(outcome)
        elif outcome:
            result.set_result(outcome)

    def _run(self, worker: ResidentWorker, job: Job) -> Execution | None:
        if worker.served:
            self._redirect_traces(worker.first.env, job.env)
            return worker.run(job)
        loading = self._load(worker)
        if isinstance(loading, Execution):
            return loading
        ran = worker.run(job)
        return ran and replace(ran, loading=loading)

    def _load(self, worker: ResidentWorker) -> Loading | Execution:
        try:
            loading = worker.load(self._local.submit)
            if isinstance(loading, Loading):
                load = TaskLoad(loading.cpu_ms, loading.ms, worker.usage.memory_mb)
                self._most_loading = choose_jobs(load, self._capacity)
            return loading
        finally:
            with self._lock:
                self._loading -= 1
                self._dispatch()
