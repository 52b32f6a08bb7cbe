"""Asks the person at a terminal which hosts their app may reach."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from evolver.cli import terminal
from evolver.errors import InputError

Result = TypeVar("Result")


def asking_for_hosts(run: Callable[[dict[str, Any]], Result], options: Mapping[str, Any]) -> Result:
    """Calls `run` with the options, and again with the answers for as long as it stops for hosts."""
    from evolver.sandbox.network.wanted import HostsWanted

    options = dict(options)
    while True:
        try:
            return run(options)
        except HostsWanted as stop:
            if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
                raise
            terminal.say(stop.situation, err=True)
            for wanted in stop.wanted:
                answer = _ask(wanted.host)
                if answer == "stop":
                    raise InputError("Stopped, and nothing was sent.", stop.flags) from None
                options[f"{answer}_hosts"] = [*options.get(f"{answer}_hosts", ()), wanted.host]


def _ask(host: str) -> str:
    question = f"{terminal.safe(host)}: allow it (y), run without it (n), or stop (q)?"
    answers = {"y": "allow", "yes": "allow", "allow": "allow", "n": "block", "no": "block", "block": "block"}
    try:
        typed: str = click.prompt(question, default="q", err=True)
    except click.Abort:
        return "stop"
    return answers.get(typed.strip().lower(), "stop")
