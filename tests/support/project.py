"""A tiny project whose versions have any accuracy that a test asks for.

Task `tN` asks about N, and its answer is N's parity. `harness(right)` answers the tasks for which
the expression `right` holds, so `harness("n % 10 < 8")` scores 0.8.
"""

import json
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.support.cli import evolver, evolver_json, start

HARNESS = """\
import json, os, sys
args = dict(zip(sys.argv[1::2], sys.argv[2::2]))
task = json.load(open(args["--input"]))
n = int(task["input"].split()[-1])
{before}
output = ["even", "odd"][n % 2] if {right} else "unsure"
json.dump({{"id": task["id"], "output": output}}, open(args["--output"], "w"))
"""

EVAL = """\
import json, pathlib, sys
args = {flag: pathlib.Path(path) for flag, path in zip(sys.argv[1::2], sys.argv[2::2])}
per_task = {}
for path in args["--tasks-dir"].glob("*.json"):
    task, result = json.loads(path.read_text()), args["--results-dir"] / path.name
    if result.exists():
        output = json.loads(result.read_text())["output"]
        per_task[task["id"]] = {"score": float(output.strip() == task["expected"])}
mean = sum(row["score"] for row in per_task.values()) / len(per_task)
args["--scores"].write_text(json.dumps({"combined_score": mean, "per_task": per_task}))
"""

PROPOSER = """\
import json, os, pathlib, sys, time
from pathlib import Path
brief, version, repair = sys.stdin.read(), os.environ["EVOLVER_VERSION"], os.environ.get("EVOLVER_REPAIR")
number = int(version[1:])
def harness(right, before=""):
    Path("harness.py").write_text({harness!r}.format(right=right, before=before))
{body}
"""


def harness(right="n % 10 < 5", before=""):
    """`before` is code that runs first, with `n`, `task` and `args` at hand."""
    return HARNESS.format(right=right, before=textwrap.dedent(before))


def task_lines(count):
    rows = (
        {"id": f"t{n}", "input": f"What is the parity of {n}", "expected": ["even", "odd"][n % 2]}
        for n in range(count)
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


@dataclass
class Project:
    folder: Path

    @classmethod
    def write(cls, folder, tasks=10, right="n % 10 < 5", before=""):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "harness.py").write_text(harness(right, before))
        (folder / "eval.py").write_text(EVAL)
        (folder / "tasks.jsonl").write_text(task_lines(tasks))
        return cls(folder)

    @property
    def root(self):
        return self.folder / ".harness-evolver"

    @property
    def summary(self):
        return json.loads((self.root / "summary.json").read_text())

    @property
    def verdicts(self):
        return [row["verdict"] for row in self.summary["history"][1:]]

    def run(self, *args, **options):
        return evolver(self.folder, *args, **options)

    def json(self, *args, **options):
        return evolver_json(self.folder, *args, **options)

    def start(self, *args, **options):
        return start(self.folder, *args, **options)

    def init(self, *args, **options):
        self.run("init", "--harness", "harness.py", "--eval", "eval.py", *args, **options)
        return self

    def submit(self, right, *args, before="", **options):
        (self.folder / "candidate.py").write_text(harness(right, before))
        return self.json("submit", "candidate.py", *args, **options)

    def proposer(self, body):
        """The flags for a command proposer that runs `body`, with `harness(right)`, `number` and so on."""
        (self.folder / "propose.py").write_text(PROPOSER.format(harness=HARNESS, body=textwrap.dedent(body)))
        return ["--proposer", "command", "--proposer-command", "python3 propose.py"]
