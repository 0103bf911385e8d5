"""For `registry.markers: false`: our markers live in this process, and never reach the zone."""

from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from protodns.model.records import Change, RecordSet, same_sets
from protodns.registry import externaldns
from protodns.registry.marker import MARKER_LABEL, parse_entries


class MemoryMarkers:
    """Plans see them as if stored. A start finds none, so it owns only what objects ask for."""

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._sets: dict[str, RecordSet] = {}

    def laid_over(
        self, stored: Iterable[RecordSet], names: Collection[str] | None = None
    ) -> Iterator[RecordSet]:
        """What was read at these names, or in the whole zone, with the markers in memory."""
        sets = self._sets.copy()  # A listing runs in another thread.
        if names is not None:
            sets = {name: sets[name] for name in names if name in sets}
        for record in stored:
            if record.name not in sets and not self._is_leftover(record):
                yield replace(record, unstamped=False) if record.unstamped else record
        yield from sets.values()

    def apply(self, change: Change) -> None:
        for record in change.old:
            self._sets.pop(record.name, None)
        self._sets.update({r.name: r for r in change.new if r.name.startswith(MARKER_LABEL)})

    def _is_leftover(self, record: RecordSet) -> bool:
        """A stored marker of our id is not kept up to date, so it must not lead to a deletion."""
        if record.type == "TXT" and record.name.startswith(MARKER_LABEL):
            return {(e.owner, e.role) for e in parse_entries(record)} == {(self._owner, "")}
        found = externaldns.parse_external(record, frozenset())
        return found is not None and found.owner == self._owner


def without_markers(changes: Iterable[Change]) -> list[Change]:
    """What is left for the provider to do."""

    def bare(records: tuple[RecordSet, ...]) -> tuple[RecordSet, ...]:
        return tuple(record for record in records if not record.name.startswith(MARKER_LABEL))

    stripped = (Change(change.name, bare(change.old), bare(change.new)) for change in changes)
    return [change for change in stripped if not same_sets(change.old, change.new)]
