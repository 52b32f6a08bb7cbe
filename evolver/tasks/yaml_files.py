"""Reads tasks from YAML, and keeps `007`, `no` and `1.10` as they were typed."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from evolver.errors import InputError
from evolver.tasks.documents import as_row, rows_in
from evolver.tasks.fields import Fields
from evolver.tasks.limits import MAX_DEPTH, MAX_TASKS, too_deep, too_many
from evolver.tasks.rows import TaskRow
from evolver.tasks.yaml_loader import QUOTE_HINT, KeyPath, TaskYamlLoader, line_of
from evolver.types.base import Json

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?")
_WRAPPING = 2  # The tasks may sit in a list under a key.


def yaml_rows(text: str, name: str, fields: Fields) -> Iterator[TaskRow]:
    loader = _AsTypedLoader(text, name)
    documents = ((line, value) for line, value in loader.documents() if value is not None)
    first_two = list(islice(documents, 2))
    if len(first_two) == 1:
        yield from rows_in(first_two[0][1], name, fields)
        return
    for line, document in chain(first_two, documents):
        if isinstance(document, list):
            yield from rows_in(document, loader.where(line), fields)
        else:
            yield as_row(document, loader.where(line))


class _AsTypedLoader(TaskYamlLoader):
    max_depth = MAX_DEPTH + _WRAPPING

    def plain_value(self, text: str) -> Json:
        """Returns text, unless it is a JSON word or a number that would be written back the same way."""
        if not _NUMBER.fullmatch(text):
            return _WORDS.get(text, text)
        number = json.loads(text)
        return number if str(number) == text else text

    def read_key(self, event: Any, path: KeyPath) -> str:
        key = self.read_value(event, (*path, ""))
        if isinstance(key, str):
            return key
        if isinstance(key, dict | list):
            raise self.error(line_of(event), "a key is not text", QUOTE_HINT)
        return json.dumps(key)

    def start_item(self, event: Any, path: KeyPath, position: int) -> None:
        if position >= MAX_TASKS and len(path) <= _WRAPPING:
            raise too_many(self.source)

    def too_deep(self, line: int) -> InputError:
        return too_deep(self.where(line))
