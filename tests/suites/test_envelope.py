import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from evolver.errors import InputError
from evolver.suites import rendering
from evolver.suites.envelope import build_envelope, project
from evolver.suites.files import read_report
from evolver.suites.grading import grade_suite
from tests.support.cli import evolver
from tests.support.needs import shared
from tests.support.suites import case, run_stand_in, session, stored_report, write_suite

A, B, C = ("mcp__shop__A", {"x": 1, "y": [2]}), ("B", {}), ("C", {})
STEPS = [{"tool_name": "A", "tool_input": '{"y": [2.0], "x": 1}'}, {"tool_name": "B"}]


def varied_report(folder):
    rich = case(
        "a b c",
        {"not": {"any_of": [{"called": "C"}]}},
        expectations=["Is kind"],
        reference_trajectory={"tool_name_mode": "bare", "steps": STEPS},
        human_ratings={"quality": 4},
        category="smoke",
    )
    runs = [session("kind", A, B), session("rude", B, cost_usd=None), None]
    return stored_report(folder, [(rich, runs), (case("a", id="lost"), [None])])


def kind_judge(prompt, transcript, expectations):
    return [{"passed": "kind" in transcript, "evidence": "its tone"}]


def valid(value, schema):
    Draft202012Validator(
        json.loads(shared(f"harness-eval/schemas/{schema}.schema.json").read_text())
    ).validate(value)


@pytest.mark.slow
def test_the_envelope_and_both_projections_fit_the_published_schemas(tmp_path):
    grade_suite(varied_report(tmp_path), judge=kind_judge, output=tmp_path / "grading.json")

    def export(*args):
        return evolver(tmp_path, "suite", "envelope", "report.json", *args, code=1).stdout

    envelope = json.loads(export("--grading", "grading.json", "--suite", "suite.yaml"))
    valid(envelope, "eval-run-envelope")
    valid(envelope["cells"][0]["repetitions"][0]["trajectory"], "trajectory-view")
    for projection, schema, count in (
        ("trajectory", "eval-interchange", 4),
        ("instances", "eval-interchange-instances", 12),
    ):
        rows = [json.loads(line) for line in export("--projection", projection).splitlines()]
        assert len(rows) == count
        for row in rows:
            valid(row, schema)


@pytest.mark.slow
def test_raw_events_are_exported_by_the_flag_or_the_key_alone(tmp_path):
    def artifacts(text):
        return json.loads(text)["cells"][0]["repetitions"][0].get("artifacts")

    def export(*args):
        return evolver(tmp_path, "suite", "envelope", "report.json", *args)

    run_stand_in(tmp_path, [case("Read")], pipeline={"envelope": {"includeRawStreamEvents": True}})
    assert list(artifacts(export().stdout)) == ["transcript"]
    flagged = export("--include-raw-stream-events", "--no-transcript").stdout
    events = artifacts(flagged)["rawStreamEvents"]
    assert [event["type"] for event in events] == ["system", "assistant", "assistant", "result"]
    evolver(tmp_path, "suite", "pipeline", "suite.yaml")
    assert artifacts((tmp_path / "envelope.json").read_text())["rawStreamEvents"] == events

    stored_report(tmp_path, [(case("a"), [session("a", ("Read", {}))])])
    assert "holds no raw events" in export("--include-raw-stream-events").stderr
    valid(json.loads(flagged), "eval-run-envelope")


def test_the_envelope_keeps_grades_crashes_and_unknown_costs_apart(tmp_path):
    report = varied_report(tmp_path)
    envelope = build_envelope(report, grade_suite(report, judge=kind_judge), None)
    assert envelope["summary"] == {
        "cellsTotal": 2,
        "cellsPassed": 1,
        "behavioralPass": False,
        "outcomePass": False,
    }
    kind, rude, crashed = envelope["cells"][0]["repetitions"]
    assert [run["outcomeGrades"]["summary"]["passed"] for run in (kind, rude)] == [1, 0]
    assert "externalScores" not in kind and rude["externalScores"][0]["metric"] == "costKnown"
    assert (crashed["failure"], crashed["error"]["message"]) == (1, "it fell over")


def test_the_grades_of_another_run_are_refused(tmp_path):
    grading = grade_suite(varied_report(tmp_path), judge=kind_judge)
    later = stored_report(tmp_path, [(case("a"), [session("other")])])
    with pytest.raises(InputError, match="another run"):
        build_envelope(later, grading, None)


@pytest.mark.parametrize(
    ("calls", "mode", "exact_ordered_any_precision_recall"),
    [
        ([A, B], "bare", [1, 1, 1, 1, 1]),
        ([A, B], "harness", [0, 0, 0, 0.5, 0.5]),
        ([B, A], "bare", [0, 0, 1, 1, 1]),
        ([A, C, B, B], "bare", [0, 1, 0, 0.5, 1]),
        ([("A", {"x": True, "y": [2]})], "bare", [0, 0, 0, 0, 0]),
        ([], "bare", [0, 0, 0, 0, 0]),
    ],
)
def test_reference_metrics(tmp_path, calls, mode, exact_ordered_any_precision_recall):
    written = case("a", reference_trajectory={"tool_name_mode": mode, "steps": STEPS})
    envelope = build_envelope(stored_report(tmp_path, [(written, [session("x", *calls)])]), None, None)
    found = envelope["cells"][0]["repetitions"][0]["harnessMetrics"]
    assert list(found.values()) == [*exact_ordered_any_precision_recall, 0]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    return folder, varied_report(folder).as_json()


@pytest.mark.slow
@given(st.data())
def test_fuzz_a_damaged_report_is_exported_or_refused(stored, data):
    folder, whole = stored[0], json.loads(json.dumps(stored[1]))
    holder, key = whole, data.draw(st.sampled_from(["cells", "cells", "cells", "startedAt"]))
    for _ in range(data.draw(st.integers(0, 8))):
        if isinstance(inner := holder[key], dict | list) and inner:
            holder, key = (
                inner,
                data.draw(st.sampled_from(list(inner) if isinstance(inner, dict) else range(len(inner)))),
            )
    holder[key] = data.draw(st.sampled_from([None, -1, 0, 99, float("nan"), "x", "\ud800", [], {}, True]))
    (folder / "damaged.json").write_text(json.dumps(whole))
    try:
        report = read_report(folder / "damaged.json")
    except InputError as error:
        assert "damaged.json" in error.message
    else:
        assert rendering.as_markdown(report, report)
        json.dumps(
            [rendering.as_json(report, report), project(build_envelope(report, None, None), "instances")]
        )


@pytest.mark.slow
@pytest.mark.parametrize("source", ["report.json", "grading.json"])
def test_a_pipeline_writes_no_envelope_over_what_it_is_made_from(tmp_path, source):
    graded = case("a", expectations=["apples"])
    report = stored_report(tmp_path, [(graded, [session("apples")])])
    grade_suite(report, judge=lambda *_: [{"passed": True, "evidence": ""}], output=tmp_path / "grading.json")
    write_suite(tmp_path, [graded], pipeline={"run": {}, "grade": {}, "envelope": {}})
    before = (tmp_path / source).read_text()

    done = evolver(
        tmp_path,
        "suite",
        "pipeline",
        "suite.yaml",
        "--steps",
        "envelope",
        "--envelope-output",
        source,
        code=2,
    )

    assert "is also an input" in done.stderr and (tmp_path / source).read_text() == before
