"""What `init` and its dry run say where a user has left out a flag."""

import json

import pytest

import evolver
from evolver.errors import InputError
from tests.support.files import write
from tests.support.project import task_lines

APP = "def run(text):\n    return text\n"


def dry_run(folder, files, **options):
    events = []
    write(folder, {"app.py": APP, **files})
    options = {"entry": "app.py:run", "tasks": folder / next(iter(files)), **options}
    preview = evolver.init(folder, dry_run=True, folder=folder, on_event=events.append, **options)
    return preview, "\n".join(event.message for event in events if event.kind == "warning")


INVOICES = {
    "invoices.csv": "file,total\n" + "".join(f"in/{n}.txt,{n * 7}\n" for n in range(40)),
    **{f"in/{n}.txt": f"Pay {n * 7}" for n in range(40)},
}


def test_a_column_of_file_names_is_suggested_as_such(tmp_path):
    with pytest.raises(InputError, match="--input-field file --file-field file --expected-field total"):
        dry_run(tmp_path, INVOICES, scorer="numeric")


def test_held_out_files_among_the_harness_are_refused(tmp_path):
    options = {"scorer": "numeric", "input_fields": ["file"], "expected_field": "total"}

    with pytest.raises(InputError, match="--file-field"):
        dry_run(tmp_path, INVOICES, **options)

    assert "With --file-field file" in dry_run(tmp_path, INVOICES, exclude=["in"], **options)[1]
    assert "name files" not in dry_run(tmp_path, INVOICES, file_fields=["file"], **options)[1]


def test_a_worked_solution_gives_its_boxed_number(tmp_path):
    row = {"question": "3 + 4?", "answer": r"Adding gives $\boxed{\frac{14}{2}}$ in all."}

    preview, _ = dry_run(tmp_path, {"math.jsonl": json.dumps(row)}, scorer="numeric")

    assert preview.example.expected == r"\frac{14}{2}"


def test_badly_rated_outputs_as_answers_are_a_warning(tmp_path):
    files = {"rated.csv": "question,response,stars\nOne?,right,5\nTwo?,wrong,1\n"}

    _, warnings = dry_run(tmp_path, files, scorer="exact", rating_field="stars", expected_field="response")

    assert "also those with a low stars" in warnings


def test_a_dry_run_counts_the_judge_for_rubrics_and_for_ratings(tmp_path):
    suite = "tests:\n- vars: {q: a}\n  assert: [{type: llm-rubric, value: Kind}]\n"
    suite += "- vars: {q: b}\n  assert: [{type: contains, value: b}]\n"
    rated = {"rated.csv": "question,response,stars\nOne?,right,5\nTwo?,wrong,1\n"}

    # Each graded task counts twice, since the check for noise may give another output.
    assert dry_run(tmp_path, {"suite.yaml": suite}, scorer="assertions")[0].judge_calls == 2
    assert dry_run(tmp_path, rated, scorer="judge", rubric="Kind", rating_field="stars")[0].judge_calls == 6


def test_a_dry_run_says_what_needs_no_run(tmp_path):
    files = {"tasks.csv": "input,expected\nOpen?,yes\nShut?,no\n"}

    assert "by chance" in dry_run(tmp_path, files, scorer="contains")[1]
    with pytest.raises(InputError, match="It gives no metrics"):
        dry_run(tmp_path, files, scorer="exact", guards=["safe>=baseline"])


def test_the_advice_on_a_format_is_given_once_and_can_be_followed(loop):
    (loop.folder / "tasks.jsonl").write_text(task_lines(40))
    (loop.folder / "harness.py").write_text("output = 'It is ' + ['even', 'odd'][n % 2]")
    evolver.init(loop.folder / "harness.py", scorer="exact", folder=loop.folder, on_event=loop.events.append)

    assert loop.said("note", "warning").count("evolver update --scorer choice") == 1
    assert "would give the baseline" not in loop.said("note")
    assert loop.update(scorer="choice").status.best.combined_score == 1


def test_a_models_labels_are_counted_until_they_are_confirmed(tmp_path):
    table = "input,expected,source\na,x,{}\nb,y,confirmed\n"

    for source, warns in (("model-labelled", True), ("confirmed", False)):
        _, warnings = dry_run(tmp_path, {"t.csv": table.format(source)}, scorer="exact")
        assert ("a model's labels for 1 of 2 tasks" in warnings) == warns


def test_a_script_with_flags_of_its_own_is_told_of_a_wrapper(tmp_path):
    script = "import argparse\nargparse.ArgumentParser().parse_args()\n"
    write(tmp_path, {"app.py": script, "t.csv": "input,expected\na,x\n"})

    with pytest.raises(InputError, match="Write a function of one input"):
        evolver.init(tmp_path / "app.py", folder=tmp_path, tasks=tmp_path / "t.csv", scorer="exact")
