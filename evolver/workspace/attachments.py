"""Stores the tasks' files, and copies them out for one run or one call of the scorer."""

import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from evolver.errors import InputError
from evolver.types.attachments import FOLDER_ENTRY, Attachments, is_executable_blob, map_texts
from evolver.types.base import Json
from evolver.types.tasks import Task
from evolver.workspace.files import reclaiming
from evolver.workspace.folder import Workspace
from evolver.workspace.programs import sha256

_QUOTABLE_BYTES = 20_000


def store_files(workspace: Workspace, tasks: Sequence[Task], sources: Mapping[str, Path]) -> None:
    """Copies the tasks' files to the private store, and those of search tasks to where proposers read."""
    for blob, source in sources.items():
        workspace.file_store.mkdir(exist_ok=True)
        shutil.copyfile(source, workspace.file_store / blob)
        if not blob.startswith(sha256(workspace.file_store / blob)):
            raise InputError(f"{source} changed while it was read.", "Run the command again.")
    public = {path: blob for task in tasks if task.split == "search" for path, blob in task.files.items()}
    _copy(Attachments(workspace.file_store, public), workspace.eval / "tasks")


def hand_over(task: Json, attachments: Attachments | None, folder: Path) -> Json:
    """Copies the files into `folder`, and gives the task with their full paths."""
    if attachments is None:
        return task
    _copy(attachments, folder)
    return map_texts(task, lambda text: str(folder / text) if text in attachments.blobs else text)


def quotable_tasks(workspace: Workspace) -> list[Task]:
    """Returns the search tasks, with the name and the start of each text file in place of its path."""

    def opened(task: Task, text: str) -> Json:
        if text not in task.files:
            return text
        start = b""
        if task.files[text] != FOLDER_ENTRY:
            with (workspace.file_store / task.files[text]).open("rb") as file:
                start = file.read(_QUOTABLE_BYTES)
        return [Path(text).name, "" if b"\0" in start else start.decode(errors="ignore")]

    return [
        task.model_copy(update={"input": map_texts(task.input, partial(opened, task))})
        if task.files
        else task
        for task in workspace.tasks("search")
    ]


def _copy(attachments: Attachments, folder: Path) -> None:
    for path, blob in attachments.blobs.items():
        source, target = attachments.store / blob, folder / path
        if blob == FOLDER_ENTRY:
            target.mkdir(parents=True, exist_ok=True)
        elif not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            reclaiming(source, partial(shutil.copyfile, source, target))
            if is_executable_blob(blob):
                target.chmod(0o755)
