"""Finds the JSON in a model's reply, which may put prose or a code fence around it."""

import json
import re

from evolver.errors import InputError
from evolver.tasks.limits import check_value
from evolver.types.base import Json

_OPENING = re.compile(r'\{\s*["}]|\A\s*(?:```\w*\s*)?(\[)')
_MAX_TRIES = 100


def json_in(text: str) -> list[Json]:
    """The objects in a text, in order, or the list that it starts with."""
    found, at = [], 0
    for _ in range(_MAX_TRIES):
        if not (opening := _OPENING.search(text, at)):
            break
        start = opening.start(1) if opening[1] else opening.start()
        try:
            value, at = json.JSONDecoder().raw_decode(text, start)
            check_value(value, "")
        except json.JSONDecodeError as error:
            at = max(error.pos, start + 1)
        except (ValueError, RecursionError, InputError):
            break
        else:
            found.append(value)
    return found
