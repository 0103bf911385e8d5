"""The limits on what one object may ask for, so that its cost cannot delay the others."""

MAX_NAMES = 20_000  # with its per-pod and SRV names
# Of all its names together. One set has no limit here: the planner cuts it to what a zone holds.
MAX_VALUES = 2_000_000
# Record sets, counted once for each reference that gives them, and SRV values. Unlike addresses,
# names cannot share these in memory.
MAX_ENTRIES = 200_000


class OverBudget(Exception):
    def __init__(self, limit: int, what: str) -> None:
        super().__init__(f"it asks for over {limit:,} {what}; split it")


class Budget:
    """Counts during the reading, so that an object over a limit is never expanded in full."""

    __slots__ = ("_entries", "_hosts", "_values")

    def __init__(self) -> None:
        self._hosts = self._entries = self._values = 0

    def spend_hosts(self, count: int) -> None:
        self._hosts += count
        check_names(self._hosts)

    def spend(self, entries: int, values: int = 0) -> None:
        self._entries += entries
        self._values += values
        if self._entries > MAX_ENTRIES:
            raise OverBudget(MAX_ENTRIES, "record sets and SRV values")
        if self._values > MAX_VALUES:
            raise OverBudget(MAX_VALUES, "values in all (its names times their targets)")


def check_names(count: int) -> None:
    if count > MAX_NAMES:
        raise OverBudget(MAX_NAMES, "names")
