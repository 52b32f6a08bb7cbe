"""The step from an output to its answer, and the rules that compare answers."""

import json
import subprocess
import sys

import pytest

from evolver.measure.scoring.rule_kinds import RULE_SCORERS
from evolver.measure.scoring.table import SCRIPT, scorer_named
from evolver.run.sandbox.guest import evolver_call
from evolver.types.tasks import Task
from tests.measure.scoring.test_builtin import grade

THOUGHT = {"type": "thinking", "thinking": "Bergen?"}
TEXT = {"type": "text", "text": "Oslo"}
CHAT = {"role": "assistant", "content": "Oslo", "refusal": None, "reasoning_content": "Bergen?"}
MESSAGE = {"type": "ai", "content": "Oslo", "tool_calls": [], "name": None, "id": "run-1"}
CALL = {"type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
PARTS = [{"text": "Bergen?", "thought": True}, {"text": "Oslo"}]
PREDICTION = {"__class__": "Prediction", "reasoning": "Bergen?", "city": "Oslo"}
WRAPPED = {
    "chat completion": {"object": "chat.completion", "choices": [{"message": CHAT}]},
    "chat message": CHAT,
    "chat stream": [
        {"object": "chat.completion.chunk", "choices": choices}
        for choices in ([{"delta": {"content": "Os"}}], [{"delta": {"content": "lo"}}], [])
    ],
    "response": {
        "object": "response",
        "output": [{"type": "reasoning"}, {"type": "message", "content": [TEXT | {"type": "output_text"}]}],
    },
    "anthropic": {"type": "message", "role": "assistant", "content": [THOUGHT, TEXT], "stop_reason": None},
    "blocks": [THOUGHT, TEXT],
    "gemini": {"candidates": [{"content": {"parts": PARTS}}], "usage_metadata": None},
    "langchain": MESSAGE,
    "langchain with blocks": MESSAGE | {"content": [THOUGHT, TEXT]},
    "langchain with thinking": MESSAGE | {"content": "<think>Bergen?</think>Oslo"},
    "langchain agent": {"messages": [{"type": "human", "content": "Bergen?"}, MESSAGE]},
    "llamaindex query": {"response": "Oslo", "source_nodes": ["Bergen"], "metadata": None},
    "llamaindex completion": {"text": "Oslo", "additional_kwargs": {}, "raw": None, "delta": None},
    "dspy": PREDICTION,
    "dspy with context": {"__class__": "Prediction", "context": ["Bergen"], "answer": "Oslo"},
    "pydantic-ai": {"__class__": "AgentRunResult", "output": "Oslo"},
    "ai sdk": {"steps": [{"content": [THOUGHT, TEXT], "finishReason": "stop", "usage": {}}]},
}
THINKING = [
    "<think>Not {wrong}?</think>\n\n{right}",
    "Not {wrong}?</think>{right}",
    "<|start|>assistant<|channel|>analysis<|message|>{wrong}<|end|>"
    "<|start|>assistant<|channel|>final<|message|>{right}<|return|>",
    "analysisWe may say {wrong}.assistantfinal{right}",
]


@pytest.mark.parametrize("output", WRAPPED.values(), ids=WRAPPED)
def test_a_frameworks_object_is_scored_by_its_reply(output):
    mark = grade("exact", output, "Oslo")
    assert mark.score == 1
    assert mark.feedback["explanation"].startswith('Read "Oslo" (from ')


@pytest.mark.parametrize(
    "output",
    [
        {"content": "Oslo"},
        {"text": "Oslo", "type": "text"},
        {"type": "ai", "content": "Oslo"},
        {"response": "Oslo", "metadata": {}},
        {"reasoning": "So.", "answer": "Oslo"},
        {"messages": [{"role": "assistant", "content": "Oslo"}]},
        {"object": "chat.completion", "choices": [3]},
        [TEXT | {"page": 3}],
    ],
)
def test_a_users_own_object_stays_whole(output):
    assert RULE_SCORERS["exact"].answer_in(Task(id="t", input="q", expected="Oslo"), output).value == output


@pytest.mark.parametrize(
    ("name", "output", "expected", "score"),
    [
        ("exact", PREDICTION, {"city": "Oslo"}, 1),
        ("json", PREDICTION | {"city": {"name": "Oslo"}}, {"name": "Oslo"}, 1),
        ("json", MESSAGE, {"content": "Oslo"}, 1),
        ("json", MESSAGE | {"content": '{"content": "Oslo"}'}, {"content": "Oslo"}, 1),
        ("json", MESSAGE, {"name": None}, 0),
        ("json", {"city": MESSAGE}, {"city": "Oslo"}, 1),
        ("json", CHAT | {"tool_calls": [CALL]}, {"name": "weather", "arguments": {"city": "Oslo"}}, 1),
        ("json", CHAT | {"tool_calls": [CALL]}, {"tool_calls": [CALL]}, 1),
        ("json", [TEXT], [TEXT], 1),
    ],
)
def test_an_expected_object_is_compared_with_the_part_that_it_describes(name, output, expected, score):
    assert grade(name, output, expected).score == score


@pytest.mark.parametrize("form", THINKING)
@pytest.mark.parametrize("name", RULE_SCORERS)
def test_no_rule_scores_what_a_model_thought(name, form):
    right, wrong = ('{"n": 12}', '{"n": 34}') if name == "json" else ("12", "34")
    output = form.format(right=right, wrong=wrong)
    assert [grade(name, output, answer, [right, wrong]).score for answer in (right, wrong)] == [1, 0]


@pytest.mark.parametrize(
    ("name", "output", "expected", "score"),
    [
        ("contains", "analysisWe think of Oslo, and", "Oslo", 0),
        ("contains", {"reply": "<think>Oslo?</think>Bergen"}, "Oslo", 0),
        ("exact", "analysisResult", "analysisResult", 1),
        ("regex", "<think>x</think>a", "^<think>", 1),
    ],
)
def test_thinking_is_told_from_an_answer(name, output, expected, score):
    assert grade(name, output, expected).score == score


@pytest.mark.parametrize("name", ["exact", "contains", "f1", "choice"])
@pytest.mark.parametrize(
    ("typeset", "plain"),
    [("“It’s”", '"It\'s"'), ("e\u2011mail", "e-mail"), ("5\u202fkm", "5 km"), ("Os\xadlo", "Oslo")],
)
def test_typography_makes_no_difference_on_either_side(name, typeset, plain):
    assert grade(name, typeset, plain).score == grade(name, plain, typeset).score == 1


@pytest.mark.parametrize(
    ("name", "output", "expected", "score"),
    [
        ("json", '{"a": "say “hi”, then go"}', {"a": 'say "hi", then go'}, 1),
        ("json", "{“a”: 1}", {"a": 1}, 1),
        ("exact", "12\u202f400", "12 400", 1),
        ("regex", "don’t", "don't", 1),
        ("regex", "don’t", "^[^’]*$", 0),
        ("regex", "don’t", r"\u2019", 1),
    ],
)
def test_evening_out_typography_destroys_no_meaning(name, output, expected, score):
    assert grade(name, output, expected).score == score


def test_assertions_get_a_reply_as_written_and_a_script_the_whole_output():
    task, text = Task(id="t", input="q"), "<think>Hm.</think>It’s"
    message = MESSAGE | {"content": text}
    assert grade("assertions", message, [{"type": "equals", "value": text}]).score == 1
    assert SCRIPT.answer_in(task, message).value == message


@pytest.mark.parametrize("name", ["exact", "judge", "assertions"])
def test_two_messages_with_one_text_are_the_same_answer(name):
    tasks = [Task(id="t", input="q", expected="Oslo")]
    same = scorer_named(name).same_answers
    assert same(tasks, {"t": MESSAGE}, {"t": MESSAGE | {"id": "run-2"}}, tasks) == {"t"}
    assert not same(tasks, {"t": MESSAGE}, {"t": MESSAGE | {"content": "Bergen"}}, tasks)


@pytest.mark.parametrize(
    ("output", "expected", "score"),
    [
        ({"b": 1}, {"a": None, "b": 1}, 0.5),
        ({"a": None}, {"a": None}, 1),
        ({"a": None}, {"a": {"b": None}}, 0),
        ({"a": [{}]}, {"a": [{"b": None}]}, 0),
        ({"a": 9.0, "b": "12.50"}, {"a": "9.00", "b": 12.5}, 1),
        ({"a": 1000, "b": "12,345.50"}, {"a": "1,000", "b": 12345.5}, 1),
        ({"a": 12, "b": "0,100"}, {"a": "1,2", "b": 100}, 0),
        ({"a": "1.10", "b": "007", "c": "1"}, {"a": "1.1", "b": 7, "c": True}, 0),
        ({"a": '{"b": 1, "c": 2}'}, {"a": {"b": 1, "c": 3}}, 0.5),
        ({"a": '{"b":[1]}'}, {"a": '{"b": [1.0]}'}, 1),
        ({"a": [{"b": "2.0", "note": ""}]}, {"a": [{"b": 2}]}, 1),
        ({"a": [1, 2]}, {"a": [1]}, 0),
    ],
)
def test_json_takes_equal_values_as_equal_and_an_absent_one_as_wrong(output, expected, score):
    assert grade("json", output, expected).score == score


@pytest.mark.parametrize(
    ("output", "given"),
    [
        ("Answer: A\nWait, that is the closest.\nAnswer: B", "B"),
        (r"\boxed{B} No, I take that back: \boxed{A}", "A"),
        ("Answer: A\nFinal answer: A or B", None),
    ],
)
def test_the_label_that_is_announced_last_counts(output, given):
    question = {"question": "Which?", "choices": ["Mercury", "Venus"]}
    right = [letter for letter in "AB" if grade("choice", output, letter, question=question).score]
    assert right == [given] * bool(given)


@pytest.mark.parametrize(
    ("output", "expected", "least", "most"),
    [
        ("คือกรุงเทพมหานครครับ", "กรุงเทพมหานคร", 0.7, 0.9),
        ("គឺភ្នំពេញ", "ភ្នំពេញ", 0.7, 0.9),
        ("ແມ່ນວຽງຈັນ", "ວຽງຈັນ", 0.7, 0.9),
        ("ฉัน กิน ข้าว", "ฉันกินข้าว", 1, 1),
        ("เชียงใหม่", "กรุงเทพมหานคร", 0, 0),
    ],
)
def test_f1_gives_partial_credit_in_scripts_without_spaces(output, expected, least, most):
    assert least <= grade("f1", output, expected).score <= most


APP = """
from dataclasses import dataclass

class Prediction:
    def keys(self):
        return list(self.toDict())

    def toDict(self):
        return {"reasoning": "Bergen?", "city": "Oslo"}

@dataclass
class RunResultBase:
    final_output: str
    agent: object

@dataclass
class AgentRunResult:
    output: str

RunResultBase.__module__ = "agents.result"

def run(kind):
    return Prediction() if kind == "dspy" else [RunResultBase("Oslo", object()), AgentRunResult("mine")]
"""


@pytest.mark.parametrize(("kind", "stored"), [("dspy", PREDICTION), ("list", ["Oslo", {"output": "mine"}])])
def test_a_result_with_no_json_form_is_stored(tmp_path, kind, stored):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "in").write_text(json.dumps({"id": "t", "input": kind}))
    call = [sys.executable, evolver_call.__file__, "app.py", "app", "run", "in", "out"]
    subprocess.run(call, cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "out").read_text())["output"] == stored


@pytest.mark.parametrize(
    ("output", "score"),
    [
        ({"ok": True, "data": {"city": "Oslo", "zip": 1}, "usage": {"tokens": 3}}, 1),
        ({"first": {"city": "Oslo", "zip": 1}, "second": {"city": "Bergen"}}, 0),
        ({"zip": 1, "data": {"city": "Oslo", "zip": 1}}, 0.5),
    ],
)
def test_json_opens_an_envelope_that_holds_one_answer(output, score):
    assert grade("json", output, {"city": "Oslo", "zip": 1}).score == score
