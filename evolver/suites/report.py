"""`report.json` and `grading.json`. They keep harness-eval's names, so its files load here too."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Annotated

from pydantic import AwareDatetime, Field

from evolver.measure.statistics.noise import rate_interval
from evolver.suites.assertions import AssertionResult
from evolver.suites.view import CamelModel, View
from evolver.types.base import Frozen, Json
from evolver.types.calls import add_costs

Count = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class Step(Frozen):
    tool_name: str
    tool_input: Json = None


class Reference(Frozen):
    """The tool calls that a case expects."""

    tool_name_mode: str = "harness"
    steps: tuple[Step, ...]


class Interval(CamelModel):
    """A 95% interval."""

    low: float
    high: float

    @classmethod
    def of(cls, passed: int, runs: int) -> "Interval":
        found = rate_interval(min(passed, runs), runs)
        return cls(low=found.low, high=found.high)


class AdapterResult(CamelModel):
    view: View
    raw_events: tuple[Json, ...] = ()
    """The agent's own stream, for debugging."""


class Crash(CamelModel):
    message: str
    cause: str = "error"
    """How the agent stopped: `error`, `timeout`, `auth` or `provider`."""


class Repetition(CamelModel):
    repetition_index: Count
    adapter_result: AdapterResult | None = None
    error: Crash | None = None
    assertion_results: tuple[AssertionResult, ...] = ()
    duration_ms: Count = 0
    cost_usd: float | None = None

    @property
    def view(self) -> View | None:
        return self.adapter_result.view if self.adapter_result else None

    @property
    def raw_events(self) -> tuple[Json, ...]:
        return self.adapter_result.raw_events if self.adapter_result else ()

    @property
    def passed(self) -> bool:
        return self.error is None and all(result.passed for result in self.assertion_results)


class AssertionStat(CamelModel):
    description: str
    threshold: Share
    passed_count: Count
    evaluated_count: Count
    pass_rate: Share
    meets_threshold: bool
    interval: Interval | None = None


class CellName(CamelModel):
    label: str
    config: dict[str, Json] = {}
    axes: dict[str, str] | None = None


class CellReport(CamelModel):
    """One case in one cell of the matrix."""

    case_id: str
    category: str | None = None
    notes: str | None = None
    prompt: str = ""
    expectations: tuple[str, ...] = ()
    reference: Reference | None = Field(default=None, alias="reference_trajectory")
    ratings: dict[str, float] | None = Field(default=None, alias="human_ratings")
    cell: CellName
    fingerprint: str | None = None
    """The scenario's. A resumed run keeps repetitions only where it is equal."""
    repetitions: tuple[Repetition, ...]
    not_run: Count = 0
    assertion_stats: tuple[AssertionStat, ...]
    adapter_errors: Count
    passed: bool

    @property
    def key(self) -> tuple[str, str]:
        return self.case_id, self.cell.label

    @property
    def name(self) -> str:
        return f"{self.case_id} @ {self.cell.label}"


class SuiteReport(CamelModel):
    started_at: AwareDatetime
    duration_ms: Count
    adapter: str = "claude-code"
    confined: bool | None = None
    cells: tuple[CellReport, ...]

    @property
    def passed(self) -> bool:
        return bool(self.cells) and all(cell.passed for cell in self.cells)

    @property
    def cost_usd(self) -> float | None:
        return add_costs(run.cost_usd for cell in self.cells for run in cell.repetitions)

    def digest(self) -> str:
        """Tells one set of sessions from another."""
        runs = [
            (cell.key, n, view.meta.session_id, view.usage.duration_ms) for cell, n, view in self.answered()
        ]
        return hashlib.sha256(repr(runs).encode()).hexdigest()[:16]

    def answered(self) -> Iterator[tuple[CellReport, int, View]]:
        """Yields each repetition that did not crash, with its index."""
        for cell in self.cells:
            for run in cell.repetitions:
                if run.view:
                    yield cell, run.repetition_index, run.view


class Grade(Frozen):
    """A judge's word on one expectation."""

    text: str
    passed: bool
    evidence: str


class Tally(CamelModel):
    passed: Count
    failed: Count
    total: Count
    pass_rate: Share

    @classmethod
    def of(cls, grades: Iterable[Grade]) -> "Tally":
        met = [grade.passed for grade in grades]
        rate = sum(met) / len(met) if met else 0.0
        return cls(passed=sum(met), failed=len(met) - sum(met), total=len(met), pass_rate=rate)


def run_name(case_id: str, cell_label: str, index: int) -> str:
    return f"{case_id} @ {cell_label} #{index + 1}"


class Graded(CamelModel):
    """One repetition. Where the judge gave no usable answer, it has an error and no grades."""

    case_id: str
    cell_label: str
    repetition_index: Count
    prompt: str = ""
    expectations: tuple[Grade, ...]
    summary: Tally
    grader_error: str | None = None
    duration_ms: Count = 0

    @property
    def name(self) -> str:
        return run_name(self.case_id, self.cell_label, self.repetition_index)

    @property
    def passed(self) -> bool:
        return self.grader_error is None and not self.summary.failed


class JudgeName(CamelModel):
    id: str = "unknown"
    model: str | None = None
    adapter: str | None = None


class GradingReport(CamelModel):
    graded_at: str
    source_report: str = ""
    source_digest: str | None = None
    """Ties the grades to one run, since a later run may be stored under the same name."""
    judge: JudgeName = JudgeName()
    results: tuple[Graded, ...]
    summary: Tally

    @property
    def passed(self) -> bool:
        return bool(self.results) and all(result.passed for result in self.results)

    def is_of(self, report: SuiteReport) -> bool:
        return self.source_digest in (None, report.digest())
