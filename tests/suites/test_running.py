import json
import signal
import time

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from scipy.stats import binomtest

import evolver as api
from evolver.errors import InputError
from tests.support.cli import evolver, evolver_json, start
from tests.support.files import write
from tests.support.suites import KEY, case, run_stand_in, stand_in, write_suite

pytestmark = pytest.mark.slow


def test_a_run_loads_no_numpy(tmp_path):
    write_suite(tmp_path, [case("Read")], defaultConfig=stand_in(tmp_path))
    loaded = evolver(tmp_path, "suite", "run", ".", env={**KEY, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "evolver.measure.statistics.noise" in loaded
    assert "numpy" not in loaded


def test_thresholds_intervals_and_crashes_decide_each_cell(tmp_path):
    cases = [
        case("Read Read Read Read Bash", {"called": "Read", "threshold": 0.8}, id="enough"),
        case("Bash Read", id="too-few"),
        case("crash Read", id="half-crashed"),
        case("Grep crash crash", {"called": "Grep"}, id="most-crashed"),
    ]
    done, report = run_stand_in(tmp_path, cases, code=1)
    assert [(cell["passed"], cell["adapterErrors"]) for cell in report["cells"]] == [
        *[(True, 0), (False, 0), (True, 1), (False, 2)]
    ]
    stat, wilson = report["cells"][0]["assertionStats"][0], binomtest(4, 5).proportion_ci(method="wilson")
    assert (stat["passedCount"], stat["evaluatedCount"]) == (4, 5)
    assert stat["interval"] == pytest.approx({"low": wilson.low, "high": wilson.high})
    assert report["cells"][3]["assertionStats"][0]["evaluatedCount"] == 1
    for shown in ("4/5 (80%)", "38% to 96%", "adapterErrors: 2 of 3", "it fell over", "called Bash"):
        assert shown in done.stdout
    assert evolver(tmp_path, "suite", "format", "report.json", code=1).stdout == done.stdout


def test_a_run_past_its_time_limit_is_a_crash(tmp_path):
    _, report = run_stand_in(tmp_path, [case("hang", config={"timeoutMs": 200})], code=1)
    assert report["cells"][0]["repetitions"][0]["error"]["cause"] == "timeout"


def test_a_mistake_in_the_last_case_stops_the_suite_before_any_agent(tmp_path):
    cases = [case("Read"), case("Read", {"response_matches": {"pattern": "("}}, id="two")]
    write_suite(tmp_path, cases, defaultConfig=stand_in(tmp_path))
    assert "suite.yaml:9: " in evolver(tmp_path, "suite", "run", ".", code=2, env=KEY).stderr
    write_suite(tmp_path, cases[:1], defaultConfig=stand_in(tmp_path))
    for wrong in (["--baseline", "agent"], ["--output", "suite.yaml"], ["--output", "."], ["--adapter", "x"]):
        evolver(tmp_path, "suite", "run", ".", *wrong, code=2, env=KEY)
    assert not list(tmp_path.glob("started-*"))


def test_variables_reach_the_agent_and_their_secrets_reach_no_file(tmp_path):
    cases = [
        case("Read", config={"env": {"SAID": "${WORD}-${UNSET:-default}"}}),
        case("Read", id="two", config={"env": {"SAID": "${SHOP_TOKEN}"}}),
    ]
    write_suite(tmp_path, cases, defaultConfig=stand_in(tmp_path))
    env = {**KEY, "WORD": "hello", "SHOP_TOKEN": "shop-secret-12345"}
    report = evolver_json(tmp_path, "suite", "run", ".", "--otel-output", "traces", env=env)
    views = [cell["repetitions"][0]["adapterResult"]["view"] for cell in report["cells"]]
    assert [view["toolCalls"][0]["args"]["said"] for view in views] == ["hello-default", "[masked]"]
    plain, secret = (cell["repetitions"][0]["adapterResult"]["rawEvents"] for cell in report["cells"])
    assert "".join(event.get("piece", "") for event in plain) == "hello-default"
    assert secret == []  # Its pieces would pass the mask.
    assert all("shop-secret" not in file.read_text() for file in (tmp_path / "traces").iterdir())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_an_interrupted_suite_keeps_its_repetitions_and_resumes(tmp_path, stop):
    write_suite(tmp_path, [case("Read Read hang Read", repetitions=3)], defaultConfig=stand_in(tmp_path))
    args = ("suite", "run", ".", "--output", "report.json", "--max-concurrent", "1")
    with start(tmp_path, *args, "--progress", "json", env=KEY) as process:
        next(line for line in process.stderr if json.loads(line).get("done") == 2)
        while not (tmp_path / "started-Read-2").exists():
            time.sleep(0.01)
        process.send_signal(stop)
        errors = process.communicate()[1]
    if stop == signal.SIGINT:
        assert process.returncode == 130 and "--resume" in errors
    cell = evolver_json(tmp_path, "suite", "format", "report.json", code=1)["cells"][0]
    assert (len(cell["repetitions"]), cell["notRun"], cell["passed"]) == (2, 1, False)
    assert "3/3" in evolver(tmp_path, *args, "--resume", env=KEY).stdout
    assert len(list(tmp_path.glob("started-*"))) == 4


def test_ctrl_c_keeps_repetitions_even_without_an_output_file(tmp_path):
    write_suite(tmp_path, [case("Read hang")], defaultConfig=stand_in(tmp_path))
    with start(tmp_path, "suite", "run", ".", env=KEY) as process:
        next(line for line in process.stderr if "passed" in line)
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    (kept,) = tmp_path.glob("suite-report-*.json")
    assert kept.name in errors
    assert len(json.loads(kept.read_text())["cells"][0]["repetitions"]) == 1


def test_resuming_checks_new_assertions_and_runs_a_changed_case_again(tmp_path):
    run_stand_in(tmp_path, [case("Read"), case("Grep", {"called": "Grep"}, id="two")])
    changed = [case("Read", {"not_called": "Read"}), case("Glob", {"called": "Glob"}, id="two")]
    _, report = run_stand_in(tmp_path, changed, "--resume", code=1)
    assert [cell["passed"] for cell in report["cells"]] == [False, True]
    assert len(list(tmp_path.glob("started-*"))) == 3


def test_a_baseline_tells_a_real_change_from_noise_and_markdown_keeps_text_as_text(tmp_path):
    hostile = "<b>|[x](y)"
    run_stand_in(tmp_path, [case("Bash " * 5, id=hostile), case("Grep Read", id="few")], code=1)
    cases = [case("Read " * 5, id=hostile), case("Read Read", id="few")]
    done, _ = run_stand_in(tmp_path, cases, "--baseline", "report.json", "--format", "markdown")
    assert "+100% from 0%, better" in done.stdout and "+50% from 50%, within noise" in done.stdout
    assert r"\<b\>\|\[x\](y)" in done.stdout


def test_each_progress_mode_writes_to_stderr_alone(tmp_path):
    def progress(*flags):
        done, _ = run_stand_in(tmp_path, [case("Read Bash")], "--json", *flags, code=1)
        assert json.loads(done.stdout)["cells"]
        return done.stderr

    assert "one @ default #2: " in (plain := progress()) and "called(Read" not in plain
    assert sorted(progress("--quiet").splitlines()[-1]) == [".", "x"]
    assert "FAIL called(Read, >= 1)" in progress("--verbose")
    assert [json.loads(line) for line in progress("--progress", "json").splitlines()][-1]["done"] == 2


def test_each_repetition_gets_its_own_otlp_trace_whatever_its_id(tmp_path):
    run_stand_in(tmp_path, [case("Read", id=id) for id in ("../x", ".._x", "a")], "--otel-output", "traces")
    assert len(list((tmp_path / "traces").iterdir())) == 3
    trace = json.loads((tmp_path / "traces/a__default__rep0.otlp.json").read_text())
    parsed = ParseDict(trace, ExportTraceServiceRequest())
    root, *steps = parsed.resource_spans[0].scope_spans[0].spans
    assert [step.name for step in steps] == ["chat m", "execute_tool Read", "chat m"]
    for step in steps:
        assert (step.trace_id, step.parent_span_id) == (root.trace_id, root.span_id)
        assert root.start_time_unix_nano <= step.start_time_unix_nano < step.end_time_unix_nano
        assert step.end_time_unix_nano <= root.end_time_unix_nano


def test_the_python_api_runs_a_suite_and_grades_it_with_a_function(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in KEY.items():
        monkeypatch.setenv(name, value)
    write_suite(
        tmp_path,
        [case("Read crash", expectations=["Used Read", "Used Bash"])],
        defaultConfig=stand_in(tmp_path),
    )
    report = api.run_suite(tmp_path)
    assert report.passed

    def judge(prompt, transcript, expectations):
        return [{"passed": text in transcript, "evidence": prompt} for text in expectations]

    (result,) = api.grade_suite(report, judge=judge).results
    assert [(grade.text, grade.passed) for grade in result.expectations] == [
        ("Used Read", True),
        ("Used Bash", False),
    ]
    with pytest.raises(api.EvolverError, match="Did you mean budget"):
        api.run_suite(tmp_path, budgt=1)


def suite_with_env_files(folder):
    """A suite two folders down, with a `.env` at each level."""
    home = folder / "evals" / "shop"
    home.mkdir(parents=True)
    (folder / ".env").write_text("TOP=top\nOWN=top\nSHELL_WINS=top\n")
    (folder / "evals" / ".env").write_text("BETWEEN=between\n")
    (home / ".env").write_text("OWN=own\nSHELL_WINS=own\n")
    said = {"SAID": "${TOP} ${BETWEEN:-none} ${OWN} ${SHELL_WINS}"}
    config = {**stand_in(home), "cwd": "."}
    write_suite(home, [case("Read", config={"env": said})], defaultConfig=config, pipeline={"run": {}})
    return home


def said_in(report_file):
    view = json.loads(report_file.read_text())["cells"][0]["repetitions"][0]["adapterResult"]["view"]
    return view["toolCalls"][0]["args"]["said"]


@pytest.mark.parametrize("command", ["run", "pipeline"])
def test_env_files_are_read_from_the_working_folder_down_to_the_suite(tmp_path, command):
    suite_with_env_files(tmp_path)
    env = {**KEY, "SHELL_WINS": "shell"}
    evolver(tmp_path, "suite", command, "evals/shop", "--output", "report.json", env=env)
    assert said_in(tmp_path / "report.json") == "top between own shell"


@pytest.mark.parametrize("place", ["work/.env", "work/api/.env.production", "extra/.env", "granted/.env"])
def test_any_env_file_that_the_agent_can_read_is_masked(tmp_path, place):
    others = {f"{folder}/.env.example": "NAME=shown-as-1t-1s" for folder in ("work", "extra", "granted")}
    home = write(tmp_path, {**others, place: "DB_PASSWORD=hunter2-0123"}) / "evals"
    home.mkdir()
    said = {"SAID": "hunter2-0123 shown-as-1t-1s"}  # The stand-in repeats it, as if it had read the files.
    config = stand_in(home, addDirs=["../extra"]) | {"cwd": "../work", "env": said}
    write_suite(home, [case("Read")], defaultConfig=config)
    evolver(home, "suite", "run", ".", "--read", "../granted", "--output", "report.json", env=KEY)
    assert said_in(home / "report.json") == "[masked] shown-as-1t-1s"


def test_a_suite_outside_the_working_folder_gets_both_env_files_and_none_above(tmp_path, monkeypatch):
    home, elsewhere = suite_with_env_files(tmp_path), tmp_path / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / ".env").write_text(f"TOP=here\nOWN=here\nANTHROPIC_API_KEY={KEY['ANTHROPIC_API_KEY']}\n")
    monkeypatch.chdir(elsewhere)
    api.run_suite(home, output="report.json")
    assert said_in(elsewhere / "report.json") == "here none own own"


@pytest.mark.parametrize(
    ("wrong", "says"), [({"budgte": 1}, "Did you mean budget?"), ({"max_concurrent": 0}, "from 1 to 256")]
)
def test_the_api_refuses_a_wrong_option_before_any_agent(tmp_path, wrong, says):
    config = {**stand_in(tmp_path), "cwd": "."}
    with pytest.raises(InputError, match=says):
        api.run_suite(write_suite(tmp_path, [case("Read")], defaultConfig=config), **wrong)
    assert not list(tmp_path.glob("started-*"))
