"""Stand-ins for task scores, where a scorer gives only one figure for all tasks (macro-F1)."""

from collections.abc import Hashable

import numpy as np

from evolver.selection.intervals import Clusters, Scores, Values

GROUPS = 20
"""Each costs one more call of the scorer, and no task run."""


def groups(n: int, clusters: Clusters = None) -> list[list[int]]:
    """The positions to leave out in turn, in groups of about equal size that keep clusters whole."""
    members: dict[Hashable, list[int]] = {}
    for position, label in enumerate(range(n) if clusters is None else clusters):
        members.setdefault(label, []).append(position)
    dealt: list[list[int]] = [[] for _ in range(min(GROUPS, len(members)))]
    for cluster in sorted(members.values(), key=len, reverse=True):
        min(dealt, key=len).extend(cluster)
    return dealt


def pseudo_values(whole: float, without_each: Scores) -> Values:
    """One value per group, which vary as the groups' own scores would and whose mean is `whole`."""
    rest = np.asarray(without_each, float)
    if len(rest) < 2:
        return np.array([whole])
    return np.asarray(whole + (len(rest) - 1) * (rest.mean() - rest))
