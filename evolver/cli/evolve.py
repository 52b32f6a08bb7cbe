"""`evolver evolve`."""

from typing import TYPE_CHECKING, Any

from cloup import option

from evolver.cli import summary, terminal
from evolver.cli.flags import flag, flag_group, given, run_flags, saving_flags, subcommand
from evolver.cli.progress import show_progress
from evolver.reports.status import Status
from evolver.settings.options import ProposerOptions
from evolver.wording import counted, dollars

if TYPE_CHECKING:
    from evolver.search.forecast import Forecast

_STOPS = {
    "iterations": "all iterations are done",
    "stagnation": "the last iterations brought no gain (--stagnation 0 turns this stop off)",
    "target": "the target score is reached",
    "budget": "the cap on dollars or task runs is reached",
    "exhausted": "the proposer has nothing new",
}


@subcommand("evolve", "evolve --iterations 5 --budget 10", "evolve --minimize cost --allow-model gpt-4o-mini")
@flag_group(
    "The search",
    "iterations",
    "hints",
    option("--dry-run", is_flag=True, help="Forecast task runs, dollars and time, and spend nothing."),
    "target",
    "stagnation",
    "candidates_per_iter",
    "max_task_runs",
    "certify",
    flag("seed", help="For the races and the tuner."),
)
@flag_group("The proposer", ProposerOptions, "effort", "try_runs")
@saving_flags
@run_flags
def command(dry_run: bool, progress: str, as_json: bool, **options: Any) -> None:
    """Propose and race new versions, then certify the best. It first finishes what a stopped run left."""
    from evolver import api

    if dry_run:
        forecast = api.forecast(**given(options))
        if as_json:
            terminal.print_json(forecast)
        else:
            _show_forecast(forecast)
        return
    cap = " Give --budget again: a cap holds for one command." if options["budget"] is not None else ""
    with terminal.resumable(f"run `evolver evolve`.{cap}"), show_progress(progress) as on_event:
        status = api.evolve(on_event=on_event, **given(options))
    if as_json:
        terminal.print_json(status)
        return
    show_outcome(status)
    terminal.next_step(summary.advice(status))


def show_outcome(status: Status) -> None:
    terminal.say(f"\nStopped: {_STOPS[status.stop_reason or 'iterations']}.")
    summary.show_best(status)
    summary.show_spend(status)
    if status.certificate:
        terminal.say()
    elif not status.splits["test"]:
        terminal.say("There are no test tasks, so nothing is proven.", color="yellow")
    summary.show_result(status)


def _show_forecast(forecast: "Forecast") -> None:
    runs, cost, seconds = forecast.task_runs, forecast.cost_usd, forecast.seconds
    iterations, candidates = counted(forecast.iterations, "iteration"), forecast.candidates
    terminal.say(f"{iterations} with {forecast.proposer}, up to {counted(candidates, 'candidate')}:")
    terminal.say(f"  task runs  {runs.low:,} to {runs.high:,}")
    usd = f"{dollars(cost.low)} to {dollars(cost.high)}" if cost else "unknown"
    terminal.say(f"  cost       {usd}")
    terminal.say(f"  time       {terminal.duration(seconds.low)} to {terminal.duration(seconds.high)}")
    for note in forecast.notes:
        terminal.say(note)
    terminal.next_step("nothing was spent. Leave out --dry-run to start. --budget USD sets a hard cap.")
