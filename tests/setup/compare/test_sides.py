"""What each side of a comparison gets: its own of what git holds, and the same of all else."""

import os
import random
import subprocess
import sys

import pytest

import evolver
from tests.setup.compare.test_compare import SETTINGS, change, commit
from tests.support.files import commit_all, git, write
from tests.support.in_process import harness
from tests.support.project import task_lines

NAMES = ("a.json", "b.txt", "data/c.json", "data/deep/d.json", "kb/e.json", "lib/f.json", "lib/g.txt")
IGNORES = ("*.json", "*.txt", "data/", "deep", "/kb", "!c.json", "link*", "lib/*", "data/*")
SEES_ALL = """\
names = {names!r}, "data/", "kb/"
output = [(name, (job.program.folder / name).read_text()) for name in job.program.files]
"""
APP = """\
import json, os

def run(text):
    n = int(text.split()[-1])
    return ["even", "odd"][n % 2] if {right} else "unsure"
"""


def add_submodule(folder, source, name):
    git(folder, "-c", "protocol.file.allow=always", "submodule", "add", "-q", "-f", str(source), name)


def start(folder, files, settings=SETTINGS, tasks=12):
    return commit_all(write(folder, {"tasks.jsonl": task_lines(tasks), "evolver.toml": settings, **files}))


def start_app(folder, right, files, settings=""):
    """Commits a harness that runs as a real process."""
    settings = f'harness = "app"\nentry = "main.py:run"\nscorer = "exact"\nsplit = "none"\n{settings}'
    return start(folder, {"app/main.py": APP.format(right=right), **files}, settings)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_a_clean_tree_is_the_same_as_its_own_commit(loop, tmp_path_factory, seed):
    dice, folder = random.Random(seed), loop.folder
    links = ("link1.json", "data/link2.json", "link3")
    inner = ("sub/h.json", "sub/i.txt")
    write(folder, {name: name for name in NAMES})
    write(folder, {"harness.py": SEES_ALL.format(names=(*NAMES, *links, *inner, "link3/c.json"))})
    write(folder, {".gitignore": "\n".join(dice.sample(IGNORES, dice.randint(1, 4)))})
    outside = write(tmp_path_factory.mktemp("outside"), {"h.json": "h", ".gitignore": "*.txt"})
    for link in dice.sample(links, dice.randint(0, 3)):
        target = dice.choice([*(folder / name for name in (*NAMES, *inner, "data")), outside / "h.json"])
        (folder / link).symlink_to(dice.choice([target, os.path.relpath(target, (folder / link).parent)]))
    place = dice.choice(['"."\nentry = "harness.py"', '"harness.py"', '"harness.py"\ninclude = ["*"]'])
    read = dice.choice(["", 'read = ["kb"]\n', 'read = ["data", "lib"]\n'])
    start(folder, {}, SETTINGS.replace('"harness.py"', place) + read, tasks=2)
    if dice.random() < 0.6:
        add_submodule(folder, commit_all(outside), "sub")
        write(folder, {"sub/i.txt": "i"})
    git(folder, "add", "-f", *dice.sample(NAMES, dice.randint(1, 3)))
    git(folder, "commit", "-qm", "More", "--allow-empty")
    assert not git(folder, "status", "--porcelain")

    found = loop.compare("HEAD")

    assert (found.verdict, found.failures, found.caveats) == ("same", 0, ())


@pytest.mark.parametrize("sides", [("HEAD~1",), ("HEAD~1", "HEAD")])
def test_a_committed_file_counts_though_a_rule_ignores_it(loop, sides):
    code = harness("(job.program.folder / 'data/mode').read_text() == 'good'")
    settings = SETTINGS.replace('"harness.py"', '"."')
    start(loop.folder, {"harness.py": code, ".gitignore": "data/", "data/mode": "good"}, settings)
    for mode in ("good", "bad"):
        write(loop.folder, {"data/mode": mode})
        git(loop.folder, "add", "-f", "data/mode")
        git(loop.folder, "commit", "-qm", mode)

    found = loop.compare(*sides)

    assert (found.verdict, found.base_score, found.score) == ("worse", 1, 0)


def test_the_base_gets_ignored_data_that_only_its_code_names(loop):
    code = harness("(job.program.folder / 'data/mode').read_text() == 'good'")
    start(loop.folder, {"harness.py": code, ".gitignore": "data/", "data/mode": "good"})
    change(loop, "False")

    found = loop.compare("main")

    assert (found.verdict, found.base_score) == ("worse", 1)


@pytest.mark.parametrize("sides", [("HEAD~1",), ("HEAD~1", "HEAD")])
@pytest.mark.parametrize("named", ["'local/mode'", "'local' / 'mode'"])
def test_a_change_is_not_the_same_where_both_sides_lack_ignored_data(loop, sides, named):
    code = harness(f"(job.program.folder / {named}).exists() or 'run.log' == {{'out': 1}}")
    settings = SETTINGS.replace('"harness.py"', '"."')
    ignored = {".gitignore": "local/\n*.log\nout", "local/mode": "", "run.log": "", "out/a": ""}
    start(loop.folder, {"harness.py": code, **ignored}, settings)
    commit(loop.folder, {"harness.py": harness("False")})

    found = loop.compare(*sides)

    assert found.verdict == "unclear" and "without local, which the code names" in found.statement
    assert loop.compare(*sides, exclude=["local"]).verdict == "same"
    assert "ran without" not in loop.compare(*sides, read=[loop.folder / "local"]).statement
    assert loop.compare("HEAD~1", "HEAD~1").verdict == "same"


def test_a_file_that_was_never_added_is_named_as_a_part_of_the_change(loop):
    start(loop.folder, {"harness.py": harness("(job.program.folder / 'mode.txt').exists()")})
    write(loop.folder, {"mode.txt": ""})

    assert "Git does not hold mode.txt" in loop.compare("main").caveats[0]


def test_each_side_has_its_own_commit_of_a_submodule_or_the_verdict_says_so(loop, tmp_path_factory):
    code = harness("'sub/mode' in job.program.files and (job.program.folder / 'sub/mode').read_text()")
    start(loop.folder, {"harness.py": code})
    add_submodule(loop.folder, commit_all(write(tmp_path_factory.mktemp("lib"), {"mode": "on"})), "sub")
    commit(loop.folder, {})
    commit(loop.folder / "sub", {"mode": ""})
    commit(loop.folder, {})

    assert loop.compare("HEAD~1").verdict == loop.compare("HEAD~1", "HEAD").verdict == "worse"

    git(loop.folder, "submodule", "deinit", "-f", "sub")
    found = loop.compare("HEAD~1")
    assert found.verdict == "unclear" and "without the submodule sub" in found.statement
    assert loop.compare("HEAD").verdict == "same"


@pytest.mark.slow
@pytest.mark.parametrize(("read", "opened"), [("kb", "kb"), ("app/kb", "kb")])
def test_each_side_reads_its_own_read_path_with_the_ignored_files_and_no_answers(tmp_path, read, opened):
    right = f"open('{opened}/mode').read() == open('{opened}/wanted').read() and len(os.listdir('kb')) == 2"
    files = {f"{read}/mode": "good", f"{read}/wanted": "good", ".gitignore": "wanted"}
    settings = f'read = ["{read}"]\nexclude = ["kb"]\ntasks = "{read}/t.jsonl"\n'
    start_app(tmp_path, right, files | {f"{read}/t.jsonl": task_lines(12)}, settings)
    commit(tmp_path, {f"{read}/mode": "bad"})

    found = evolver.compare("HEAD~1", folder=tmp_path)

    assert (found.verdict, found.base_score, found.score, found.failures) == ("worse", 1, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [("MODE=good", "MODE=bad"), ("OTHER=1", "MODE=bad")])
def test_each_side_gets_its_own_committed_variables(tmp_path, before, after):
    files = {".env": before, "app/.env.local": "SHARED=1", ".gitignore": ".env.local"}
    start_app(tmp_path, "os.environ['SHARED'] and os.getenv('MODE', 'good') == 'good'", files)
    commit(tmp_path, {".env": after})

    found = evolver.compare("HEAD~1", folder=tmp_path)

    assert (found.verdict, found.base_score, found.score, found.failures) == ("worse", 1, 0, 0)


@pytest.mark.parametrize(
    ("name", "before", "after", "verdict"),
    [
        ("requirements.txt", "lib==1.0", "lib==2.0", "unclear"),
        ("requirements.txt", "a\nb", "# sorted\nb\na", "same"),
        ("pyproject.toml", "project.dependencies = ['a<2']", "project.dependencies = ['a']", "unclear"),
        ("pyproject.toml", "project.version = '1'", "project.version = '2'", "same"),
        ("package.json", '{"dependencies": {"a": "1"}}', '{"dependencies": {"a": "2"}}', "unclear"),
        (".env", "DATABASE=sqlite:///a", "DATABASE=sqlite:///b", "unclear"),
    ],
)
def test_a_change_that_cannot_be_run_is_unclear_and_named(loop, name, before, after, verdict):
    start(loop.folder, {"harness.py": harness(), name: before})
    write(loop.folder, {name: after})

    found = loop.compare("main")

    assert (found.verdict, name in found.statement) == (verdict, verdict == "unclear")


@pytest.mark.parametrize(("before", "verdict"), [("", "worse"), ("import not_installed", "unclear")])
def test_a_loss_stands_beside_other_packages_unless_one_is_missing(loop, before, verdict):
    start(loop.folder, {"harness.py": harness("True")})
    change(loop, "False", before)
    commit(loop.folder, {"requirements.txt": "not-installed"})

    found = loop.compare("HEAD~1")

    assert found.verdict == verdict
    assert "requirements.txt" in found.statement + found.caveats[0]


def test_a_read_path_that_the_code_names_in_full_is_unclear_once_it_differs(loop):
    code = harness(f"open({str(loop.folder / 'kb/mode')!r}).close() is None")
    start(loop.folder, {"harness.py": code, "kb/mode": "good"}, SETTINGS + 'read = ["kb"]\nexclude = ["kb"]')
    write(loop.folder, {"kb/mode": "bad"})

    found = loop.compare("main")

    assert found.verdict == "unclear" and "working folder's kb" in found.statement


@pytest.mark.slow
def test_a_change_to_a_package_that_is_installed_from_the_checkout_is_unclear(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    write(packages, {"rules.pth": str(tmp_path / "repo/libs")})
    files = {
        "libs/rules/__init__.py": "OK = True",
        "app/main.py": "import rules\n" + APP.format(right="rules.OK"),
    }
    folder = start_app(tmp_path / "repo", "", files, f'command = "{tmp_path}/venv/bin/python"')
    write(folder, {"libs/rules/__init__.py": "OK = False"})

    found = evolver.compare("main", folder=folder)

    assert found.verdict == "unclear" and "libs/rules" in found.statement


@pytest.mark.slow
def test_a_failed_check_is_worse_whatever_the_score(loop):
    start(loop.folder, {"harness.py": harness()}, SETTINGS + '[check]\nplain = "! grep -q eval harness.py"')
    change(loop, "True")
    assert loop.compare("main").verdict == "better"

    change(loop, "eval('True')")
    found = loop.compare("main")

    assert (found.verdict, found.score) == ("worse", 1)
    assert "fails the check plain" in found.statement


def test_a_side_that_is_run_a_second_time_keeps_its_own_variables(loop):
    code = harness("job.env.get('MODE', 'good') == 'good'", "hosts = ('localhost:8000',)")
    start(loop.folder, {"harness.py": code, ".env": "MODE=bad"})
    write(loop.folder, {".env": "MODE=good"})

    found = loop.compare("main")

    assert sum(side == "baseline" for side, _ in loop.runs) > 12
    assert found.verdict == "better"
    assert not any("on a second try" in caveat for caveat in found.caveats)


@pytest.mark.parametrize("right", ["", "not "])
def test_a_sparse_checkout_is_the_same_as_its_commit_and_unclear_on_what_it_lacks(loop, right):
    code = harness(right + "(job.program.folder / 'data/mode').exists()")
    start(loop.folder, {"harness.py": code, "data/mode": "old"}, SETTINGS.replace('"harness.py"', '"."'))
    commit(loop.folder, {"data/mode": "new"})
    git(loop.folder, "sparse-checkout", "set", "--cone", "docs")
    assert not (loop.folder / "data").exists()

    assert loop.compare("HEAD").verdict == "same"
    found = loop.compare("HEAD~1")
    assert found.verdict == "unclear" and "sparse checkout lacks data/mode" in found.statement
    assert loop.compare("HEAD~1", "HEAD").verdict == "same"


@pytest.mark.slow
def test_the_entry_alone_names_the_harness(tmp_path):
    settings = 'entry = "main.py:run"\nscorer = "exact"\nsplit = "none"\n'
    start(tmp_path, {"main.py": APP.format(right=True)}, settings)
    commit(tmp_path, {"main.py": APP.format(right=False)})

    found = evolver.compare("HEAD~1", folder=tmp_path)

    assert (found.verdict, found.base_score, found.score) == ("worse", 1, 0)
