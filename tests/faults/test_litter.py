"""What a killed command leaves is removed by the next, and a live command's files are not."""

import pytest

from tests.support.confinement import wait_until
from tests.support.files import git, write
from tests.support.project import Project

FLAGS = ("--harness", "harness.py", "--eval", "eval.py")


@pytest.mark.slow
def test_a_killed_compares_copy_goes_with_the_next_run_and_a_live_ones_stays(tmp_path):
    temp = tmp_path / "temp"
    temp.mkdir()
    env = {"TMPDIR": str(temp)}
    project = Project.write(tmp_path / "repo", 2, "True", "import time; time.sleep(int(os.getenv('NAP', 0)))")
    git(project.folder, "init", "-qb", "main")
    git(project.folder, "add", ".")
    git(project.folder, "-c", "user.name=Ada", "-c", "user.email=ada@example.com", "commit", "-qm", "One")

    def copies():
        return list(temp.glob("*/*/base/tasks.jsonl"))

    with project.start("compare", "main", *FLAGS, env=env | {"NAP": "600"}) as slow:
        try:
            wait_until(copies, "the copy of the base")
            project.run("compare", "main", *FLAGS, env=env)
            assert len(copies()) == 1
        finally:
            slow.kill()
    assert copies()
    project.run("init", *FLAGS, env=env)
    assert not list(temp.rglob("tasks.jsonl"))


def test_a_killed_try_and_an_update_that_was_given_up_go_with_the_next_verdict(loop):
    loop.init()
    litter = ["private/tries/v007/0/harness.py", "tries/v007/t1/output.json", "private/update/stamp"]
    write(loop.root, dict.fromkeys([*litter, "tries/latest/t1/output.json"], "left"))

    loop.submit("True")

    assert not any((loop.root / name).exists() for name in litter)
    assert (loop.root / "tries/latest/t1/output.json").exists()
