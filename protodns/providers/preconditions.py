"""Testing a batch's preconditions against record sets that were just read."""

from collections.abc import Iterable, Sequence

from protodns.model.records import RecordSet
from protodns.providers.errors import Conflict
from protodns.providers.zonerules import Swap

# Record sets by name, then by type.
Index = dict[str, dict[str, RecordSet]]


def index_sets(records: Iterable[RecordSet]) -> Index:
    index: Index = {}
    for record in records:
        index.setdefault(record.name, {})[record.type] = record
    return index


def is_present(record: RecordSet, index: Index) -> bool:
    found = index.get(record.name, {}).get(record.type)
    return found is not None and not found.routed and found.same_as(record)


def check_preconditions(swaps: Sequence[Swap], index: Index) -> None:
    leaving = {(record.name, record.type) for swap in swaps for record in swap.deleted}

    def has_room(record: RecordSet) -> bool:
        staying = {
            kind for kind in index.get(record.name, ()) if (record.name, kind) not in leaving
        }
        return not staying or not (record.type in staying or "CNAME" in {record.type, *staying})

    stale = [
        swap.name
        for swap in swaps
        if not all(is_present(record, index) for record in swap.expected)
        or not all(map(has_room, swap.created))
    ]
    if stale:
        raise Conflict(
            f"{stale[0]} is not as it was read, or clashes with a CNAME; it will be read again",
            stale,
        )
