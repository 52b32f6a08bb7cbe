"""Remembers the split of every task that a project ever had, and the looks at its test tasks."""

from collections.abc import Sequence
from pathlib import Path

from evolver.errors import InputError
from evolver.settings.file import NAME as SETTINGS
from evolver.tasks.split_record import NAME as SPLIT_RECORD
from evolver.tasks.split_record import SplitRecord
from evolver.types.events import Listener, ignore, tell
from evolver.types.tasks import Task
from evolver.vcs.git import ignored_paths
from evolver.workspace.files import encode, read_log, reading, replacing, write_atomic
from evolver.workspace.folder import Workspace
from evolver.workspace.stored import Looks
from evolver.workspace.upgrade import replaced_folders


def read_earlier_tasks(earlier: Workspace, on_event: Listener) -> list[Task]:
    """Returns the tasks of the folder that is being replaced, and of all before it."""
    files = [earlier.tasks_file, earlier_tasks_file(earlier)]
    if not earlier_tasks_file(earlier).exists():
        for path in replaced_folders(earlier.project):
            files += [Workspace(path).tasks_file, earlier_tasks_file(Workspace(path))]
    tasks: list[Task] = []
    for file in dict.fromkeys(files):
        try:
            with reading(file):
                tasks += [Task.model_validate(line) for line in read_log(file)]
        except InputError as error:
            tell(on_event, [], [f"{error.message} Tasks seen before may change their split."])
    return tasks


def write_earlier_tasks(draft: Workspace, earlier: Sequence[Task], current: Sequence[Task]) -> None:
    """Stores the earlier tasks that the folder's own do not already stand for."""
    lines = dict.fromkeys(map(_line, earlier))
    if lines:
        for task in current:
            lines.pop(_line(task), None)
    write_atomic(earlier_tasks_file(draft), b"".join(lines))


def record_splits(workspace: Workspace, on_event: Listener) -> None:
    """Writes the splits beside `evolver.toml`, if there is one, for the clones that have no project."""
    project = workspace.project
    if not (project / SETTINGS).is_file():
        return
    before = SplitRecord.read(project)
    now = before.plus(read_earlier_tasks(workspace, ignore))
    if now != before and (now.is_split or before.is_split):
        with replacing(project / SPLIT_RECORD, project / f"{SPLIT_RECORD}.draft") as file:
            file.write(now.text().encode())
        tell(on_event, [f"Wrote {SPLIT_RECORD}. Commit it, so that every clone keeps the test tasks sealed."])
        if project / SPLIT_RECORD in (ignored_paths(project) or ()):
            tell(on_event, [], [f"Git ignores {SPLIT_RECORD}. Add it with `git add --force`."])


def _line(task: Task) -> bytes:
    return encode({"id": task.id, "input": task.input, "split": task.split, "group": task.group})


def earlier_tasks_file(workspace: Workspace) -> Path:
    return workspace.private / "earlier-tasks.jsonl"


def looks_so_far(earlier: Workspace | None, on_event: Listener) -> Looks:
    """Returns the looks at the test tasks, which outlast `--force` if the old folder can still tell."""
    if earlier is None:
        return Looks()
    try:
        looks = earlier.looks()
    except InputError as error:
        tell(on_event, [], [f"{error.message} Looks at the test tasks are counted from the start."])
        return Looks()
    return Looks(earlier=looks.earlier + len(looks.versions), revealed=looks.revealed)
