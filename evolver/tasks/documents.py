"""Finds the tasks in a JSON or YAML document, whatever they are wrapped in."""

from collections.abc import Iterator

from evolver.errors import InputError
from evolver.tasks.fields import Fields, plain
from evolver.tasks.rows import SPLIT_NAMES, RowSet, TaskRow, take
from evolver.types.base import Json
from evolver.types.tasks import Split
from evolver.wording import clipped, some

_WRAPPERS = {"tasks", "examples", "data", "rows", "records", "items", "cases", "tests"}
_WRAPPERS |= {"questions", "prompts", "queries"}


def as_row(value: Json, place: str, split: Split | None = None) -> TaskRow:
    if not isinstance(value, dict):
        raise InputError(
            f"{place}: a task must be an object, and this is {clipped(repr(value))}.",
            'Write it like {"input": "…", "expected": "…"}.',
        )
    return TaskRow(place, value, split)


def rows_in(document: Json, name: str, fields: Fields, split: Split | None = None) -> Iterator[TaskRow]:
    """Yields the rows of a file's only document."""
    if isinstance(document, list):
        for number, item in enumerate(document, 1):
            if item is not None:
                yield as_row(item, f"{name}, task {number}", split)
    elif isinstance(document, dict) and document:
        yield from _rows_in_object(document, name, fields, split)
    elif document:
        yield as_row(document, name)


def _rows_in_object(
    document: dict[str, Json], name: str, fields: Fields, split: Split | None
) -> Iterator[TaskRow]:
    match document:
        case {"trace": {"timestamp": _} as trace, "observations": list()}:  # One trace, saved from Langfuse.
            yield TaskRow(name, {**document, **trace}, split)
            return
    holders = [key for key, value in document.items() if _holds_tasks(value, fields)]
    if "input" in document or sum(fields.knows(key) for key in document if key not in holders) > 1:
        yield TaskRow(name, document, split)
    elif holders and all(plain(key) in SPLIT_NAMES for key in holders):
        for key in holders:
            yield from rows_in(document[key], f"{name}, {key}", fields, SPLIT_NAMES[plain(key)])
    elif _is_task(document, fields) and not any(plain(key) in _WRAPPERS for key in holders):
        yield TaskRow(name, document, split)
    elif len(holders) == 1 and not _is_task(document[holders[0]], fields):
        yield from rows_in(document[holders[0]], name, fields, split)
    elif all(_is_task(value, fields) for value in document.values()):
        for key, value in document.items():
            yield TaskRow(f"{name}, {key}", {"id": key, **value}, split)
    else:
        yield from _rows_in_wrapper(document, holders, name, fields, split)


def _rows_in_wrapper(
    document: dict[str, Json], holders: list[str], name: str, fields: Fields, split: Split | None
) -> Iterator[TaskRow]:
    keys = holders or [key for key, value in document.items() if isinstance(value, list)]
    named = [key for key in keys if plain(key) in _WRAPPERS]
    if len(named) == 1:
        yield from rows_in(document[named[0]], name, fields, split)
    elif len(holders) > 1:
        raise InputError(
            f"{name} holds several lists of tasks: {some(holders)}.",
            "Keep one, or name them train, val and test.",
        )
    else:
        yield TaskRow(name, document, split)


def _is_task(value: Json, fields: Fields) -> bool:
    return isinstance(value, dict) and any(map(fields.may_be_input, value))


def _holds_tasks(value: Json, fields: Fields) -> bool:
    if isinstance(value, dict):
        return any(_is_task(item, fields) or _holds_tasks(item, fields) for item in value.values())
    return isinstance(value, list) and any(_is_task(item, fields) for item in value[:10])


def transpose(source: RowSet) -> None:
    """Turns a data frame that was saved column by column into rows."""
    if len(source.rows) == 1 and (columns := _columns(source.rows[0].values)):
        records = (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
        rows = (TaskRow(f"{source.name}, task {number}", record) for number, record in enumerate(records, 1))
        source.rows = take(rows, source.name)


def _columns(values: dict[str, Json]) -> dict[str, list[Json]]:
    """Returns the columns of a saved data frame, each a list or an object keyed by row number."""
    columns = {}
    numbers = set()
    for name, column in values.items():
        if isinstance(column, list):
            numbers.add(tuple(map(str, range(len(column)))))
            columns[name] = column
        elif isinstance(column, dict) and all(map(str.isdigit, column)):
            numbers.add(tuple(column))
            columns[name] = list(column.values())
    return columns if len(columns) == len(values) and len(numbers) == 1 else {}
