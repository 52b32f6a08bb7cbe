import pytest

from evolver.reports.roi import MIN_CANDIDATES, choose_effort, returns
from evolver.types.calls import Usage
from evolver.types.history import Authorship, Delta, Version
from tests.support.cli import evolver, evolver_json
from tests.support.stored import stored_search


def candidate(verdict, *, effort="minimal", cost=1.0, repairs=0, model="m", **fields):
    return Version(
        version="v001",
        combined_score=0.5,
        parent="baseline",
        verdict=verdict,
        gain=Delta(mean=0.1, low=0.0, high=0.2),
        proposer=Authorship(name="codex", model=model, effort=effort, cost_usd=cost, repairs=repairs),
        **fields,
    )


def rung(effort, promoted, of=10, **options):
    return [
        candidate("promoted" if n < promoted else "not_better", effort=effort, **options) for n in range(of)
    ]


def test_rates_and_gain_a_dollar_count_what_was_paid():
    usage = Usage(calls=3, replayed=1, cost_usd=3.0, replayed_usd=2.0)
    rows = [
        candidate("promoted", task_runs=3, usage=usage),
        candidate("promoted", repairs=1),
        candidate("not_better"),
        candidate("invalid"),
        candidate("promoted", effort="flat", cost=None),
    ]

    minimal, flat = returns(rows)

    assert (minimal.candidates, minimal.valid_first_try, minimal.promoted) == (4, 2, 2)
    assert (minimal.cost_usd, minimal.gain_per_usd) == (5.0, pytest.approx(0.04))
    assert (flat.cost_usd, flat.gain_per_usd) == (None, None)


@pytest.mark.parametrize(
    ("history", "chosen"),
    [
        ([], "minimal"),
        (rung("full", 9), "minimal"),
        (rung("minimal", 0) + rung("full", 4, of=MIN_CANDIDATES - 1), "minimal"),
        (rung("minimal", 0) + rung("full", 9, model="m-large"), "minimal"),
        (rung("minimal", 0, model="m-2") + rung("full", 9, model="m-2"), "full"),
        (rung("minimal", 7) + rung("full", 8, cost=3.0), "minimal"),
        (rung("minimal", 2) + rung("flat", 7, cost=2.0) + rung("full", 8, cost=3.0), "flat"),
        (rung("minimal", 2) + rung("flat", 7, cost=4.0) + rung("full", 8, cost=3.0), "full"),
        (rung("minimal", 2) + rung("flat", 7, cost=None) + rung("full", 8), "flat"),
    ],
)
def test_adaptive_takes_the_cheapest_rung_within_tolerance_of_the_best(history, chosen):
    assert choose_effort(history, "codex", "m") == chosen


@pytest.mark.slow
def test_roi_adds_up_several_projects_and_counts_each_once(tmp_path):
    for name in "ab":
        stored_search(tmp_path / name, tasks=20, versions=4)

    (row,) = evolver_json(tmp_path, "roi", "a", "b", "a/.harness-evolver")["returns"]

    assert (row["agent"], row["candidates"], row["promoted"]) == ("command", 6, 2)
    assert "33% (1/3)" in evolver(tmp_path / "a", "roi").stdout
