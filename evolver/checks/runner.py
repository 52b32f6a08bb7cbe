"""Runs a version's checks: on its files before any task, and on what its tasks took afterwards."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from evolver.checks.working_copy import CheckCopy, split_line
from evolver.config import (
    Check,
    CommandCheck,
    HarnessConfig,
    HttpCheck,
    SizeCheck,
    SmokeCheck,
    UnchangedCheck,
    UsageCheck,
)
from evolver.errors import InputError
from evolver.sandbox.box import Command, Finished, Sandbox
from evolver.sandbox.network.wanted import UserCode
from evolver.types.history import CheckResult, PerTask
from evolver.types.runs import Program
from evolver.vcs.git import globs
from evolver.wording import ends_of, listed
from evolver.workspace.programs import changed_files, paths_of

MAX_OUTPUT_CHARACTERS = 8000
_NAMES_SHOWN = 20


class Checks:
    """Thread-safe. `env` opens what a check needs to make metered model calls."""

    def __init__(
        self,
        checks: Mapping[str, Check | str],
        sandbox: Sandbox,
        *,
        project: Path,
        env: Callable[[], AbstractContextManager[Mapping[str, str]]],
        harness: HarnessConfig,
    ) -> None:
        self._checks = {
            name: CommandCheck(command=check) if isinstance(check, str) else check
            for name, check in checks.items()
        }
        self._sandbox = sandbox
        self._project = project
        self._env = env
        self._harness = harness
        self._words = {
            name: split_line(name, check.command)
            for name, check in self._checks.items()
            if isinstance(check, CommandCheck | HttpCheck)
        }

    def before(
        self,
        program: Program,
        baseline: Program,
        smoke: Callable[[], str | None],
        *,
        variables: Mapping[str, str] | None = None,
        data_files: Collection[str] = (),
    ) -> list[CheckResult]:
        """Runs every check on a version's files. A smoke run is paid for, so it needs the rest to pass.

        Commands also get `variables`. `data_files` lie among the files, and are no part of the harness.
        """
        ours, theirs = (
            replace(each, files=tuple(file for file in each.files if file not in data_files))
            for each in (program, baseline)
        )
        problems: dict[str, str | None] = {}
        for name, check in self._checks.items():
            match check:
                case CommandCheck():
                    problems[name] = self._command(name, check, program, baseline, variables or {})
                case HttpCheck():
                    problems[name] = self._server(name, check, program, baseline, variables or {})
                case UnchangedCheck():
                    problems[name] = _changes(name, check, ours, theirs)
                case SizeCheck():
                    problems[name] = _excess_size(name, check, ours)
        smoke_names = [name for name, check in self._checks.items() if isinstance(check, SmokeCheck)]
        if smoke_names and not any(problems.values()):
            problems |= dict.fromkeys(smoke_names, smoke())
        return [_result(name, problem) for name, problem in problems.items()]

    def after(self, per_task: PerTask) -> list[CheckResult]:
        """Checks the limits on what a task takes, which only its runs can show."""
        return [
            _result(name, _excess_usage(check, per_task))
            for name, check in self._checks.items()
            if isinstance(check, UsageCheck)
        ]

    def _command(
        self,
        name: str,
        check: CommandCheck,
        program: Program,
        baseline: Program,
        variables: Mapping[str, str],
    ) -> str | None:
        with self._prepared(name, check, program, baseline, variables) as command:
            finished = self._sandbox.run(command)
            self._stop_for_hosts(name, finished, program, baseline)
            return finished.problem and finished.transcript(check.command, command.cwd)

    def _server(
        self, name: str, check: HttpCheck, program: Program, baseline: Program, variables: Mapping[str, str]
    ) -> str | None:
        from evolver.checks.server import reserved_port, wrong_answer

        with (
            self._prepared(name, check, program, baseline, variables) as command,
            reserved_port(name, check) as port,
        ):
            env = {**command.env, "PORT": str(port), "PYTHONUNBUFFERED": "1"}
            with self._sandbox.start(replace(command, env=env)) as server:
                problem = wrong_answer(server, port, check)
                ended = server.done.done()
            finished = server.wait()
        self._stop_for_hosts(name, finished, program, baseline)
        if problem is None:
            return None
        errors = finished.stderr.decode(errors="replace")
        ending = (finished.problem or f"The server exited.\n{errors}") if ended else errors
        return replace(finished, problem=f"{problem}\n{ending}").transcript(check.command, command.cwd)

    def _stop_for_hosts(self, name: str, finished: Finished, program: Program, baseline: Program) -> None:
        if program.digest == baseline.digest:
            source = UserCode(f"the check {name}", program.folder, program.files, self._sandbox.env)
            source.stop_for(finished.connections)

    @contextmanager
    def _prepared(
        self,
        name: str,
        check: CommandCheck | HttpCheck,
        program: Program,
        baseline: Program,
        variables: Mapping[str, str],
    ) -> Iterator[Command]:
        with self._sandbox.scratch() as folder, self._env() as env:
            copy = CheckCopy(program, folder, self._sandbox, self._harness, self._project)
            copy.bring(self._words[name], baseline)
            yield copy.command(check.command, self._words[name], {**variables, **env}, check.timeout_sec)


def _result(name: str, problem: str | None) -> CheckResult:
    return CheckResult(
        name=name, passed=problem is None, output=ends_of(problem or "", MAX_OUTPUT_CHARACTERS)
    )


def _changes(name: str, check: UnchangedCheck, program: Program, baseline: Program) -> str | None:
    guarded = globs(check.files, f"checks.{name}.files in .harness-evolver/config.json")
    old, new = (
        replace(each, files=tuple(filter(guarded.match_file, each.files))) for each in (baseline, program)
    )
    changes = [f"{file} ({'changed' if file in old.files else 'added'})" for file in changed_files(new, old)]
    changes += [f"{file} (deleted)" for file in sorted(set(old.files) - set(new.files))]
    return f"These files must stay as in the baseline: {listed(changes, _NAMES_SHOWN)}." if changes else None


def _excess_size(name: str, check: SizeCheck, program: Program) -> str | None:
    if not (check.max_bytes or check.max_lines):
        raise InputError(
            f"The check {name} sets no limit.",
            f"Give checks.{name} a max_bytes or a max_lines in .harness-evolver/config.json.",
        )
    paths = paths_of(program)
    measures: list[tuple[str, int | None, Callable[[Path], int]]] = [
        ("bytes", check.max_bytes, lambda path: path.stat().st_size),
        ("lines", check.max_lines, _lines),
    ]
    for unit, limit, measure in measures:
        if not limit:
            continue
        sizes = {file: measure(path) for file, path in paths.items()}
        total = sum(sizes.values())
        if total > limit:
            largest = max(sizes, key=sizes.__getitem__)
            return (
                f"Its files hold {total:,} {unit}, over the limit of {limit:,}. "
                f"The largest is {largest}, with {sizes[largest]:,}."
            )
    return None


def _lines(path: Path) -> int:
    """Counts a file's lines. A binary file has none."""
    data = path.read_bytes()
    if not data or b"\0" in data:
        return 0
    return data.count(b"\n") + (not data.endswith(b"\n"))


def _excess_usage(check: UsageCheck, per_task: PerTask) -> str | None:
    used, unit = {
        "cost": (per_task.cost_usd, "dollars"),
        "tokens": (per_task.tokens, "tokens"),
        "latency": (per_task.latency_ms, "ms"),
    }[check.kind]
    if used is None:
        return "The cost of a task is unknown, so the limit cannot be shown to hold. Set it with --price."
    if used <= check.max * (1 + 1e-9):
        return None
    return f"A task takes {used:,g} {unit} on average, over the limit of {check.max:,g}."
