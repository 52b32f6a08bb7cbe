"""Runs tasks on the nodes of a Ray cluster, which share no folder with this process."""

import itertools
import queue
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from evolver.config import HarnessConfig
from evolver.errors import InputError, OutsideError
from evolver.executors.concurrency import Capacity, choose_jobs
from evolver.executors.process.origins import import_warnings
from evolver.executors.ray import cluster
from evolver.executors.ray.node import Node, NodeFacts, NodeSettings
from evolver.executors.ray.packing import pack, pack_attachments
from evolver.sandbox.box import Closed, Sandbox
from evolver.types.runs import Execution, Job, Program, StageKey, TaskLoad
from evolver.wording import counted

_TICK_SEC = 0.2
_SURVEY_SEC = 5
_OPEN_TIMEOUT_SEC = 120
_TRIES_PER_NODE = 3
_MAX_JOBS = 5000


@dataclass(eq=False)
class _Worker:
    address: str
    cores: int
    actor: Any
    opened: Future[NodeFacts]
    shipped: dict[StageKey, Any] = field(default_factory=dict)
    """The results of `stage`. A run takes it as an argument, and so waits for it."""
    runs: dict[int, tuple[Job, Future[Execution]]] = field(default_factory=dict)

    @property
    def ready(self) -> bool:
        return self.opened.done() and not self.opened.exception()

    def send_waits(self) -> None:
        """Extends the time-outs of its runs that have waited for the provider."""
        waits = {number: job.waited_sec() for number, (job, _) in self.runs.items()}
        if any(waits.values()):
            self.actor.extend.remote(waits)


class RayExecutor:
    """All state belongs to one thread, which takes its orders from a queue.

    It uses the cluster that this process has joined, or else starts a Ray of its own.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        harness: HarnessConfig,
        *,
        warm: bool,
        notify: Callable[[str], None],
    ) -> None:
        self._sandbox, self._notify = sandbox, notify
        self._settings = NodeSettings(
            socket.gethostname(),
            sandbox.mode,
            sandbox.env,
            sandbox.hidden,
            sandbox.read,
            sandbox.project,
            sandbox.sources,
            sandbox.hosts,
            harness,
            warm,
        )
        self._workers: dict[str, _Worker] = {}
        self._tries: Counter[str] = Counter()
        self._files: dict[StageKey, Any] = {}
        self._released: set[str] = set()
        self._unplaced: list[tuple[Job, Future[Execution]]] = []
        self._said: set[str] = set()
        self._numbers = itertools.count()
        self._orders: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._pending: set[Future[Execution]] = set()
        self._closed = False
        self._last_loss = "it has no node with a CPU"
        with ExitStack() as stack:
            self._ray = cluster.connect(None, stack)
            stack.callback(self._dismiss_workers)
            nodes, cores = self._open_nodes()
            self.confined = sandbox.confined and all(node.confined for node in nodes)
            self.kernel_closes_network = all(node.kernel_closes_network for node in nodes)
            self._capacity = Capacity(cores, sum(node.memory_mb for node in nodes), len(nodes))
            self._until_closed = stack.pop_all()
        self._thread = threading.Thread(target=self._serve, name="ray", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> Future[Execution]:
        result: Future[Execution] = Future()
        result.set_running_or_notify_cancel()
        with self._lock:
            if self._closed:
                raise Closed
            self._pending.add(result)
        result.add_done_callback(self._pending.discard)
        self._orders.put(partial(self._place, job, result))
        return result

    def release(self, program: Program) -> None:
        self._orders.put(partial(self._released.add, program.digest))

    def default_jobs(self, load: TaskLoad | None) -> int:
        return choose_jobs(load, self._capacity)

    def import_warnings(self, program: Program) -> list[str]:
        return import_warnings(program, self._settings.harness, self._sandbox)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._orders.put(lambda: None)
        self._thread.join()
        self._fail_all(Closed())
        self._until_closed.close()

    def _open_nodes(self) -> tuple[list[NodeFacts], int]:
        """Returns what each node says of itself, and the cores of all."""
        self._survey()
        for worker in list(self._workers.values()):
            try:
                error = worker.opened.exception(_OPEN_TIMEOUT_SEC)
            except TimeoutError:
                error = TimeoutError("its worker did not start")
            if isinstance(cause := getattr(error, "cause", None), InputError):
                raise InputError(f"Ray node {worker.address}: {cause.message}", cause.hint)
            if error:
                self._lose(worker, error)
        if not self._workers:
            raise self._no_nodes()
        nodes = [worker.opened.result() for worker in self._workers.values()]
        return nodes, sum(worker.cores for worker in self._workers.values())

    def _serve(self) -> None:
        next_tick, next_survey = 0.0, time.monotonic() + _SURVEY_SEC
        while not self._closed:
            try:
                with suppress(queue.Empty):
                    self._orders.get(timeout=_TICK_SEC)()
                if (now := time.monotonic()) >= next_tick:
                    next_tick = now + _TICK_SEC
                    self._tick()
                if now >= next_survey:
                    next_survey = now + _SURVEY_SEC
                    self._survey()
            except Exception as error:  # Whoever waits must hear of it, or would wait for ever.
                self._fail_all(OutsideError(f"The Ray executor failed: {error}", "Run the command again."))

    def _survey(self) -> None:
        """Starts a worker on each node that has none, so nodes may join at any time."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        for node in self._ray.nodes():
            name, cores = node["NodeID"], int(node["Resources"].get("CPU", 0))
            if node["Alive"] and cores and name not in self._workers and self._tries[name] < _TRIES_PER_NODE:
                self._tries[name] += 1
                pinned = NodeAffinitySchedulingStrategy(name, soft=False)
                as_actor = self._ray.remote(num_cpus=0, max_concurrency=_MAX_JOBS, scheduling_strategy=pinned)
                actor = as_actor(Node).remote()
                opened = actor.open.remote(self._settings).future()
                self._workers[name] = _Worker(node["NodeManagerAddress"], cores, actor, opened)

    def _tick(self) -> None:
        for worker in list(self._workers.values()):
            if worker.opened.done() and (error := worker.opened.exception()):
                self._lose(worker, error)
            else:
                worker.send_waits()
        self._drop_released()
        unplaced, self._unplaced = self._unplaced, []
        for job, result in unplaced:
            self._place(job, result)

    def _drop_released(self) -> None:
        busy = {job.program.digest for worker in self._workers.values() for job, _ in worker.runs.values()}
        for digest in self._released - busy:
            self._released.remove(digest)
            for key in [key for key in self._files if key[0] == digest]:
                del self._files[key]
                for worker in self._workers.values():
                    if key in worker.shipped:
                        worker.actor.release.remote(worker.shipped.pop(key))

    def _place(self, job: Job, result: Future[Execution]) -> None:
        if result.done():
            return
        if not self._workers:
            self._survey()
        fit = [worker for worker in self._workers.values() if worker.ready]
        if self.confined:  # A node that joins later must not lower what has been promised.
            fit = [worker for worker in fit if worker.opened.result().confined]
        if self.kernel_closes_network:
            fit = [worker for worker in fit if worker.opened.result().kernel_closes_network]
        if not fit:
            if all(worker.ready for worker in self._workers.values()):
                result.set_exception(self._no_nodes())
            else:
                self._unplaced.append((job, result))
            return
        worker = min(fit, key=lambda each: (len(each.runs) + 1) / each.cores)
        number = next(self._numbers)
        shipment = self._ship(job.program, worker)
        files = job.attachments and pack_attachments(job.attachments)
        call = worker.actor.run.remote(shipment, number, dict(job.task), dict(job.env), files)
        worker.runs[number] = job, result
        call.future().add_done_callback(
            lambda reply: self._orders.put(partial(self._land, worker, number, reply))
        )

    def _ship(self, program: Program, worker: _Worker) -> Any:
        self._released.discard(program.digest)
        key = program.stage_key
        if key not in self._files:
            self._files[key] = self._ray.put(pack(program))
        if key not in worker.shipped:
            worker.shipped[key] = worker.actor.stage.remote(next(self._numbers), self._files[key])
        return worker.shipped[key]

    def _land(self, worker: _Worker, number: int, reply: Future[tuple[Execution, list[str]]]) -> None:
        if number not in worker.runs:
            return  # It was given to another node, and counts only there.
        error = reply.exception()
        if isinstance(cause := getattr(error, "cause", None), InputError):
            _, result = worker.runs.pop(number)
            if not result.done():
                result.set_exception(cause)
        elif error:
            self._lose(worker, error)
        else:
            execution, notices = reply.result()
            for notice in set(notices) - self._said:
                self._said.add(notice)
                self._notify(notice)
            _, result = worker.runs.pop(number)
            if not result.done():
                result.set_result(execution)

    def _lose(self, worker: _Worker, error: BaseException) -> None:
        self._workers = {name: other for name, other in self._workers.items() if other is not worker}
        cause = str(getattr(error, "cause", None) or error).strip().partition("\n")[0].rstrip(".")
        self._last_loss = f"node {worker.address} was lost ({cause})"
        again = (
            f" Its {counted(len(worker.runs), 'task run')} will start again elsewhere." if worker.runs else ""
        )
        self._notify(f"Ray {self._last_loss}.{again}")
        self._unplaced += worker.runs.values()
        worker.runs.clear()
        self._ray.kill(worker.actor)

    def _no_nodes(self) -> OutsideError:
        return OutsideError(
            f"The Ray cluster cannot run tasks: {self._last_loss}.",
            "Check `ray status`, and that each node has the same versions of Python, Ray and evolver.",
        )

    def _fail_all(self, error: Exception) -> None:
        with self._lock:
            pending = list(self._pending)
        for result in pending:
            result.set_exception(error)

    def _dismiss_workers(self) -> None:
        """A sandbox ends its processes when its owner dies."""
        for worker in self._workers.values():
            self._ray.kill(worker.actor)
