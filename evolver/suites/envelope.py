"""Builds harness-eval's `EvalRunEnvelope` from a report, and its two projections."""

import hashlib
import json
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypeAlias

from evolver.errors import InputError
from evolver.suites.loading import Suite
from evolver.suites.report import CellReport, Graded, GradingReport, Reference, Repetition, SuiteReport
from evolver.suites.view import View, transcript_of
from evolver.types.base import Json
from evolver.version import __version__

_SCHEMA = "1.0"
_PAIRED = {
    "exactMatch": "TrajectoryExactMatchInstance",
    "inOrderMatch": "TrajectoryInOrderMatchInstance",
    "anyOrderMatch": "TrajectoryAnyOrderMatchInstance",
    "precision": "TrajectoryPrecisionInstance",
    "recall": "TrajectoryRecallInstance",
}
_MESSAGES = {**_PAIRED, "singleToolUse": "TrajectorySingleToolUseInstance"}
ComparableCall: TypeAlias = tuple[str, str]
"""A tool's name and its input as JSON, spelt so that equal inputs are equal text."""


def build_envelope(
    report: SuiteReport,
    grading: GradingReport | None,
    suite: Suite | None,
    *,
    transcripts: bool = True,
    raw_events: bool = False,
) -> dict[str, Json]:
    if grading and not grading.is_of(report):
        raise InputError("The grading belongs to another run than the report.", "Grade this report first.")
    grades: dict[tuple[str, str], dict[int, Graded]] = {}
    for result in grading.results if grading else ():
        grades.setdefault((result.case_id, result.cell_label), {})[result.repetition_index] = result
    judge = _present(id=grading.judge.id, model=grading.judge.model) if grading else {}
    cells = []
    for cell in report.cells:
        own = grades.get(cell.key, {})
        runs = [
            _repetition(cell, run, report.adapter, transcripts, raw_events)
            | _outcome(own.get(run.repetition_index), judge)
            for run in cell.repetitions
        ]
        met = all(graded.passed for graded in own.values()) if own else None
        cells.append(_cell(cell) | _present(outcomePass=met, repetitions=runs))
    outcomes = [cell["outcomePass"] for cell in cells if "outcomePass" in cell]
    return _present(
        schemaVersion=_SCHEMA,
        runId=str(uuid.uuid4()),
        startedAt=report.started_at.isoformat(),
        durationMs=report.duration_ms,
        suite=_suite(suite) if suite else None,
        harness={"adapter": report.adapter, "frameworkVersion": f"evolver {__version__}"},
        summary=_present(
            cellsTotal=len(cells),
            cellsPassed=sum(cell.passed for cell in report.cells),
            behavioralPass=report.passed,
            outcomePass=all(outcomes) if outcomes else None,
        ),
        cells=cells,
    )


def project(envelope: dict[str, Json], projection: str) -> Json:
    """Returns the envelope itself, or a list of rows."""
    if projection == "envelope":
        return envelope
    runs = [(cell, run) for cell in envelope["cells"] for run in cell["repetitions"]]
    if projection == "trajectory":
        return [_dataset_row(cell, run) for cell, run in runs]
    return [
        {"messageType": _MESSAGES[key], **_row_key(cell, run), "instance": instance}
        for cell, run in runs
        for key, instance in run.get("trajectoryInstances", {}).items()
    ]


def projection_text(projected: Json) -> str:
    """Returns an envelope as JSON, and rows as JSON Lines."""
    if isinstance(projected, list):
        return "".join(f"{json.dumps(row)}\n" for row in projected)
    return f"{json.dumps(projected, indent=2)}\n"


def _present(**fields: Json) -> dict[str, Json]:
    """Leaves out None, since the schemas take no null for an optional field."""
    return {name: value for name, value in fields.items() if value is not None}


def _suite(suite: Suite) -> Json:
    content = b"".join(file.read_bytes() for file in suite.files)
    return {"uri": str(suite.files[0]), "contentHash": hashlib.sha256(content).hexdigest()}


def _cell(cell: CellReport) -> dict[str, Json]:
    return _present(
        caseId=cell.case_id,
        category=cell.category,
        notes=cell.notes,
        prompt=cell.prompt,
        expectations=list(cell.expectations) or None,
        referenceTrajectory=_wire_form(_expected_calls(cell.reference)) if cell.reference else None,
        humanRatings=cell.ratings,
        cellLabel=cell.cell.label,
        axes=cell.cell.axes,
        assertionStats=[
            stat.model_dump(by_alias=True, exclude={"interval"}) for stat in cell.assertion_stats
        ],
        adapterErrors=cell.adapter_errors,
        behavioralPass=cell.passed,
    )


def _repetition(
    cell: CellReport, run: Repetition, agent: str, transcripts: bool, raw_events: bool
) -> dict[str, Json]:
    row = _present(
        repetitionIndex=run.repetition_index,
        durationMs=run.duration_ms,
        assertionResults=[
            result.model_dump(mode="json", exclude_defaults=True) for result in run.assertion_results
        ],
        failure=int(not (run.view and run.view.success)),
        error={"message": run.error.message} if run.error else None,
    )
    view = run.view
    if view is None:
        return row
    row["trajectory"] = view.as_json() | {"schemaVersion": _SCHEMA}
    if view.usage.total_cost_usd is None:
        # The schema wants a number here, so the score beside it says that this one is not a price.
        row["trajectory"]["usage"]["totalCostUsd"] = 0
        row["externalScores"] = [{"source": "evolver", "metric": "costKnown", "value": False}]
    if artifacts := _present(
        transcript=transcript_of(view.trajectory(agent), cell.prompt) if transcripts else None,
        rawStreamEvents=list(run.raw_events) if raw_events and run.raw_events else None,
    ):
        row["artifacts"] = artifacts
    row["evaluationInstance"] = {"prompt": {"text": cell.prompt}, "response": {"text": view.final_response}}
    row["latencySeconds"] = view.usage.duration_ms / 1000
    return row | _against_reference(cell, view)


def _against_reference(cell: CellReport, view: View) -> dict[str, Json]:
    if not (cell.reference and cell.reference.steps):
        return {}
    made = [_call(call.name, call.args, cell.reference) for call in view.tool_calls]
    expected = _expected_calls(cell.reference)
    alone = {"predictedTrajectory": _wire_form(made)}
    pair = alone | {"referenceTrajectory": _wire_form(expected)}
    return {
        "trajectoryInstances": dict.fromkeys(_PAIRED, pair) | {"singleToolUse": alone},
        "harnessMetrics": _metrics(made, expected),
    }


def _outcome(graded: Graded | None, judge: Json) -> dict[str, Json]:
    if graded is None:
        return {}
    grades, summary = [grade.model_dump() for grade in graded.expectations], graded.summary.as_json()
    return {
        "outcomeGrades": _present(
            judge=judge, expectations=grades, summary=summary, error=graded.grader_error
        )
    }


def _row_key(cell: Json, run: Json) -> dict[str, Json]:
    return {"caseId": cell["caseId"], "repetitionIndex": run["repetitionIndex"]}


def _dataset_row(cell: Json, run: Json) -> Json:
    return _row_key(cell, run) | _present(
        prompt=cell["prompt"],
        response=run.get("trajectory", {}).get("finalResponse"),
        evaluationInstance=run.get("evaluationInstance"),
        latencySeconds=run.get("latencySeconds", run["durationMs"] / 1000),
        failure=run["failure"],
        humanRatings=cell.get("humanRatings"),
    )


def _expected_calls(reference: Reference) -> list[ComparableCall]:
    return [_call(step.tool_name, step.tool_input, reference) for step in reference.steps]


def _metrics(made: Sequence[ComparableCall], expected: Sequence[ComparableCall]) -> dict[str, float]:
    """Scores the calls against the reference. `expected` has at least one call."""
    shared = (Counter(made) & Counter(expected)).total()
    rest = iter(made)
    return {
        "trajectoryExactMatch": int(made == expected),
        "trajectoryInOrderMatch": int(all(call in rest for call in expected)),
        "trajectoryAnyOrderMatch": int(Counter(made) == Counter(expected)),
        "trajectoryPrecision": shared / len(made) if made else 0,
        "trajectoryRecall": shared / len(expected),
        "trajectorySingleToolUse": int(len(made) == 1 and made == expected),
    }


def _wire_form(calls: Iterable[ComparableCall]) -> Json:
    """Returns Vertex AI's `Trajectory` message."""
    return {"toolCalls": [{"toolName": name, "toolInput": text} for name, text in calls]}


def _call(name: str, given: Json, reference: Reference) -> ComparableCall:
    if reference.tool_name_mode == "bare":
        name = name.rpartition("__")[2]
    if given is None:
        given = {}
    text = given if isinstance(given, str) else json.dumps(given)
    with suppress(ValueError, RecursionError):
        value = json.loads(text, parse_float=_number)
        text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return name, text


def _number(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)
