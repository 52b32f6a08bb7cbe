"""`evolver report`."""

import os
from pathlib import Path

import click

from evolver.cli import terminal
from evolver.cli.flags import json_flag, subcommand


@subcommand("report", "report", "report --output pull-request.md")
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Markdown if it ends in .md. Default: evolver-report.html.",
)
@click.option("--reveal", is_flag=True, help="Show validation and test tasks too. Later certificates say so.")
@json_flag
def command(output: Path | None, reveal: bool, as_json: bool) -> None:
    """Write one HTML file that needs no network, or the body of a pull request."""
    from evolver import api

    path = api.report(output, reveal=reveal)
    status = api.status()
    revealed = reveal and bool(status.splits["validation"] or status.splits["test"])
    if revealed:
        terminal.warn(
            "This report shows held-out tasks. Keep it from proposers. Later certificates will mention it."
        )
    if as_json:
        terminal.print_json({"path": str(path), "revealed": revealed})
    else:
        terminal.say(f"Wrote {os.path.relpath(path) if Path.cwd() in path.parents else path}")
        if status.objection:
            terminal.next_step(f"read it, and keep your own code. {status.objection}")
            return
        use = "paste it into the pull request" if path.suffix.lower() == ".md" else "open it in a browser"
        terminal.next_step(f"{use}. `evolver apply --branch NAME` commits the change.")
