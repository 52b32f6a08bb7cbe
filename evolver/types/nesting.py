"""Measures how deep a JSON value goes, without the recursion that a deep one would break."""

from evolver.types.base import Json


def nests_deeper(value: Json, most: int) -> bool:
    """Tells whether more than `most` objects and lists lie inside each other."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(most):
        if not (level := [child for item in level for child in containers_in(item)]):
            break
    return bool(level)


def containers_in(value: Json) -> list[Json]:
    """Returns the objects and lists directly inside a value."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [item for item in items if isinstance(item, (dict, list))]
