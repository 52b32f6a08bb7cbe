"""The Ray executor, through the real command, on a real cluster of two nodes on this machine."""

import asyncio
import importlib.util
import json
import os
import socket
import subprocess
import sys
import threading
from collections import Counter

import psutil
import pytest

from evolver.errors import InputError
from evolver.run.executors.ray.node import Node, NodeSettings, layer_needs
from evolver.run.sandbox.box import Sandbox
from evolver.run.sandbox.landlock import abi
from evolver.settings.config import HarnessConfig
from evolver.setup.doctor.server import Reply, ScriptedServer
from tests.setup.test_serve import APP
from tests.support import needs
from tests.support.cli import evolver, start
from tests.support.confinement import alive, needs_linux, wait_until
from tests.support.harnesses import harness, make_venv, wheel, write_files
from tests.support.ray_cluster import Cluster

pytestmark = [pytest.mark.slow, needs_linux]

ASKS_A_MODEL = harness(
    """
    import urllib.request
    import socket
    if port := task["metadata"]["port"]:
        socket.socket().connect_ex(("127.0.0.1", port))
    facts = {
        "node": os.environ["TMPDIR"].split("/evolver-")[-2],
        "warm": "boot.py" in open("/proc/self/cmdline").read(),
        "task": task,
        "secrets": [name for name in os.environ if "RAY_AUTH" in name],
    }
    try:
        facts["peeked"] = open(task["metadata"]["answers"]).read()
    except OSError:
        facts["peeked"] = None
    messages = [{"role": "user", "content": json.dumps(facts)}]
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode(),
        {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"},
    )
    answer(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
    """
)
INIT = ("init", "--harness", "harness.py", "--tasks", "tasks.jsonl", "--scorer", "exact", "--split", "none")


@pytest.fixture(autouse=True, scope="module")
def _needs_ray():
    if not importlib.util.find_spec("ray"):
        needs.missing("ray is not installed")


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


def make_project(folder, count, port=None):
    metadata = {"answers": str(folder / "tasks.jsonl"), "port": port}
    tasks = [
        {"id": f"t{n}", "input": n, "expected": f"answer {n}", "metadata": metadata} for n in range(count)
    ]
    return write_files(folder, {"harness.py": ASKS_A_MODEL, "tasks.jsonl": "\n".join(map(json.dumps, tasks))})


def right_answer(asked):
    return Reply(f"answer {json.loads(asked.text)['task']['input']}")


def baseline(project):
    return json.loads((project / ".harness-evolver/summary.json").read_text())["history"][0]


def test_nodes_run_warm_and_confined_and_calls_pass_the_one_gateway(cluster, tmp_path):
    service = socket.create_server(("127.0.0.1", 0))
    port = service.getsockname()[1]
    project, limited = make_project(tmp_path, 8, port), []

    def script(asked):
        if json.loads(asked.text)["task"]["input"] == 0 and not limited:
            limited.append(asked)
            return Reply(status=429, headers={"Retry-After": "7"})  # Longer than the task's time-out.
        return right_answer(asked)

    with service, ScriptedServer(script) as server:
        flags = ("--jobs", 4, "--timeout", 6, "--allow-host", f"127.0.0.1:{port}")
        evolver(project, *INIT, *cluster.flags, *flags, env=server.env() | cluster.env)
    row, facts = baseline(project), [json.loads(asked.text) for asked in server.asked]
    assert (row["combined_score"], row["task_runs"]) == (1.0, 8)
    assert row["cost_usd"] > 0
    assert {each["node"] for each in facts} == set(map(str, cluster.folders))
    assert all(each["warm"] and set(each["task"]) == {"id", "input", "metadata"} for each in facts)
    assert not any(each["secrets"] or (each["peeked"] and abi()) for each in facts)
    assert [run["hosts"] for run in stored_runs(project)] == [[f"127.0.0.1:{port}"]] * 8


def test_a_named_upstream_from_the_env_file_is_metered_on_the_nodes(cluster, tmp_path):
    project = make_project(tmp_path, 2)
    source = ASKS_A_MODEL.replace('os.environ["OPENAI_', '__import__("dotenv").dotenv_values()["TEAM_')
    with ScriptedServer(right_answer) as server:
        variables = f"TEAM_BASE_URL={server.url}/v1\nTEAM_API_KEY=team-key-0123\n"
        write_files(project, {"harness.py": source, ".env": variables})
        evolver(project, *INIT, *cluster.flags, "--upstream", "TEAM_BASE_URL", env=cluster.env)
    assert (baseline(project)["combined_score"], baseline(project)["usage"]["calls"]) == (1.0, 2)
    assert server.asked[0].headers["authorization"] == "Bearer team-key-0123"


def test_a_tasks_files_travel_to_its_node(cluster, tmp_path):
    rows = "".join(f"cases/{n},answer {n}\n" for n in range(4))
    files = {f"cases/{n}/notes/a.txt": f"answer {n}" for n in range(4)}
    reads = harness("""answer(open(task["input"] + "/notes/a.txt").read())""")
    project = write_files(tmp_path, {**files, "harness.py": reads, "tasks.csv": f"case,answer\n{rows}"})
    flags = ("--harness", "harness.py", "--scorer", "exact", "--file-field", "case")
    evolver(project, "init", *flags, *cluster.flags, env=cluster.env)
    assert (baseline(project)["combined_score"], baseline(project)["task_runs"]) == (1.0, 4)


RESIDENT = """
    import json, os, urllib.request
    URL, KEY = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
    def run(number):
        node = os.environ["TMPDIR"].split("/evolver-")[-2]
        facts = {"node": node, "worker": os.getpid(), "task": {"id": number, "input": number}}
        body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": json.dumps(facts)}]}
        request = urllib.request.Request(URL, json.dumps(body).encode(), {"Authorization": "Bearer " + KEY})
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""
AS_RESIDENT = ("--entry", "harness.py:run", "--resident")


def stored_runs(project):
    lines = (project / ".harness-evolver/private/runs/baseline.jsonl").read_text().splitlines()
    return [line["run"] for line in map(json.loads, lines) if "run" in line]


def test_resident_workers_stay_open_on_the_nodes_and_each_task_is_metered(cluster, tmp_path):
    project = write_files(make_project(tmp_path, 12), {"harness.py": RESIDENT})
    with ScriptedServer(right_answer) as server:
        evolver(project, *INIT, *AS_RESIDENT, *cluster.flags, "--jobs", 2, env=server.env() | cluster.env)
    runs, facts = stored_runs(project), [json.loads(asked.text) for asked in server.asked[:12]]
    assert baseline(project)["combined_score"] == 1
    assert [run["usage"]["calls"] for run in runs] == [1] * 12
    assert len({each["worker"] for each in facts}) == sum("loading" in run for run in runs) == 2
    assert {each["node"] for each in facts} == set(map(str, cluster.folders))


@pytest.mark.soak
def test_servers_run_on_the_nodes(cluster, tmp_path):
    tasks = [json.dumps({"input": f"word {n}", "expected": f"word {n}"}) for n in range(8)]
    project = write_files(tmp_path, {"app.py": APP, "tasks.jsonl": "\n".join(tasks)})
    serve = ("--serve", "python3 app.py $PORT", "--body", '{"word": "{input}"}', "--reply", "same")
    evolver(project, "init", *serve, "--scorer", "exact", *cluster.flags, "--jobs", 2, env=cluster.env)
    assert baseline(project)["combined_score"] == 1
    assert sum("loading" in run for run in stored_runs(project)) == 2


def test_a_package_layer_travels_to_nodes_that_have_what_it_rests_on(cluster, tmp_path):
    project = make_project(tmp_path, 2)
    wheel(tmp_path / "wheels", "words", "1.0", "ANSWER = 'answer'")
    files = {"harness.py": harness("answer('no')"), "requirements.txt": "--no-index\n-f wheels/words\n"}
    write_files(project / "app", files)
    init = ("init", "--harness", "app", "--entry", "harness.py", *INIT[3:], "--allow-install")
    make_venv(tmp_path / "venv")
    (tmp_path / "venv/bin/uv").symlink_to(needs.program("uv"))
    env = {**cluster.env, "PATH": f"{tmp_path}/venv/bin:{os.environ['PATH']}"}
    evolver(project, *init, env=env)
    files["harness.py"] = harness("import words; answer(f'{words.ANSWER} {task[\"input\"]}')")
    files["requirements.txt"] += "words\n"
    evolver(project, "submit", write_files(tmp_path / "better", files), *cluster.flags, env=env)
    row = json.loads((project / ".harness-evolver/summary.json").read_text())["history"][-1]
    assert (row["combined_score"], row["packages"]) == (1, ["words==1.0"])


def test_a_node_that_lacks_what_a_layer_rests_on_is_refused(tmp_path):
    config = HarnessConfig(command="python3 harness.py", entry="harness.py", allow_install=True)
    with Sandbox("off", env=os.environ) as sandbox:
        wanted = layer_needs(config, sandbox) | {"digits-1.0"}
        settings = NodeSettings("driver", "off", {}, [], [], None, [], sandbox.hosts, config, False, wanted)
    node = Node()
    with pytest.raises(InputError, match=r"The node lacks digits-1\.0\."):
        asyncio.run(node.open(settings))
    node._sandbox.close()


def test_a_lost_nodes_tasks_run_again_elsewhere_and_count_once(cluster, tmp_path):
    project, killed = make_project(tmp_path, 20), threading.Event()

    def on_second_node(asked):
        return json.loads(asked.text)["node"] == str(cluster.folders[1])

    def script(asked):
        if on_second_node(asked):
            killed.wait(120)
        return right_answer(asked)

    with (
        ScriptedServer(script) as server,
        start(project, *INIT, *cluster.flags, "--jobs", 4, env=server.env() | cluster.env) as run,
    ):
        try:
            caught = wait_until(lambda: list(filter(on_second_node, server.asked)), "node 2 works", 120)
            family = cluster.kill_second_node()
            wait_until(lambda: not any(alive(each.pid) for each in family), "its processes are gone")
        finally:
            killed.set()
        stderr = run.communicate()[1]
    assert run.returncode == 0, stderr
    assert "start again elsewhere" in stderr
    assert (baseline(project)["combined_score"], baseline(project)["task_runs"]) == (1.0, 20)
    asks = Counter(json.loads(asked.text)["task"]["id"] for asked in server.asked)
    assert asks[json.loads(caught[0].text)["task"]["id"]] == 3  # once more in the check for noise


def test_without_an_address_it_starts_a_ray_that_even_a_kill_does_not_leave_behind(tmp_path):
    project = make_project(tmp_path, 4)

    def script(asked):
        return right_answer(asked) if len(server.asked) < 4 else Reply("", delay_sec=600)

    with (
        ScriptedServer(script) as server,
        start(project, *INIT, "--executor", "ray", "--jobs", 1, env=server.env()) as run,
    ):
        wait_until(lambda: len(server.asked) == 4 or run.poll() is not None, "three tasks have run", 240)
        assert run.poll() is None, run.stderr.read()
        family = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    wait_until(lambda: not any(alive(each.pid) for each in family), "Ray is gone", 30)
    assert not any(json.loads(asked.text)["secrets"] for asked in server.asked)


def test_one_program_uses_a_ray_of_its_own_and_then_a_cluster_with_another_token(cluster, tmp_path):
    program = f"""
import os, ray, evolver
options = dict(harness="harness.py", tasks="tasks.jsonl", scorer="exact", split="none", executor="ray")
print(evolver.init(**options).best.combined_score)
os.environ.update({cluster.env})
print(evolver.init(**options, force=True, ray_address="{cluster.flags[-1]}").best.combined_score)
"""
    with ScriptedServer(right_answer) as server:
        done = subprocess.run(
            [sys.executable, "-c", program],
            cwd=make_project(tmp_path, 2),
            env=os.environ | server.env(),
            capture_output=True,
            text=True,
        )
    assert done.stdout.split() == ["1.0", "1.0"], done.stderr


def test_an_address_where_no_cluster_answers_is_reported_at_once(tmp_path):
    project = make_project(tmp_path, 4)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        flags = ("--executor", "ray", "--ray-address", f"127.0.0.1:{unused.getsockname()[1]}")
        assert "No Ray cluster answers" in evolver(project, *INIT, *flags, code=3).stderr
    assert "is not HOST:PORT" in evolver(project, *INIT, *flags[:3], "head-node", code=2).stderr


def test_init_warns_of_a_module_that_comes_from_the_checkout(tmp_path, cluster):
    make_project(tmp_path, 2)
    write_files(tmp_path, {"src/app/__init__.py": "", "harness.py": harness("import app; answer('x')")})
    write_files(make_venv(tmp_path / ".venv"), {"app.pth": str(tmp_path / "src")})
    said = evolver(
        tmp_path, *INIT, "--command", ".venv/bin/python harness.py", *cluster.flags, env=cluster.env
    ).stderr
    assert "imports app from" in said


def test_nodes_get_what_a_build_made_and_each_task_its_writable_copy(cluster, tmp_path):
    body = """
        open("store/visits", "a").write("x")
        answer(open("store/link").read().strip() + f" {task['input']}" * len(open("store/visits").read()))
    """
    project = write_files(make_project(tmp_path, 4), {"harness.py": harness(body)})
    build = "mkdir store && echo answer > store/word && ln -s word store/link"
    evolver(project, *INIT, *cluster.flags, "--build", build, "--writable", "store", env=cluster.env)
    assert baseline(project)["combined_score"] == 1
