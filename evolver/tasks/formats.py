"""Reads a task file with its format's reader, or a folder of them, whose names may give the splits."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from evolver.errors import InputError
from evolver.tasks.encoding import decode
from evolver.tasks.fields import Fields, plain
from evolver.tasks.json_files import read_json
from evolver.tasks.limits import MAX_FILE_BYTES, MAX_TASKS, bytes_within_limit, too_many, unpacks_too_far
from evolver.tasks.parquet_files import read_parquet
from evolver.tasks.rows import SPLIT_NAMES, RowSet, TaskRow, take
from evolver.tasks.tables import read_csv
from evolver.wording import some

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
_SHARD = re.compile(r"-\d{5}-of-\d{5}.*")
"""As in Hugging Face's `train-00000-of-00001.parquet`."""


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
    """Strips the code fence around tasks that were pasted from a chat. Lines keep their numbers."""
    if text.startswith("```") and text.rstrip().endswith("\n```"):
        return text[text.index("\n") :].rstrip().removesuffix("```")
    return text


def is_task_file(path: Path) -> bool:
    """Says whether a path has a known ending, and is neither hidden nor a workbook's lock file."""
    known = without_gz(path).suffix.lower() in (*_JSON, *_YAML, *_TABLES, ".parquet")
    return known and not path.name.startswith((".", "~$")) and not path.is_dir()


def is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLES


def without_gz(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def gunzip(data: bytes, name: str) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            if file.seek(MAX_FILE_BYTES + 1) > MAX_FILE_BYTES:  # Seeking keeps nothing in memory.
                raise unpacks_too_far(name)
            file.rewind()
            return file.read()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name} cannot be unpacked: {error}.", "Download or save it again.") from None


def read_folder(folder: Path, fields: Fields, encoding: str | None) -> list[RowSet]:
    """Reads a folder's JSON and YAML files as one source, and each table as one of its own."""
    files = task_files(folder)
    if len(files) > MAX_TASKS:
        raise too_many(folder.name)
    records = RowSet(f"{folder.name}/", [])
    sources = [records]
    if unpacked(files) and (packed := [path.name for path in files if _is_packed(path)]):
        records.warnings.append(f"Left out of {records.name}: {some(packed)}.")
        files = unpacked(files)
    tables = list(filter(is_table, files))
    if tables and any(path.suffix.lower() == ".json" for path in files):
        # Beside task files, a table is more likely material that they refer to.
        records.warnings.append(f"Left out of {records.name}: {some([path.name for path in tables])}.")
        files = [path for path in files if not is_table(path)]
    count = 0
    for path in files:
        name = path.relative_to(folder.parent).as_posix()
        for source in read_file(path, name, fields, encoding):
            source.rows = list(_placed(source, path, folder))
            count += len(source.rows)
            if source.columns is None:
                records.rows += source.rows
                records.warnings += source.warnings
                records.origins |= source.origins
            else:
                sources.append(source)
        if count > MAX_TASKS:
            raise too_many(folder.name)
    return sources


def _placed(source: RowSet, path: Path, folder: Path) -> Iterator[TaskRow]:
    """Adds what a file's name says: its split, and the name that an eval script knows the task by."""
    single = len(source.rows) == 1 and source.columns is None
    holder, file = "", None
    if path.parent != folder:
        holder = path.parent.name
    elif not single or _is_packed(path):
        holder = _SHARD.sub("", without_gz(path).stem)
    elif path.suffix == ".json":
        file = path.name
    for row in source.rows:
        yield row._replace(split=row.split or SPLIT_NAMES.get(plain(holder)), file=file)


def task_files(folder: Path) -> list[Path]:
    """Lists the task files at a folder's top, and in folders named after splits."""
    entries = sorted(folder.iterdir(), key=lambda path: path.name)
    splits = [entry for entry in entries if plain(entry.name) in SPLIT_NAMES and entry.is_dir()]
    for split in splits:
        entries += sorted(split.iterdir())
    return list(filter(is_task_file, entries))


def _is_packed(path: Path) -> bool:
    """Says whether a file is packed. Beside plain task files, it is likely a copy or their material."""
    return path.suffix.lower() in (".gz", ".parquet")


def unpacked(paths: Sequence[Path]) -> list[Path]:
    return [path for path in paths if not _is_packed(path)]
