"""Reads a list or an object that a table's cell spells out, as JSON or as pandas prints it."""

import ast
import json
import re
import warnings

from evolver.tasks.json_files import strict_json
from evolver.tasks.limits import check_value
from evolver.types.base import Json

_MAX_LITERAL = 1_000_000
"""Python's parser takes far more memory than the text."""
_NUMPY = re.compile(
    r"""(?P<text>'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?)(?P<gap>\s*+(?=['"]))?"""
    r"|array(?=\()|,\s*+dtype=(?:\w++|'[<>|\w]++')"
)


def structure_in(cell: Json, place: str) -> Json:
    """The list or object, or else the cell as it is."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    for parse in (strict_json, _python_literal):
        try:
            value = parse(cell.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError):
            continue
        check_value(value, place)
        return value
    return cell


def json_cell(cell: str, place: str) -> Json:
    """Like `structure_in`, for a cell where only an object in JSON counts."""
    if not cell.startswith("{"):
        return cell
    try:
        value = strict_json(cell)
    except (ValueError, RecursionError):
        return cell
    check_value(value, place)
    return value


def _python_literal(text: str) -> Json:
    if len(text) > _MAX_LITERAL:
        raise ValueError("too long")
    with warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(_NUMPY.sub(_without_numpy, text))
    return json.loads(json.dumps(value, allow_nan=False))


def _without_numpy(found: re.Match[str]) -> str:
    """NumPy prints `['a' 'b']`, which Python would read as `['ab']`, and `array(['a'], dtype=object)`."""
    if found["gap"] is not None:
        return f"{found['text']},"
    return found["text"] or ""
