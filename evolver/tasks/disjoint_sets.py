"""Union-find, which gathers what is tied together, however indirectly."""

from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class DisjointSets(Generic[T]):
    """Each item is a set of its own until it is joined to another."""

    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def root(self, item: T) -> T:
        """The item that stands for its whole set."""
        parents = self._parents
        while parents.setdefault(item, item) != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    def join(self, item: T, other: T) -> None:
        """The root of `other` stands for both."""
        self._parents[self.root(item)] = self.root(other)
