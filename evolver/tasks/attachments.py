"""Gives tasks the files that they name. Each name becomes a path that is made from the file's content."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evolver.errors import InputError
from evolver.tasks.file_lookup import FileLookup
from evolver.tasks.file_names import FileName
from evolver.tasks.rows import TaskSet
from evolver.tasks.shared_files import group_by_shared_files
from evolver.types.attachments import FOLDER_ENTRY, blob_name, map_texts, stored_path
from evolver.types.tasks import Task
from evolver.wording import counted

MAX_TASK_MB, MAX_TASK_FILES = 200, 10_000
MAX_TOTAL_MB, MAX_TOTAL_FILES = 2_000, 200_000


@dataclass
class TaskFileSources:
    """Where the tasks' files lie in the user's folder."""

    blobs: dict[str, Path] = field(default_factory=dict)
    paths: list[Path] = field(default_factory=list)
    """The fewest files and folders that cover them, those of tasks that were left out too."""


def attach_files(
    tasks: Sequence[Task], all_names: Iterable[FileName], tasks_path: Path, sources: TaskFileSources
) -> TaskSet:
    """Fills `sources`. `all_names` are those of every row, whether or not it is among the tasks."""
    lookup = FileLookup(tasks_path)
    try:
        listings = _list_files(tasks, lookup)
        real_paths = {real for listing in listings.values() for real in listing.values()}
        blobs = {real: _blob_of(real) for real in sorted(real_paths)}
        sources.paths = _covering({*real_paths, *_found(all_names, lookup)}, lookup.top)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename}: {error.strerror}.", "Make it readable, or leave its task out."
        ) from None
    sources.blobs = {blob: real for real, blob in blobs.items() if blob != FOLDER_ENTRY}
    contents = {key: {name: blobs[real] for name, real in found.items()} for key, found in listings.items()}
    grouped = group_by_shared_files([_with_files(task, contents) for task in tasks])
    note = f"The tasks name {counted(len(sources.blobs), 'different file')}."
    return TaskSet(grouped.tasks, [note, *grouped.notes], grouped.warnings)


def _names_in(task: Task) -> list[FileName]:
    texts: list[str] = []
    map_texts([task.input, task.metadata, task.expected, task.extra], texts.append)
    return list(dict.fromkeys(text for text in texts if isinstance(text, FileName)))


def _list_files(tasks: Sequence[Task], lookup: FileLookup) -> dict[tuple[str, str], dict[str, Path]]:
    """By each name's place and text. The limits are checked here, before any file is read."""
    listings: dict[tuple[str, str], dict[str, Path]] = {}
    sizes: dict[Path, int] = {}
    total_bytes = total_files = 0
    for task in tasks:
        own_bytes = own_files = 0
        for name in _names_in(task):
            listing = listings[name.place, name] = {}
            for relative, real in lookup.contents(lookup.find(name), name):
                listing[relative] = real
                if real not in sizes:
                    sizes[real] = real.stat().st_size
                    total_bytes += sizes[real]
                own_bytes += sizes[real]
                own_files += 1
                if own_bytes > MAX_TASK_MB * 10**6 or own_files > MAX_TASK_FILES:
                    raise InputError(
                        f"{name.place}: its files pass the limit of {MAX_TASK_MB} MB or "
                        f"{MAX_TASK_FILES:,} files for one task.",
                        "Leave material that all tasks share where it is, and allow it with --read.",
                    )
        total_files += own_files
        if total_bytes > MAX_TOTAL_MB * 10**6 or total_files > MAX_TOTAL_FILES:
            raise InputError(
                f"The tasks' files pass the limit of {MAX_TOTAL_MB:,} MB or {MAX_TOTAL_FILES:,} files.",
                "Take a part of the tasks with --sample N.",
            )
    return listings


def _blob_of(path: Path) -> str:
    if path.is_dir():
        return FOLDER_ENTRY
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return blob_name(digest, executable=bool(path.stat().st_mode & 0o100))


def _found(names: Iterable[FileName], lookup: FileLookup) -> Iterable[Path]:
    for name in names:
        with contextlib.suppress(InputError):  # of a task that was left out
            path = lookup.find(name)
            yield from (path, path.resolve())


def _covering(paths: set[Path], top: Path) -> list[Path]:
    """A folder stands for its files where it holds nothing else but hidden ones."""
    covered = set(paths)
    folders = {folder for path in paths for folder in path.parents if top in folder.parents}
    for folder in sorted(folders, key=lambda folder: -len(folder.parts)):
        if all(folder / name in covered or name.startswith(".") for name in os.listdir(folder)):
            covered.add(folder)
    return sorted(path for path in covered if covered.isdisjoint(path.parents))


def _with_files(task: Task, contents: dict[tuple[str, str], dict[str, str]]) -> Task:
    files: dict[str, str] = {}

    def stored(text: str) -> str:
        if not isinstance(text, FileName):
            return text
        content = contents[text.place, text]
        # Without its own name or modes, so that a renamed copy gets the same digest.
        nameless = sorted((name.partition("/")[2], blob[:64]) for name, blob in content.items())
        digest = hashlib.sha256(json.dumps(nameless).encode()).hexdigest()
        files.update({stored_path(digest, name): blob for name, blob in content.items()})
        return stored_path(digest, next(iter(content)))

    parts = {
        part: map_texts(getattr(task, part), stored) for part in ("input", "metadata", "expected", "extra")
    }
    return task.model_copy(update={**parts, "files": files})
