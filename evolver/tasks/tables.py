"""Reads CSV and TSV, and finds the header and the rows of any table.

The separator and the quoting follow from the names in the header. `csv.Sniffer` and CleverCSV go by the
look of the cells, so they split a single column of prose or code, and take apostrophes for quotes.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from typing import Any, TypeAlias

from evolver.errors import InputError
from evolver.tasks.fields import Fields
from evolver.tasks.limits import MAX_TASK_BYTES, too_large
from evolver.tasks.rows import RowSet, TaskRow, take
from evolver.wording import some

Line: TypeAlias = tuple[int, list[str]]
"""A line's number and its cells."""

HEAD = 50
"""The header is among this many lines that are not empty."""
_SEPARATORS = ",\t;|"
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if any(map(str.strip, line[1])))


def known_names(cells: Sequence[str], fields: Fields) -> int:
    return len({cell for cell in cells if len(cell) < 200 and fields.knows(cell)})


def find_header(head: Sequence[Line], fields: Fields) -> int:
    """Returns the first line with the most known names, or else the first that is as wide as the table."""
    known = [known_names(cells, fields) for _, cells in head]
    if max(known) >= 2:
        return known.index(max(known))
    widths = [width(cells) for _, cells in head]
    usual = Counter(reversed(widths)).most_common(1)[0][0]
    if usual == 1 and 1 in known:
        return known.index(1)
    for index, (_, cells) in enumerate(head):
        if widths[index] >= usual and sum(bool(cell.strip()) for cell in cells) >= min(2, usual):
            return index
    return 0


def width(cells: Sequence[str]) -> int:
    """Counts the cells up to the last that holds something."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return end


def read_table(lines: Iterable[Line], name: str, fields: Fields, *, sheet: bool = False) -> RowSet:
    lines = filled(lines)
    head = list(islice(lines, HEAD))
    if not head:
        return RowSet(name, [], [])
    at = find_header(head, fields)
    header = head[at][1]
    columns = _columns(header)
    body = _rows(chain(head[at + 1 :], lines), columns, header, name, sheet)
    return RowSet(name, take(body, name), columns[: width(header)])


def _columns(header: Sequence[str]) -> list[str]:
    """Names each column. A repeated name gets a trailing space, so it still counts as ambiguous."""
    seen: Counter[str] = Counter()
    columns = []
    for number, cell in enumerate(header, 1):
        name = " ".join(cell.split()) or f"column {number}"
        columns.append(name + " " * seen[name])
        seen[name] += 1
    return columns


def _rows(
    lines: Iterable[Line], columns: list[str], header: list[str], name: str, sheet: bool
) -> Iterator[TaskRow]:
    named = width(header)
    for number, cells in lines:
        place = f"{name}, {'row' if sheet else 'line'} {number}"
        if cells[1:] == header[1:] and cells[0].lstrip("\ufeff") == header[0]:
            continue  # Files that were joined together repeat their header.
        if "---" in cells[-1] + cells[len(cells) // 2] and not "".join(cells).strip("-: "):
            continue  # The rule under a Markdown table's header.
        # In a sheet, a cell beside the table is a remark. In text, it is half of a cell.
        if not sheet and len(cells) > len(columns) and width(cells) > named:
            raise InputError(
                f"{place} has {width(cells)} cells, but the header has {named}: {some(columns[:named])}.",
                "Put double quotes around a cell that holds the separator, or name the extra column.",
            )
        values = dict(zip(columns, chain(cells, repeat("")), strict=False))
        for unnamed in columns[named:]:
            if not values[unnamed]:
                del values[unnamed]
        yield TaskRow(place, values)


class _BadQuotes(InputError):
    """Another way of quoting may still fit."""


def read_csv(text: str, name: str, fields: Fields) -> RowSet:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TASK_BYTES))
    separators = _SEPARATORS
    declared = re.match(r'"?sep=(.)"?[^\w\n]*\n', text, re.IGNORECASE)
    if declared:
        text = text[declared.end() - 1 :]
        if declared[1] != '"':
            separators = declared[1]
    heads = {separator: _head(text, name, separator) for separator in separators}
    separator = max(heads, key=lambda separator: _fit(heads[separator], fields))
    head = heads[separator]
    header: list[str] = []
    if head:
        _, header = head[find_header(head, fields)]
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:] if cell)

    def read(**quoting: Any) -> RowSet:
        lines = _lines(
            text, name, delimiter=separator, skipinitialspace=spaced, **{"strict": True, **quoting}
        )
        return read_table(lines, name, fields)

    try:
        return read()
    except _BadQuotes:
        if '\\"' in text:
            with suppress(InputError):
                return read(escapechar="\\")
        if separator == "\t":  # Many programs write TSV with no quoting at all.
            with suppress(InputError):
                return read(quoting=csv.QUOTE_NONE)
        raise


def _head(text: str, name: str, separator: str) -> list[Line]:
    head: list[Line] = []
    with suppress(InputError):
        head.extend(islice(filled(_lines(text, name, delimiter=separator)), HEAD))
    return head


def _fit(head: list[Line], fields: Fields) -> tuple[int, float]:
    """Rates a separator: by the known names in the header, then by the lines as wide as it."""
    if not head:
        return 0, 0
    at = find_header(head, fields)
    header = head[at][1]
    alike = sum(len(cells) == len(header) for _, cells in head[at:]) if width(header) > 1 else 0
    return known_names(header, fields), alike


def _lines(text: str, name: str, **dialect: Any) -> Iterator[Line]:
    reader = csv.reader((line[0] for line in _LINE.finditer(text)), **dialect)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        place = f"{name}, line {number}"
        if "field limit" in str(error):
            raise too_large(place) from None
        raise _BadQuotes(
            f"{place}: a cell opens with a double quote, and does not close with one.",
            'Put the whole cell in double quotes, and write each quote inside it twice ("").',
        ) from None
