"""`evolver suite`: runs, grades, compares and exports test suites for coding agents."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from evolver.cli.flags import Decorator, flag, given, json_flag, progress_flag, subcommand, together
from evolver.cli.terminal import print_json, say

if TYPE_CHECKING:
    from evolver.services import Services
    from evolver.suites.loading import JudgeConfig

PATH = click.Path(path_type=Path)


def _color(ctx: click.Context, param: click.Parameter, value: bool | None) -> None:
    ctx.color = value


def format_flags(*forms: str) -> Decorator:
    return together(
        click.option("--format", "form", type=click.Choice(forms), default=forms[0], help="What to print."),
        click.option(
            "--color/--no-color",
            default=None,
            callback=_color,
            expose_value=False,
            help="Default: if a terminal.",
        ),
        json_flag,
    )


baseline_flag = click.option(
    "--baseline", type=PATH, metavar="REPORT", help="Compare with an earlier report."
)
resume_flag = click.option("--resume", is_flag=True, help="Do only what the file at --output lacks.")
projection_flag = click.option(
    "--projection", type=click.Choice(["envelope", "trajectory", "instances"]), help="Default: envelope."
)
agent_flags = together(
    click.option("--max-concurrent", type=click.IntRange(1, 256), metavar="N", help="Agents at once."),
    flag("budget"),
    flag("prices"),
    flag("sandbox"),
    click.option("--read", multiple=True, type=PATH, help="One more path that the agent may read."),
    flag("gateway"),
    progress_flag,
    click.option("--quiet", is_flag=True, help="The same as --progress quiet."),
    click.option("--verbose", is_flag=True, help="The same as --progress verbose."),
)
judge_flags = together(
    click.option("--config", type=PATH, help="A grading.yaml."),
    click.option("--suite", type=PATH, help="A suite with a `judge:` block."),
    click.option("--adapter", metavar="AGENT", help="The judge's agent. Default: the one that ran."),
    click.option("--model", help="The judge's model."),
    click.option("--binary", metavar="PROGRAM", help="The judge's program."),
    click.option("--timeout-ms", type=int, metavar="N", help="For each call of the judge."),
)


@contextmanager
def _open_services(folder: Path | None, flags: dict[str, Any]) -> Iterator["Services"]:
    """Opens the services for a suite's folder. `flags` are `agent_flags` but for --max-concurrent."""
    from evolver.cli.suite_output import suite_progress
    from evolver.suites.steps import SuiteOptions, open_suite_services

    with (
        suite_progress(flags) as listener,
        open_suite_services(cast(SuiteOptions, given(flags)), listener, folder) as services,
    ):
        yield services


def _take_judge(flags: dict[str, Any]) -> "JudgeConfig":
    """Takes the values of `judge_flags` and --max-concurrent out of `flags`."""
    from evolver.suites.judging import choose_judge

    names = ("config", "suite", "adapter", "model", "binary", "timeout_ms", "max_concurrent")
    return choose_judge(**{name: flags.pop(name) for name in names})


@click.group("suite", epilog="\b\nExample:\n  evolver suite run suite.yaml")
def suite_command() -> None:
    """Run, grade and export test suites for coding agents.

    Suites are in harness-eval's format. The exit code is 0 for a pass, 1 for a failure and 2 for bad input.
    """


@subcommand("run", "suite run suite.yaml --output report.json")
@click.argument("suite", type=PATH)
@click.option("--output", type=PATH, help="Write the report here, as repetitions finish.")
@resume_flag
@baseline_flag
@click.option("--adapter", metavar="AGENT", help="claude-code, codex, gemini-cli or api.")
@click.option("--otel-output", type=PATH, metavar="DIR", help="Write an OTLP trace of each repetition.")
@agent_flags
@format_flags("console", "markdown", "json")
def run(baseline: Path | None, form: str, as_json: bool, **flags: Any) -> None:
    """Run each case in each matrix cell, and check its assertions."""
    from evolver.cli.suite_output import show_report, suite_progress
    from evolver.suites import files
    from evolver.suites.running import run_suite

    earlier = files.read_report(baseline) if baseline else None
    with suite_progress(flags) as listener:
        report = run_suite(on_event=listener, **given(flags))
    show_report(report, earlier, "json" if as_json else form)
    sys.exit(0 if report.passed else 1)


@subcommand("grade", "suite grade report.json --output grading.json")
@click.argument("report", type=PATH)
@click.option("--output", type=PATH, help="Write the grading here.")
@click.option("--expectations", type=PATH, help="Lists of expectations by case id, in YAML or JSON.")
@click.option("--judge", "function", metavar="FILE:FUNCTION", help="A Python function as the judge.")
@resume_flag
@judge_flags
@agent_flags
@format_flags("console", "json")
def grade(
    report: Path,
    output: Path | None,
    expectations: Path | None,
    function: str | None,
    resume: bool,
    form: str,
    as_json: bool,
    **flags: Any,
) -> None:
    """Have a judge grade each expectation in a report, with evidence."""
    from evolver.cli.suite_output import show_grading
    from evolver.suites import files
    from evolver.suites.grading import grade_report, with_expectations
    from evolver.suites.judging import load_function
    from evolver.suites.loading import load_expectations

    judge, stored = _take_judge(flags), files.read_report(report)
    if expectations:
        stored = with_expectations(stored, load_expectations(expectations))
    own = load_function(function) if function else None
    with _open_services(judge.folder, flags) as services:
        grading = grade_report(services, stored, judge, report, output, resume, own)
    show_grading(grading, "json" if as_json else form)
    sys.exit(0 if grading.passed else 1)


@subcommand("envelope", "suite envelope report.json --grading grading.json")
@click.argument("report", type=PATH)
@click.option("--output", type=PATH, help="Default: stdout.")
@click.option("--grading", type=PATH, help="Merge these grades in.")
@click.option("--suite", type=PATH, help="Record this suite's name and hash.")
@projection_flag
@click.option("--no-transcript", is_flag=True, help="Leave the transcripts out.")
@click.option("--include-raw-stream-events", "raw_events", is_flag=True, help="Add what the agent printed.")
@json_flag
def envelope(
    report: Path,
    output: Path | None,
    grading: Path | None,
    suite: Path | None,
    projection: str | None,
    no_transcript: bool,
    raw_events: bool,
    as_json: bool,
) -> None:
    """Export a report as an envelope, or as JSON Lines for other tools."""
    from evolver.suites import files
    from evolver.suites.envelope import build_envelope, project, projection_text
    from evolver.suites.loading import load_suite
    from evolver.suites.pipeline import configured_grading

    stored, source = files.read_report(report), load_suite(suite) if suite else None
    files.check_output(output, [report, grading, *(source.files if source else ())])
    grades = files.read_grading(grading) if grading else configured_grading(stored, source)
    whole = build_envelope(stored, grades, source, transcripts=not no_transcript, raw_events=raw_events)
    projected = project(whole, projection or "envelope")
    if not projected:
        say("Warning: there are no rows. Instances need a case with a reference_trajectory.", err=True)
    if raw_events and not any(run.raw_events for cell in stored.cells for run in cell.repetitions):
        say(
            f"Warning: {report} holds no raw events. A run that crashed or met a secret keeps none.", err=True
        )
    if output:
        files.write(output, projection_text(projected))
    if as_json:
        print_json(projected)
    elif not output:
        click.echo(projection_text(projected), nl=False)
    sys.exit(0 if stored.passed else 1)


@subcommand("pipeline", "suite pipeline suite.yaml --steps run,grade")
@click.argument("suite", type=PATH)
@click.option("--steps", metavar="A,B", default="", help="Only these of run, grade and envelope.")
@click.option("--output", type=PATH, help="Where run writes its report.")
@click.option("--report", type=PATH, help="The report for grade and envelope.")
@click.option("--grading", type=PATH, help="The grading for envelope.")
@click.option("--grading-output", type=PATH, help="Where grade writes.")
@click.option("--envelope-output", type=PATH, help="Where envelope writes.")
@projection_flag
@resume_flag
@agent_flags
@json_flag
def pipeline(suite: Path, steps: str, resume: bool, as_json: bool, **flags: Any) -> None:
    """Run, grade and export, as the suite's `pipeline:` block says."""
    from evolver.cli.suite_output import show_grading, show_report
    from evolver.suites.loading import load_suite
    from evolver.suites.pipeline import run_pipeline

    take = flags.pop
    at_once, report = take("max_concurrent"), take("report")
    export = {"output": take("envelope_output"), "grading": take("grading"), "projection": take("projection")}
    overrides = {
        "run": given({"output": take("output"), "maxConcurrent": at_once}),
        "grade": given({"input": report, "output": take("grading_output"), "maxConcurrent": at_once}),
        "envelope": given({"report": report, **export}),
    }
    loaded = load_suite(suite)
    with _open_services(loaded.folder, flags) as services:
        outcome = run_pipeline(services, loaded, steps.replace(",", " ").split(), overrides, resume)
    if as_json:
        written = {step: str(path) for step, path in outcome.written.items()}
        print_json({"passed": not outcome.failed_step, "failedStep": outcome.failed_step, "written": written})
    else:
        if outcome.report:
            show_report(outcome.report, None, "console")
        if outcome.grading:
            show_grading(outcome.grading, "console")
        for path in outcome.written.values():
            say(f"Wrote {path}")
        if outcome.failed_step:
            say(f"The {outcome.failed_step} step did not pass, so the pipeline ends there.", color="red")
    sys.exit(1 if outcome.failed_step else 0)


@subcommand("format", "suite format report.json --format markdown")
@click.argument("report", type=PATH)
@baseline_flag
@format_flags("console", "markdown", "json")
def format_(report: Path, baseline: Path | None, form: str, as_json: bool) -> None:
    """Render a stored report."""
    from evolver.cli.suite_output import show_report
    from evolver.suites import files

    stored = files.read_report(report)
    show_report(stored, files.read_report(baseline) if baseline else None, "json" if as_json else form)
    sys.exit(0 if stored.passed else 1)


@subcommand("compare", "suite compare before.json after.json")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@click.option("--output", type=PATH, help="Write the comparison here.")
@judge_flags
@agent_flags
@format_flags("console", "json")
def compare(a: Path, b: Path, output: Path | None, form: str, as_json: bool, **flags: Any) -> None:
    """Have a judge pick between two reports' answers, blind and in both orders."""
    from evolver.cli.suite_output import show_comparison
    from evolver.suites import files
    from evolver.suites.comparing import compare_reports

    files.check_output(output, [a, b])
    judge = _take_judge(flags)
    with _open_services(judge.folder, flags) as services:
        comparison = compare_reports(services, a, b, judge)
    if output:
        files.write(output, comparison)
    show_comparison(comparison, "json" if as_json else form)
    sys.exit(1 if comparison.errors else 0)


for step in (run, grade, envelope, pipeline, format_, compare):
    suite_command.add_command(step)
