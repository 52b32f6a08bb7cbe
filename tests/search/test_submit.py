"""What `submit` takes from the user's files, and what it leaves alone."""

import shutil

import pytest

from tests.support.project import Project, harness, task_lines

pytestmark = pytest.mark.slow


def test_a_copy_of_the_project_does_not_bring_the_tasks_along(tmp_path):
    project = Project.write(tmp_path / "project", tasks=30).init()
    copy = shutil.copytree(project.folder, tmp_path / "copy")
    (copy / "harness.py").write_text(harness("True"))
    (copy / "more.jsonl").write_text(task_lines(31))
    assert "held-out tasks are in more.jsonl" in project.run("submit", copy, code=2).stderr
    assert not (project.root / "harnesses/v001").exists()
    (copy / "more.jsonl").unlink()
    project.run("submit", copy)
    stored = {path.name for path in (project.root / "harnesses/v001").iterdir()}
    assert stored == {"harness.py", "proposal.md", "scores.json", "traces"}
    assert "is no version's folder" in project.run("submit", project.root, code=2).stderr


def test_a_file_takes_the_mode_of_the_entry_that_it_replaces(tmp_path):
    project = Project.write(tmp_path)
    (tmp_path / "harness.py").chmod(0o755)
    row = project.init().submit("n % 10 < 5")
    assert (row["reason"], row["task_runs"]) == ("it changes nothing in baseline", 0)


def test_a_folder_that_was_put_among_the_versions_is_never_written_over(tmp_path):
    project = Project.write(tmp_path).init()
    by_hand = project.root / "harnesses/v001/harness.py"
    by_hand.parent.mkdir()
    by_hand.write_text(harness("True"))
    assert project.submit("n < 7")["version"] == "v002"
    assert project.json("submit", by_hand.parent)["combined_score"] == 1.0
