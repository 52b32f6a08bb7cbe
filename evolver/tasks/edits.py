"""Finds the earlier task that a new one is an edit of, where the id changed with the input."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from evolver.tasks.near_duplicates import folded
from evolver.types.tasks import Task

_ALIKE = 0.6
"""The share of the shorter input's three-letter pieces that the other has too."""
_LETTERS = 4000
_RARE_PIECES = 12
_MOST_OWNERS = 200
_CLOSER_LOOKS = 3


def find_edits(gone: Sequence[Task], new: Sequence[Task]) -> dict[str, Task]:
    """Returns, by a new task's id, the task that it is an edit of. Each has at most one successor.

    A wrong match only keeps a split, while a missed one could hold out a task that a proposer has read.
    """
    if not (gone and new):
        return {}
    old_pieces = [_pieces(task) for task in gone]
    owners = defaultdict(list)
    for place, pieces in enumerate(old_pieces):
        for piece in pieces:
            owners[piece].append(place)
    matches = []
    for task in new:
        pieces = _pieces(task)
        rarest = sorted(pieces & owners.keys(), key=lambda piece: (len(owners[piece]), piece))[:_RARE_PIECES]
        votes = Counter(place for piece in rarest for place in owners[piece][:_MOST_OWNERS])
        for place, _ in votes.most_common(_CLOSER_LOOKS):
            shared = len(pieces & old_pieces[place])
            if shared >= _ALIKE * min(len(pieces), len(old_pieces[place])):
                matches.append((shared / len(pieces | old_pieces[place]), task.id, place))
    edits: dict[str, Task] = {}
    taken = set()
    for _, task_id, place in sorted(matches, reverse=True):
        if task_id not in edits and place not in taken:
            edits[task_id] = gone[place]
            taken.add(place)
    return edits


def _pieces(task: Task) -> set[str]:
    text = folded(task.input)
    if len(text) > _LETTERS:
        text = text[: _LETTERS // 2] + text[-_LETTERS // 2 :]
    return {text[start : start + 3] for start in range(max(1, len(text) - 2))}
