"""Finds the names at fault in a batch that a provider refused without naming them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

# If a batch holds one good name, halving finds it in fewer refusals in a row than this.
_MAX_REFUSALS = 24
# So few namespaces are always told apart, whatever has been refused before.
_FEW_NAMESPACES = 4


class Search:
    """It halves the batch: first between namespaces, so that one cannot delay the others."""

    def __init__(self, namespace_of: Callable[[str], str]) -> None:
        self._namespace_of = namespace_of
        # The parts that are still to be sent on their own. The last goes first.
        self.parts: list[list[str]] = []
        # Refusals in a row: within each namespace, and under None for parts that mix several.
        self._refusals: Counter[str | None] = Counter()
        # Whether any part has landed since the search began.
        self.has_progressed = False

    def namespaces(self) -> set[str]:
        return {self._namespace_of(name) for part in self.parts for name in part}

    def push(self, names: Iterable[str]) -> None:
        if part := list(names):
            self.parts.append(part)

    def split(self, names: Sequence[str]) -> bool:
        """Queue both halves of a refused part. False if it is one name, or not worth it."""
        groups: dict[str, list[str]] = {}
        for name in names:
            groups.setdefault(self._namespace_of(name), []).append(name)
        key = None if len(groups) > 1 else next(iter(groups))
        self._refusals[key] += 1
        is_hopeless = self._refusals[key] > _MAX_REFUSALS and not 1 < len(groups) <= _FEW_NAMESPACES
        if len(names) == 1 or is_hopeless:
            return False
        units = sorted(groups.values(), key=len) if key is None else [[name] for name in names]
        for half in (units[len(units) // 2 :], units[: len(units) // 2]):
            self.push(name for unit in half for name in unit)
        return True

    def note_landed(self, names: Iterable[str]) -> None:
        self.has_progressed = True
        for key in {None, *map(self._namespace_of, names)} if self._refusals else ():
            del self._refusals[key]

    def forget_refusals(self) -> None:
        self._refusals.clear()
