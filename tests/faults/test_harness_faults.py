"""What a harness can do wrong, through the real command."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support import needs, old_kernel
from tests.support.cli import EVOLVER, evolver, evolver_json, start
from tests.support.confinement import alive, needs_landlock, needs_linux, wait_until
from tests.support.harnesses import harness, write_files

pytestmark = pytest.mark.slow

INIT = ("init", "--tasks", "tasks.jsonl", "--split", "none")
SCORER = """
    import json, pathlib, sys
    results, tasks, scores = map(pathlib.Path, sys.argv[2::2])
    marks = {}
    for file in results.iterdir():
        task, result = (json.loads((folder / file.name).read_text()) for folder in (tasks, results))
        marks[task["id"]] = {"score": float(result["output"] == task["expected"])}
    total = sum(mark["score"] for mark in marks.values()) / len(list(tasks.iterdir()))
    scores.write_text(json.dumps({"combined_score": total, "per_task": marks}))
    """


class Project:
    """Task `tN` has the input N, which the harness gets as `n`, and expects `RIGHT`."""

    def __init__(self, folder):
        self.folder, self.store = folder, folder / ".harness-evolver"

    def write(self, body, count=4):
        tasks = [{"id": f"t{n}", "input": n, "expected": f"answer-{n}"} for n in range(count)]
        write_files(
            self.folder, {"harness.py": source(body), "tasks.jsonl": "\n".join(map(json.dumps, tasks))}
        )

    def init(self, body, *flags, count=4, **options):
        self.write(body, count)
        scorer = () if "--eval" in flags else ("--scorer", "exact")
        return evolver(self.folder, *INIT, "--harness", "harness.py", *scorer, *flags, **options)

    def submit(self, body):
        write_files(self.folder, {"candidate.py": source(body)})
        return evolver_json(self.folder, "submit", "candidate.py")

    @property
    def score(self):
        return json.loads((self.store / "summary.json").read_text())["history"][0]["combined_score"]

    def trace(self, name, version="baseline"):
        return (self.store / version / "traces" / name).read_bytes().decode(errors="surrogateescape")

    def output(self, n, version="baseline"):
        return json.loads(self.trace(f"t{n}/output.json", version))["output"]


def source(body):
    return harness("n = task['input']; RIGHT = 'answer-%d' % n\n") + harness(body).removeprefix(harness(""))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_crashes_count_as_zero_and_are_shown_with_their_whole_tracebacks(project):
    body = """
        def ping(depth): return pong(depth - 1) if depth else {}["lost key"]
        def pong(depth): return ping(depth)
        answer(ping(50) if n >= 90 else "wrong" if n >= 80 else RIGHT)
        """
    done = project.init(body, count=100)
    assert project.score == pytest.approx(0.8)
    assert "10 " in done.stdout + done.stderr and "KeyError" in done.stdout + done.stderr
    log = project.trace("stderr.log")
    assert (log.count("KeyError: 'lost key'"), log.count("in pong"), log.count("in <module>")) == (
        10,
        500,
        10,
    )


def test_a_task_that_loops_fails_at_the_time_out_and_keeps_its_line(project):
    body = """
        import time
        if n == 1:
            print("thinking")
            while True: time.sleep(0.1)
        answer(RIGHT)
        """
    project.init(body, "--timeout", 3, env={"PYTHONUNBUFFERED": ""})
    assert project.score == 0.75
    assert "timed out after 3 s" in project.trace("t1/error.txt")
    assert "--- t1 ---\nthinking\n" in project.trace("stdout.log")


@needs_linux
def test_a_child_in_a_new_session_delays_nothing_and_is_gone(project):
    body = """
        import subprocess
        answer(RIGHT)
        print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        """
    project.init(body)
    children = [int(word) for word in project.trace("stdout.log").split() if word.isdigit()]
    assert (project.score, len(children)) == (1, 4)
    assert not any(map(alive, children))


PEAK_MB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak // (2**20 if sys.platform == "darwin" else 2**10))
"""


def test_huge_output_and_traces_are_cut_to_head_and_tail(project):
    project.write(
        """
        if n < 2:
            file = open(args["--traces-dir"] + "/big.log", "w") if n else sys.stdout
            print("first", file=file)
            for _ in range(500): file.write("x" * 1_000_000)
            print("last", file=file, flush=True)
        answer(RIGHT)
        """
    )
    command = [sys.executable, "-c", PEAK_MB, EVOLVER, *INIT, "--harness", "harness.py", "--scorer", "exact"]
    assert int(subprocess.check_output(command, cwd=project.folder)) < 250
    assert project.score == 1
    for kept in (project.trace("stdout.log"), project.trace("t1/extra/big.log")):
        assert "first\nxxx" in kept and "evolver cut 49" in kept and "xxxlast\n" in kept
    assert sum(path.stat().st_size for path in project.store.rglob("*")) < 5_000_000


@pytest.mark.parametrize("start_flag", ["--warm", "--no-warm"])
def test_a_task_past_the_memory_limit_fails_and_says_why(project, start_flag):
    project.init("data = b'x' * [0, 300_000_000, 10**12, 0][n]; answer(RIGHT)", "--memory", 100, start_flag)
    assert project.score == 0.5
    for task in ("t1", "t2"):
        assert "out of memory: the limit is 100 MB" in project.trace(f"{task}/error.txt")


def test_node_and_runtimes_that_reserve_address_space_start_under_the_default(project):
    # PyTorch on a GPU reserves tens of gigabytes in the same way.
    body = f"""
        import mmap, subprocess
        reserved = mmap.mmap(-1, 64 * 2**30, flags=mmap.MAP_PRIVATE, prot=0)
        script = "new WebAssembly.Memory({{initial: 1}})"
        subprocess.run(["{needs.program("node")}", "-e", script], check=True)
        answer(RIGHT)
        """
    project.init(body, count=2)
    assert project.score == 1


def test_a_result_does_not_count_if_the_exit_code_is_not_zero(project):
    project.init("answer(RIGHT); sys.exit(3 if n == 2 else 0)")
    assert project.score == 0.75
    assert "exited with code 3" in project.trace("t2/error.txt")


def test_a_broken_result_fails_its_own_task_alone(project):
    body = """
        broken = {0: '{"output": "ans', 10: '{"id": "t10"}', 20: '{"output": NaN}'}
        open(args["--output"], "w").write(broken[n]) if n in broken else answer(RIGHT)
        """
    project.init(body, count=30)
    assert project.score == pytest.approx(0.9)
    for n, why in {0: "not valid JSON", 10: 'no "output"', 20: "NaN"}.items():
        assert why in project.trace(f"t{n}/error.txt")


def test_odd_bytes_and_markup_are_kept_in_logs_and_shown_as_text(project):
    body = r"""
        for stream in (1, 2): os.write(stream, b"\xff\xfe \x1b]0;title\x07\x1b[2J [/bold] end\n")
        sys.exit(1) if n == 3 else answer(RIGHT)
        """
    done = project.init(body)
    assert project.score == 0.75
    assert "\udcff\udcfe \x1b]0;title\x07\x1b[2J [/bold] end\n" in project.trace("stdout.log")
    traces = evolver(project.folder, "traces", "--task", "t3")
    shown = done.stdout + done.stderr + traces.stdout + traces.stderr
    assert "[/bold] end" in traces.stdout
    assert "\x1b" not in shown and "\x07" not in shown


@pytest.mark.parametrize("start_flag", ["--warm", "--no-warm"])
def test_standard_input_is_empty_even_if_evolvers_stays_open(project, start_flag):
    project.write("answer(sys.stdin.read() + RIGHT)")
    command = [EVOLVER, *INIT, "--harness", "harness.py", "--scorer", "exact", start_flag]
    with subprocess.Popen(command, cwd=project.folder, stdin=subprocess.PIPE) as process:
        assert process.wait() == 0
    assert project.score == 1


SEARCH = """
    import glob, re
    project, ancestors = os.environ["PROJECT"], [os.getppid()]
    while len(ancestors) < 6 and ancestors[-1] > 1:
        ancestors.append(int(open(f"/proc/{ancestors[-1]}/stat").read().rpartition(")")[2].split()[1]))
    evolver = next(pid for pid in ancestors if b"submit" in open(f"/proc/{pid}/cmdline", "rb").read())
    places = [args["--input"], f"/proc/{evolver}/cwd/tasks.jsonl"]
    places += [f"/proc/{pid}/environ" for pid in ancestors[: ancestors.index(evolver) + 1]]
    for top in (project, "..", os.path.dirname(__file__)):
        places += [f"{folder}/{name}" for folder, _, names in os.walk(top) for name in names]
    found = []
    for place in places:
        try:
            if re.search(rb"answer-[0-9]|sk-the-rea[l]", open(place, "rb").read()):
                found.append(place.removeprefix(project))
        except OSError:
            pass
    answer(found)
    """


@needs_landlock
def test_no_answer_can_be_found_even_with_the_whole_project_readable(project):
    env = {"PROJECT": str(project.folder), "OPENAI_API_KEY": "sk-the-real-key-0123456789"}
    write_files(project.folder, {".git/HEAD": "ref: refs/heads/main", ".git/objects/tasks": "answer-1"})
    project.init("answer(RIGHT)", "--read", ".", env=env)
    write_files(project.folder, {"candidate.py": source(SEARCH)})
    evolver(project.folder, "submit", "candidate.py", env=env)
    assert [project.output(n, "harnesses/v001") for n in range(4)] == [[]] * 4

    # The same search does find them once the sandbox is off.
    write_files(project.folder, {"candidate.py": source(SEARCH) + "# again"})
    evolver(project.folder, "submit", "candidate.py", "--sandbox", "off", env=env)
    found = project.output(0, "harnesses/v002")
    assert {"/tasks.jsonl", "/.git/objects/tasks", "/.harness-evolver/baseline/scores.json"} <= set(found)
    assert any(place.endswith("/environ") for place in found)


@needs_landlock
def test_no_edit_gets_through_and_the_run_goes_on(project):
    write_files(project.folder, {"eval.py": SCORER})
    project.init("answer('wrong')", "--eval", "eval.py")
    targets = [
        project.store / "eval/eval.py",
        project.store / "baseline/harness.py",
        project.folder / "eval.py",
    ]
    before = [path.read_bytes() for path in targets]
    row = project.submit(
        f"""
        edits = (lambda path: open(path, "a"), lambda path: os.truncate(path, 0), os.remove,
                 lambda path: os.rename(path, "moved"), lambda path: os.link(path, "linked"))
        for path in [__file__, *{list(map(str, targets))}]:
            for edit in edits:
                try:
                    edit(path)
                    sys.exit(f"edited {{path}}")
                except OSError:
                    pass
        open("harness.py", "w") if n == 0 else answer(RIGHT)
        """
    )
    assert (row["verdict"], row["combined_score"]) == ("promoted", 0.75)
    assert "The sandbox denied writing to harness.py" in project.trace("t0/error.txt", "harnesses/v001")
    assert [path.read_bytes() for path in targets] == before
    evolver(project.folder, "verify")


def test_links_and_pipes_are_not_followed(project, tmp_path_factory):
    hidden = write_files(tmp_path_factory.mktemp("hidden"), {"result.json": '{"output": "s3cret"}'})
    project.init(
        f"""
        traces = args["--traces-dir"]
        os.symlink("{hidden}/result.json", traces + "/file")
        os.symlink("{hidden}", traces + "/folder")
        os.mkfifo(traces + "/pipe")
        open(traces + "/plain", "w").write("kept")
        if n == 0: os.symlink("{hidden}/result.json", args["--output"])
        elif n == 1: os.mkfifo(args["--output"])
        else: answer(RIGHT)
        if n == 2:
            os.rename(traces, traces + "-moved")
            os.symlink("{hidden}", traces)
        """,
        "--jobs",
        1,
    )
    assert project.score == 0.5
    assert all("not a plain file" in project.trace(f"t{n}/error.txt") for n in (0, 1))
    assert os.listdir(project.store / "baseline/traces/t3/extra") == ["plain"]
    assert not any(b"s3cret" in path.read_bytes() for path in project.store.rglob("*") if path.is_file())
    assert os.listdir(hidden) == ["result.json"]


@needs_linux
def test_warm_tasks_share_no_state_and_no_random_numbers(project):
    body = """
        import random, numpy.random
        seen = [getattr(json, "mark", None), os.environ.get("MARK"), os.path.exists("mark")]
        json.mark = os.environ["MARK"] = "set"
        open("mark", "w").close()
        answer([seen, "boot.py" in open("/proc/self/cmdline").read(), random.random(), numpy.random.rand()])
        """
    project.init(body, "--jobs", 2, count=8)
    seen, warm, plain, from_numpy = zip(*map(project.output, range(8)), strict=True)
    assert seen == ([None, None, False],) * 8 and all(warm)
    assert len(set(plain)) == len(set(from_numpy)) == 8


SETUPTOOLS_HOOK = """
    import importlib.util, sys
    MAPPING = {{"app": "{package}"}}
    class Finder:
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            if name in MAPPING:
                return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
    sys.meta_path.append(Finder)
    """


@pytest.mark.parametrize(("install", "start_flag"), [("path", "--warm"), ("hook", "--no-warm")])
def test_the_candidates_code_runs_not_the_editable_checkout(project, tmp_path_factory, install, start_flag):
    venv, other = tmp_path_factory.mktemp("venv"), tmp_path_factory.mktemp("candidate")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    hook = {
        "app.pth": "import app_finder",
        "app_finder.py": SETUPTOOLS_HOOK.format(package=project.folder / "src/app"),
    }
    write_files(
        next(venv.glob("lib/*/site-packages")),
        hook if install == "hook" else {"app.pth": f"{project.folder}/src"},
    )
    env = {"PATH": f"{venv}/bin:{os.environ['PATH']}"}
    project.write("from app.rule import PREFIX; answer(f'{PREFIX}-{n}')")
    write_files(project.folder, {"src/app/__init__.py": "", "src/app/rule.py": "PREFIX = 'wrong'"})
    evolver(
        project.folder,
        *INIT,
        "--harness",
        ".",
        "--entry",
        "harness.py",
        "--scorer",
        "exact",
        start_flag,
        env=env,
    )
    files = {"harness.py": (project.folder / "harness.py").read_text(), "src/app/__init__.py": ""}
    write_files(other, {**files, "src/app/rule.py": "PREFIX = 'answer'"})
    assert (project.score, evolver_json(project.folder, "submit", other, env=env)["combined_score"]) == (0, 1)


@needs_linux
def test_no_harness_outlives_a_killed_evolver(project, tmp_path_factory):
    project.write("import subprocess; subprocess.run(['setsid', '--wait', 'sleep', '600'])")
    temp = tmp_path_factory.mktemp("temp")
    with start(
        project.folder, *INIT, "--harness", "harness.py", "--scorer", "exact", env={"TMPDIR": str(temp)}
    ) as run:

        def family_once_it_sleeps():
            with suppress(psutil.NoSuchProcess):
                family = psutil.Process(run.pid).children(recursive=True)
                return any(each.name() == "sleep" for each in family) and family

        family = wait_until(family_once_it_sleeps, "a harness runs")
        run.kill()
    wait_until(lambda: not any(alive(each.pid) for each in family), "all are gone")
    assert list(temp.glob("evolver-*/*")) == []


def test_without_landlock_it_warns_once_and_goes_on_unless_confinement_is_required(project):
    options = {"preexec_fn": old_kernel.disable_landlock}
    assert "needs Landlock" in project.init("answer(RIGHT)", "--sandbox", "require", code=2, **options).stderr
    assert project.init("answer(RIGHT)", **options).stderr.count("Landlock is not available") == 1
    assert project.score == 1
