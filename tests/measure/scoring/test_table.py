"""What each scorer's object says of it."""

import itertools
import subprocess
import sys

import pytest

from evolver.measure.scoring.rule_kinds import RULE_SCORERS
from evolver.measure.scoring.table import scorer_named
from evolver.settings.config import EvalConfig
from evolver.types.tasks import Task

ANSWERS = ["yes", "no", "7", 7.0, "?", {"a": 1}, [1, 2]]
OUTPUTS = [
    *("yes", " Yes", "Yes.", "Answer: yes", "no", "yes or no", "?", "!", "", None, True),
    *("7", "7.0", 7, 7.0, "It is 7.", "<think>7</think>8", "8"),
    *('{"a": 1}', "So: {'a': 1}", {"a": 1}, {"a": True}, {"a": 1.0}, [1, 2], '[1, 2] {"a": 1}'),
]


def is_same(name, one, other):
    known = [Task(id=label, input="q", expected=label) for label in ("yes", "no")]
    return scorer_named(name).same_answers(known, {"yes": one}, {"yes": other}, known) == {"yes"}


@pytest.mark.parametrize(
    ("name", "one", "same", "other"),
    [
        ("exact", "Yes", " yes\n", "Yes."),
        ("exact", "It's", "<think>Hm.</think>It’s", "<think>It's</think>No"),
        ("contains", "It is  SO", "it is so", "so"),
        ("regex", "Yes", "Yes\n", "yes"),
        ("numeric", "1,200", "The answer is 1200.", "120"),
        ("f1", "Red, blue", "blue red!", "red"),
        ("json", {"a": 1, "b": 2}, 'Here: {"b": 2, "a": 1}', {"a": 1}),
        ("choice", "Yes, since it rains.", "**yes**", "no"),
        ("balanced", "No.", "Answer: no", "maybe"),
        ("judge", "Hi", "<think>Hm.</think>Hi", "hi"),
        ("assertions", "Hi", "Hi", "Hi "),
        (None, 1, 1, 1.0),
    ],
)
def test_two_outputs_are_the_same_answer_where_the_scorer_reads_the_same(name, one, same, other):
    assert is_same(name, one, same)
    assert not is_same(name, one, other)


@pytest.mark.parametrize("name", ["numeric", "json", "choice"])
def test_two_outputs_that_hold_no_answer_are_not_the_same_one(name):
    assert not is_same(name, "Sorry.", "Let me see.")


@pytest.mark.parametrize("kind", RULE_SCORERS.values(), ids=RULE_SCORERS)
def test_the_same_answer_gets_the_same_score_whatever_is_expected(kind):
    settings = EvalConfig()
    tasks = [Task(id=str(n), input="q", expected=answer) for n, answer in enumerate(ANSWERS)]
    tasks = [task for task in tasks if not kind.problem(settings, task)]
    scorer, read = kind.output_scorer(settings, tasks), kind.answer_reader(tasks)
    for task in tasks:
        graded = [
            (
                read(task, kind.answer_in(task, output).value),
                scorer.score([task], {task.id: output}).outcomes[task.id].score,
            )
            for output in OUTPUTS
        ]
        for (answer, score), (other, its_score) in itertools.combinations(graded, 2):
            assert answer is None or answer != other or score == its_score, (task.expected, answer)


@pytest.mark.slow
def test_asking_about_a_scorer_loads_nothing_heavy():
    code = """
import sys
from evolver.settings.config import EvalConfig
from evolver.measure.scoring.table import SCORERS, SCRIPT
for kind in (*SCORERS.values(), SCRIPT):
    kind.meaning(EvalConfig())
heavy = {"numpy", "regex", "aiohttp", "evolver.run.sandbox.box", "evolver.backends.runner"}
sys.exit(" ".join(heavy & set(sys.modules)) or None)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
