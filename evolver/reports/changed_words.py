"""Marks the words that differ between a patch's removed lines and the added ones that follow them."""

import difflib
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from evolver.vcs.lines import shared_ends
from evolver.wording import clipped

_WORDS = re.compile(r"\w+|\s+|.")
_MOST_WORDS = 3000
"""Past this, all between the first and the last difference counts as changed."""
_MOST_SEARCHED = 20
_ALIKE = 0.4


class Piece(NamedTuple):
    text: str
    is_changed: bool


Line: TypeAlias = list[Piece]
"""Its first piece starts with the patch's own `+`, `-` or space."""


def mark_changes(lines: Sequence[str], most_chars: int) -> list[Line]:
    """A line longer than `most_chars` loses unchanged text first."""
    marked = [[Piece(line, False)] for line in lines]
    places = itertools.groupby(range(len(lines)), key=lambda at: lines[at][:1])
    runs = [(sign, list(run)) for sign, run in places]
    for (sign, removed), (next_sign, added) in itertools.pairwise(runs):
        if (sign, next_sign) == ("-", "+"):
            for old, new in _pairs(removed, added, lines):
                marked[old], marked[new] = _marked_pair(lines[old], lines[new])
    return [_shortened(line, most_chars) for line in marked]


def _pairs(removed: Sequence[int], added: Sequence[int], lines: Sequence[str]) -> list[tuple[int, int]]:
    """Each removed line with the next added one that is mostly the same."""
    pairs, start = [], 0
    for old in removed:
        for at in range(start, min(len(added), start + _MOST_SEARCHED)):
            one, other = (set(re.findall(r"\w+", lines[place][:20_000])) for place in (old, added[at]))
            if len(one & other) >= _ALIKE * max(len(one), len(other)):
                pairs.append((old, added[at]))
                start = at + 1
                break
    return pairs


def _marked_pair(old: str, new: str) -> tuple[Line, Line]:
    before, after = _WORDS.findall(old[1:]), _WORDS.findall(new[1:])
    start, end = shared_ends(before, after)
    middles = before[start : len(before) - end], after[start : len(after) - end]
    blocks = [difflib.Match(len(middles[0]), len(middles[1]), 0)]
    if max(map(len, middles)) <= _MOST_WORDS:
        blocks = difflib.SequenceMatcher(None, *middles).get_matching_blocks()

    def pieces(sign: str, words: list[str], side: int) -> Line:
        line, done = [Piece(sign + "".join(words[:start]), False)], 0
        for block in blocks:
            same = "".join(middles[side][block[side] : block[side] + block.size])
            line.append(Piece("".join(middles[side][done : block[side]]), True))
            line.append(Piece(same, same.isspace()))
            done = block[side] + block.size
        line.append(Piece("".join(words[len(words) - end :]), False))
        runs = itertools.groupby((piece for piece in line if piece.text), key=lambda piece: piece.is_changed)
        return [Piece("".join(piece.text for piece in run), is_changed) for is_changed, run in runs]

    return pieces("-", before, 0), pieces("+", after, 1)


def _shortened(line: Line, most_chars: int) -> Line:
    if sum(len(piece.text) for piece in line) <= most_chars:
        return line
    context, left, short = most_chars // 8, most_chars, []
    for text, is_changed in line:
        if not is_changed and len(line) > 1 and len(text) > 2 * context + 5:
            text = f"{text[:context]} […] {text[-context:]}"
        short.append(Piece(clipped(text, left), is_changed))
        left -= len(text)
        if left <= 1:
            break
    return short
