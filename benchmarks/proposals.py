"""Three public jobs for a strong proposer, and the errors that its apps leave on rows kept aside.

`lay` writes a job's app, 200 examples and its unlabelled inputs. `score` runs finished apps on one half of
the rows kept aside, and sets each against the first. docs/benchmarks.md has the method.
"""

import argparse
import csv
import hashlib
import json
import random
import runpy
import shutil
import sys
import xml.etree.ElementTree as ElementTree
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evolver.measure.scoring.rule_kinds import RULE_SCORERS
from evolver.settings.config import EvalConfig
from evolver.types.tasks import Scored, Task

EXAMPLES, MOST_INPUTS = 200, 2000
APPS = Path(__file__).with_name("proposal_apps")
Row = tuple[str, Any]


def intents(data: Path) -> Iterator[Row]:
    with open(data / "banking77/train.csv", newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            yield row["text"].strip(), row["category"]


def addresses(data: Path) -> Iterator[Row]:
    for address in ElementTree.parse(data / "usaddress/training/labeled.xml").getroot():
        words = [(word.tag, word.text or "") for word in address]
        parts = {tag: " ".join(text.strip(",") for its, text in words if its == tag) for tag, _ in words}
        yield " ".join(text for _, text in words), parts


def emotions(data: Path) -> Iterator[Row]:
    def lines(name: str) -> list[str]:
        return (data / "tweeteval/datasets/emotion" / name).read_text(encoding="utf-8").splitlines()

    names = dict(line.split("\t") for line in lines("mapping.txt"))
    for text, label in zip(lines("train_text.txt"), lines("train_labels.txt"), strict=True):
        yield text.strip(), names[label]


class Job(NamedTuple):
    rows: Callable[[Path], Iterator[Row]]
    scorer: str
    kept_aside: int


JOBS = {
    "intents": Job(intents, "exact", 2000),
    "addresses": Job(addresses, "json", 700),
    "emotions": Job(emotions, "exact", 600),
}


def divided(data: Path, job: str) -> dict[str, list[Row]]:
    """Returns the examples, both halves of the rows kept aside, and the inputs. No text is in two."""
    rows = list({text.lower(): (text, answer) for text, answer in JOBS[job].rows(data)}.values())
    random.Random(0).shuffle(rows)
    middle, end = EXAMPLES + JOBS[job].kept_aside // 2, EXAMPLES + JOBS[job].kept_aside
    return {
        "examples": rows[:EXAMPLES],
        "choose": rows[EXAMPLES:middle],
        "report": rows[middle:end],
        "inputs": rows[end : end + MOST_INPUTS],
    }


def lay(data: Path, job: str, folder: Path) -> None:
    rows = divided(data, job)
    shutil.copytree(APPS / job, folder / "app")
    if job == "intents":
        (folder / "app/intents.json").write_text(json.dumps(sorted({name for _, name in intents(data)})))
    examples = [{"input": text, "expected": answer} for text, answer in rows["examples"]]
    inputs = [{"input": text} for text, _ in rows["inputs"]]
    for name, lines in (("tasks.jsonl", examples), ("inputs.jsonl", inputs)):
        (folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))


def outputs_of(app: Path, texts: list[str]) -> list[Any]:
    """Runs the app. It needs a process of its own, since two apps may have modules of one name."""
    sys.path.insert(0, str(app))
    with chdir(app):
        run, outputs = runpy.run_path("main.py")["run"], []
        for text in texts:
            try:
                outputs.append(run(text))
            except Exception:
                outputs.append(None)
    return outputs


def errors_of(app: Path, job: str, rows: list[Row]) -> np.ndarray:
    """Returns one minus each row's score. The outputs are kept beside the app, since a model is slow."""
    texts = [text for text, _ in rows]
    kept = app.with_name(f"{app.name}.{hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:8]}.json")
    if not kept.exists():
        with ProcessPoolExecutor(1) as process:
            kept.write_text(json.dumps(process.submit(outputs_of, app.resolve(), texts).result()))
    outputs = {str(n): output for n, output in enumerate(json.loads(kept.read_text()))}
    tasks = [Task(id=str(n), input=text, expected=answer) for n, (text, answer) in enumerate(rows)]
    marks = RULE_SCORERS[JOBS[job].scorer].output_scorer(EvalConfig(), tasks).score(tasks, outputs)
    return np.array([1 - mark.score for mark in marks.outcomes.values() if isinstance(mark, Scored)])


def score(data: Path, half: str, results: Path, ways: list[str]) -> None:
    """Prints a table. `results/JOB/WAY.N/` is the app of run N. An interval covers the rows, not the runs."""
    print(f"| Job | Way | Errors in each run | Mean against {ways[0]} (95% interval) |\n|---|---|---|---|")
    ratios: dict[str, list[np.ndarray]] = {way: [] for way in ways}
    for job in JOBS:
        rows = divided(data, job)[half]
        draws = np.random.default_rng(0).integers(len(rows), size=(4000, len(rows)))
        draws[0] = np.arange(len(rows))  # the rows as they are
        first = None
        for way in ways:
            apps = sorted(path for path in (results / job).glob(f"{way}.*") if path.is_dir())
            if not apps:
                continue
            runs = [errors_of(app, job, rows) for app in apps]
            means = np.mean(runs, axis=0)[draws].mean(axis=1)
            first = means if first is None else first
            ratios[way].append(means / first)
            each = ", ".join(f"{run.mean():.1%}" for run in runs)
            print(f"| {job} | {way} | {each} | {with_interval(means / first)} |", flush=True)
    for way in ways[1:]:
        if len(ratios[way]) == len(JOBS):
            print(f"| Geometric mean | {way} | | {with_interval(np.exp(np.log(ratios[way]).mean(axis=0)))} |")


def with_interval(ratios: np.ndarray) -> str:
    low, high = np.quantile(ratios, [0.025, 0.975])
    return f"{ratios[0]:.2f} ({low:.2f} to {high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with banking77, usaddress and tweeteval")
    commands = parser.add_subparsers(dest="command", required=True)
    laying, scoring = commands.add_parser("lay"), commands.add_parser("score")
    laying.add_argument("job", choices=JOBS)
    laying.add_argument("folder", type=Path)
    scoring.add_argument("half", choices=["choose", "report"])
    scoring.add_argument("results", type=Path, help="holds JOB/WAY.N/main.py for each run")
    scoring.add_argument("ways", nargs="+")
    asked = parser.parse_args()
    if asked.command == "lay":
        lay(asked.data, asked.job, asked.folder)
    else:
        score(asked.data, asked.half, asked.results, asked.ways)


if __name__ == "__main__":
    main()
