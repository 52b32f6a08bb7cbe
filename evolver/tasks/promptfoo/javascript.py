"""Reads YAML and writes values as promptfoo's JavaScript does, so that both compare the same texts."""

import json
import re
from typing import Any

from evolver.tasks.limits import MAX_DEPTH, MAX_TASKS, too_many
from evolver.tasks.yaml_loader import YAML_1_2_WORDS, KeyPath, TaskYamlLoader
from evolver.types.base import Json

_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]{1,30}\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")


def yaml_documents(text: str, name: str) -> list[Json]:
    loader = _JavaScriptLoader(text, name)
    return [document for _, document in loader.documents() if document is not None]


def as_string(value: Json) -> str:
    """Returns JavaScript's `String(value)`, except that an object is written as JSON."""
    if isinstance(value, list):
        return ",".join(map(as_string, value))
    return as_output(value)


def as_output(value: Json) -> str:
    """Returns the text that assertions see."""
    if isinstance(value, str):
        return value
    return json.dumps(_whole_numbers(value), ensure_ascii=False, separators=(",", ":"))


def _whole_numbers(value: Json) -> Json:
    if isinstance(value, dict):
        return {name: _whole_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        return int(value)
    return value


class _JavaScriptLoader(TaskYamlLoader):
    max_depth = MAX_DEPTH

    def plain_value(self, text: str) -> Json:
        if _INTEGER.fullmatch(text):
            return int(text)
        if _DECIMAL.fullmatch(text):
            return float(text)
        return YAML_1_2_WORDS.get(text, text)

    def read_key(self, event: Any, path: KeyPath) -> str:
        return as_string(self.read_value(event, (*path, "")))

    def start_item(self, event: Any, path: KeyPath, position: int) -> None:
        if position >= MAX_TASKS and path[:-1] in ((), ("tests",)):
            raise too_many(self.source)
