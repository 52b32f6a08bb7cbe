"""`evolver install`."""

import os
from pathlib import Path

import click

from evolver.cli import terminal
from evolver.cli.flags import json_flag, subcommand
from evolver.integrations import plugin


@subcommand("install", "install --project")
@click.option("--project", is_flag=True, help="For the project in this folder alone, in ./.claude/.")
@click.option("--uninstall", is_flag=True, help="Remove them.")
@json_flag
def command(project: bool, uninstall: bool, as_json: bool) -> None:
    """Copy the slash commands and the proposer agent to where Claude Code finds them."""
    folder = plugin.claude_folder(os.environ, Path.cwd() if project else None)
    files = plugin.uninstall(folder, _say_kept) if uninstall else plugin.install(folder, _say_kept)
    if as_json:
        paths = [str(file) for file in files]
        terminal.print_json({"folder": str(folder), "removed" if uninstall else "installed": paths})
        return
    for file in files:
        terminal.say(f"{'Removed' if uninstall else 'Installed'} {file}")
    if not files:
        terminal.say(f"Nothing of evolver's is installed in {folder}.")
    if not uninstall:
        terminal.next_step("start Claude Code in your project, and type /harness-evolve-init")


def _say_kept(file: Path) -> None:
    terminal.warn(f"{file.stem} was not as evolver writes it, so it is kept as {file}.")
