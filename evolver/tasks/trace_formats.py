"""Reads one row of an export from LangSmith or Langfuse, from their SDKs, their APIs or their tables."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from evolver.tasks.answers import reply_in
from evolver.tasks.fields import plain, value_at
from evolver.tasks.json_files import strict_json, structure_in
from evolver.tasks.limits import check_value
from evolver.tasks.rows import TaskRow, is_empty, unwrapped
from evolver.types.base import Json

_THREADS = ("thread_id", "session_id", "conversation_id")
_NO_SCORES = {"input", "output", "tags", "tracetags", "comments", "observations", "scores", "toolcallnames"}


class Feedback(NamedTuple):
    """A rating or a correction."""

    target: str
    """The id of the trace or the step that it is about."""
    name: str
    value: Json = None
    correction: Json = None
    automatic: bool = False


@dataclass
class TraceStep:
    """A trace, or one step of it."""

    row: TaskRow
    id: str
    trace: str
    parent: str | None
    started: str
    conversation: str | None
    input: Json
    output: Json
    input_name: str
    output_name: str
    is_whole_trace: bool = False
    feedback: list[Feedback] = field(default_factory=list)


def kind_of(row: TaskRow) -> str | None:
    names = set(map(plain, row.values))
    if {"runtype", "inputs"} <= names and names & {"id", "runid"}:
        return "run"
    if {"runid", "key"} <= names and names & {"score", "value", "correction"}:
        return "feedback"
    if {"id", "traceid", "type", "starttime"} <= names:
        return "observation"
    if {"traceid", "name", "datatype"} <= names:
        return "score"
    is_langfuse = names & {"htmlpath", "bookmarked", "observations"} or {"sessionid", "scores"} <= names
    if {"id", "timestamp"} <= names and is_langfuse:
        return "trace"
    return None


def read_step(row: TaskRow, kind: str, *, table: bool) -> TraceStep:
    values = _with_plain_names(row.values, row.place, table=table)
    if kind == "run":
        return _langsmith_step(row, values)
    return _langfuse_step(row, values, whole=kind == "trace")


def read_feedback(row: TaskRow, kind: str, *, table: bool) -> Feedback:
    values = _with_plain_names(row.values, row.place, table=table)
    if kind == "feedback":
        return _langsmith_feedback(values, _id(values.get("runid")) or "")
    return _langfuse_score(values, _id(values.get("traceid")) or "", row.place)


def _langsmith_step(row: TaskRow, values: dict[str, Json]) -> TraceStep:
    """Reads a LangSmith run. Its `session_id` is the project, so a conversation is named in the metadata."""
    for name in ("inputs", "outputs", "extra", "feedbackstats"):  # Its bulk export holds these as text.
        values[name] = structure_in(values.get(name), row.place)
    id_ = _id(values.get("id") or values.get("runid")) or row.place
    trace = _id(values.get("traceid")) or id_
    parent = _id(values.get("parentrunid"))
    if isinstance(ancestors := values.get("parentrunids"), list) and ancestors:
        parent = parent or _id(ancestors[-1])
    elif trace != id_ and not values.keys() & {"parentrunid", "parentrunids"}:
        parent = trace
    metadata = value_at(values["extra"], ("metadata",)) or values.get("metadata")
    threads = [values.get("threadid"), *(value_at(metadata, (name,)) for name in _THREADS)]
    conversation = next(filter(None, map(_id, threads)), None)
    step = TraceStep(
        row=row,
        id=id_,
        trace=trace,
        parent=parent,
        started=str(values.get("starttime")),
        conversation=conversation,
        input=values["inputs"],
        output=values["outputs"],
        input_name="inputs",
        output_name="outputs",
    )
    step.feedback += (_langsmith_feedback(each, id_) for each in _objects(values.get("feedback")))
    if isinstance(values["feedbackstats"], dict):
        listed = {each.name for each in step.feedback if each.value is not None}
        step.feedback += (each for each in _stats(values["feedbackstats"], id_) if each.name not in listed)
    return step


def _stats(stats: dict[str, Json], target: str) -> Iterator[Feedback]:
    for name, stat in stats.items():
        mean, categories = value_at(stat, ("avg",)), value_at(stat, ("values",))
        if mean is not None:
            yield Feedback(target, name, mean)
        elif isinstance(categories, dict):
            yield from (Feedback(target, name, category) for category in categories)


def _langsmith_feedback(values: dict[str, Json], target: str) -> Feedback:
    value, correction = values.get("score"), values.get("correction") or None
    if value is None:
        value = values.get("value")
    if isinstance(correction, dict) and "score" in correction:  # It corrects a judge, not the output.
        value, correction = correction["score"], None
    elif isinstance(correction, dict):
        correction = correction.get("outputs", correction)
    automatic = value_at(values, ("feedbacksource", "type")) in ("model", "auto_eval")
    return Feedback(target, str(values.get("key")), value, correction, automatic)


def _langfuse_step(row: TaskRow, values: dict[str, Json], *, whole: bool) -> TraceStep:
    id_ = _id(values["id"]) or row.place
    trace = id_ if whole else _id(values["traceid"]) or id_
    parent = _id(values.get("parentobservationid"))
    if str(values.get("isrootobservation")).lower() == "true":
        parent = None
    step = TraceStep(
        row=row,
        id=id_,
        trace=trace,
        parent=parent,
        started=str(values.get("starttime")),
        conversation=_id(values.get("sessionid")),
        input=_arguments(_decoded(values.get("input"), row.place)),
        output=_decoded(values.get("output"), row.place),
        input_name="input",
        output_name="output",
        is_whole_trace=whole,
    )
    observations = _objects(values.get("observations"))
    tops = [each.get("id") for each in observations if not each.get("parentobservationid")]
    for score in _objects(values.get("scores")):
        if not score.get("observationid") or tops == [score["observationid"]]:
            step.feedback.append(_langfuse_score(score, id_, row.place))
    for name in row.values:  # The export of a table gives each score a column of lists.
        if plain(name) not in _NO_SCORES and isinstance(scores := values[plain(name)], list):
            step.feedback += (Feedback(id_, name, score) for score in scores)
    return step


def _langfuse_score(values: dict[str, Json], trace: str, place: str) -> Feedback:
    target, name = _id(values.get("observationid")) or trace, str(values.get("name"))
    text = values.get("stringvalue")
    if values.get("datatype") == "CORRECTION":
        return Feedback(target, name, correction=_decoded(text or values.get("value"), place))
    value = values.get("value")
    if text and values.get("datatype") != "NUMERIC":
        value = text
    return Feedback(target, name, value, automatic=values.get("source") == "EVAL")


def _arguments(given: Json) -> Json:
    """Returns a call's input, from the `args` and `kwargs` that Langfuse's decorator logs."""
    match given:
        case {"args": [only], "kwargs": named} if not named:
            return only
        case {"args": [], "kwargs": dict(named)}:
            return unwrapped(named)
    return given


def answer_in(output: Json, step: TraceStep) -> Json:
    """Returns a logged or corrected output, without the message or LangSmith's object around it."""
    check_value(output, step.row.place)
    if step.output_name == "outputs":
        output = unwrapped(output)
    return reply_in(output, step.row.place)


def _with_plain_names(values: dict[str, Json], place: str, *, table: bool) -> dict[str, Json]:
    """Returns the values under plain names, since SDKs write `session_id` and APIs `sessionId`."""
    if not table:
        return {plain(name): value for name, value in values.items()}
    empty = ("", "null", "None")
    return {plain(name): None if cell in empty else _decoded(cell, place) for name, cell in values.items()}


def _decoded(value: Json, place: str) -> Json:
    """Exports hold JSON as text, and sometimes text as JSON."""
    if isinstance(value, str) and value.startswith('"'):
        with suppress(ValueError):
            value = strict_json(value)
    return structure_in(value, place)


def _objects(value: Json) -> list[dict[str, Json]]:
    if not isinstance(value, list):
        return []
    return [_with_plain_names(item, "", table=False) for item in value if isinstance(item, dict)]


def _id(value: Json) -> str | None:
    if is_empty(value) or isinstance(value, dict | list):
        return None
    return str(value).strip()
