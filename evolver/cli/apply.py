"""`evolver apply`."""

from typing import TYPE_CHECKING

import click

from evolver.cli import terminal
from evolver.cli.flags import json_flag, subcommand

if TYPE_CHECKING:
    from evolver.applying.apply import Applied


@subcommand("apply", "apply --dry-run", "apply --branch better-routing")
@click.argument("version", required=False)
@click.option("--branch", metavar="NAME", help="Commit on this new branch, and leave the work tree alone.")
@click.option("--undo", is_flag=True, help="Take back the last apply.")
@click.option("--dry-run", is_flag=True, help="Show the patch, and change nothing.")
@click.option("--anyway", is_flag=True, help="Take a version that was found worse, or that failed a check.")
@json_flag
def command(
    version: str | None, branch: str | None, undo: bool, dry_run: bool, anyway: bool, as_json: bool
) -> None:
    """Write VERSION, by default the best, into your own files.

    Where only an earlier step of a saving is proven, that is the default. A version that scored below
    the baseline on the test tasks, or failed a check, is refused.

    Edits that you have made since `init` or `update` are merged. Where they clash, nothing is changed.
    """
    from evolver import api

    applied = api.apply(version, branch=branch, undo=undo, dry_run=dry_run, anyway=anyway)
    if as_json:
        terminal.print_json(applied)
    else:
        terminal.show_patch(applied.patch)
        terminal.say("\n" * bool(applied.patch) + _outcome(applied, undo=undo))
    for warning in applied.warnings:
        terminal.warn(warning)
    if not as_json and applied.action == "committed":
        terminal.next_step("`evolver report --output pr.md` writes the body of a pull request.")


def _outcome(applied: "Applied", *, undo: bool) -> str:
    kinds = list(applied.files.values())
    counts = ", ".join(
        f"{kinds.count(kind)} {kind}" for kind in ("changed", "added", "deleted") if kind in kinds
    )
    version, commit = applied.version, (applied.commit or "")[:10]
    match applied.action:
        case "applied":
            return f"Applied {version} to your files ({counts}). `evolver apply --undo` takes it back."
        case "committed":
            return f"Committed {version} as {commit} on the branch {applied.branch} ({counts})."
        case "undone" if applied.branch:
            return f"Removed the branch {applied.branch}, which was at {commit}."
        case "undone":
            return f"Took {version} back out of your files ({counts or 'none needed a change'})."
        case "dry_run":
            effect = counts or (f"remove the branch {applied.branch}" if applied.branch else "no file")
            return f"A dry run, so nothing was written ({effect})."
        case _ if undo:
            return "Nothing was changed."
    reason = "no version has beaten it" if version == "baseline" else "its changes are there already"
    return f"Nothing to apply for {version}: {reason}."
