"""Flags that the `suite` commands share."""

from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from evolver.cli.flags import Decorator, flag, given, json_flag, progress_flag, together

if TYPE_CHECKING:
    from collections.abc import Iterator

    from evolver.runtime.services import Services
    from evolver.suites.loading import JudgeConfig
    from evolver.suites.services import SuiteOptions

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
def services_from_flags(
    folder: Path | None, progress: str, quiet: bool, verbose: bool, **options: Any
) -> "Iterator[Services]":
    """Takes the suite's folder, and the values of `agent_flags` but for --max-concurrent."""
    from evolver.cli.suite.output import suite_progress
    from evolver.suites.services import open_suite_services

    if quiet:
        progress = "quiet"
    elif verbose:
        progress = "verbose"
    with (
        suite_progress(progress) as listener,
        open_suite_services(cast("SuiteOptions", given(options)), listener, folder) as services,
    ):
        yield services


def take_judge(flags: dict[str, Any]) -> "JudgeConfig":
    """Takes the values of `judge_flags` out of `flags`."""
    from evolver.suites.judge_setup import choose_judge

    names = ("config", "suite", "adapter", "model", "binary", "timeout_ms")
    return choose_judge(**{name: flags.pop(name) for name in names})
