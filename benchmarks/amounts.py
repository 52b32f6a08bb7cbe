"""Compares the `numeric` scorer with the grades that people gave to real replies.

docs/benchmarks.md says where the data is from.
"""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evolver.measure.scoring.rule_kinds import RULE_SCORERS
from evolver.settings.config import EvalConfig
from evolver.types.tasks import Scored, Task

DEFAULT = EvalConfig().tolerance
ROUNDED = 0.5
"""FinanceBench's answers are rounded, some to whole millions, and its graders allow for that."""
FIRST_FILE = "gpt-4-1106-preview_oracle.jsonl"
SYSTEMS = ("fid", "gpt35", "chatgpt", "gpt4", "newbing")
PLAIN_NUMBER = re.compile(r"-?\$?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?%?")
"""Picks the rows, so that every release is given the same ones."""


class Reply(NamedTuple):
    question: str
    expected: str
    text: str
    is_right: bool


def lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def financebench(folder: Path, files: str) -> Iterator[Reply]:
    """Yields the replies to the 50 questions that ask for a figure."""
    questions = {row["financebench_id"]: row for row in lines(folder / "data/financebench_open_source.jsonl")}
    for path in sorted((folder / "results").glob(files)):
        for row in lines(path):
            asked = questions[row["financebench_id"]]
            if asked["question_type"] == "metrics-generated":
                is_right = row["label"] == "Correct Answer"
                yield Reply(asked["question"], asked["answer"], str(row["model_answer"]), is_right)


def evouna(path: Path) -> Iterator[Reply]:
    """Yields the graded replies to the proper questions whose answers hold just one number in digits."""
    for row in json.loads(path.read_text(encoding="utf-8")):
        spellings = [text.strip() for text in str(row["golden_answer"]).split("/")]
        numbers = {text.replace(",", "") for text in spellings if PLAIN_NUMBER.fullmatch(text)}
        if row["improper"] or len(numbers) != 1:
            continue
        (expected,) = numbers
        for system in SYSTEMS:
            text, grade = row.get(f"answer_{system}"), row.get(f"judge_{system}")
            if text is not None and isinstance(grade, bool):
                yield Reply(row["question"], expected, str(text), grade)


def credited(replies: list[Reply], tolerance: float) -> list[bool]:
    tasks = [Task(id=str(n), input=one.question, expected=one.expected) for n, one in enumerate(replies)]
    scorer = RULE_SCORERS["numeric"].output_scorer(EvalConfig(tolerance=tolerance), tasks)
    marks = scorer.score(tasks, {str(n): one.text for n, one in enumerate(replies)})
    return [isinstance(mark, Scored) and mark.score == 1 for mark in marks.outcomes.values()]


def sets(data: Path) -> Iterator[tuple[str, list[Reply], float]]:
    """Yields each set's name and replies, and the tolerance to score them with."""
    for tolerance in (ROUNDED, DEFAULT):
        yield "FinanceBench, one file", list(financebench(data / "financebench", FIRST_FILE)), tolerance
        yield "FinanceBench, all files", list(financebench(data / "financebench", "*.jsonl")), tolerance
    yield "EVOUNA, Natural Questions", list(evouna(data / "QA-Eval/EVOUNA/NQ.json")), DEFAULT
    yield "EVOUNA, TriviaQA", list(evouna(data / "QA-Eval/EVOUNA/TQ.json")), DEFAULT


def table_row(name: str, replies: list[Reply], tolerance: float, credits: list[bool]) -> str:
    pairs = list(zip(credits, (reply.is_right for reply in replies), strict=True))
    wrongly, missed = pairs.count((True, False)), pairs.count((False, True))
    people = sum(reply.is_right for reply in replies) / len(pairs)
    return (
        f"| {name} | {tolerance:g} | {len(pairs)} | {people:.2f} | {sum(credits) / len(pairs):.2f} "
        f"| {1 - (wrongly + missed) / len(pairs):.1%} | {wrongly} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with the repositories financebench and QA-Eval")
    try:
        found = list(sets(parser.parse_args().data))
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing. docs/benchmarks.md says where to get it.")
    print("| Set | Tolerance | Replies | People's score | Score | Agreement | Wrongly credited |")
    print("|---|---|---|---|---|---|---|")
    for name, replies, tolerance in found:
        print(table_row(name, replies, tolerance, credited(replies, tolerance)))


if __name__ == "__main__":
    main()
