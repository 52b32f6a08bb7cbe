"""The scorers that need no script."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolver.config import Config, EvalConfig
from evolver.errors import InputError
from evolver.scoring.table import check_tasks, make_scorer
from evolver.types.tasks import Task


def grade(name, output, expected, **settings):
    config = Config(eval=EvalConfig(scorer=name, **settings))
    tasks = [Task(id="t", input="q", expected=expected), Task(id="crashed", input="q", expected=expected)]
    check_tasks(config, tasks)
    (mark,) = make_scorer(config, Path(), None, None, None).score(tasks, {"t": output}).outcomes.values()
    return mark


@pytest.mark.parametrize(
    ("name", "output", "expected", "score"),
    [
        ("exact", " BILLING\n", "billing", 1),
        ("exact", "billing.", "billing", 0),
        ("exact", "e\u0301", "É", 1),
        ("exact", 7, "7", 1),
        ("exact", 7, "007", 0),
        ("exact", 7.0, 7, 1),
        ("exact", True, 1, 0),
        ("exact", None, "None", 0),
        ("exact", ["billing"], "billing", 0),
        ("exact", "uk", ["Britain", "UK"], 1),
        ("exact", {"b": 1, "a": "X"}, {"a": "x", "b": 1}, 1),
        ("contains", "It is\nCard  Arrival.", "card arrival", 1),
        ("contains", "", "card", 0),
        ("regex", "Order 123 shipped\n", r"\d{3} shipped$", 1),
        ("regex", "order", "Order", 0),
        ("numeric", "3 boxes of 400 make $1,200.", "1200", 1),
        ("numeric", "-5", 5, 0),
        ("numeric", "so 10-5", "5", 1),
        ("numeric", "It is -$2.50", "−2.5", 1),
        ("numeric", 1234.5, "1.234,50 €", 1),
        ("numeric", "1e3", "1 000", 1),
        ("numeric", 0.75, "3/4", 1),
        ("numeric", 0.1 + 0.2, "0.3", 1),
        ("numeric", 10**20 + 1, 10**20, 0),
        ("numeric", "nan", 0, 0),
        ("numeric", True, 1, 0),
        ("f1", "The red car!", "red bus", 0.4),
        ("f1", "red red red", "red bus", 0.4),
        ("f1", "北京市", "北京", 0.8),
        ("f1", "", "red", 0),
        ("json", {"a": 1, "b": {"c": "X", "d": 2}, "e": 0}, {"a": 1, "b": {"c": "x", "d": 3}}, 2 / 3),
        ("json", 'Here:\n```json\n{"a": [1, 2]}\n```', '{"a": [1, 2]}', 1),
        ("json", {"a": True}, {"a": 1}, 0),
        ("json", {}, {"a": None, "b": "null"}, 0.5),
        ("json", "no idea", {"a": 1}, 0),
    ],
)
def test_each_rule_gives_its_score_and_says_why(name, output, expected, score):
    mark = grade(name, output, expected)
    assert mark.score == pytest.approx(score)
    assert mark.feedback["explanation"]


def test_the_tolerance_is_absolute_and_includes_its_edge():
    assert [grade("numeric", output, "1.0", tolerance=0.1).score for output in (1.1, 0.9, 1.11)] == [1, 1, 0]


def test_the_explanation_names_the_wrong_field():
    assert (
        'b.c: expected "x", got "y"'
        in grade("json", {"b": {"c": "y"}}, {"b": {"c": "x"}}).feedback["explanation"]
    )


@pytest.mark.slow
def test_limit_on_a_pattern_that_backtracks_without_end():
    assert "within 1 s" in grade("regex", "a" * 60 + "!", "^(a|a)+$").feedback["explanation"]


@pytest.mark.parametrize(
    ("name", "answers", "says"),
    [
        ("regex", ["ok", "(open"], "task t1: (open is not a regular expression"),
        ("numeric", ["1", "many"], "task t1: 'many' is not a number"),
        ("numeric", ["1,234", "0,5"], "1,234 could be read two ways"),
        ("json", ["billing"], "not a JSON object"),
        ("contains", [["a", ""]], "every output would pass"),
        ("judge", [None], "--rubric"),
        ("exakt", ["a"], "one of: exact, contains"),
    ],
)
def test_tasks_that_cannot_be_scored_are_refused_first(name, answers, says):
    tasks = [Task(id=f"t{n}", input="q", expected=answer) for n, answer in enumerate(answers)]
    with pytest.raises(InputError) as refusal:
        check_tasks(Config(eval=EvalConfig(scorer=name)), tasks)
    assert says in str(refusal.value)


OUTPUTS = st.recursive(
    st.none()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.text('0123456789.,/e-{}[]":a \ud83d'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
)


@given(OUTPUTS)
def test_fuzz_any_output_gets_a_score_that_can_be_stored(output):
    for name in ("exact", "contains", "regex", "numeric", "f1", "json"):
        mark = grade(name, output, {"a": {"b": 1}} if name == "json" else "12")
        assert 0 <= mark.score <= 1
        assert mark.model_dump_json()
