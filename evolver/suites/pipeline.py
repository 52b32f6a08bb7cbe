"""Chains run, grade and envelope, as a suite's `pipeline:` block lays them out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from evolver.errors import InputError
from evolver.services import Services
from evolver.suites import files
from evolver.suites.envelope import build_envelope, project, projection_text
from evolver.suites.field_types import flag_choice
from evolver.suites.grading import grade_report
from evolver.suites.judging import open_judge
from evolver.suites.loading import Suite
from evolver.suites.report import GradingReport, SuiteReport
from evolver.suites.running import SuiteRun
from evolver.types.base import Json


@dataclass
class PipelineOutcome:
    """What the steps that ran have made."""

    report: SuiteReport | None = None
    grading: GradingReport | None = None
    written: dict[str, Path] = field(default_factory=dict)
    failed_step: str | None = None


def run_pipeline(
    services: Services,
    suite: Suite,
    only: Sequence[str],
    overrides: Mapping[str, Mapping[str, Json]],
    resume: bool,
) -> PipelineOutcome:
    """Runs the steps up to the first that fails. `overrides` are laid over each step's settings."""
    if not suite.pipeline:
        hint = "Add one, for example: pipeline: {run: {}, grade: {}, envelope: {}}"
        raise InputError(f"{suite.files[0]} has no `pipeline:` block.", hint)
    chosen = [flag_choice("--steps", name, suite.pipeline) for name in only] or list(suite.pipeline)
    settings = {name: {**step, **overrides.get(name, {})} for name, step in suite.pipeline.items()}
    steps = {name: step for name, step in settings.items() if name in chosen}
    stored_report = settings.get("run", {}).get("output", suite.files[0].with_name("report.json"))
    grade, export = settings.get("grade", {}), settings.get("envelope", {})
    to_grade, to_export = grade.get("input", stored_report), export.get("report", stored_report)
    inputs = {
        "run": [],
        "grade": [to_grade],
        "envelope": [to_export, export.get("grading", grade.get("output"))],
    }
    outcome = PipelineOutcome()
    if "grade" in steps:
        open_judge(services, suite.judge, suite.agent)  # Before the run is paid for.
    taken = list(suite.files)
    for name, step in steps.items():
        files.check_output(step["output"], [*taken, *inputs[name]])
        taken.append(step["output"])

    if "run" in steps:
        run = steps["run"]
        outcome.report = SuiteRun(services, suite, run["maxConcurrent"]).finish(run["output"], resume)
        outcome.written["run"] = run["output"]
        outcome.failed_step = None if outcome.report.passed else "run"
    if "grade" in steps and not outcome.failed_step:
        judge = replace(suite.judge, max_concurrent=grade.get("maxConcurrent", suite.judge.max_concurrent))
        outcome.grading = grade_report(
            services, files.read_report(to_grade), judge, to_grade, grade["output"], resume
        )
        outcome.written["grade"] = grade["output"]
        outcome.failed_step = None if outcome.grading.passed else "grade"
    if "envelope" in steps and not outcome.failed_step:
        report = files.read_report(to_export)
        grading = files.read_grading(export["grading"]) if "grading" in export else outcome.grading
        grading = grading or _stored_grading(report, grade.get("output"))
        transcripts, raw_events = not export["noTranscript"], export["includeRawStreamEvents"]
        envelope = build_envelope(report, grading, suite, transcripts=transcripts, raw_events=raw_events)
        files.write(export["output"], projection_text(project(envelope, export["projection"])))
        outcome.written["envelope"] = export["output"]
        outcome.failed_step = None if report.passed else "envelope"
    return outcome


def _stored_grading(report: SuiteReport, path: Path | None) -> GradingReport | None:
    """Returns the grading that an earlier pipeline left, unless it is of another run."""
    grading = files.read_grading(path) if path and path.is_file() else None
    return grading if grading and grading.is_of(report) else None


def configured_grading(report: SuiteReport, suite: Suite | None) -> GradingReport | None:
    steps = (suite and suite.pipeline) or {}
    return _stored_grading(
        report, steps.get("envelope", {}).get("grading") or steps.get("grade", {}).get("output")
    )
