"""Finds the names at or below a given one, among many."""

from bisect import bisect_left
from collections.abc import Iterable


class NameTree:
    """A snapshot. Spelt backwards and sorted, the names below any one are next to each other."""

    def __init__(self, names: Iterable[str]) -> None:
        self._reversed = sorted(name[::-1] + "." for name in names)

    def at_or_below(self, name: str) -> list[str]:
        names, key = self._reversed, name[::-1]
        # "/" is the character after ".".
        found = names[bisect_left(names, key + ".") : bisect_left(names, key + "/")]
        return [backwards[-2::-1] for backwards in found]
