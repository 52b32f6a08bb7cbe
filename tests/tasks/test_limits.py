"""Each limit on task files, passed by ten times, under a cap on memory and CPU time."""

import subprocess
import sys
import zipfile

import pytest

from evolver.tasks.limits import MAX_DEPTH, MAX_FILE_BYTES, MAX_TASK_BYTES, MAX_TASKS
from evolver.tasks.reader import read_tasks

pytestmark = pytest.mark.slow

CAPPED = """
import pathlib, resource, sys
from evolver.errors import InputError
from evolver.tasks.reader import read_tasks
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
try:
    read_tasks(pathlib.Path(sys.argv[1]), need_expected=True)
except InputError as error:
    print(error)
"""
ROW = '{"input": "q", "expected": "a"}'


def refusal(path, text=None):
    if text is not None:
        path.write_text(text)
    try:
        return subprocess.check_output([sys.executable, "-c", CAPPED, path], text=True)
    finally:
        path.unlink()


@pytest.mark.parametrize(
    ("name", "start", "row", "end"),
    [
        ("t.csv", "input,expected\n", "q,a\n", ""),
        ("t.jsonl", "", ROW + "\n", ""),
        ("t.json", "[", ROW + ",", ROW + "]"),
        ("wrapped.json", '{"tasks": [', ROW + ",", ROW + "]}"),
        ("t.yaml", "tasks:\n", "- {input: q, expected: a}\n", ""),
    ],
)
def test_limit_on_the_number_of_tasks(tmp_path, name, start, row, end):
    assert "more than 100,000 tasks" in refusal(tmp_path / name, start + row * 10 * MAX_TASKS + end)


@pytest.mark.parametrize(
    ("name", "form"), [("t.csv", "input,expected\nq,a\n"), ("t.jsonl", ROW), ("t.yaml", "- " + ROW)]
)
def test_limit_on_the_size_of_a_task(tmp_path, name, form):
    assert "larger than 10 MB" in refusal(tmp_path / name, form.replace("q", "q" * 10 * MAX_TASK_BYTES))


@pytest.mark.parametrize("name", ["t.json", "t.yaml"])
@pytest.mark.parametrize("depth", [MAX_DEPTH, 10 * MAX_DEPTH, 100_000])
def test_limit_on_nesting(tmp_path, name, depth):
    assert "more than 100 deep" in refusal(
        tmp_path / name, ROW.replace('"q"', "[" * depth + "1" + "]" * depth)
    )


def test_limit_on_alias_expansion(tmp_path):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, 12)]
    text = "\n".join(["l0: &l0 [ha]", *levels, "input: *l11", "expected: a"])
    assert "aliases expand too far" in refusal(tmp_path / "t.yaml", text)


def test_limit_on_zip_expansion(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 10 * MAX_TASK_BYTES)
    assert "unpacks to 100 MB" in refusal(tmp_path / "t.xlsx")


def test_limit_on_the_size_of_a_file(tmp_path):
    with open(tmp_path / "t.csv", "wb") as sparse:
        sparse.truncate(10 * MAX_FILE_BYTES)
    assert "larger than 500 MB" in refusal(tmp_path / "t.csv")


def test_tasks_just_within_the_limits_are_read(tmp_path):
    deep = ROW.replace('"q"', "[" * (MAX_DEPTH - 1) + "1" + "]" * (MAX_DEPTH - 1))
    large = ROW.replace("q", "q" * (MAX_TASK_BYTES - 100))
    (tmp_path / "t.jsonl").write_text("\n".join([deep, large, *[ROW] * (MAX_TASKS - 2)]))
    tasks = read_tasks(tmp_path / "t.jsonl", need_expected=True).tasks
    assert len(tasks) == MAX_TASKS
    assert type(tasks[0]).model_validate_json(tasks[0].model_dump_json()) == tasks[0]
