"""The amount that `numeric` reads from a sentence."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evolver.measure.scoring.rule_kinds import RULE_SCORERS
from evolver.settings.config import EvalConfig
from evolver.types.tasks import Task

NUMERIC = RULE_SCORERS["numeric"]


def grade(output, expected, question="q", **options):
    tasks = [Task(id="t", input=question, expected=expected)]
    NUMERIC.check(EvalConfig(**options), tasks)
    mark = NUMERIC.output_scorer(EvalConfig(**options), tasks).score(tasks, {"t": output}).outcomes["t"]
    return mark.score, mark.feedback["explanation"]


@pytest.mark.parametrize(
    ("output", "whole", "piece"),
    [
        ("Das Brot kostet 2,50 Euro.", "2.5", "50"),
        ("Die Miete beträgt 1.234,50 Euro.", "1234.5", "50"),
        ("Es sind 1.234.567 Stück.", "1234567", "1.234"),
        ("Es wiegt 0,125 kg.", "0.125", "125"),
        ("Le bénéfice est de 64 000 euros.", "64000", "0"),
        ("Il reste 1 234,5 litres.", "1234.5", "5"),
        ("It costs CHF 12'500.", "12500", "500"),
        ("It costs 1,50,000 rupees.", "150000", "50000"),
        ("It takes 2½ hours.", "2.5", "2"),
        ("It fell by -1 ⅓ points.", "-4/3", "-2/3"),
        ("Use 1 3/4 cups.", "1.75", "0.75"),
        ("The answer is 1 3/4 cups. That serves 6.", "1.75", "6"),
        ("The answer is 2,50 Euro. That buys 6.", "2.5", "6"),
        ("It is **64 000 euros** for 3 cars.", "64000", "3"),
        ("It is $-5 now.", "-5", "5"),
        ("Net income was $(1,200.50) million.", "-1200500000", "1200500000"),
        ("The result is € (35).", "-35", "35"),
        ("The primes are 2,3,5", "5", "3.5"),
        ("In 2019 500 people came.", "500", "2019500"),
    ],
)
def test_a_number_in_a_sentence_is_read_whole(output, whole, piece):
    assert (grade(output, whole)[0], grade(output, piece)[0]) == (1, 0)


@pytest.mark.parametrize(
    ("output", "expected", "score"),
    [
        ("About 1.5 million", 1_500_000, 1),
        ("The answer is 40k", 40_000, 1),
        ("Es sind 2,5 Mio. Euro.", 2_500_000, 1),
        ("It raised $3.2bn.", 3_200_000_000, 1),
        ("It raised $5m.", 5_000_000, 1),
        ("It is 2 lakh.", 200_000, 1),
        ("It is 5m long.", 5_000_000, 0),
        ("It is 40km long.", 40_000, 0),
        ("1,500,000", "1.5 million", 1),
        ("1.5 billion", "1.5 million", 0),
    ],
)
def test_a_scale_multiplies_its_number(output, expected, score):
    assert grade(output, expected)[0] == score


@pytest.mark.parametrize(
    "after",
    [
        "in 2019",
        "for FY2019",
        "in fiscal 2019-20",
        "as of December 31, 2019",
        "on 2019-12-31",
        "im Jahr 2019",
        "[3]",
        "[^1^][2]",
        "(Smith et al., 2019)",
        "(6 times 7)",
        "on page 12 of the 10-K",
        "as a 3-year average, to 2 decimal places",
        "at https://example.test/7",
    ],
)
def test_a_date_reference_or_remark_after_the_amount_is_passed_over(after):
    assert grade(f"It was 42 {after}.", 42) == (1, "42 is within 1e-06 of 42.")


@pytest.mark.parametrize(
    ("output", "expected", "score"),
    [
        ("It opened in 1901 [2].", 1901, 1),
        ("Its 3 halls opened in 1901.", 1901, 1),
        ("It opened in **1901** with 3 halls, and shut in 1950.", 1901, 1),
        ("Work began in 1901, and the year it opened was 1905.", 1901, 0),
        ("It is a 5-year term.", 5, 1),
        ("3 boxes of 600 make 1800.", 600, 0),
        ("He sold 5 for 2000 dollars.", 5, 0),
        ("He has 5 bags, for a total of 2000.", 5, 0),
        ("He walks 5 laps of 1600 meters.", 5, 0),
    ],
)
def test_a_year_counts_where_it_is_the_answer(output, expected, score):
    assert grade(output, expected)[0] == score


@pytest.mark.parametrize(
    ("output", "expected", "score"),
    [
        ("$1,577 million", 1577, 1),
        ("$1,577,000,000", 1577, 1),
        ("$1.577 billion", 1577, 1),
        ("$2 billion", 2, 0),
    ],
)
def test_an_amount_is_read_in_the_unit_that_the_task_asks_for(output, expected, score):
    assert grade(output, expected, "What was the capex (in USD millions)?")[0] == score


@pytest.mark.parametrize(
    ("output", "expected", "score"),
    [
        ("It is 54%.", 0.54, 1),
        ("It is 0.54.", "54%", 1),
        ("It is 5 or 6.", 6, 1),
        ("It is 5 or 6.", 5, 0),
        ("Es sind 1.234 Kisten.", 1234, 0),
    ],
)
def test_the_explanation_says_where_a_reply_is_ambiguous(output, expected, score):
    got, explanation = grade(output, expected)
    assert got == score
    assert "ambiguous" in explanation


def test_a_percentage_is_taken_for_a_share_only_on_good_evidence():
    assert grade("75%", 0.54, tolerance=0.5)[0] == 0
    assert grade("40%", "$0.40")[0] == 0
    assert grade("100%", 1, "What percentage is left?")[0] == 0


def test_replies_that_would_score_differently_are_not_the_same_answer():
    tasks = [Task(id="t", input="q", expected=0.54)]
    assert not NUMERIC.same_answers(tasks, {"t": "54%"}, {"t": "54"}, tasks)
    assert NUMERIC.same_answers(tasks, {"t": "1.5 million"}, {"t": "1,500,000"}, tasks)


@settings(derandomize=True, max_examples=200)
@given(
    st.lists(st.sampled_from([*"0129,./-$%( )½e٣İ\u212a", "000", "in ", "2019", "mıllion", "m", "B", "**"]))
)
def test_any_run_of_number_parts_gets_a_score(parts):
    assert grade("".join(parts), 2019)[0] in (0, 1)


def test_a_scale_counts_where_the_task_names_no_unit():
    score, why = grade("There are 2 million people.", 2, "How many people live there?")
    assert score == 0 and "2 million was read whole" in why


@pytest.mark.parametrize(
    ("output", "expected", "score"),
    [
        ("There are twenty-one seasons.", "21", 1),
        ("There are twenty-one seasons.", "1", 0),
        ("One.", "1", 1),
        ("No one knows.", "1", 0),
        ("It has **three** parts, and the fourth is lost.", "3", 1),
        ("It was the fourth.", "4", 0),
        ("The two of them paid 12.", "2", 0),
        ("About two million \ud83d", "2000000", 1),
    ],
)
def test_a_number_in_words_counts_where_the_reply_has_no_digits(output, expected, score):
    assert grade(output, expected)[0] == score
