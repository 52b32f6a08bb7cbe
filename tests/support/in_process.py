"""The real loop, with harnesses and a proposer that run in the test's own process.

It is driven through the Python API. Task `tN` asks about N, and its answer is N's parity. A
harness is the text of a function body: `harness("n < 7")` answers the tasks for which that holds.
"""

import json
import textwrap
import urllib.request
from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import evolver
from evolver.search import roles
from evolver.setup import components, executors
from evolver.types.calls import Metering, ModelCall
from evolver.types.history import Authorship
from evolver.types.runs import Connections, Execution
from evolver.types.tasks import Marks, Scored
from tests.support.project import task_lines


def harness(right="n % 10 < 5", before=""):
    return f'{textwrap.dedent(before)}\noutput = ["even", "odd"][n % 2] if {right} else "unsure"\n'


def ask(job, text):
    """A harness's call of its model, through the real gateway."""
    body = {"model": "small", "messages": [{"role": "user", "content": text}]}
    headers = {"Authorization": f"Bearer {job.env['OPENAI_API_KEY']}", "Content-Type": "application/json"}
    request = urllib.request.Request(
        f"{job.env['OPENAI_BASE_URL']}/chat/completions", json.dumps(body).encode(), headers
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]


def model_call(tokens, model):
    """What a harness's `spend` leaves, as if it had called a model. `small` costs $1 a million tokens."""
    return ModelCall(
        provider="openai",
        route="/v1/chat/completions",
        request={},
        reply={},
        status=200,
        model=model,
        input_tokens=tokens,
        cost_usd={"small": tokens / 1e6}.get(model),
        ms=5.0,
        started_at="",
    )


class InProcessExecutor:
    confined = kernel_closes_network = True

    def __init__(self, loop):
        self._loop = loop

    def default_jobs(self, load):
        return 2

    def import_warnings(self, program):
        return []

    def submit(self, job):
        self._loop.on_run(job)
        self._loop.runs.append((job.program.folder.name, job.task["id"]))
        names = {
            "n": int(job.task["input"].split()[-1]),
            "world": self._loop.world,
            "job": job,
            "ask": partial(ask, job),
        }
        future = Future()
        calls = []
        names["spend"] = lambda tokens, model="small": calls.append(model_call(tokens, model))
        try:
            exec((job.program.folder / "harness.py").read_text(), names)
        except Exception as error:
            future.set_result(
                Execution(error=f"{type(error).__name__}: {error}", ms=1.0, connections=Connections(()))
            )
        else:
            future.set_result(
                Execution(
                    output=names["output"],
                    ms=names.get("ms", 1.0),
                    stdout=names.get("stdout", b""),
                    connections=Connections(names.get("hosts", ())),
                    metering=Metering(calls=calls) if calls else names.get("metering"),
                )
            )
        return future

    def release(self, program):
        pass

    def close(self):
        pass


@dataclass
class InProcessProposer:
    """`write` takes the assignment, and gives the new harness, or None if it has nothing new."""

    write: object
    asked: list = field(default_factory=list)
    name: str = "command"
    model: str | None = None
    can_repair: bool = True

    def propose(self, assignment):
        self.asked.append(assignment)
        code = self.write(assignment)
        if code is None:
            return None
        (assignment.folder / "harness.py").write_text(code)
        return Authorship(name=self.name, cost_usd=2.0)


class FunctionScorer:
    """`outcome` takes a task and its output. `pooled` takes all outcomes, for a score that is no mean."""

    def __init__(self, outcome=None, pooled=None):
        self.outcome = outcome or (lambda task, output: Scored(score=float(output == task.expected)))
        self.pooled = pooled

    def score(self, tasks, outputs):
        outcomes = {task.id: self.outcome(task, outputs[task.id]) for task in tasks if task.id in outputs}
        return Marks(outcomes=outcomes, pooled=self.pooled and self.pooled(list(outcomes.values())))


class Loop:
    def __init__(self, folder: Path, monkeypatch):
        self.folder = folder
        self.monkeypatch = monkeypatch
        self.root = folder / ".harness-evolver"
        self.runs = []
        """(version, task) of every task run so far, apart from the `noise_checks` of `init`."""
        self.noise_checks = 0
        self.events = []
        self.world = {}
        """What harnesses can read of the outside."""
        self.on_run = lambda job: None
        self.scorer = None
        """In place of the built-in `exact`."""
        self.proposer = InProcessProposer(lambda assignment: None)
        built_in = components.make_scorer
        monkeypatch.setattr(executors, "make_executor", lambda *_: InProcessExecutor(self))
        monkeypatch.setattr(components, "make_scorer", lambda *args: self.scorer or built_in(*args))
        monkeypatch.setattr(roles, "_command_proposer", lambda *_: self.proposer)
        monkeypatch.setattr("evolver.setup.init.found_settings.detect_stack", lambda *_: {})
        monkeypatch.setattr("os.fsync", lambda _: None)
        # A busy machine's stall would pass for a pause, and run a task again.
        monkeypatch.setattr("evolver.measure.scheduler.PAUSE_SEC", float("inf"))

    def init(self, tasks=10, right="n % 10 < 5", before="", **options):
        (self.folder / "harness.py").write_text(harness(right, before))
        (self.folder / "tasks.jsonl").write_text(task_lines(tasks))
        round_numbers = {"split": "40/30/30"} if tasks >= 100 else {}
        before_init = len(self.runs)
        evolver.init(
            self.folder / "harness.py", **{"scorer": "exact", **round_numbers, **self._common, **options}
        )
        if options.get("repeats", 1) == 1:
            made = self.runs[before_init:]
            self.runs[before_init:] = dict.fromkeys(made)
            self.noise_checks = len(made) - len(set(made))
        return self

    def evolve(self, write=None, **options):
        """Without `write`, the last proposer goes on."""
        if write:
            self.proposer = InProcessProposer(write)
        return evolver.evolve(proposer_command="unused", **self._common, **options)

    def submit(self, right, before="", **options):
        (self.folder / "candidate.py").write_text(harness(right, before))
        return evolver.submit(self.folder / "candidate.py", **self._common, **options)

    def certify(self, version=None, **options):
        return evolver.certify(version, **self._common, **options)

    def update(self, **options):
        return evolver.update(**self._common, **options)

    def compare(self, *sides, **options):
        return evolver.compare(*sides, **self._common, **options)

    def edit_tasks(self, edit):
        """`edit` changes the list of the user's rows in place."""
        file = self.folder / "tasks.jsonl"
        rows = [json.loads(line) for line in file.read_text().splitlines()]
        edit(rows)
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def status(self):
        return evolver.status(folder=self.folder)

    def configure(self, **sections):
        """Edits `config.json`, as a user would."""
        config = json.loads((self.root / "config.json").read_text())
        for name, settings in sections.items():
            config[name] |= settings
        (self.root / "config.json").write_text(json.dumps(config))

    def age(self, days):
        """As if all runs were that old."""
        then = (datetime.now(UTC) - timedelta(days=days)).isoformat()
        for file in (self.root / "private/records").iterdir():
            file.write_text(json.dumps(json.loads(file.read_text()) | {"checked_at": then}))

    def at_run(self, count, **changes):
        """Changes the world once so many more runs have started."""
        earlier, due = self.on_run, len(self.runs) + count

        def on_run(job):
            earlier(job)
            if len(self.runs) == due:
                self.world.update(changes)

        self.on_run = on_run

    def said(self, *kinds):
        return "\n".join(event.message for event in self.events if event.kind in kinds)

    def tasks(self, split):
        lines = (self.root / "private/tasks.jsonl").read_text().splitlines()
        return [task["id"] for task in map(json.loads, lines) if task["split"] == split]

    @property
    def verdicts(self):
        return [row.verdict for row in self.status().history[1:]]

    @property
    def repeated_runs(self):
        return [run for run, count in Counter(self.runs).items() if count > 1]

    @property
    def _common(self):
        return {"folder": self.folder, "on_event": self.events.append}
