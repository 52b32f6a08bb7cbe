"""Adds repetitions up to a cell's verdict, and sets it beside an earlier report's."""

import hashlib
import json
import math
from collections.abc import Iterable

from evolver.selection.noise import rate_interval
from evolver.suites.loading import Case, MatrixCell, Suite
from evolver.suites.report import (
    AssertionStat,
    CellName,
    CellReport,
    Interval,
    Repetition,
    SuiteReport,
)
from evolver.suites.view import CamelModel


class PassRateChange(CamelModel):
    """One assertion's pass rate against a baseline report's."""

    baseline_pass_rate: float
    delta: float
    interval: Interval


def fingerprint(suite: Suite, case: Case, cell: MatrixCell) -> str:
    scenario = suite.scenario(case, cell).model_dump()
    return hashlib.sha256(json.dumps(scenario, sort_keys=True).encode()).hexdigest()[:16]


def tally_cell(suite: Suite, case: Case, cell: MatrixCell, finished: Iterable[Repetition]) -> CellReport:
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
                interval=rate_range(passed, len(checked)),
            )
        )
    crashed, not_run = len(runs) - len(checked), case.repetitions - len(runs)
    return CellReport(
        case_id=case.id,
        category=case.category,
        notes=case.notes,
        prompt=case.prompt,
        expectations=tuple(case.expectations),
        reference=case.reference,
        ratings=case.ratings,
        cell=CellName(label=cell.label, config=cell.settings.values, axes=cell.axes),
        fingerprint=fingerprint(suite, case, cell),
        repetitions=tuple(runs),
        not_run=not_run,
        assertion_stats=tuple(stats),
        adapter_errors=crashed,
        passed=not not_run and crashed <= len(checked) and all(stat.meets_threshold for stat in stats),
    )


def rate_range(passed: int, runs: int) -> Interval:
    found = rate_interval(min(passed, runs), runs)
    return Interval(low=found.low, high=found.high)


def changes(report: SuiteReport, baseline: SuiteReport | None) -> list[list[PassRateChange | None]]:
    """For each assertion of each cell. None where one of the two reports has no rate for it."""
    earlier = {cell.key: cell.assertion_stats for cell in baseline.cells} if baseline else {}
    found = []
    for cell in report.cells:
        before = {stat.description: stat for stat in earlier.get(cell.key, ())}
        found.append([_change(stat, before.get(stat.description)) for stat in cell.assertion_stats])
    return found


def _change(now: AssertionStat, before: AssertionStat | None) -> PassRateChange | None:
    """With Newcombe's interval, since the runs of two reports are not paired."""
    if not (before and before.evaluated_count and now.evaluated_count):
        return None
    new, old = (rate_range(stat.passed_count, stat.evaluated_count) for stat in (now, before))
    delta = now.pass_rate - before.pass_rate
    low = delta - math.hypot(now.pass_rate - new.low, old.high - before.pass_rate)
    high = delta + math.hypot(new.high - now.pass_rate, before.pass_rate - old.low)
    return PassRateChange(
        baseline_pass_rate=before.pass_rate, delta=delta, interval=Interval(low=low, high=high)
    )
