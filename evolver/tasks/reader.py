"""Reads tasks from a file or a folder, in any format that people keep them in."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from evolver.errors import InputError
from evolver.tasks.builder import TaskBuilder
from evolver.tasks.fields import Fields, choose_layout
from evolver.tasks.formats import FORMATS_HINT, is_task_file, read_file, read_folder, task_files, unpacked
from evolver.tasks.limits import MAX_TASKS, too_many
from evolver.tasks.promptfoo.cells import refuse_promptfoo
from evolver.tasks.ratings import take_ratings
from evolver.tasks.rows import TaskSet
from evolver.tasks.shapes import recognise
from evolver.types.tasks import AS_WRITTEN, AnswerForm
from evolver.wording import some

__all__ = ["Fields", "TaskSet", "find_tasks", "read_tasks"]


def find_tasks(folders: Sequence[Path]) -> Path | None:
    """Returns the `tasks/` or `tasks.*` of the first folder that has one."""
    for folder in folders:
        named, inside = sorted(folder.glob("tasks.*")), folder / "tasks"
        files = [path for path in named if is_task_file(path) or path.suffix == ".txt"]
        contents = task_files(inside) if inside.is_dir() else []
        if unpacked([*files, *contents]):
            files, contents = unpacked(files), unpacked(contents)
        found = [inside, *files] if contents else files
        if len(found) > 1:
            raise InputError(
                f"There are several sets of tasks: {some([str(path) for path in found])}.",
                "Name one with --tasks.",
            )
        if found:
            return found[0]
    return None


def read_tasks(
    path: Path,
    fields: Fields = Fields(),  # noqa: B008
    *,
    need_expected: bool,
    encoding: str | None = None,
    form: AnswerForm = AS_WRITTEN,
) -> TaskSet:
    """Reads a task file or folder. Without `need_expected`, tasks may lack an answer.

    The answers take the `form` that the scorer compares.
    """
    builder = TaskBuilder(need_expected=need_expected, form=form)
    with _no_collection():
        try:
            if path.is_dir():
                sources = read_folder(path, fields, encoding)
            else:
                sources = read_file(path, path.name, fields, encoding)
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename or path}: {error.strerror}.", FORMATS_HINT
            ) from None
        if sum(len(source.rows) for source in sources) > MAX_TASKS:
            raise too_many(path.name)
        for source in sources:
            refuse_promptfoo(source, fields, need_expected=need_expected)
            if not source.rows:
                builder.result.warnings.extend(source.warnings)
            chosen = recognise(source, fields, form, alone=source.columns is None and not path.is_dir())
            take_ratings(source, chosen)
            if source.rows:
                # A folder of task files may hold any fields that its eval script understands.
                strict = need_expected or source.rows[0].file is None
                builder.add(source, choose_layout(source, chosen, need_expected=need_expected, strict=strict))
    if not builder.result.tasks:
        raise InputError(f"{path.name} holds no tasks.", "\n".join(builder.result.warnings) or FORMATS_HINT)
    return builder.result


@contextmanager
def _no_collection() -> Iterator[None]:
    """Pauses the garbage collector, whose searches for cycles make reading slower than linear."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
