"""Turns a task id, which may be any text, into a file name."""

import hashlib
import re
from collections.abc import Iterable

from evolver.types.tasks import Task

_PLAIN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@+=-]{0,99}")
_RESERVED = {"stdout.log", "stderr.log", "timing.json", "trajectory.json"}


def file_names(tasks: Iterable[Task]) -> dict[str, str]:
    """Returns a name for each id that is its own even where the file system ignores case."""
    names: dict[str, str] = {}
    taken = set(_RESERVED)
    for task in tasks:
        name = task.id
        if not _PLAIN.fullmatch(name) or name.lower() in taken:
            digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:12]
            name = f"{re.sub(r'[^A-Za-z0-9_]+', '_', name)[:40]}~{digest}"
        taken.add(name.lower())
        names[task.id] = name
    return names
