"""The commands that take in the user's files: `init` and `update`."""

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click
from cloup import Command, option, option_group

from evolver.cli import summary, terminal
from evolver.cli.flags import (
    flag,
    flag_group,
    given,
    harness_flags,
    run_flags,
    scorer_flags,
    source_flags,
    subcommand,
    task_flags,
)
from evolver.cli.progress import show_progress
from evolver.errors import InputError
from evolver.wording import counted, show_metrics, show_reason, show_score, show_update, show_verdict

if TYPE_CHECKING:
    from evolver.reports.status import Status
    from evolver.setup.init.initialise import Preview
    from evolver.setup.update.update import Updated

_MAIN_FLAGS = ("harness", "entry", "tasks", "inputs", "scorer", "eval", "goal", "budget", "dry-run", "save")


class _ShortHelpCommand(Command):
    """Shows only the main flags for `--help`, and the rest too for `--help-all`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["help_all"] = "--help-all" in args
        return super().parse_args(ctx, ["--help"] if ctx.meta["help_all"] else args)

    def format_params(self, ctx: click.Context, formatter: Any) -> None:
        if ctx.meta.get("help_all"):
            super().format_params(ctx, formatter)
            return
        records = {param.opts[0]: param.get_help_record(ctx) for param in self.params}
        with formatter.section("Main flags"):
            formatter.write_dl([records[f"--{name}"] for name in _MAIN_FLAGS])
        formatter.write_paragraph()
        formatter.write_text(
            f"`{ctx.command_path} --help-all` has the other {len(records) - len(_MAIN_FLAGS)}: for "
            "servers, agents, columns, judges, builds, checks, the network and speed."
        )


@subcommand(
    "init",
    "init --harness harness.py --eval eval.py --tasks tasks.jsonl",
    "init --harness . --entry app/route.py:classify --tasks tickets.csv --scorer choice --save",
    'init --goal "Route each ticket to a team" --tasks tickets.csv --scorer choice',
    cls=_ShortHelpCommand,
)
@source_flags
@flag_group(
    "The project",
    "goal",
    option("--dry-run", is_flag=True, help="Show how the tasks are read. Run and write nothing."),
    option("--save", is_flag=True, help="Also write these settings to evolver.toml."),
    "checks",
    "guards",
    "split",
    "seed",
    "force",
)
@task_flags
@scorer_flags
@harness_flags
@flag_group(
    "Drafting a harness",
    "model",
    flag("proposer", help="auto, claude-code, codex, gemini-cli, api or command."),
    "proposer_command",
    "proposer_model",
    "max_repair_rounds",
)
@run_flags
def init_command(
    harness: str | None, dry_run: bool, save: bool, progress: str, as_json: bool, **options: Any
) -> None:
    """Copy your harness, tasks and scorer into .harness-evolver/, and score the harness as the baseline.

    Settings are read from evolver.toml, and flags win. With neither, it prints its best guess.
    """
    from evolver import api

    if dry_run:
        with show_progress(progress) as on_event:
            preview = api.init(harness, dry_run=True, on_event=on_event, **given(options))
        if as_json:
            terminal.print_json(preview)
        else:
            _show_preview(preview)
        return

    def run(chosen: dict[str, Any]) -> "Status":
        with terminal.resumable(), show_progress(progress) as on_event:
            return api.init(harness, dry_run=False, save=save, on_event=on_event, **chosen)

    status = _asking_for_hosts(run, given(options))
    if as_json:
        terminal.print_json(status)
        return
    baseline = status.history[0]
    tasks = status.splits["search"] + status.splits["validation"]
    failed = f", with {baseline.failures} failed" if baseline.failures else ""
    score = show_score(baseline.combined_score)
    terminal.say(f"Made .harness-evolver/. The baseline scores {score} on {counted(tasks, 'task')}{failed}.")
    if save:
        terminal.say("Wrote evolver.toml. Commit it, and `evolver init` and `evolver compare` need no flags.")
    if baseline.metrics:
        terminal.say(f"Metrics: {show_metrics(baseline.metrics)}.")
    summary.show_spend(status)
    terminal.next_step("`evolver evolve --iterations 5`. Add --dry-run to see first what it would take.")


def _show_preview(preview: "Preview") -> None:
    from evolver.setup.init.advice import describe_task

    terminal.say("\n".join(describe_task(preview.example, preview.environment)))
    if preview.drafter:
        terminal.say(f"First {preview.drafter} would draft harness.py, which costs as much as one proposal.")
    noise = f", and up to {preview.noise_runs} more to check for noise" if preview.noise_runs else ""
    terminal.say(f"The baseline would take {counted(preview.task_runs, 'task run')}{noise}.")
    if preview.judge_calls:
        terminal.say(f"The judge would get at most {counted(preview.judge_calls, 'call')}.")
    terminal.next_step(
        "nothing was run or written. Leave out --dry-run to start. --budget USD sets a hard cap."
    )


def _asking_for_hosts(run: Callable[[dict[str, Any]], "Status"], options: Mapping[str, Any]) -> "Status":
    """Calls `run` with the options, and again with the answers for as long as it stops for hosts."""
    from evolver.run.sandbox.network.wanted import HostsWanted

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


@subcommand("update", "update --dry-run", "update --budget 2", "update --tasks tickets-v2.csv")
@option_group(
    "The update",
    option("--dry-run", is_flag=True, help="Say what changed and what it would cost."),
    option("--unseal", is_flag=True, help="Open the test tasks to the proposer, for good."),
)
@source_flags
@task_flags
@scorer_flags
@run_flags
def update_command(dry_run: bool, unseal: bool, progress: str, as_json: bool, **options: Any) -> None:
    """Take in your edited tasks, scorer, harness and evolver.toml, and keep the history.

    It looks where `init` found them, so flags are only for what has moved or is new.
    """
    from evolver import api
    from evolver.setup.update.update import describe_cost

    with terminal.resumable(), show_progress(progress) as on_event:
        updated = api.update(dry_run=dry_run, unseal=unseal, on_event=on_event, **given(options))
    if as_json:
        terminal.print_json(updated)
    elif updated.status is None:
        said = show_update(updated) if updated.after or not updated.unsealed else "Only the split changes."
        terminal.say(f"{said} {describe_cost(updated)}" if updated.after or updated.unsealed else said)
        terminal.next_step("nothing was run or written. `evolver update` takes in what has changed.")
    else:
        _show_update(updated)


def _show_update(updated: "Updated") -> None:
    status = updated.status
    assert status
    terminal.say("The project is up to date." if updated.after or updated.unsealed else show_update(updated))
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
