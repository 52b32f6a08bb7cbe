"""Takes each row's logged output, and people's rating of it, out of a plain table (`--rating-field`)."""

import re

from evolver.errors import InputError
from evolver.tasks.fields import Fields, plain
from evolver.tasks.rows import RowSet, TaskRow
from evolver.types.base import Json
from evolver.wording import clipped, json_text, some

_OUTPUTS = (
    *("loggedoutput", "actualoutput", "modeloutput", "modelresponse", "modelanswer", "actual"),
    *("output", "response", "completion", "reply", "generation", "prediction", "answer"),
)
"""The surest first."""
RATING_WORDS = {
    **dict.fromkeys(("good", "yes", "true", "pass", "correct", "right", "positive"), 1.0),
    **dict.fromkeys(("bad", "no", "false", "fail", "incorrect", "wrong", "negative"), 0.0),
    **dict.fromkeys(("up", "thumbsup", "👍"), 1.0),
    **dict.fromkeys(("down", "thumbsdown", "👎"), 0.0),
}
_NOT_RATED = ("", "na", "none", "null", "nan", "-")
_NUMBER = re.compile(r"[-+]?\d{1,6}(?:[.,]\d+)?")


def take_ratings(source: RowSet, fields: Fields) -> None:
    """The two columns leave the rows, so that a logged output is not taken for the expected answer."""
    if not fields.rating or not source.rows or any(row.logged_output is not None for row in source.rows):
        return
    names = source.names()
    found = f"Found: {some(names, 12)}."
    by_plain = {plain(name): name for name in names}
    if not (rating := by_plain.pop(plain(fields.rating), None)):
        raise InputError(f"{source.name} has no column {fields.rating}, which --rating-field names.", found)
    for name in (*fields.input, *fields.metadata):
        by_plain.pop(plain(name), None)
    if not (output := next((by_plain[name] for name in _OUTPUTS if name in by_plain), None)):
        raise InputError(
            f"{source.name} has no column for the output that {rating} rates.",
            f"{found} Call it logged_output.",
        )
    taken = [name for name in (rating, output) if plain(name) != plain(fields.expected or "")]
    source.rows = [_rated(row, output, rating, taken) for row in source.rows]
    if output not in taken and len({row.rating for row in source.rows} - {None}) > 1:
        source.warnings.append(
            f"Every {output} is taken for the right answer, also those with a low {rating}.\n"
            "  Remove those rows, or leave out --expected-field and use --scorer judge."
        )
    if source.columns:
        source.columns = [name for name in source.columns if name not in taken]


def _rated(row: TaskRow, output: str, rating: str, taken: list[str]) -> TaskRow:
    logged = row.values.get(output)
    return row._replace(
        values={name: value for name, value in row.values.items() if name not in taken},
        logged_output=None if logged in (None, "") else json_text(logged),
        rating=_rating(row.values.get(rating), row.place),
    )


def _rating(value: Json, place: str) -> float | None:
    text = str(value).strip()
    if _NUMBER.fullmatch(text):
        return float(text.replace(",", "."))
    if plain(text) in _NOT_RATED:
        return None
    if plain(text) not in RATING_WORDS:
        raise InputError(
            f"{place}: {clipped(repr(value))} is not a rating.",
            "Give a number, or good or bad. Leave it empty where nobody has rated the output.",
        )
    return RATING_WORDS[plain(text)]
