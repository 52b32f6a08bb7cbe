"""The limits on task files, past which evolver refuses them."""

import math
from pathlib import Path

from evolver.errors import InputError
from evolver.types.base import Json

MAX_TASKS = 100_000
MAX_TASK_BYTES = 10_000_000
MAX_DEPTH = 100
MAX_FILE_BYTES = 500_000_000
MAX_EXPANSION = 100
"""How many times its own size a file may unfold to, through aliases or compression."""


def too_many(name: str) -> InputError:
    return InputError(
        f"{name} holds more than {MAX_TASKS:,} tasks.", "Keep a random sample. A few thousand are plenty."
    )


def too_large(place: str) -> InputError:
    return InputError(
        f"{place}: the task is larger than {MAX_TASK_BYTES // 10**6} MB.",
        "Keep large material in files, put their paths in the tasks, and allow them with --read.",
    )


def unpacks_too_far(name: str) -> InputError:
    return InputError(
        f"{name} unpacks to more than {MAX_FILE_BYTES // 10**6} MB.", "Keep a sample of the tasks."
    )


def too_deep(place: str) -> InputError:
    return InputError(f"{place}: values are nested more than {MAX_DEPTH} deep.", "Flatten them.")


def bytes_within_limit(path: Path, name: str, not_a_file_hint: str) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{name} is larger than {MAX_FILE_BYTES // 10**6} MB.", "Keep a sample of the tasks."
        )
    if not path.is_file():
        raise InputError(f"{name} is not a plain file.", not_a_file_hint)
    return path.read_bytes()


def check_value(value: Json, place: str) -> None:
    """Refuses a task that is too large or too deep, or that could not be stored as JSON."""
    size, level = 0, [value]
    for _ in range(MAX_DEPTH + 1):
        below: list[Json] = []
        for item in level:
            if isinstance(item, str):
                size += len(item) if item.isascii() else _bytes(item, place)
            elif isinstance(item, dict):
                below += item
                below += item.values()
            elif isinstance(item, list):
                below += item
            elif isinstance(item, float) and not math.isfinite(item):
                raise InputError(f"{place}: {item} is not a JSON number.", "Write it as text, in quotes.")
        size += len(below)
        if size > MAX_TASK_BYTES:
            raise too_large(place)
        if not below:
            return
        level = below
    raise too_deep(place)


def _bytes(text: str, place: str) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError as error:
        raise InputError(
            f"{place}: {text[error.start]!a} is half of a character, as when an emoji is cut in two.",
            "Remove it.",
        ) from None
