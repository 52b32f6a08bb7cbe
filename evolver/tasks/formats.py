"""Tells a task file's format by its content and its name, and reads it with that format's reader."""

from pathlib import Path

from evolver.errors import InputError
from evolver.tasks.csv_files import read_csv
from evolver.tasks.encoding import decode
from evolver.tasks.fields import Fields
from evolver.tasks.gzip_files import gunzip
from evolver.tasks.json_files import read_json
from evolver.tasks.limits import bytes_within_limit
from evolver.tasks.parquet_files import read_parquet
from evolver.tasks.rows import RowSet, take

_JSON = (".json", ".jsonl", ".ndjson")
_YAML = (".yaml", ".yml")
_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm")
FORMATS_HINT = (
    "Tasks can be a folder, or a JSON, JSONL, CSV, TSV, YAML, xlsx or Parquet file, plain or in gzip."
)
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an xls workbook, or one with a password",
    b"\x1f\x8b": "compressed twice",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"\xfd7zXZ": "compressed with xz",
    b"version https://git-lfs": "a Git LFS pointer, not the file itself",
}


def read_file(path: Path, name: str, fields: Fields, encoding: str | None) -> list[RowSet]:
    data = bytes_within_limit(path, name, "Save the tasks to a file first.")
    if data.startswith(b"\x1f\x8b"):
        data = gunzip(data, name)
    if data.startswith(b"PAR1"):
        return [read_parquet(data, name)]
    for start, kind in _UNREADABLE.items():
        if data.startswith(start):
            raise InputError(f"{name} is {kind}.", FORMATS_HINT)
    if data.startswith(b"PK\x03\x04"):
        from evolver.tasks.workbooks import read_workbook

        return read_workbook(data, name, fields)
    text, warnings = decode(data, name, encoding)
    text = _unfenced(text)
    suffix = without_gz(path).suffix.lower()
    if suffix in _YAML:
        from evolver.tasks.yaml_files import yaml_rows

        source = RowSet(name, take(yaml_rows(text, name, fields), name))
    elif suffix in _JSON or (suffix not in _TABLES and text.lstrip().startswith(("{", "["))):
        source = RowSet(name, read_json(text, name, fields))
    else:
        source = read_csv(text, name, fields)
    source.warnings += warnings
    return [source]


def _unfenced(text: str) -> str:
    """Without the code fence around tasks that were pasted from a chat. Lines keep their numbers."""
    if text.startswith("```") and text.rstrip().endswith("\n```"):
        return text[text.index("\n") :].rstrip().removesuffix("```")
    return text


def is_task_file(path: Path) -> bool:
    """Not hidden, and not the lock file of an open workbook."""
    known = without_gz(path).suffix.lower() in (*_JSON, *_YAML, *_TABLES, ".parquet")
    return known and not path.name.startswith((".", "~$")) and not path.is_dir()


def is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLES


def without_gz(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path
