"""Finds the tasks in a JSON or YAML document, whatever they are wrapped in."""

from collections.abc import Iterator

from evolver.errors import InputError
from evolver.tasks.fields import Fields, plain
from evolver.tasks.rows import SPLIT_NAMES, Row, some
from evolver.types.base import Json
from evolver.types.tasks import Split

_WRAPPERS = ("tasks", "examples", "data", "rows", "records", "items", "cases", "tests", "questions")


def as_row(value: Json, place: str, split: Split | None = None) -> Row:
    if not isinstance(value, dict):
        raise InputError(
            f"{place}: a task must be an object, and this is {some([repr(value)])}.",
            'Write it like {"input": "…", "expected": "…"}.',
        )
    return Row(place, value, split)


def rows_in(document: Json, name: str, fields: Fields, split: Split | None = None) -> Iterator[Row]:
    """The rows of a file's only document."""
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
) -> Iterator[Row]:
    holders = [key for key, value in document.items() if _holds_tasks(value, fields)]
    if _is_columns(document, fields):
        cells = [column.values() for column in document.values()]
        records = [dict(zip(document, row, strict=True)) for row in zip(*cells, strict=True)]
        yield from rows_in(records, name, fields, split)
    elif holders and all(plain(key) in SPLIT_NAMES for key in holders):
        for key in holders:
            yield from rows_in(document[key], f"{name}, {key}", fields, SPLIT_NAMES[plain(key)])
    elif _is_task(document, fields) and not any(plain(key) in _WRAPPERS for key in holders):
        yield Row(name, document, split)
    elif len(holders) == 1 and not _is_task(document[holders[0]], fields):
        yield from rows_in(document[holders[0]], name, fields, split)
    elif all(_is_task(value, fields) for value in document.values()):
        for key, value in document.items():
            yield Row(f"{name}, {key}", {"id": key, **value}, split)
    else:
        yield from _rows_in_wrapper(document, holders, name, fields, split)


def _rows_in_wrapper(
    document: dict[str, Json], holders: list[str], name: str, fields: Fields, split: Split | None
) -> Iterator[Row]:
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
        yield Row(name, document, split)


def _is_task(value: Json, fields: Fields) -> bool:
    return isinstance(value, dict) and any(map(fields.may_be_input, value))


def _holds_tasks(value: Json, fields: Fields) -> bool:
    if isinstance(value, dict):
        return any(_is_task(item, fields) or _holds_tasks(item, fields) for item in value.values())
    return isinstance(value, list) and any(_is_task(item, fields) for item in value[:10])


def _is_columns(document: dict[str, Json], fields: Fields) -> bool:
    """A data frame as pandas saves it by default: `{"input": {"0": …, "1": …}, …}`."""
    first = next(iter(document.values()))
    return (
        _is_task(document, fields)
        and isinstance(first, dict)
        and len(first) > 1
        and all(key.isdigit() for key in first)
        and all(isinstance(column, dict) and list(column) == list(first) for column in document.values())
    )
