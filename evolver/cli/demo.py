"""`evolver demo`."""

import contextlib
import shlex
import shutil
from pathlib import Path
from typing import Any

import click

from evolver.assets import asset
from evolver.cli import terminal
from evolver.cli.evolve import show_outcome
from evolver.cli.flags import (
    flag,
    flag_group,
    given,
    run_flags,
    subcommand,
)
from evolver.cli.progress import show_progress
from evolver.errors import InputError
from evolver.types.events import Event
from evolver.workspace.folder import UNFINISHED

_FOR_EVOLVE_ALONE = ("proposer", "proposer_command", "proposer_model", "iterations")


@subcommand("demo", "demo")
@click.argument("folder", default="evolver-demo", type=click.Path(path_type=Path), metavar="[DIR]")
@flag_group(
    "The search",
    flag("proposer", default="tuner", help="Default: the tuner, which costs nothing."),
    "proposer_command",
    "proposer_model",
    flag("iterations", type=click.IntRange(1), default=3, help="Default: 3."),
    "seed",
)
@run_flags
def command(folder: Path, progress: str, as_json: bool, **options: Any) -> None:
    """Copy the classifier example to DIR, then run init, evolve and report on it."""
    from evolver import api

    searching = given({name: options.pop(name) for name in _FOR_EVOLVE_ALONE})
    _copy_example(folder)
    with show_progress(progress) as on_event, contextlib.chdir(folder):
        on_event(Event(kind="note", message=f"Copied the classifier example to {folder}."))
        api.init("harness.py", eval="eval.py", tasks="tasks.jsonl", on_event=on_event, **given(options))
        try:
            status = api.evolve(stagnation=0, on_event=on_event, **searching, **given(options))
        except KeyboardInterrupt as stop:
            stop.add_note(f"To resume, run `evolver evolve` in {folder}.")
            raise
        report = folder / api.report().name
    if as_json:
        terminal.print_json({**status.model_dump(), "report": str(report.absolute())})
        return
    show_outcome(status)
    terminal.next_step(f"open {report}, or `cd {shlex.quote(str(folder))}` and try `evolver diff`.")


def _copy_example(folder: Path) -> None:
    if (folder / UNFINISHED).exists():  # an interrupted demo goes on
        return
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder.", "Name a new one: evolver demo DIR")
    folder.mkdir(parents=True, exist_ok=True)
    for file in asset("examples/classifier").iterdir():
        if file.is_file():
            shutil.copyfile(file, folder / file.name)
