"""`evolver roi`."""

from pathlib import Path

import click

from evolver.cli import terminal
from evolver.cli.flags import json_flag, subcommand
from evolver.wording import dollars

_HEAD = ("Agent", "Model", "Effort", "Valid at first try", "Promoted", "Gain", "Cost", "Gain per dollar")


@subcommand("roi", "roi ../router ../search-bot")
@click.argument("folders", nargs=-1, metavar="[DIR]...", type=click.Path(exists=True, path_type=Path))
@json_flag
def command(folders: tuple[Path, ...], as_json: bool) -> None:
    """Show what each agent, model and effort returned on its spend, over one project or several."""
    from evolver.reports.roi import MIN_CANDIDATES, returns
    from evolver.workspace.opening import open_workspace

    projects = {opened.project: opened for opened in map(open_workspace, folders or [Path.cwd()])}
    found = returns(row for workspace in projects.values() for row in workspace.history())
    if as_json:
        terminal.print_json({"projects": [str(project) for project in projects], "returns": found})
        return
    if not found:
        terminal.say("No candidate with a known proposer has been judged yet.")
        terminal.next_step("evolver evolve")
        return
    rows = [
        (
            each.agent,
            each.model or "-",
            each.effort or "-",
            f"{each.valid_first_try_rate:.0%} ({each.valid_first_try}/{each.candidates})",
            f"{each.promotion_rate:.0%} ({each.promoted}/{each.candidates})",
            f"{each.gain:+.3f}",
            dollars(each.cost_usd),
            "-" if each.gain_per_usd is None else f"{each.gain_per_usd:+.3f}",
        )
        for each in found
    ]
    terminal.table(_HEAD, rows)
    if any(each.candidates < MIN_CANDIDATES for each in found):
        terminal.say(f"\nA row with fewer than {MIN_CANDIDATES} candidates says little yet.")
