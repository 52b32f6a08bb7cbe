"""The flags that name a harness, its tasks and its scorer, for `init`, `update` and `compare`."""

import click
from cloup import option, option_group

from evolver.cli.flags import parsed_by
from evolver.flag_text import parse_checks

_PATH = click.Path()

source_flags = option_group(
    "Your files",
    option("--harness", type=_PATH, help="Your program: one file, or a folder."),
    option(
        "--entry", metavar="FILE[:FUNCTION]", help="The file to run, or a function to call with the input."
    ),
    option(
        "--tasks",
        type=_PATH,
        help="Your examples: a folder, or JSON(L), CSV, YAML, xlsx or Parquet. Default: tasks/ or tasks.*",
    ),
    option(
        "--scorer",
        metavar="NAME",
        help="A built-in scorer: exact, choice, balanced, contains, regex, numeric, f1, json, judge or "
        "assertions.",
    ),
    option("--eval", type=_PATH, help="Your own eval script in place of that: one file, or a folder."),
)
task_flags = option_group(
    "Reading tasks",
    option("--input-field", "input_fields", multiple=True, metavar="F", help="A column that is the input."),
    option("--expected-field", metavar="F", help="The column with the expected answer."),
    option(
        "--metadata-field",
        "metadata_fields",
        multiple=True,
        metavar="F",
        help="A column for the harness too.",
    ),
    option(
        "--file-field",
        "file_fields",
        multiple=True,
        metavar="F",
        help="A column that names a file or folder.",
    ),
    option("--rating-field", metavar="F", help="People's rating of a logged output, to check the judge."),
    option("--sample", type=click.IntRange(1), metavar="N", help="Take N of the tasks, drawn by the seed."),
    option("--encoding", metavar="NAME", help="Of the task files, such as cp1252. Default: detected."),
    option("--langsmith-dataset", metavar="NAME_OR_ID", help="Take the tasks from LangSmith."),
    option("--suite", type=_PATH, help="Take tasks and scorer from a test suite for coding agents."),
)
scorer_flags = option_group(
    "Scoring",
    option("--rubric", metavar="TEXT|FILE", help="For --scorer judge: what a good output is."),
    option("--judge", metavar="AGENT", help="For --scorer judge. Default: api if a key is set, else a CLI."),
    option("--judge-model", metavar="M", help="For --scorer judge: its model."),
    option(
        "--tolerance", type=click.FloatRange(0), metavar="X", help="For --scorer numeric. Default: 0.000001."
    ),
    option("--failure-score", type=float, metavar="X", help="The score of a crash or time-out. Default: 0."),
)
harness_flags = option_group(
    "Running your harness",
    option("--command", metavar="CMD", help="How to start it, if not by its file's ending."),
    option("--harness-config", type=_PATH, help="Its settings file. Default: config.json beside it."),
    option("--include", multiple=True, metavar="GLOB", help="Take only these of its files."),
    option("--exclude", multiple=True, metavar="GLOB", help="Leave these of its files out."),
    option("--read", multiple=True, type=_PATH, help="A path outside its files that it may read."),
    option("--writable", multiple=True, type=_PATH, help="Give each task its own writable copy of this."),
    option("--build", metavar="CMD", help="A shell line that runs once for a version, such as an indexer."),
    option(
        "--build-input",
        "build_inputs",
        multiple=True,
        metavar="GLOB",
        help="Build again only if these change.",
    ),
    option(
        "--allow-install", is_flag=True, default=None, help="Let versions add packages to its requirements."
    ),
    option("--resident", is_flag=True, default=None, help="Load a function entry once for each worker."),
    option(
        "--upstream",
        "upstreams",
        multiple=True,
        metavar="VAR",
        help="Meter the model server at this variable's URL.",
    ),
    option(
        "--timeout", type=click.FloatRange(0, min_open=True), metavar="SEC", help="Per task. Default: 60."
    ),
    option("--memory", type=click.IntRange(16), metavar="MB", help="Per task. Default: 4096."),
    option("--repeats", type=click.IntRange(1, 100), metavar="N", help="Runs per task, for a noisy harness."),
)
guard_flag = option(
    "--guard",
    "guards",
    multiple=True,
    metavar="NAME>=X|NAME<=X",
    help='A metric\'s floor or ceiling: a number, or as in "toxic<=baseline".',
)
check_flag = option(
    "--check",
    "checks",
    multiple=True,
    callback=parsed_by(parse_checks),
    metavar="NAME=CMD",
    help="A command that every candidate must pass.",
)
