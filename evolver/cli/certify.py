"""`evolver certify`."""

import sys
from typing import Any

import click

from evolver.cli import summary, terminal
from evolver.cli.flags import given, run_flags
from evolver.cli.progress import show_progress


@click.command("certify")
@click.argument("version", required=False)
@run_flags
def command(version: str | None, progress: str, as_json: bool, **options: Any) -> None:
    """Compare VERSION, by default the best, with the baseline on the test tasks. Exit 1 if not proven.

    Each new version that looks at the test tasks widens the interval. Asking again costs nothing.
    """
    from evolver import api

    with terminal.resumable(), show_progress(progress) as on_event:
        certificate = api.certify(version, on_event=on_event, **given(options))
    if as_json:
        terminal.print_json(certificate)
    else:
        summary.show_certificate(certificate)
        terminal.next_step(
            f"`evolver report` explains it, and `evolver apply {certificate.version}` takes it."
            if certificate.proven
            else "`evolver evolve` looks for a larger gain. With more tasks, start again with `init --force`."
        )
    sys.exit(0 if certificate.proven else 1)
