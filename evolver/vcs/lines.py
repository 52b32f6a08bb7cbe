"""Compares and merges text line by line, so that `diff` and `apply` work where git is not installed."""

import io
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

CONTEXT = 3
MAX_MATCHED_LINES = 20_000
"""Matching is quadratic at worst. A longer changed stretch counts as replaced whole."""


class LineEdit(NamedTuple):
    """The old lines from `start` up to `end` give way to `lines`."""

    start: int
    end: int
    lines: tuple[bytes, ...]


def is_text(data: bytes) -> bool:
    return b"\0" not in data[:8000]


def split_lines(data: bytes) -> list[bytes]:
    """Splits after each line feed alone, as git does."""
    return io.BytesIO(data).readlines()


def edits(old: Sequence[bytes], new: Sequence[bytes]) -> list[LineEdit]:
    head, tail = shared_ends(old, new)
    old = old[head : len(old) - tail]
    new = new[head : len(new) - tail]
    if min(len(old), len(new)) > MAX_MATCHED_LINES:
        return [LineEdit(head, head + len(old), tuple(new))]
    return [
        LineEdit(head + start, head + end, tuple(new[first:last]))
        for tag, start, end, first, last in SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
    ]


def shared_ends(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    """Counts the items that are the same at the start, and those of the rest at the end."""
    head = _shared_start(old, new)
    return head, _shared_start(old[head:][::-1], new[head:][::-1])


def _shared_start(old: Sequence[object], new: Sequence[object]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def unified_hunks(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[bytes]:
    """Yields a unified diff's hunks. `difflib.unified_diff` stalls on one edit in a long file."""
    groups: list[list[LineEdit]] = []
    for edit in edits(old, new):
        if groups and edit.start - groups[-1][-1].end <= 2 * CONTEXT:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    shift = 0
    for group in groups:
        start = max(0, group[0].start - CONTEXT)
        end = min(len(old), group[-1].end + CONTEXT)
        growth = sum(len(edit.lines) - (edit.end - edit.start) for edit in group)
        yield f"@@ -{_span(start, end - start)} +{_span(start + shift, end - start + growth)} @@\n".encode()
        position = start
        for edit in group:
            yield from _marked(b" ", old[position : edit.start])
            yield from _marked(b"-", old[edit.start : edit.end])
            yield from _marked(b"+", edit.lines)
            position = edit.end
        yield from _marked(b" ", old[position:end])
        shift += growth


def _span(start: int, length: int) -> str:
    if length == 0:
        return f"{start},0"  # an empty span names the line before it
    if length == 1:
        return f"{start + 1}"
    return f"{start + 1},{length}"


def _marked(mark: bytes, lines: Sequence[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line
        if not line.endswith(b"\n"):
            yield b"\n\\ No newline at end of file\n"


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Merges both sides' edits of `base`. Returns None where they clash on the same or adjacent lines."""
    if base in (ours, theirs) or ours == theirs:
        return theirs if ours == base else ours
    if not all(map(is_text, (base, ours, theirs))):
        return None
    lines = split_lines(base)
    merged: list[bytes] = []
    position = None
    for edit in sorted({*edits(lines, split_lines(ours)), *edits(lines, split_lines(theirs))}):
        if position is not None and edit.start <= position:
            return None
        merged += [*lines[position : edit.start], *edit.lines]
        position = edit.end
    return b"".join([*merged, *lines[position:]])


def merge_marked(base: bytes, ours: bytes, theirs: bytes, our_name: str, their_name: str) -> bytes:
    """Merges both sides' edits, and keeps both between git's conflict markers where they clash."""
    lines = split_lines(base)
    sides = edits(lines, split_lines(ours)), edits(lines, split_lines(theirs))
    groups: list[list[LineEdit]] = []
    for edit in sorted({*sides[0], *sides[1]}):
        if groups and edit.start <= max(earlier.end for earlier in groups[-1]):
            groups[-1].append(edit)
        else:
            groups.append([edit])
    merged: list[bytes] = []
    position = 0
    for group in groups:
        start, end = group[0].start, max(edit.end for edit in group)
        merged += lines[position:start]
        position = end
        if len(group) == 1:
            merged += group[0].lines
            continue
        one, other = (_edited(lines, start, end, [edit for edit in group if edit in side]) for side in sides)
        merged += [
            f"<<<<<<< {our_name}\n".encode(),
            one,
            b"=======\n",
            other,
            f">>>>>>> {their_name}\n".encode(),
        ]
    return b"".join([*merged, *lines[position:]])


def _edited(lines: Sequence[bytes], start: int, end: int, own: Sequence[LineEdit]) -> bytes:
    """Returns one side's text of a stretch, ending in a line feed."""
    parts: list[bytes] = []
    for edit in own:
        parts += [*lines[start : edit.start], *edit.lines]
        start = edit.end
    text = b"".join([*parts, *lines[start:end]])
    return text + b"\n" if text and not text.endswith(b"\n") else text
