"""`evolver update`."""

from typing import TYPE_CHECKING, Any

from cloup import option, option_group

from evolver.cli import summary, terminal
from evolver.cli.flags import (
    given,
    run_flags,
    scorer_flags,
    source_flags,
    subcommand,
    task_flags,
)
from evolver.cli.progress import show_progress
from evolver.wording import show_reason, show_update, show_verdict

if TYPE_CHECKING:
    from evolver.updating.update import Updated


@subcommand("update", "update --dry-run", "update --budget 2", "update --tasks tickets-v2.csv")
@option_group(
    "The update", option("--dry-run", is_flag=True, help="Say what changed and what it would cost.")
)
@source_flags
@task_flags
@scorer_flags
@run_flags
def command(dry_run: bool, progress: str, as_json: bool, **options: Any) -> None:
    """Take in your edited tasks, scorer, harness and evolver.toml, and keep the history.

    It looks where `init` found them, so flags are only for what has moved or is new.
    """
    from evolver import api
    from evolver.updating.update import describe_cost

    with terminal.resumable(), show_progress(progress) as on_event:
        updated = api.update(dry_run=dry_run, on_event=on_event, **given(options))
    if as_json:
        terminal.print_json(updated)
    elif updated.status is None:
        terminal.say(
            f"{show_update(updated)} {describe_cost(updated)}" if updated.after else show_update(updated)
        )
        terminal.next_step("nothing was run or written. `evolver update` takes in what has changed.")
    else:
        _show(updated)


def _show(updated: "Updated") -> None:
    status = updated.status
    assert status
    terminal.say("The project is up to date." if updated.after else show_update(updated))
    if updated.harness_changed:
        earlier = [row.version for row in status.history if row.verdict == "baseline"][-2]
        terminal.say(f"Your harness is the baseline now. The one before it is kept as {earlier}.")
    if merged := updated.merged:
        terminal.say(
            f"{merged.version} has the best version's changes on top of yours: "
            f"{show_verdict(merged)}, {show_reason(merged).rstrip('.')}."
        )
    summary.show_best(status)
    summary.show_spend(status)
    summary.show_result(status)
    summary.show_warnings(status)
    terminal.next_step(summary.advice(status))
