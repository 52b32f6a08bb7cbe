"""The Ray actor on each node: a sandbox and a local executor, which get all that they know by message."""

import asyncio
import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from evolver.config import HarnessConfig, SandboxMode
from evolver.executors.concurrency import local_capacity
from evolver.executors.process.executor import LocalExecutor
from evolver.executors.ray.packing import PackedAttachments, PackedProgram, unpack, unpack_attachments
from evolver.sandbox.box import Sandbox
from evolver.sandbox.network.rules import HostRules
from evolver.types.base import Json
from evolver.types.runs import Execution, Job, Program

_OF_THE_MACHINE = (
    *("PATH", "HOME", "USER", "LOGNAME", "HOSTNAME", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONHOME"),
    *("LD_LIBRARY_PATH", "NODE_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)


@dataclass(frozen=True)
class NodeSettings:
    """The driver's sandbox and harness."""

    hostname: str
    mode: SandboxMode
    env: Mapping[str, str]
    hidden: Sequence[str]
    read: Sequence[str]
    project: Path | None
    sources: Sequence[str]
    hosts: HostRules
    harness: HarnessConfig
    warm: bool


@dataclass(frozen=True)
class NodeFacts:
    confined: bool
    kernel_closes_network: bool
    memory_mb: float


class Node:
    async def open(self, settings: NodeSettings) -> NodeFacts:
        # Ray's token would let a harness run code outside its sandbox.
        env = {name: value for name, value in settings.env.items() if not name.startswith("RAY_AUTH_")}
        if socket.gethostname() != settings.hostname:
            env = {name: value for name, value in env.items() if name not in _OF_THE_MACHINE}
            env |= {name: os.environ[name] for name in _OF_THE_MACHINE if name in os.environ}
        self._sandbox = Sandbox(
            settings.mode,
            env=env,
            hidden=[*map(Path, settings.hidden), Path.home() / ".ray"],
            read=[Path(path) for path in settings.read],
            project=settings.project if settings.project and os.path.isdir(settings.project) else None,
            sources=[Path(path) for path in settings.sources],
            hosts=settings.hosts,
        )
        self._notices: list[str] = []
        self._executor = LocalExecutor(
            self._sandbox, settings.harness, warm=settings.warm, notify=self._notices.append
        )
        self._programs: dict[int, tuple[Program, ExitStack]] = {}
        self._waited_sec: Mapping[int, float] = {}
        return NodeFacts(
            self._sandbox.confined, self._executor.kernel_closes_network, local_capacity().memory_mb
        )

    async def stage(self, shipment: int, packed: PackedProgram) -> int:
        until_released = ExitStack()
        folder = until_released.enter_context(self._sandbox.scratch())
        self._programs[shipment] = unpack(packed, str(shipment), folder), until_released
        return shipment

    async def run(
        self,
        shipment: int,
        number: int,
        task: Mapping[str, Json],
        env: Mapping[str, str],
        files: PackedAttachments | None,
    ) -> tuple[Execution, list[str]]:
        job = Job(self._programs[shipment][0], task, env, lambda: self._waited_sec.get(number, 0.0))
        with ExitStack() as until_ended:
            if files:
                folder = until_ended.enter_context(self._sandbox.scratch())
                job = replace(job, attachments=unpack_attachments(files, folder))
            return await asyncio.wrap_future(self._executor.submit(job)), list(self._notices)

    async def extend(self, waited_sec: Mapping[int, float]) -> None:
        """How long each run has waited for the provider, which only the driver's gateway knows."""
        self._waited_sec = waited_sec

    async def release(self, shipment: int) -> None:
        program, until_released = self._programs.pop(shipment)
        self._executor.release(program)
        until_released.close()
