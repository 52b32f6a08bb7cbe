"""A long run leaks no memory, descriptors, processes or temporary files."""

import json
import os

import psutil
import pytest

from tests.support.confinement import alive, needs_linux, wait_until
from tests.support.project import Project
from tests.support.tally import Tally

pytestmark = needs_linux


def measure(process, temp):
    return {
        "memory_mb": process.memory_info().rss >> 20,
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "processes": len(process.children(recursive=True)),
        "temporary": sum(len(folders) + len(files) for _, folders, files in os.walk(temp)),
    }


def assert_no_leak(folder, versions):
    """Measures while the proposer waits, when nothing else is going on."""
    project, temp = Project.write(folder / "project", tasks=4), folder / "temp"
    temp.mkdir()
    marks, samples, pids = (versions // 5, versions), [], set()
    project.init()
    with Tally() as early, Tally() as late:
        flags = project.proposer(f"""
            harness(f"n < {{number % 5}}", f"# {{version}}")
            if number == {marks[0]}: {early.call("version")}
            if number == {marks[1]}: {late.call("version")}
        """)
        arguments = [f"--iterations={versions}", "--stagnation=0", "--jobs=2", "--progress=quiet", *flags]
        for tally in (early, late):
            tally.hold_from(1)
        with project.start("evolve", *arguments, env={"TMPDIR": str(temp)}) as run:
            for tally in (early, late):
                wait_until(lambda: tally.seen or run.poll() is not None, "the proposer waits", timeout=3000)  # noqa: B023
                samples.append(measure(psutil.Process(run.pid), temp))
                pids |= {child.pid for child in psutil.Process(run.pid).children(recursive=True)}
                tally.release()
            _, err = run.communicate()
    assert (run.returncode, len(project.verdicts)) == (0, versions), err
    print(json.dumps(dict(zip(marks, samples, strict=True))))
    first, last = samples
    assert last["memory_mb"] - first["memory_mb"] <= 20  # the history itself grows
    for name in ("descriptors", "threads", "processes", "temporary"):
        assert last[name] - first[name] <= 12, name  # less than one a version, even in the short form
    wait_until(lambda: not any(map(alive, pids)), "its processes have ended")
    assert [path for path in temp.rglob("*") if path.parent != temp or path.is_file()] == []


@pytest.mark.slow
def test_a_run_of_25_versions_leaks_nothing(tmp_path):
    assert_no_leak(tmp_path, 25)


@pytest.mark.soak
def test_a_run_of_500_versions_leaks_nothing(tmp_path):
    assert_no_leak(tmp_path, 500)
