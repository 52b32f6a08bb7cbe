"""`init` shows what it understood, with and without running the baseline."""

import json

import pytest
from click.testing import CliRunner

import evolver
from evolver.cli.init import init_command as command
from evolver.store.folder import Workspace

PARITY = '["even", "odd"][n % 2]'


def write(loop, code, count=12):
    (loop.folder / "harness.py").write_text(f"output = {code}")
    rows = [
        {"id": f"t{n}", "input": f"Parity of {n}", "expected": ["even", "odd"][n % 2], "code": f"c{n % 2}"}
        for n in range(count)
    ]
    (loop.folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))


def init(loop, **options):
    loop.events.clear()
    options = {"scorer": "exact", **options}
    result = evolver.init(
        loop.folder / "harness.py", folder=loop.folder, on_event=loop.events.append, **options
    )
    return result, "\n".join(event.message for event in loop.events)


def test_a_search_task_is_shown_with_its_answer_output_and_score(loop):
    write(loop, f"{PARITY}.upper()", 40)
    _, said = init(loop)
    task = Workspace(loop.root).tasks("search")[0]
    assert f'Search task {task.id}, as the harness gets it:\n  input    "{task.input}"' in said
    assert f'expected "{task.expected}"' in said and f'output   "{task.expected.upper()}"' in said
    assert "score    1.000" in said and "format" not in said and said.count("Parity of") == 1


@pytest.mark.parametrize(
    ("code", "flag"), [(f'"It is " + {PARITY} + "."', "--scorer"), ('f"c{n % 2}"', "--expected-field")]
)
def test_zero_scores_name_a_flag_that_mends_them(loop, code, flag):
    write(loop, code)
    _, said = init(loop)
    assert "scores 0 on 12 of 12 search tasks. That is usually a matter of format" in said
    value = said.partition(f"With {flag} ")[2].partition(",")[0]
    status, _ = init(loop, force=True, **{flag[2:].replace("-", "_"): value})
    assert status.best.combined_score == 1


def test_a_suggested_field_gets_its_full_score_where_some_answers_are_zero(loop):
    write(loop, "n % 2")
    loop.edit_tasks(lambda rows: [row.update(odd=int(row["expected"] == "odd")) for row in rows])
    _, said = init(loop)
    assert "With --expected-field odd, the same outputs score 1.000" in said


def test_a_field_is_suggested_for_outputs_that_think_first(loop):
    write(loop, 'f"<think>Let me see.</think>{n % 2}"')
    loop.edit_tasks(lambda rows: [row.update(odd=str(int(row["expected"] == "odd"))) for row in rows])
    _, said = init(loop)
    assert "With --expected-field odd, the same outputs score 1.000" in said


def test_zero_scores_that_no_flag_mends_promise_no_score(loop):
    write(loop, '"unsure"')
    _, said = init(loop)
    assert "a matter of format" in said and "the same outputs score" not in said


def test_a_dry_run_writes_nothing_and_foretells_the_real_one(loop):
    write(loop, PARITY, 80)
    before = set(loop.folder.rglob("*"))
    preview, _ = init(loop, dry_run=True, sample=40, repeats=2)
    assert (set(loop.folder.rglob("*")), loop.runs) == (before, [])
    status, said = init(loop, sample=40, repeats=2)
    assert preview.splits == status.splits == {"search": 24, "validation": 0, "test": 16}
    assert preview.task_runs == len(loop.runs) and f"Search task {preview.example.id}," in said
    assert "what --force would do" in init(loop, dry_run=True)[1]


def test_the_command_prints_a_dry_run_as_text_or_json(loop, monkeypatch):
    write(loop, PARITY)
    monkeypatch.chdir(loop.folder)
    words = ["--harness", "harness.py", "--scorer", "exact", "--dry-run"]
    text = CliRunner().invoke(command, words).stdout
    assert '"Parity of 0"' in text and "would take 12 task runs, and up to 12 more" in text
    assert json.loads(CliRunner().invoke(command, [*words, "--json"]).stdout)["example"]["expected"] == "even"
