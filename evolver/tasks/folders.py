"""Reads a folder of task files, and takes their splits from their names."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from evolver.tasks.fields import Fields, plain
from evolver.tasks.formats import is_table, is_task_file, read_file, without_gz
from evolver.tasks.limits import MAX_TASKS, too_many
from evolver.tasks.rows import SPLIT_NAMES, RowSet, TaskRow
from evolver.wording import some

_SHARD = re.compile(r"-\d{5}-of-\d{5}.*")
"""As in Hugging Face's `train-00000-of-00001.parquet`."""


def read_folder(folder: Path, fields: Fields, encoding: str | None) -> list[RowSet]:
    """JSON and YAML files make one source together, and each table one of its own."""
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
    """Those at the top, and in folders named after splits."""
    entries = sorted(folder.iterdir(), key=lambda path: path.name)
    splits = [entry for entry in entries if plain(entry.name) in SPLIT_NAMES and entry.is_dir()]
    for split in splits:
        entries += sorted(split.iterdir())
    return list(filter(is_task_file, entries))


def _is_packed(path: Path) -> bool:
    """Beside plain task files, such a file is more likely a copy of them, or material that they refer to."""
    return path.suffix.lower() in (".gz", ".parquet")


def unpacked(paths: Sequence[Path]) -> list[Path]:
    return [path for path in paths if not _is_packed(path)]
