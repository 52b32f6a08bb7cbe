"""Prints results to stdout and errors to stderr. Users' text stays text."""

import contextlib
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import click

from evolver.errors import BudgetSpent, EvolverError, OutsideError

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """Spells out what a terminal would obey, such as an escape sequence."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(text: str = "", *, color: str | None = None, bold: bool = False, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    text = safe(text).encode(encoding, "backslashreplace").decode(encoding)
    click.secho(text, fg=color, bold=bold or None, err=err)


def warn(text: str, *, err: bool = True) -> None:
    say(f"Warning: {text}", color="yellow", err=err)


def next_step(text: str) -> None:
    say(f"\nNext: {text}")


def table(head: Sequence[str], rows: Iterable[Sequence[str]], colors: Sequence[str | None] = ()) -> None:
    """Prints plain columns that are never cut, so that `grep` and `awk` can read them too."""
    cells = [[" ".join(safe(cell).split("\n")) for cell in row] for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for index, row in enumerate(cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        say(line, bold=not index, color=colors[index - 1] if index and colors else None)


def print_json(value: Any) -> None:
    """Takes pydantic models too, at any depth."""
    click.echo(json.dumps(value, indent=2, default=lambda model: model.model_dump(mode="python")))


def fail(error: EvolverError, *, as_json: bool, code: int | None = None) -> NoReturn:
    code = code or error.exit_code
    say(str(error) if code == 130 else f"Error: {error}", color="red", err=True)
    if as_json:
        print_json({"error": error.message, "hint": error.hint, "exit_code": code})
    sys.exit(code)


@contextlib.contextmanager
def resumable(how: str = "run the same command again.") -> Iterator[None]:
    """Ends the message of each stop that loses nothing with the way on."""
    advice = f"All that was finished is saved. To resume, {how}"
    try:
        yield
    except KeyboardInterrupt as stop:
        stop.add_note(advice)
        raise
    except (OutsideError, BudgetSpent) as error:
        raise OutsideError(error.message, f"{error.hint}\n{advice}".strip()) from None


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def show_patch(patch: str) -> None:
    colors = {"+": "green", "-": "red", "@": "cyan"}
    for line in patch.replace("\r\n", "\n").removesuffix("\n").split("\n") if patch else ():
        say(line, color=colors.get(line[:1]), bold=line.startswith("diff "))
