from hypothesis import given
from hypothesis import strategies as st

from evolver.reports.html import mark_changes


def marked(lines, most_chars=1000):
    return [[piece.text for piece in line if piece.is_changed] for line in mark_changes(lines, most_chars)]


def test_only_lines_that_are_alike_are_compared():
    lines = ["-k = 1 + size", "+import os", "+k = 3 + size", " same"]
    assert marked(lines) == [["1"], [], ["3"], []]


def test_a_line_that_is_too_long_keeps_its_change():
    filler = "and so on " * 5000
    old, new = mark_changes([f"-{filler}short {filler}", f"+{filler}long {filler}"], 400)
    assert [piece.text for piece in (*old, *new) if piece.is_changed] == ["short", "long"]
    assert sum(len(piece.text) for piece in new) <= 400


@given(st.lists(st.tuples(st.sampled_from("+- "), st.text("ab =1\t")).map("".join)))
def test_fuzz_the_pieces_are_the_lines(lines):
    assert ["".join(piece.text for piece in line) for line in mark_changes(lines, 10_000)] == lines
