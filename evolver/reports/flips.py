"""The tasks that the best version fixed or broke, with both runs of each as text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from evolver.measure.statistics.race import MOST_REPEATS
from evolver.run.environment import mask_for_reading
from evolver.secrets import Mask
from evolver.store.folder import Workspace
from evolver.store.journal import Journal, Key, certified_journals, read_trace
from evolver.types.base import Json
from evolver.types.conversations import is_conversation, show_conversation
from evolver.types.history import BASELINE
from evolver.types.tasks import Failed, Task
from evolver.wording import common_start, json_text, last_line, visible

MAX_CHARS = 4096
MAX_CALLS = 8
MIN_CHARS = 64
_MESSAGE_CHARS = 200
_SHORT_OPENING = 24
_NEXT_COMMAND = re.compile(r"(?<=\]\n)\n")
_NOISE = {"id", "type", "index", "logprobs", "finish_reason", "finishReason", "cache_control", "signature"}


@dataclass(frozen=True)
class Side:
    """One version's run of a task."""

    score: float | None
    output: str
    """The error, where it failed."""
    failed: bool
    explanation: str
    calls: list[list[tuple[str, str]]]
    """Each call's parts, as a label and a text."""
    call_count: int
    repeats: str
    """How its runs scored, if there are several."""
    conversation: str = ""
    commands: str = ""

    @property
    def brief(self) -> str:
        return f"failed: {last_line(self.output)}" if self.failed else self.output


@dataclass(frozen=True)
class Flip:
    kind: Literal["broken", "fixed", "changed"]
    """`changed` is for another output under a scorer that gives no task a score of its own."""
    id: str
    split: str
    input: str
    expected: str
    before: Side
    after: Side


def read_flips(workspace: Workspace, version: str, *, reveal: bool) -> list[Flip]:
    """Reads the tasks that differ from the baseline's. Held-out ones are read only with `reveal`."""
    if version == BASELINE:
        return []
    tasks = workspace.tasks("search")
    if reveal:
        tasks += workspace.tasks("validation")
    found = flips_between(workspace, Journal(workspace, BASELINE), Journal(workspace, version), tasks)
    if reveal:
        new, old = certified_journals(workspace, version)
        found += flips_between(workspace, old, new, workspace.tasks("test"))
    return _broken_first(found)


def flips_between(workspace: Workspace, old: Journal, new: Journal, tasks: Sequence[Task]) -> list[Flip]:
    settings = workspace.config().eval
    mask = mask_for_reading(workspace)
    failure_score = settings.failure_score or 0.0
    old_scores, new_scores = old.scores(failure_score), new.scores(failure_score)
    old_runs, new_runs = old.run_scores(failure_score), new.run_scores(failure_score)
    found: list[Flip] = []
    for task in tasks:
        keys = [(task.id, repeat) for repeat in range(max(settings.repeats, MOST_REPEATS))]
        keys = [key for key in keys if key in old.runs and key in new.runs]
        was, now = old_scores.get(task.id), new_scores.get(task.id)
        if not keys or (was is not None and now is not None and abs(now - was) <= 1e-12 * abs(was)):
            continue
        # Of several runs, those are shown that make the difference.
        improved = (now or 0.0) > (was or 0.0)
        pick_old, pick_new = (min, max) if improved else (max, min)
        old_key = pick_old(keys, key=lambda key: old_runs.get(key, 0.0))
        new_key = pick_new(keys, key=lambda key: new_runs.get(key, 0.0))
        flip = _flip(
            task,
            _side(workspace, old, old_key, was, [old_runs[key] for key in keys if key in old_runs], mask),
            _side(workspace, new, new_key, now, [new_runs[key] for key in keys if key in new_runs], mask),
        )
        if flip.kind != "changed" or flip.before.output != flip.after.output:
            found.append(flip)
    return _broken_first(found)


def _broken_first(flips: Sequence[Flip]) -> list[Flip]:
    return sorted(flips, key=lambda flip: ("broken", "fixed", "changed").index(flip.kind))


def without_shared_openings(flips: Sequence[Flip]) -> list[str]:
    """Returns each input, less a long opening that it shares with another, so that rows can be told apart."""
    inputs = sorted({flip.input for flip in flips})
    shared = dict.fromkeys(inputs, 0)
    for pair in pairwise(inputs):
        length = common_start(*pair)
        for text in pair:
            shared[text] = max(shared[text], length)
    starts = {text: text.replace("\n", " ").rfind(" ", 0, length) + 1 for text, length in shared.items()}
    short = {text: f"…{text[start:]}" if start > _SHORT_OPENING else text for text, start in starts.items()}
    return [short[flip.input] for flip in flips]


def _flip(task: Task, before: Side, after: Side) -> Flip:
    kind: Literal["broken", "fixed", "changed"] = "changed"
    if before.score is not None and after.score is not None:
        kind = "fixed" if after.score > before.score else "broken"
    elif before.failed != after.failed:
        kind = "fixed" if before.failed else "broken"
    expected = "" if task.expected is None else as_text(task.expected)
    return Flip(kind, as_text(task.id), task.split or "search", _fields(task.input), expected, before, after)


def _fields(value: Json) -> str:
    """Returns a value as text, with a line for each field of an object or message of a chat."""
    if is_conversation(value):
        lines = [f"{one['role']}: {json_text(one.get('content') or one)}" for one in value]
    elif isinstance(value, dict) and value:
        lines = [f"{name}: {json_text(item)}" for name, item in value.items()]
    else:
        return as_text(value)
    return as_text("\n".join(clip_middle(line, max(MIN_CHARS, MAX_CHARS // len(lines))) for line in lines))


def _side(
    workspace: Workspace, journal: Journal, key: Key, score: float | None, scores: Sequence[float], mask: Mask
) -> Side:
    outcome, trace = mask.value((journal.outcome(key), read_trace(workspace, journal, journal.runs[key])))
    calls = [list(_call_parts(call)) for call in trace.calls[:MAX_CALLS] if isinstance(call, dict)]
    rest = calls, len(trace.calls), _repeats(scores), _turns(trace.conversation), _commands(trace.commands)
    if isinstance(outcome, Failed):
        return Side(score, as_text(outcome.error), True, "", *rest)
    explanation = as_text(outcome.feedback.get("explanation", "")) if outcome else ""
    output = trace.output
    if output is None and outcome and workspace.config().in_containers:  # A Harbor agent returns nothing.
        output = f"reward {outcome.score:g}"
    return Side(score, as_text(output), False, explanation, *rest)


def _turns(conversation: list[Json]) -> str:
    whole = show_conversation(conversation)
    return visible(whole if len(whole) <= MAX_CHARS else show_conversation(conversation, _MESSAGE_CHARS))


def _commands(log: str) -> str:
    """Shortens each command by itself, so that one long output hides no other command."""
    steps = _NEXT_COMMAND.split(log.strip())
    if len(log) > MAX_CHARS:
        steps = [clip_middle(step, max(_MESSAGE_CHARS, MAX_CHARS // len(steps) - 8)) for step in steps]
    return as_text("\n".join(steps))


def _repeats(scores: Sequence[float]) -> str:
    if len(scores) < 2:
        return ""
    if set(scores) <= {0, 1}:
        return f"right in {scores.count(1)} of {len(scores)} runs"
    return f"the mean of {len(scores)} runs, from {min(scores):.3g} to {max(scores):.3g}"


def _call_parts(call: dict[str, Json]) -> Iterator[tuple[str, str]]:
    """Yields a call message by message, so that a prompt that all tasks share is stored once."""
    yield "model", as_text(call.get("model") or "unknown")
    request, reply = call.get("request"), call.get("reply")
    parts: list[tuple[str, Json]] = []
    for name in ("system", "instructions", "systemInstruction", "messages", "input", "contents"):
        value = request.get(name) if isinstance(request, dict) else None
        if not value:
            continue
        items = value if isinstance(value, list) else [value]
        for item in items[-2 * MAX_CALLS :]:
            parts.append((str(item.get("role", name)) if isinstance(item, dict) else name, item))
    if isinstance(reply, dict):
        reply = next(
            (reply[name] for name in ("choices", "content", "output", "candidates") if name in reply), reply
        )
    for label, value in [*(parts or [("request", request)]), ("reply", reply)]:
        yield as_text(label), as_text("\n".join(_words(value)))


def _words(value: Json, depth: int = 0) -> Iterator[str]:
    if isinstance(value, dict | list) and depth < 20:
        if isinstance(value, dict):
            value = [item for name, item in value.items() if name not in _NOISE and name != "role"]
        for item in value:
            yield from _words(item, depth + 1)
    elif value is not None:
        yield str(value)


def as_text(value: Json) -> str:
    return visible(clip_middle(json_text(value), MAX_CHARS))


def clip_middle(text: str, most: int) -> str:
    """Keeps the end too, which is where a traceback and most prompts say the most."""
    return text if len(text) <= most else f"{text[: most * 3 // 4]} […] {text[-(most // 4) :]}"
