"""Runs a suite: each case, in each cell of the matrix, as often as it asks."""

import json
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeAlias, Unpack

from evolver.backends.account import outside_refusal
from evolver.backends.transcript import Transcript
from evolver.errors import EvolverError, InputError
from evolver.gateway.gateway import refusal_error
from evolver.secrets import MASKED, Mask
from evolver.services import Services
from evolver.settings.declaration import Place
from evolver.store.files import encode
from evolver.suites import files
from evolver.suites.executor import can_be_checked, own_time, run_in_a_copy, secrets_within
from evolver.suites.loading import Case, MatrixCell, Suite, checked_concurrency, load_suite
from evolver.suites.otlp import trace_name, trace_of
from evolver.suites.report import (
    AdapterResult,
    AssertionStat,
    CellName,
    CellReport,
    Crash,
    Interval,
    Reference,
    Repetition,
    SuiteReport,
    run_name,
)
from evolver.suites.scenario import (
    AGENTS_AT_ONCE,
    AS_ROOT,
    OUTPUTS,
    Scenario,
    cannot_bypass,
    check_agent,
    env_of,
    request_for,
)
from evolver.suites.steps import SuiteOptions, announce, open_suite_services, work_through
from evolver.suites.view import View
from evolver.types.calls import Metering, Trajectory
from evolver.types.events import Listener, ignore

_Missing: TypeAlias = tuple[Case, MatrixCell, int]
"""A repetition that has yet to run."""


def run_suite(
    suite: Place,
    *,
    output: Place | None = None,
    adapter: str | None = None,
    max_concurrent: int = AGENTS_AT_ONCE,
    otel_output: Place | None = None,
    resume: bool = False,
    on_event: Listener = ignore,
    **options: Unpack[SuiteOptions],
) -> SuiteReport:
    """Runs a suite's file or folder.

    `output` is rewritten as repetitions finish, and `resume` runs only those that it lacks.
    """
    loaded = load_suite(Path(suite), adapter)
    with open_suite_services(options, on_event, loaded.folder) as services:
        run = SuiteRun(services, loaded, max_concurrent, Path(otel_output) if otel_output else None)
        return run.finish(Path(output) if output else None, resume)


class SuiteRun:
    """Runs a suite's repetitions, and holds those that have finished."""

    def __init__(self, services: Services, suite: Suite, at_once: int, traces: Path | None = None) -> None:
        self._services, self._suite, self._traces = services, suite, traces
        self._at_once = checked_concurrency(at_once)
        self._confined = services.sandbox.confined
        self._started_at, self._began = datetime.now(UTC), time.monotonic()
        self._runs: dict[tuple[str, str], dict[int, Repetition]] = {
            (case.id, cell.label): {} for case, cell in suite.pairs()
        }
        self._tallies: dict[tuple[str, str], CellReport] = {}
        self._mask = services.mask.without_words

    def finish(self, output: Path | None, resume: bool) -> SuiteReport:
        """Runs what is missing. On any stop it stores what has finished, even where no file was asked for."""
        if resume and not output:
            raise InputError("--resume needs the report to go on with.", "Name it with --output.")
        self._prepare(output)
        if resume and output and output.exists():
            self._keep_from(files.read_report(output))
            self._services.report.with_spend("note", f"Kept {self._done} finished repetitions from {output}.")
        try:
            self._run_missing(output)
        except (KeyboardInterrupt, EvolverError) as stop:
            if not self._done:
                raise
            path = output or Path(f"suite-report-{datetime.now():%Y%m%d-%H%M%S}.json")
            self._report(path)
            advice = (
                f"{self._done} finished repetitions are kept. To run the rest, add: --output {path} --resume"
            )
            if isinstance(stop, EvolverError):
                raise type(stop)(stop.message, f"{stop.hint}\n{advice}".strip()) from None
            stop.add_note(advice)
            raise
        return self._report(output)

    @property
    def _done(self) -> int:
        return sum(map(len, self._runs.values()))

    def _open_to_agents(self, scenarios: Iterable[Scenario]) -> Iterator[Path]:
        yield from map(Path, self._services.sandbox.read)
        for scenario in scenarios:
            yield from scenario.paths()
            if "cwd" not in scenario.options:
                yield Path.cwd()

    def _prepare(self, output: Path | None) -> None:
        """Refuses what cannot run, and finds the secrets that the agents could read."""
        suite, environ, say = self._suite, self._services.environ, self._services.report.with_spend
        suite.check_ready(environ)
        scenarios = [suite.scenario(*pair) for pair in suite.pairs()]
        for scenario in {json.dumps(each.options): each for each in scenarios}.values():
            check_agent(scenario, environ)
            for path in scenario.paths(*OUTPUTS):
                path.touch()  # The sandbox can allow only a file that exists.
        files.check_output(output, suite.files)
        if self._traces:
            files.make_folder(self._traces)
        if not self._confined:
            say("warning", "The agent runs unconfined: it can read and change whatever you can.")
        if any(map(cannot_bypass, scenarios)):
            say("warning", AS_ROOT)
        self._mask |= secrets_within(self._open_to_agents(scenarios)).without_words

    def _keep_from(self, earlier: SuiteReport) -> None:
        """Checks the kept runs against today's assertions. Those lost to the provider run again."""
        self._began -= earlier.duration_ms / 1000
        self._confined = self._confined and bool(earlier.confined)
        before = {(cell.key, cell.fingerprint): cell.repetitions for cell in earlier.cells}
        for case, cell in self._suite.pairs():
            key = (case.id, cell.label)
            for run in before.get((key, self._suite.scenario(case, cell).fingerprint()), ()):
                lost = run.view is None and (run.error is None or run.error.cause in ("auth", "provider"))
                if run.repetition_index < case.repetitions and not lost:
                    self._runs[key][run.repetition_index] = _checked(run, case, self._suite.agent)

    def _run_missing(self, output: Path | None) -> None:
        missing = [
            (case, cell, index)
            for case, cell in self._suite.pairs()
            for index in range(case.repetitions)
            if index not in self._runs[case.id, cell.label]
        ]
        for batch in work_through(self._services, "Running", self._run, missing, self._at_once, self._done):
            for (case, cell, index), run in batch:
                self._runs[case.id, cell.label][index] = run
                self._tallies.pop((case.id, cell.label), None)
            if output:
                self._report(output)
            for (case, cell, index), run in batch:
                _announce(self._services, run_name(case.id, cell.label, index), run)

    def _run(self, missing: _Missing) -> Repetition:
        (case, cell, index), services = missing, self._services
        scenario = self._suite.scenario(case, cell)
        request = request_for(scenario, Path.cwd(), services.environ, confined=services.sandbox.confined)
        seen = deque([Transcript()], maxlen=1)
        request = replace(request, budget_share=1 / self._at_once, watch=seen.append)
        trajectory, metering = run_in_a_copy(services.agents, services.sandbox, scenario.agent, request)
        trajectory = own_time(trajectory, metering)
        # The suite's own `env` may hold secrets too.
        mask = self._mask | Mask.of(env_of(scenario, services.environ))
        # Plain words stay, and what the case itself names, since a judge grades from the report.
        mask = mask.without(mask.found_in(encode([case.prompt, case.expectations, case.descriptions])))
        run = Repetition(
            repetition_index=index, duration_ms=round(trajectory.ms), cost_usd=trajectory.cost_usd
        )
        if not can_be_checked(scenario, trajectory, metering):
            return run.model_copy(update={"error": _crash(mask.value(trajectory), metering)})
        view = View.of(trajectory, str(request.cwd))
        if self._traces:
            labels = {"evolver.case": case.id, "evolver.cell": cell.label}
            trace = trace_of(mask.value(view), scenario.agent, case.prompt, time.time_ns(), labels)
            files.write(self._traces / trace_name(case.id, cell.label, index), json.dumps(trace))
        result = AdapterResult(view=view, raw_events=tuple(seen[0].events))
        run = run.model_copy(update={"adapter_result": result})
        masked: Repetition = mask.value(_checked(run, case, scenario.agent))
        if masked.view and MASKED in repr(masked.adapter_result):
            # A stream can cut a secret into pieces, which no mask finds.
            return masked.model_copy(update={"adapter_result": AdapterResult(view=masked.view)})
        return masked

    def _report(self, output: Path | None) -> SuiteReport:
        """Returns the report so far, and writes it to `output`."""
        for case, cell in self._suite.pairs():
            key = (case.id, cell.label)
            if key not in self._tallies:
                self._tallies[key] = tally_cell(self._suite, case, cell, self._runs[key].values())
        report = SuiteReport(
            started_at=self._started_at,
            duration_ms=round((time.monotonic() - self._began) * 1000),
            adapter=self._suite.agent,
            confined=self._confined,
            cells=tuple(self._tallies[key] for key in self._runs),
        )
        if output:
            files.write(output, report)
        return report


def tally_cell(suite: Suite, case: Case, cell: MatrixCell, finished: Iterable[Repetition]) -> CellReport:
    """Adds repetitions up to the cell's verdict."""
    runs = sorted(finished, key=lambda run: run.repetition_index)
    checked = [run for run in runs if run.error is None]
    stats = []
    for n, assertion in enumerate(case.assertions):
        passed = sum(run.assertion_results[n].passed for run in checked)
        rate = passed / len(checked) if checked else 0.0
        stats.append(
            AssertionStat(
                description=assertion.description,
                threshold=assertion.threshold,
                passed_count=passed,
                evaluated_count=len(checked),
                pass_rate=rate,
                meets_threshold=bool(checked) and rate >= assertion.threshold,
                interval=Interval.of(passed, len(checked)),
            )
        )
    crashed, not_run = len(runs) - len(checked), case.repetitions - len(runs)
    reference = case.reference_trajectory
    return CellReport(
        case_id=case.id,
        category=case.category,
        notes=case.notes,
        prompt=case.prompt,
        expectations=tuple(case.expectations),
        reference=Reference.model_validate(reference, from_attributes=True) if reference else None,
        ratings=case.human_ratings or None,
        cell=CellName(label=cell.label, config=cell.config, axes=cell.axes or None),
        fingerprint=suite.scenario(case, cell).fingerprint(),
        repetitions=tuple(runs),
        not_run=not_run,
        assertion_stats=tuple(stats),
        adapter_errors=crashed,
        passed=not not_run and crashed <= len(checked) and all(stat.meets_threshold for stat in stats),
    )


def _crash(trajectory: Trajectory, metering: Metering) -> Crash:
    """Returns why a run cannot be checked, or raises where every later run would meet the same."""
    refusal = metering.refusal or outside_refusal(trajectory, metering)
    if refusal and refusal.kind in ("price", "budget"):
        raise refusal_error(refusal)
    if metering.refusal and trajectory.stop_reason != "auth":
        return Crash(message=trajectory.error or metering.refusal.message, cause=metering.refusal.kind)
    return Crash(message=trajectory.error or trajectory.stop_reason, cause=trajectory.stop_reason)


def _checked(run: Repetition, case: Case, agent: str) -> Repetition:
    """Checks the assertions. While those are the same, a masked run keeps the results it got unmasked."""
    is_same = [result.description for result in run.assertion_results] == case.descriptions
    if run.view is None or (is_same and MASKED in repr(run.view)):
        return run
    trajectory = run.view.trajectory(agent)
    results = tuple(assertion.check(trajectory) for assertion in case.assertions)
    return run.model_copy(update={"assertion_results": results})


def _announce(services: Services, name: str, run: Repetition) -> None:
    outcome = "passed" if run.passed else "failed"
    if run.error:
        outcome = "crashed"
    checks = [(result.passed, result.description, result.details) for result in run.assertion_results]
    announce(services, f"{name}: {outcome} in {run.duration_ms / 1000:.1f} s", run.passed, checks)
    if run.error:
        services.report.with_spend("detail", f"  {run.error.message}")
