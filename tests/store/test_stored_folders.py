"""A folder that any release wrote opens whole, and goes on evolving."""

import json
import shutil
from pathlib import Path

import pytest

from evolver.store.opening import open_workspace
from tests.support.project import Project, task_lines

pytestmark = pytest.mark.slow
FIXTURES = Path(__file__).parents[1] / "fixtures"


def without_new_fields(now, stored):
    if isinstance(now, dict) and isinstance(stored, dict):
        return {name: without_new_fields(now[name], value) for name, value in stored.items()}
    if isinstance(now, list) and isinstance(stored, list):
        return [without_new_fields(*pair) for pair in zip(now, stored, strict=True)]
    return now


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def old(tmp_path):
    return Project(shutil.copytree(FIXTURES / "project-0.1", tmp_path / "old"))


def test_a_0_1_folder_opens_whole(old):
    before = contents(old.root)
    open_workspace(old.folder)
    status = old.json("status")
    assert [
        (row["version"], row["combined_score"], row["verdict"], row["regression"])
        for row in status["history"]
    ] == [
        ("baseline", 0.4, "baseline", False),
        ("v001", 0.8, "promoted", False),
        ("v002", 0.2, "not_better", True),
    ]
    assert (status["iterations"], status["best"]["version"], status["worst"]["version"]) == (
        2,
        "v001",
        "v002",
    )
    assert status["splits"] == {"search": 5, "validation": 0, "test": 0}
    after = contents(old.root)
    assert all(data in (after[name], after.get("private/0.1" / name)) for name, data in before.items())
    assert "add their keywords" in (old.root / "PROPOSER_HISTORY.md").read_text()
    assert [(trace["task"], trace["output"]) for trace in old.json("traces", "--failed")] == [
        ("t4", "general")
    ]
    assert "parcel" in old.run("diff").stdout
    old.run("verify")
    old.run("report")


def test_roi_and_a_forecast_leave_a_0_1_folder_as_it_is(old):
    before = contents(old.root)
    old.run("roi")
    old.run("evolve", "--dry-run", "--proposer-command=true")
    assert contents(old.root) == before


def test_a_0_1_folder_goes_on_evolving(old):
    task = json.loads((old.root / "eval/tasks/ticket_4.json").read_text())
    flags = old.proposer(f"""
        config = json.load(open("config.json"))
        config["keywords"][{max(task["input"].lower().split(), key=len)!r}] = {task["expected"]!r}
        json.dump(config, open("config.json", "w"))
    """)
    status = old.json("evolve", "--iterations=1", *flags)
    row = status["history"][3]
    assert (row["version"], row["parent"], row["iteration"], row["combined_score"]) == (
        "v003",
        "v001",
        3,
        1.0,
    )
    assert (status["best"]["version"], status["certificate"]["proven"]) == ("v003", False)

    (old.folder / "edited.py").write_text((old.root / "baseline/harness.py").read_text() + "# the same\n")
    row = old.json("submit", "edited.py", "--parent", "baseline")
    assert (row["combined_score"], row["delta"]["mean"]) == (0.4, 0.0)
    old.run("verify")


def test_an_interrupted_migration_starts_again(old):
    open_workspace(old.folder)
    whole = old.json("status")["history"]
    shutil.copy(FIXTURES / "project-0.1/.harness-evolver/config.json", old.root)
    (old.root / "private/records/v002.json").unlink()
    assert old.json("status")["history"] == whole


def stored_project(name, tmp_path):
    """A release wrote it. Never write it again."""
    project = Project(shutil.copytree(FIXTURES / name, tmp_path / "project"))
    (project.folder / "harness-evolver").rename(project.root)
    (project.root / "gitignore").rename(project.root / ".gitignore")
    return project


@pytest.mark.parametrize("name", ["project-format-1", "project-1.1"])
def test_what_only_reads_leaves_a_folder_as_it_is(name, tmp_path):
    project = stored_project(name, tmp_path)
    before = contents(project.root)
    for command in ("status", "traces", "diff", "verify", "roi", "apply --dry-run", "update --dry-run"):
        project.run(*command.split())
    project.run("evolve", "--dry-run", "--proposer-command=true")
    project.run("apply", "--undo", "--dry-run", code=0 if name == "project-1.1" else 2)
    assert contents(project.root) == before


@pytest.fixture
def first_format(tmp_path):
    """Written by evolver 1.0.0, and stopped in the middle of v004."""
    return stored_project("project-format-1", tmp_path)


def test_a_format_1_folder_opens_whole_and_goes_on(first_format):
    project = first_format
    stored = project.summary["history"]
    status = project.json("status")
    assert without_new_fields(status["history"], stored) == stored
    assert [row["verdict"] for row in stored] == ["baseline", "promoted", "not_better", "invalid"]
    assert (status["pending"], status["iterations_left"], status["warnings"]) == (["v004"], 1, [])
    assert (status["certificate"]["version"], status["certificate"]["look"]) == ("v001", 1)
    assert project.json("traces", "v001", "--flipped", "baseline")
    project.run("verify")
    project.run("report", "--reveal")

    status = project.json("evolve")
    assert (status["best"], status["certificate"]["look"]) == ({"version": "v004", "combined_score": 1.0}, 2)
    project.run("apply")
    assert "if True else" in (project.folder / "harness.py").read_text()


def test_a_format_1_folder_takes_an_update(first_format):
    project, tasks = first_format, first_format.folder / "tasks.jsonl"
    before = contents(project.root)
    tasks.write_text(task_lines(len(tasks.read_text().splitlines()) + 10))
    assert project.json("update", "--dry-run")["tasks"]["added"] == 10
    assert contents(project.root) == before

    status = project.json("update")["status"]

    assert project.verdicts == ["promoted", "not_better", "invalid"]
    assert (status["pending"], status["certificate"]["outdated"]) == (["v004"], True)
    assert project.json("certify", code=None)["look"] == 2
    assert project.json("evolve")["best"] == {"version": "v004", "combined_score": 1.0}
    project.run("verify")


def test_a_0_1_folder_takes_an_update_once_it_is_told_where_the_files_are(old):
    own = shutil.copytree(old.root / "baseline", old.folder / "app")
    shutil.copytree(old.root / "eval", old.folder / "scoring")
    new = {"id": "t6", "input": "Where is my parcel?", "expected": "shipping"}
    (old.folder / "scoring/tasks/ticket_6.json").write_text(json.dumps(new))
    assert "--harness FILE --eval FILE --tasks PATH" in old.run("update", code=2).stderr

    updated = old.json("update", "--harness", own, "--eval", "scoring/eval.py", "--tasks", "scoring/tasks")

    assert (updated["tasks"]["added"], updated["harness_changed"]) == (1, False)
    assert [row["task_runs"] for row in old.summary["history"][:2]] == [6, 6]
    assert old.summary["best"] == {"version": "v001", "combined_score": pytest.approx(5 / 6)}
    old.run("verify")
    assert old.json("apply")["files"] == {"app/config.json": "changed"}


def test_a_1_1_folder_with_an_update_two_looks_and_an_apply_opens_whole_and_goes_on(tmp_path):
    project = stored_project("project-1.1", tmp_path)
    stored = project.summary["history"]
    status = project.json("status")
    assert without_new_fields(status["history"], stored) == stored
    assert [row["version"] for row in stored] == ["baseline-1", "v001", "baseline", "v002"]
    certificate = status["certificate"]
    assert (certificate["version"], certificate["look"], certificate["proven"]) == ("v002", 2, True)
    project.run("verify")
    project.run("report", "--reveal")

    project.run("apply", "--undo")
    assert "n % 10 < 1" in (project.folder / "harness.py").read_text()
    (project.folder / "tasks.jsonl").write_text(task_lines(50))
    assert project.json("update")["tasks"]["added"] == 10
    assert project.json("certify")["look"] == 3
    project.run("verify")


def test_a_2_0_folder_with_drafts_and_half_a_review_opens_whole_and_goes_on(tmp_path):
    project = stored_project("project-2.0", tmp_path)
    stored = project.summary["history"]
    status = project.json("status")
    assert without_new_fields(status["history"], stored) == stored
    assert [row["parent"] for row in stored] == [None, "baseline", "baseline", "v002"]
    assert status["splits"] == {"search": 12, "validation": 0, "test": 4}

    sheet = project.folder / "pairs.jsonl"
    pairs = map(json.loads, sheet.read_text().splitlines())
    filled = (pair | {"better": "b" if pair["a"] == "unsure" else "a"} for pair in pairs)
    sheet.write_text("\n".join(map(json.dumps, filled)))
    project.run("review", "--import", sheet)

    certificate = project.json("status")["certificate"]
    assert (certificate["version"], certificate["look"], certificate["proven"]) == ("v003", 1, True)
    project.run("verify")
    project.run("apply")
    assert "n % 10 < 9" in (project.folder / "harness.py").read_text()


def test_a_2_0_folder_with_an_environment_opens_whole_and_goes_on(tmp_path):
    project = stored_project("project-2.0-environment", tmp_path)
    stored = project.summary["history"]
    assert without_new_fields(project.json("status")["history"], stored) == stored
    assert "How much?" in project.run("traces", "v001", "--task", "t0").stdout

    with open(project.folder / "tasks.jsonl", "a") as tasks:
        tasks.write(json.dumps({"id": "t4", "input": "case 5", "brief": "9004"}) + "\n")
    history = project.json("update")["status"]["history"]
    assert [(row["combined_score"], row["task_runs"]) for row in history] == [(0.4, 5), (1.0, 5)]
    project.run("verify")
