"""Finds the held-out tasks that a proposer could read in the harness's or the scorer's files."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from evolver.errors import InputError
from evolver.intake.leaks import file_bytes, find_leaks, searchable_text
from evolver.selection.quotes import quoted_tasks
from evolver.tasks.attachments import TaskFileSources
from evolver.tasks.near_duplicates import tied_sets
from evolver.types.tasks import Task
from evolver.wording import counted, listed
from evolver.workspace.programs import sha256

A_FEW = 5


def find_exposed(
    tasks: Sequence[Task], readable: Mapping[str, Path], task_files: TaskFileSources, tasks_folder: Path
) -> set[str]:
    """Returns the ids of the held-out tasks that `readable` gives away. Raises InputError if that is most."""
    held_out = {task.id for task in tasks if task.split != "search"}
    if not held_out:
        return set()
    by_file: dict[str, set[str]] = {}
    for name in find_leaks(readable, tasks).held_out:
        text = searchable_text(file_bytes(readable[name]), ascii_only=False)
        by_file[name] = quoted_tasks(tasks, text, "")
    named = {} if task_files.blobs else _named_files(tasks, readable, tasks_folder)
    for name, owners in {**named, **_copied_files(tasks, readable, task_files)}.items():
        if owners <= held_out:  # What a search task has too is no secret.
            by_file[name] = owners
    if not by_file:
        return set()
    exposed = {task.id for task in exposed_tasks(tasks, set().union(*by_file.values()))} & held_out
    if len(exposed) > max(A_FEW, len(held_out) / 2):
        names = sorted(by_file, key=lambda name: (-len(by_file[name]), name))
        fix = f"Move that away, or leave it out of the harness with --exclude {shlex.quote(names[0])}"
        if names[0] in named:
            fix = "Name the column of these files with --file-field, so that each is held out with its task."
        raise InputError(
            f"A proposer could read {counted(len(exposed), 'held-out task')} in {listed(names, 3)}, "
            "which would leave too little to prove a gain on.",
            f"{fix}\nWith --split none, nothing is held out and nothing is proven.",
        )
    return exposed


def exposed_tasks(tasks: Sequence[Task], quoted: set[str]) -> list[Task]:
    """Returns the quoted tasks and those tied to them as search tasks, if one of them is held out."""
    exposed = [
        tasks[place]
        for places in tied_sets(tasks)
        if any(tasks[place].id in quoted for place in places)
        for place in places
    ]
    if all(task.split == "search" for task in exposed):
        return []
    return [task.model_copy(update={"split": "search"}) for task in exposed]


def _copied_files(
    tasks: Sequence[Task], readable: Mapping[str, Path], task_files: TaskFileSources
) -> dict[str, set[str]]:
    """Returns, for each readable copy of a task's file, the ids of the tasks that have that file."""
    owners: dict[str, set[str]] = {}
    for task in tasks:
        for blob in task.files.values():
            owners.setdefault(blob.partition(".")[0], set()).add(task.id)
    sizes = {path.stat().st_size for path in task_files.blobs.values()} - {0}
    digests = {name: sha256(path) for name, path in readable.items() if path.stat().st_size in sizes}
    return {name: owners[digest] for name, digest in digests.items() if digest in owners}


def _named_files(tasks: Sequence[Task], readable: Mapping[str, Path], folder: Path) -> dict[str, set[str]]:
    """Returns, for each readable file whose path is a task's input, the ids of those tasks."""
    names = {os.path.normpath(path.absolute()): name for name, path in readable.items()}
    owners: dict[str, set[str]] = {}
    for task in tasks:
        for text in _short_texts(task):
            if name := names.get(os.path.normpath(os.path.join(folder, text))):
                owners.setdefault(name, set()).add(task.id)
    return owners


def _short_texts(task: Task) -> Iterator[str]:
    values = task.input.values() if isinstance(task.input, dict) else [task.input]
    return (value for value in values if isinstance(value, str) and len(value) < 300)
