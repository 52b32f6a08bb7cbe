"""Gives tasks that share a file one group, so that the file is held out with all of them or with none."""

from collections import Counter

from evolver.tasks.disjoint_sets import DisjointSets
from evolver.tasks.rows import TaskSet
from evolver.types.tasks import Task
from evolver.wording import some

_COMMON_SHARE, _COMMON_FROM = 0.2, 10
"""A file of more tasks than both of these is common material, such as a database, and ties no tasks."""


def group_by_shared_files(tasks: list[Task]) -> TaskSet:
    named = [_names_by_digest(task) for task in tasks]
    uses = Counter(digest for own in named for digest in own)
    most = max(_COMMON_FROM, _COMMON_SHARE * len(tasks))
    common = {digest: name for own in named for digest, name in own.items() if uses[digest] > most}
    warnings = []
    if common:
        warnings.append(
            f"Many tasks share {some(sorted(common.values()))}, so that is not held out with any of them."
        )
    ties = [[f"file {digest}" for digest in sorted(own) if 1 < uses[digest] <= most] for own in named]
    if not any(ties):
        return TaskSet(tasks, warnings=warnings)
    note = f"{sum(map(bool, ties)):,} tasks share an identical file, and are grouped by it."
    groups = DisjointSets[str]()
    for task, own in zip(tasks, ties, strict=True):
        if task.group:
            own.append(task.group)
        for group in own:
            groups.join(group, own[-1])
    grouped = [
        task.model_copy(update={"group": groups.root(own[0])}) if own else task
        for task, own in zip(tasks, ties, strict=True)
    ]
    return TaskSet(grouped, [note], warnings)


def _names_by_digest(task: Task) -> dict[str, str]:
    """A stored path starts with `files/DIGEST/NAME`."""
    steps = (path.split("/") for path in task.files)
    return {digest: name for _, digest, name, *_ in steps}
