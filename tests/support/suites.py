"""Suites for tests, and a stand-in for Claude Code where a test needs many cheap or broken runs."""

import json
import sys

import yaml

from evolver.suites import files
from evolver.suites.loading import load_suite
from evolver.suites.report import Repetition, SuiteReport
from evolver.suites.running import tally_cell
from evolver.suites.view import View
from evolver.types.calls import ToolCall, Trajectory, Turn
from tests.support.cli import evolver

KEY = {"ANTHROPIC_API_KEY": "sk-never-used-0123456789"}  # The stand-in calls no model.

# Each run takes the next word of the prompt: a tool to call, "crash" or "hang".
STAND_IN = """\
import itertools, json, os, sys, textwrap, time
words = sys.stdin.read().split()
for n in itertools.count():
    try:
        open(f"started-{words[0]}-{n}", "x").close()
        break
    except FileExistsError:
        pass
word = words[n % len(words)]
if word == "crash":
    sys.exit("it fell over")
if word == "hang":
    time.sleep(120)
given = {"argv": sys.argv[1:], "said": os.environ.get("SAID")}
blocks = [{"type": "tool_use", "id": "1", "name": word, "input": given}]
for event in (
    {"type": "system", "subtype": "init", "session_id": "s", "model": "m"},
    *({"type": "stream_event", "piece": piece} for piece in textwrap.wrap(given["said"] or "", 9)),
    {"type": "assistant", "message": {"id": "a", "content": blocks}},
    {"type": "assistant", "message": {"id": "b", "content": [{"type": "text", "text": f"Used {word}."}]}},
    {"type": "result", "subtype": "success", "is_error": False, "result": f"Used {word}."},
):
    print(json.dumps(event))
"""


def write_suite(folder, cases, name="suite.yaml", **top):
    (folder / name).write_text(yaml.safe_dump({**top, "cases": cases}))
    return folder / name


def case(prompt, *assertions, id="one", **fields):
    """Runs once for each word of the prompt, unless `repetitions` says otherwise."""
    assertions = list(assertions) or [{"called": "Read"}]
    return {
        "id": id,
        "prompt": prompt,
        "assertions": assertions,
        "repetitions": len(prompt.split()),
        **fields,
    }


def stand_in(folder, **options):
    """A config whose agent is the stand-in. Its runs count themselves in `folder`."""
    program = folder / "agent"
    program.write_text(f"#!{sys.executable} -S\n{STAND_IN}")
    program.chmod(0o755)
    return {"claudeCode": {"binary": "./agent", "addDirs": ["."], **options}}


def stored_report(folder, cases, name="report.json"):
    """Writes the report of a run that never took place. Each case comes with its runs' trajectories."""
    suite = load_suite(write_suite(folder, [written for written, _ in cases]))
    cells = []
    for loaded, (_, trajectories) in zip(suite.cases, cases, strict=True):
        runs = [_repetition(n, trajectory, loaded) for n, trajectory in enumerate(trajectories)]
        cells.append(tally_cell(suite, loaded, suite.matrix[0], runs))
    report = SuiteReport(started_at="2025-01-01T00:00:00Z", duration_ms=5, cells=cells)
    files.write(folder / name, report)
    return report


def _repetition(index, trajectory, loaded):
    if trajectory is None:
        return Repetition(repetition_index=index, error={"message": "it fell over"})
    results = [assertion.check(trajectory) for assertion in loaded.assertions]
    view = View.of(trajectory, "/somewhere")
    return Repetition(repetition_index=index, adapter_result={"view": view}, assertion_results=results)


def session(text, *calls, cost_usd=0.01):
    """Each call is a name and its arguments."""
    turns = [Turn(tool_calls=[ToolCall(id=name, name=name, arguments=given)]) for name, given in calls]
    return Trajectory(
        agent="claude-code",
        session_id=text,
        turns=[*turns, Turn(text=text)],
        cost_usd=cost_usd,
        stop_reason="done",
    )


def run_stand_in(folder, cases, *args, code=0, output="report.json", **top):
    write_suite(folder, cases, **{"defaultConfig": stand_in(folder), **top})
    done = evolver(folder, "suite", "run", "suite.yaml", "--output", output, *args, code=code, env=KEY)
    return done, json.loads((folder / output).read_text())
