"""Flags that several commands share, and the shape of every command's help."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import click
import cloup
from cloup import option

from evolver.flag_text import parse_hosts, parse_prices

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]


def subcommand(name: str, *examples: str) -> Callable[[Callable[..., Any]], cloup.Command]:
    """Its help ends in the examples, which leave out the word `evolver`."""
    lines = "\n".join(f"  evolver {example}" for example in examples)
    return cloup.command(name, epilog=f"\b\nExample{'s' * (len(examples) > 1)}:\n{lines}")


def parsed_by(parse: Callable[[Iterable[str]], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    def callback(ctx: click.Context, param: click.Parameter, typed: Iterable[str]) -> Any:
        try:
            return parse(typed)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


json_flag = option("--json", "as_json", is_flag=True, help="Print one JSON document on stdout.")
progress_flag = option(
    "--progress",
    type=click.Choice(["default", "quiet", "verbose", "json"]),
    default="default",
    metavar="MODE",
    help="What goes to stderr meanwhile: default, quiet, verbose or json.",
)
sandbox_flag = option(
    "--sandbox",
    type=click.Choice(["auto", "require", "off"]),
    help="Without Landlock, auto warns and goes on, and require refuses.",
)
budget_flag = option(
    "--budget",
    type=click.FloatRange(min=0),
    metavar="USD",
    help="A hard cap on this command's model calls. Default: evolver.toml's.",
)
price_flag = option(
    "--price",
    "prices",
    multiple=True,
    callback=parsed_by(parse_prices),
    metavar="MODEL=IN/OUT",
    help="Dollars per million tokens, for a model whose price is not known.",
)
_cost_flags = cloup.option_group(
    "Cost",
    budget_flag,
    price_flag,
    option(
        "--allow-model",
        "allow_models",
        multiple=True,
        metavar="M",
        help="A model that versions may call, besides the baseline's.",
    ),
    option("--cache/--no-cache", default=None, help="Replay identical model calls. On by default."),
    option("--gateway/--no-gateway", default=None, help="Off hands over the real key and meters nothing."),
)
_running_flags = cloup.option_group(
    "Running",
    option("--jobs", type=click.IntRange(1, 4096), metavar="N", help="Tasks at once. Default: measured."),
    option("--executor", type=click.Choice(["local", "ray"]), help="Where tasks run."),
    option("--ray-address", metavar="ADDR", help="Join this Ray cluster."),
    sandbox_flag,
    option(
        "--warm/--no-warm", default=None, help="Fork Python harnesses from a warm process. On by default."
    ),
)
_network_flags = cloup.option_group(
    "Network",
    option(
        "--allow-host",
        "allow_hosts",
        multiple=True,
        callback=parsed_by(parse_hosts),
        metavar="HOST[:PORT]",
        help="Versions may connect to it. Also *.example.com, * or a Unix socket.",
    ),
    option(
        "--block-host",
        "block_hosts",
        multiple=True,
        callback=parsed_by(parse_hosts),
        metavar="HOST[:PORT]",
        help="The app tries it, and is meant to go without.",
    ),
)
_output_flags = cloup.option_group("Output", progress_flag, json_flag)
saving_flags = cloup.option_group(
    "The same score for less",
    option("--minimize", type=click.Choice(["cost", "tokens", "latency"]), help="Seek a saving in this."),
    option(
        "--within",
        type=click.FloatRange(0, min_open=True),
        metavar="X",
        help="The loss of score to rule out. Default: 0.05 to 0.10, by the number of test tasks.",
    ),
)


def run_flags(function: Callable[..., Any]) -> Callable[..., Any]:
    """For any command that runs tasks: `progress`, `as_json`, and the names of `RunOptions`."""
    return _cost_flags(_network_flags(_running_flags(_output_flags(function))))


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that the user typed, so that the others fall back on the stored settings."""
    return {name: value for name, value in options.items() if value not in (None, (), {})}
