"""Recognises well-known kinds of data set, and gives the fields that flags would have to name for them."""

from collections.abc import Iterator
from dataclasses import replace

from evolver.tasks.answers import one_or_all, span_texts, split_chats
from evolver.tasks.documents import as_row, transpose
from evolver.tasks.fields import Fields, plain
from evolver.tasks.json_files import structure_in
from evolver.tasks.limits import MAX_FILE_BYTES, unpacks_too_far
from evolver.tasks.multiple_choice import read_choices
from evolver.tasks.rows import RowSet, TaskRow, is_empty, take
from evolver.tasks.traces import is_trace_export, read_traces
from evolver.types.tasks import AnswerForm


def recognise(source: RowSet, fields: Fields, form: AnswerForm, *, alone: bool) -> Fields:
    """Returns the fields of a known kind of data set, and may rewrite its rows. The user's `fields` win.

    `alone` says that it is one document, and not in a folder.
    """
    if not source.rows:
        return fields
    if is_trace_export(source):
        return read_traces(source, fields, form)
    if _is_nested_squad(source.rows[0]):
        source.rows = take(_questions(source), source.name)
        return replace(fields, input=fields.input or ("context", "question"))
    if not split_chats(source, fields) and alone:
        transpose(source)
        split_chats(source, fields)
    if not source.rows:
        return fields
    if chosen := read_choices(source, fields, form):
        return chosen
    if fields.input:
        return fields
    names = {plain(name): name for name in source.names()}
    return _flat_squad(source, names, fields) or _alpaca(source, names, fields) or fields


def _is_nested_squad(row: TaskRow) -> bool:
    match row.values:
        case {"paragraphs": [{"qas": _}, *_]} | {"context": _, "qas": list()}:
            return True
    return False


def _questions(source: RowSet) -> Iterator[TaskRow]:
    size = 0
    for article in source.rows:
        for paragraph in _parts(article, "paragraphs", "paragraph") or [article]:
            context = paragraph.values.get("context")
            context_size = len(str(context))
            for question in _parts(paragraph, "qas", "question"):
                size += context_size  # Each task gets a copy.
                if size > MAX_FILE_BYTES:
                    raise unpacks_too_far(source.name)
                values = {"context": context, **question.values}
                if (texts := span_texts(values.get("answers"))) is not None or values.get("answers") == []:
                    values["answers"] = one_or_all(texts or [])
                if "title" in article.values:
                    values["title"] = article.values["title"]
                yield question._replace(values=values)


def _parts(row: TaskRow, key: str, noun: str) -> list[TaskRow]:
    items = row.values.get(key) or []
    if not isinstance(items, list):
        items = [items]
    return [as_row(item, f"{row.place}, {noun} {n}", row.split) for n, item in enumerate(items, 1)]


def _flat_squad(source: RowSet, names: dict[str, str], fields: Fields) -> Fields | None:
    if not {"context", "question", "answers"} <= names.keys():
        return None
    answers = (structure_in(row.values.get(names["answers"]), row.place) for row in source.rows)
    if any(span_texts(answer) is not None for answer in answers):
        return replace(fields, input=(names["context"], names["question"]))
    return None


def _alpaca(source: RowSet, names: dict[str, str], fields: Fields) -> Fields | None:
    """Recognises an instruction with an optional input, which Dolly calls context."""
    answer = fields.expected or names.get("output") or names.get("response")
    if "instruction" not in names or "expected" in names or not answer:
        return None
    if any(fields.may_be_input(name) for name in names.keys() - {"input", "text"}):
        return None
    taken = {plain(name) for name in (answer, *fields.metadata)}
    if "instruction" in taken:
        return None
    inputs = [names[name] for name in ("instruction", "input", "context") if name in names.keys() - taken]
    instructions = {str(row.values.get(names["instruction"])) for row in source.rows}
    if len(instructions) == 1 and len(source.rows) > 1:
        # One instruction for all tasks is the harness's own prompt.
        for name in names.keys() & {"input", "text"}:
            if not any(is_empty(row.values.get(names[name])) for row in source.rows):
                return None
    elif "text" in names and "input" not in names and not _text_repeats_instruction(source.rows[0], names):
        inputs.append(names["text"])
    return replace(fields, input=tuple(inputs), expected=answer)


def _text_repeats_instruction(row: TaskRow, names: dict[str, str]) -> bool:
    """Says whether `text` is the whole training example, with the answer."""
    return str(row.values.get(names["instruction"])) in str(row.values.get(names["text"]))
