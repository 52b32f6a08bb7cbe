"""Puts each task's files into the slot that a worker keeps, and takes its traces and connections out."""

import os
import threading
from contextlib import suppress

from evolver.executors.process.result import read_traces
from evolver.executors.process.slot import Slot
from evolver.sandbox.guest.folders import remove
from evolver.types.base import Json
from evolver.types.hosts import Connections
from evolver.types.runs import Job


class TaskFiles:
    """Thread-safe."""

    def __init__(self, slot: Slot) -> None:
        self._slot: Slot | None = slot
        self._lock = threading.Lock()
        self._traces: dict[str, bytes] = {}
        self._of_loading = Connections()

    def loaded(self) -> None:
        """What the loading contacted counts for every task, as it would without a resident worker."""
        with self._lock:
            self._empty_slot()
            if self._slot:
                self._of_loading = self._slot.watch.take()

    def hand_over(self, job: Job) -> Json:
        """Its task, with the paths of its files."""
        with self._lock:
            return self._slot.with_files(job) if self._slot else job.task

    def take(self) -> tuple[dict[str, bytes], Connections]:
        """Returns the traces and connections since the last time."""
        with self._lock:
            self._empty_slot()
            traces, self._traces = self._traces, {}
            connections = self._slot.watch.take() if self._slot else Connections()
        return traces, connections.plus(self._of_loading)

    def leave_slot(self) -> None:
        """The process has ended, and its slot may go to a worker of another split."""
        with self._lock:
            self._empty_slot()
            self._slot = None

    def _empty_slot(self) -> None:
        slot = self._slot
        if slot is None:
            return
        if not slot.untouched(slot.traces):
            self._traces |= read_traces(slot.traces)
            remove(slot.traces)
            with suppress(OSError):  # The harness has locked its folder, or made this one again.
                os.mkdir(slot.traces)
