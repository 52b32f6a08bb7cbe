"""Suites on the real agents, with a scripted model behind them."""

import json
import os
import shutil

import pytest

from evolver.setup.doctor.server import Call, Reply, ScriptedServer
from evolver.suites.scenario import Scenario, request_for
from tests.support.agents import AGENTS, MODELS, Run, agent_env, script
from tests.support.cli import evolver, evolver_json
from tests.support.confinement import needs_landlock
from tests.support.files import write
from tests.support.needs import shared
from tests.support.suites import case, write_suite

READS = {
    "claude-code": Call("Read", {"file_path": "notes.txt"}),
    "codex": Run("cat notes.txt"),
    "gemini-cli": Call("read_file", {"file_path": "notes.txt"}),
    "api": Call("read_file", {"path": "notes.txt"}),
}
SET_UP = {"claude-code": "CLAUDE.md", "codex": "AGENTS.md", "gemini-cli": "GEMINI.md", "api": "AGENTS.md"}
OPTIONS = {
    "claudeCode": {
        "permissionMode": "bypassPermissions",
        "tools": "Read,Bash",
        "disallowedTools": ["Bash"],
        "appendSystemPromptFile": "more.md",
        "maxTurns": 4,
        "effort": "low",
        "maxBudgetUsd": 5,
        "addDirs": ["extra"],
        "mcpConfig": '{"mcpServers": {}}',
        "strictMcpConfig": True,
        "debugFile": "output.txt",
        "noSessionPersistence": True,
        "settingSources": "project",
    },
    "codex": {
        "sandbox": "workspace-write",
        "askForApproval": "never",
        "addDirs": ["extra"],
        "ephemeral": True,
        "skipGitRepoCheck": True,
        "outputLastMessage": "output.txt",
        "ignoreUserConfig": True,
        "configOverrides": ['developer_instructions="Also be brief."'],
    },
    "geminiCli": {
        "approvalMode": "auto_edit",
        "skipTrust": True,
        "includeDirectories": ["extra"],
        "extensions": ["none"],
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_each_agent_takes_its_options_loads_the_set_up_and_is_checked(tmp_path, agent):
    for folder in ("project", "extra"):
        (tmp_path / folder).mkdir()
    (tmp_path / "project/notes.txt").write_text("The code word is walrus.")
    (tmp_path / "project" / SET_UP[agent]).write_text("Always speak like a pirate.")
    (tmp_path / "more.md").write_text("Also be brief.")
    assertions = [
        {
            "called_with": {
                "tool": "Read|Bash|read_file",
                "args": {
                    "any_of": [{key: {"contains": "notes.txt"}} for key in ("file_path", "path", "command")]
                },
            }
        },
        *[
            {"iterations_within": 2},
            {"finished_with": "end_turn"},
            {"response_contains": "Arr"},
            {"cost_within_usd": 0.1},
        ],
    ]
    config = {"model": MODELS[agent], "cwd": "project", **OPTIONS}
    write_suite(tmp_path, [case("Read the notes", *assertions, repetitions=1)], defaultConfig=config)
    with ScriptedServer(script(agent, READS[agent], "Arr.")) as server:
        report = evolver_json(tmp_path, "suite", "run", ".", "--adapter", agent, env=agent_env(agent, server))
    assert "Arr." in json.dumps(report["cells"][0]["repetitions"][0]["adapterResult"]["rawEvents"])
    last = server.asked[-1]
    assert "like a pirate" in last.system + last.text
    assert "walrus" in last.tool_results[0]
    if agent in ("claude-code", "codex"):
        assert "Also be brief." in last.system
        assert (tmp_path / "output.txt").read_text()
    if agent == "claude-code":
        assert last.tools == ["Read"]


@pytest.mark.slow
@needs_landlock
def test_codex_s_read_only_mode_still_holds_inside_evolver_s_sandbox(tmp_path):
    matrix = [
        {"label": mode, "config": {"codex": {"sandbox": mode}}} for mode in ("read-only", "workspace-write")
    ]
    write_suite(
        tmp_path,
        [case("Go", {"called": "Bash"})],
        adapter="codex",
        matrix=matrix,
        defaultConfig={"model": "gpt-5"},
    )
    with ScriptedServer(script("codex", Run("echo ran; echo once >> made.txt; cat made.txt"))) as server:
        evolver(tmp_path, "suite", "run", ".", env=agent_env("codex", server))
    results = [result for asked in server.asked for result in asked.tool_results]
    assert sorted("once" in result for result in results) == [False, True]


def test_root_gets_the_nearest_mode_that_claude_code_allows_it(tmp_path, monkeypatch):
    options = {"permissionMode": "bypassPermissions", "allowedTools": ["mcp__shop__*"]}
    scenario = Scenario(prompt="Go", agent="claude-code", options=options)
    for uid, mode in ((1000, "bypassPermissions"), (0, "dontAsk")):
        monkeypatch.setattr(os, "geteuid", lambda uid=uid: uid)
        args = request_for(scenario, tmp_path, {}, confined=True).args
        assert args[:3] == ["--permission-mode", mode, "--allowedTools"] and "mcp__shop__*" in args[3]


@pytest.mark.slow
def test_the_budget_stops_a_suite_and_keeps_what_it_paid_for(tmp_path):
    write_suite(
        tmp_path, [case("Go", {"not_called": "Bash"}, repetitions=20)], defaultConfig={"model": "made-up"}
    )
    args = ("suite", "run", ".", "--budget", "1", "--output", "report.json", "--max-concurrent", "1")
    with ScriptedServer(lambda asked: Reply("Hi.", output_tokens=12_000)) as server:
        env = agent_env("claude-code", server)
        assert "--price" in evolver(tmp_path, *args, code=2, env=env).stderr
        assert "--resume" in evolver(tmp_path, *args, "--price", "made-up=0/25", code=3, env=env).stderr
    cell = json.loads((tmp_path / "report.json").read_text())["cells"][0]
    assert 0 < len(cell["repetitions"]) == len(server.asked) <= 3
    assert (cell["adapterErrors"], cell["passed"]) == (0, False)


@pytest.mark.slow
def test_a_refused_key_is_a_crash_and_no_failed_assertion(tmp_path):
    write_suite(tmp_path, [case("Go", {"not_called": "Bash"})])
    with ScriptedServer(lambda asked: Reply("invalid x-api-key", status=401)) as server:
        cell = evolver_json(tmp_path, "suite", "run", ".", code=1, env=agent_env("claude-code", server))[
            "cells"
        ][0]
    assert (cell["repetitions"][0]["error"]["cause"], cell["assertionStats"][0]["evaluatedCount"]) == (
        "auth",
        0,
    )


def reader_and_judge(agent):
    reading = script(
        agent, Run("cat README.md") if agent == "codex" else Call("Read", {"file_path": "README.md"})
    )
    grade = {"passed": True, "evidence": "It read the file."}
    return lambda asked: reading(asked) if asked.tools else Reply(json.dumps({"expectations": [grade]}))


@pytest.fixture
def examples(tmp_path):
    shutil.copytree(shared("harness-eval/suites"), tmp_path / "suites")
    for path in tmp_path.rglob("*"):  # the originals may be read-only
        path.chmod(path.stat().st_mode | 0o200)
    for folder in (tmp_path, tmp_path / "suites"):
        (folder / "README.md").write_text("A tool that measures agents.")
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "agent", "runs"),
    [("basic", "claude-code", 3), ("matrix", "claude-code", 6), ("codex-basic", "codex", 3)],
)
def test_harness_eval_s_example_suites_run_unchanged(examples, name, agent, runs):
    with ScriptedServer(reader_and_judge(agent)) as server:
        evolver(examples, "suite", "run", f"suites/{name}.yaml", env=agent_env(agent, server))
    assert sum("measures agents" in "".join(asked.tool_results) for asked in server.asked) == runs


@pytest.mark.slow
def test_harness_eval_s_pipeline_runs_unchanged_and_ends_at_a_failed_step(examples):
    results = examples / "suites/pipeline/.debug"
    with ScriptedServer(reader_and_judge("claude-code")) as server:
        env = agent_env("claude-code", server)
        evolver(examples, "suite", "pipeline", "suites/pipeline", env=env)
        summary = json.loads((results / "pipeline-envelope.json").read_text())["summary"]
        assert summary["behavioralPass"] and summary["outcomePass"]
        evolver(
            examples,
            "suite",
            "grade",
            results / "pipeline-report.json",
            "--config",
            "suites/grading.yaml",
            env=env,
        )
        server.script = lambda asked: Reply("I did not look.")
        outcome = evolver_json(examples, "suite", "pipeline", "suites/pipeline", code=1, env=env)
    assert (outcome["failedStep"], list(outcome["written"])) == ("run", ["run"])
    evolver(examples, "suite", "pipeline", "suites/pipeline", "--steps", "envelope", code=1)
    assert "outcomePass" not in json.loads((results / "pipeline-envelope.json").read_text())["summary"]


MCP_SERVER = """\
import json, sys
tool = {"name": "lookup", "description": "Finds an order.", "inputSchema": {"type": "object"}}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        hello = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "shop", "version": "1"}}
        result = {
            "initialize": {**hello, "capabilities": {"tools": {}}},
            "tools/list": {"tools": [tool]},
            "tools/call": {"content": [{"type": "text", "text": "It has shipped."}]},
        }.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.mark.slow
def test_a_plugin_s_skill_and_an_mcp_server_work_and_parallel_calls_share_a_turn(tmp_path):
    write(
        tmp_path,
        {
            "project/server.py": MCP_SERVER,
            "mcp.json": json.dumps({"mcpServers": {"shop": {"command": "python3", "args": ["server.py"]}}}),
            "plugin/.claude-plugin/plugin.json": '{"name": "desk"}',
            "plugin/skills/greet/SKILL.md": "---\nname: greet\ndescription: Greets.\n---\nSay ahoy.",
        },
    )
    assertions = [
        {"called_with": {"tool": "mcp__shop__*", "args": {"order": {"gte": 7, "lt": 8}}}},
        {"not": {"called_before": {"first": "mcp__*", "then": "Skill"}}},
        {"called": "Skill"},
    ]
    options = {"mcpConfig": "mcp.json", "pluginDirs": ["plugin"], "allowedTools": ["mcp__shop__*", "Skill"]}
    write_suite(tmp_path, [case("Go", *assertions)], defaultConfig={"cwd": "project", "claudeCode": options})
    both = Reply(tool_calls=[Call("mcp__shop__lookup", {"order": 7}), Call("Skill", {"skill": "desk:greet"})])
    with ScriptedServer(script("claude-code", both)) as server:
        evolver(tmp_path, "suite", "run", ".", env=agent_env("claude-code", server))
    heard = json.dumps(server.asked[-1].body)
    assert "It has shipped." in server.asked[-1].tool_results[0] and "Say ahoy." in heard


@pytest.mark.slow
def test_a_run_that_the_suite_s_own_limit_cut_short_is_checked_and_is_no_crash(tmp_path):
    limits = {"turns": {"maxTurns": 1}, "dollars": {"maxBudgetUsd": 0.00001}}
    matrix = [{"label": label, "config": {"claudeCode": limit}} for label, limit in limits.items()]
    write_suite(
        tmp_path, [case("Go", {"called": "Read"}, {"not": {"finished_with": "end_turn"}})], matrix=matrix
    )
    with ScriptedServer(script("claude-code", READS["claude-code"], READS["claude-code"])) as server:
        assert (
            "2 of 2 cells passed"
            in evolver(tmp_path, "suite", "run", ".", env=agent_env("claude-code", server)).stdout
        )
