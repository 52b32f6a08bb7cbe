"""The sandbox: the one way in which evolver starts a program that it does not trust."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from evolver.config import SandboxMode
from evolver.errors import InputError
from evolver.sandbox import landlock
from evolver.sandbox.command import Closed, Command, Finished
from evolver.sandbox.guest.folders import remove
from evolver.sandbox.guest.hosts import KERNEL_VARIABLE, RULES_VARIABLE
from evolver.sandbox.installs import Installs, devices
from evolver.sandbox.keepers import Keepers, ServerGone
from evolver.sandbox.landlock import Access, within
from evolver.sandbox.launcher import Launcher
from evolver.sandbox.network.hooks import Hooks
from evolver.sandbox.network.rules import HostRules
from evolver.sandbox.network.watch import Network, Watch
from evolver.sandbox.process import Limits, Process, ProcessSpec
from evolver.sandbox.scratch import Scratch
from evolver.sandbox.shared_memory import PrivateMemory, SharedMemory, holds_files
from evolver.sandbox.spool import Spool
from evolver.sandbox.system_folders import without_projects

__all__ = ["Closed", "Command", "Finished", "Process", "Sandbox"]


class Sandbox:
    """Thread-safe. No process and no scratch folder outlives it, even if evolver is killed.

    An allowed folder is narrowed around the `hidden` paths inside it. Only a command's own `read`
    and `write` can open a hidden path, by naming it or something in it. The project and the user's other
    `sources` stay closed even inside a system folder. `hosts` says where a process may connect, in any mode.
    """

    def __init__(
        self,
        mode: SandboxMode,
        *,
        env: Mapping[str, str],
        hidden: Sequence[Path] = (),
        read: Sequence[Path] = (),
        project: Path | None = None,
        sources: Sequence[Path] = (),
        hosts: HostRules | None = None,
    ) -> None:
        self.confined = mode != "off" and landlock.abi() > 0
        if mode == "require" and not self.confined:
            raise InputError(
                "--sandbox require needs Landlock, and this system does not offer it.",
                "Use Linux 5.13 or later with Landlock enabled, or run unconfined with --sandbox auto.",
            )
        self.mode = mode
        self.hosts = hosts or HostRules()
        self.env: Mapping[str, str] = dict(env)
        self.project = project and project.absolute()
        self.read = _real(self.project / path if self.project else path for path in read)
        self.sources = _real([project, *sources] if project else sources)
        self.shared_memory = SharedMemory()
        self._scratch = Scratch()
        self.hidden = _real(hidden)
        self._hidden = [*self.hidden, self._scratch.hidden]
        self.installs = Installs(self.env, self.project, self._hidden)
        self._lock = threading.Lock()
        self._closed = False
        self._launcher: Launcher | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def shares_memory(self) -> bool:
        """Whether its processes had to share the machine's /dev/shm, and a file was left there meanwhile."""
        return self.shared_memory.written_while_shared

    @property
    def network(self) -> Network:
        """Starts the server of the processes whose network is closed, which shows what the kernel can do."""
        return self._started().guarded_keepers()[1]

    def network_variables(self) -> dict[str, str]:
        """Returns what tells the hooks the rules. A `Watch` has the variables of one run."""
        return {RULES_VARIABLE: self.hosts.text, KERNEL_VARIABLE: "1" if self.network.kernel_asks else ""}

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder that no other process of the sandbox can read."""
        with self._lock:
            if self._closed:
                raise Closed
            folder = self._scratch.new()
        try:
            yield folder
        finally:
            remove(str(folder))

    def is_scratch(self, path: Path) -> bool:
        return within(str(path), self._scratch.hidden)

    def hides(self, path: Path) -> bool:
        return any(within(os.path.realpath(path), hidden) for hidden in self._hidden)

    def needed_by_words(self, words: Iterable[str], cwd: Path, search_path: str) -> list[Path]:
        """The installs of the programs that a shell line names. A command opens its first word's alone."""
        needed: list[Path] = []
        for found in {self.installs.locate(word, cwd, search_path) for word in words}:
            if os.path.isabs(found) and os.path.isfile(found) and os.access(found, os.X_OK):
                needed += map(Path, self.installs.needed_by(found, search_path))
        return [path for path in needed if not self.hides(path)]

    def run(self, command: Command) -> Finished:
        """Every process that it started is gone afterwards."""
        with self._start(command, streamed=False) as process:
            return process.wait()

    def start(self, command: Command) -> Process:
        """Leaving the process's `with` block ends it."""
        return self._start(command, streamed=True)

    def access(self, program: str, search_path: str, read: Iterable[Path], write: Iterable[Path]) -> Access:
        needed = [*without_projects(self.installs.needed_by(program, search_path), self.sources), *self.read]
        unhidden = [path for path in needed if not any(within(path, other) for other in self._hidden)]
        own = list(without_projects(_real(read), self.sources))
        return Access(_outermost(unhidden) + own, devices() + _real(write), self._hidden)

    def launch(
        self, spec: ProcessSpec, keepers: Keepers | None = None, spool: Spool | None = None
    ) -> Process:
        """The fast way in, for a caller that prepares its rules once. `keepers` are a warm server's."""
        launcher = self._started()
        try:
            if keepers is None:
                keepers = launcher.guarded_keepers()[0] if spec.watch else launcher.open_keepers()
            process = Process(keepers, spec, launcher.running, spool)
        except ServerGone:
            if self._closed:
                raise Closed from None
            raise
        launcher.watcher.add(process)
        return process

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
        if self._launcher:
            self._launcher.close()
        self.shared_memory.close()
        self._scratch.close()

    def _start(self, command: Command, *, streamed: bool) -> Process:
        with ExitStack() as until_ended, ExitStack() as until_started:
            temp = until_ended.enter_context(self.scratch())
            env = {name: value for name, value in self.env.items() if name not in command.unset}
            env |= {"TMPDIR": str(temp), "PWD": str(command.cwd.absolute()), **command.env}
            search_path = env["PATH"] = self.installs.search_path(env.get("PATH", os.defpath))
            program = self.installs.locate(command.argv[0], command.cwd, search_path)
            write = [*command.write, temp]
            access = ruleset = memory = watch = None
            if not command.open_network:
                hooks = Hooks(until_ended.enter_context(self.scratch()) / "hooks")
                watch = Watch(self.network, str(hooks.folder / "hosts.log"), _real(write))
                until_ended.callback(watch.close)
                env |= {**hooks.variables(env), **self.network_variables(), **watch.env}
                write.append(hooks.folder)
            if self.confined:
                access = self.access(program, search_path, command.read, write)
                if memory := self.shared_memory.private(access):
                    until_ended.callback(memory.close)
                ruleset = _ruleset(command, access, memory)
                until_started.callback(os.close, ruleset)
            stdin = _stream_of(command.stdin) if command.stdin else None
            if stdin is not None:
                until_started.callback(os.close, stdin)
            limits = Limits(command.timeout_sec, command.waited_sec, command.memory_mb)
            argv = [program, *map(os.fspath, command.argv[1:])]
            cwd = str(command.cwd.absolute())
            spec = ProcessSpec(argv, cwd, env, limits, stdin, access, ruleset, watch, memory)
            process = self.launch(spec, spool=Spool(self._scratch.root) if streamed else None)
            clean_up = until_ended.pop_all()
        process.done.add_done_callback(lambda _: clean_up.close())
        return process

    def _started(self) -> Launcher:
        with self._lock:
            if self._closed:
                raise Closed
            if self._launcher is None:
                self._launcher = Launcher(self._scratch.root, self.env, self.hosts, confined=self.confined)
            return self._launcher


def _ruleset(command: Command, access: Access, memory: PrivateMemory | None) -> int:
    if memory:
        return access.ruleset(shared_memory=memory.path)
    if command.proposes and holds_files():
        return access.ruleset(shared_memory=None)
    return access.ruleset()


def _real(paths: Iterable[Path]) -> list[str]:
    return [os.path.realpath(path) for path in paths]


def _outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(paths):
        if not any(within(path, other) for other in kept):
            kept.append(path)
    return kept


def _stream_of(data: bytes) -> int:
    reader, writer = os.pipe()

    def feed() -> None:
        with suppress(BrokenPipeError), open(writer, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=feed, name="stdin", daemon=True).start()
    return reader
