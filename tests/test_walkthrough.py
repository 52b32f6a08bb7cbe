"""Runs the commands of docs/walkthrough.md as they are written."""

import csv
import json
import os
import re
import subprocess

import pytest

from tests.support.files import git, write
from tests.support.needs import ROOT, shared

PAGE = (ROOT / "docs/walkthrough.md").read_text()


def walk_through(folder, data):
    script = "".join(re.findall(r"(?s)```bash\n(.*?)```", PAGE))
    write(folder, {".gitconfig": "[user]\nname = Ada\nemail = ada@example.com\n"})
    env = {**os.environ, "HOME": str(folder), "EVOLVER": str(ROOT), "BANKING77": str(data)}
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.slow
def test_four_commands_lead_from_a_repository_and_a_csv_to_a_branch(tmp_path):
    data = shared("data/banking77")
    (tmp_path / "train.csv").symlink_to(data / "train.csv")
    with open(data / "test.csv", newline="") as whole, open(tmp_path / "test.csv", "w", newline="") as part:
        csv.writer(part).writerows(list(csv.reader(whole))[::30])

    walk_through(tmp_path, tmp_path)

    project = tmp_path / "router"
    best = json.loads((project / ".harness-evolver/summary.json").read_text())["best"]["version"]
    evolved = (project / ".harness-evolver/harnesses" / best / "config.json").read_text()
    assert git(project, "show", "better-routing:config.json") == evolved
    assert git(project, "diff", "--name-only", "main", "better-routing") == "config.json\n"
    assert "Certificate:" in git(project, "log", "-1", "better-routing")
    assert git(project, "status", "--porcelain", "--branch") == "## main\n"
    assert all(best in (project / name).read_text() for name in ("evolver-report.html", "pr.md"))


@pytest.mark.soak
@pytest.mark.timeout(3600)
def test_all_the_tickets_give_the_certificate_that_the_page_shows(tmp_path):
    output = walk_through(tmp_path, shared("data/banking77"))
    assert re.search(r"Proven: .*\n.*", PAGE)[0] in output
