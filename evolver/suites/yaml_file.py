"""Reads one of a suite's YAML files, with the line of each value.

Plain values follow YAML 1.2, as harness-eval's do: `no`, `12:30` and `2025-01-01` are text.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from evolver.errors import InputError
from evolver.suites.validation import FileContext, Location, shown, validate
from evolver.tasks.yaml_loader import QUOTE_HINT, YAML_1_2_WORDS, KeyPath, YamlLoader, line_of
from evolver.types.base import Json

T = TypeVar("T")

MAX_BYTES = 4_000_000
MAX_DEPTH = 40
MAX_VALUES = 500_000

_WHOLE = re.compile(r"[-+]?[0-9]{1,100}")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class YamlFile:
    value: Json
    location: Location
    spellings: dict[str, str]

    def read_as(self, kind: type[T], folder: Path) -> T:
        """Relative paths start at `folder`."""
        checked: T = validate(kind, self.value, self.location, FileContext(folder, self.spellings))
        return checked


def read_yaml(path: Path) -> YamlFile:
    loader = _SuiteLoader(_read_text(path), str(path))
    documents = [value for _, value in loader.documents()]
    value = documents[0] if documents else None
    return YamlFile(value, Location(str(path), loader.lines), loader.spellings)


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.", "Check the path.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES:,} bytes.", "Spread the cases over files in cases/.")
        data = path.read_bytes()
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text.", "Save the file as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.", "Check the file's permissions.") from None


class _SuiteLoader(YamlLoader):
    max_depth = MAX_DEPTH

    def __init__(self, text: str, source: str) -> None:
        super().__init__(text, source, MAX_VALUES)
        self.lines: dict[KeyPath, int] = {}
        self.spellings: dict[str, str] = {}

    def start_document(self, event: Any) -> None:
        if self.lines:
            raise self.error(line_of(event), "a second document starts here", "Remove the `---` line.")
        self.lines[()] = line_of(self.peek_event())

    def plain_value(self, text: str) -> Json:
        if text in YAML_1_2_WORDS:
            return YAML_1_2_WORDS[text]
        if not (_DECIMAL.fullmatch(text) and math.isfinite(float(text))):
            return text
        number = int(text) if _WHOLE.fullmatch(text) else float(text)
        if shown(number) != text:
            self.spellings[shown(number)] = text
        return number

    def read_scalar(self, event: Any) -> Json:
        if "\0" in event.value:
            raise self.error(line_of(event), "the text holds a NUL character", "Remove it.")
        return super().read_scalar(event)

    def read_key(self, event: Any, path: KeyPath) -> str:
        if not isinstance(event, yaml.ScalarEvent):
            raise self.error(line_of(event), "a key must be text", QUOTE_HINT)
        if event.value == "<<" and (*path, "<<") in self.lines:
            raise self.repeated_key("<<", line_of(event), self.lines[*path, "<<"])
        return str(event.value)

    def read_mapping(self, path: KeyPath) -> dict[str, Json]:
        mapping = super().read_mapping(path)
        if "<<" in mapping:
            raise self.error(self.lines[*path, "<<"], "<< takes a mapping", "Write it like `<<: *defaults`.")
        return mapping

    def size_of(self, text: str) -> int:
        return 1

    def start_item(self, event: Any, path: KeyPath, position: int) -> None:
        self.lines[path] = line_of(event)

    def too_large(self, line: int) -> InputError:
        return self.error(line, f"more than {MAX_VALUES:,} values", "Use fewer nested aliases.")
