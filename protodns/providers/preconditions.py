"""Testing a batch's preconditions against record sets that were just read."""

from collections.abc import Iterable, Sequence

from protodns.model.records import RecordSet
from protodns.providers.errors import Conflict
from protodns.providers.zonerules import Swap

# Record sets by name, then by type and any set identifier.
Index = dict[str, dict[str, RecordSet]]


def index_sets(records: Iterable[RecordSet]) -> Index:
    index: Index = {}
    for record in records:
        index.setdefault(record.name, {})[_slot(record)] = record
    return index


def is_present(record: RecordSet, index: Index) -> bool:
    found = index.get(record.name, {}).get(_slot(record))
    return found is not None and not found.routed and found.same_as(record)


def check_preconditions(swaps: Sequence[Swap], index: Index) -> None:
    leaving = {record.key for swap in swaps for record in swap.deleted}

    def has_room(record: RecordSet) -> bool:
        staying = (r for r in index.get(record.name, {}).values() if r.key not in leaving)
        return not any(_clash(record, other) for other in staying)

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


def _slot(record: RecordSet) -> str:
    return f"{record.type} {record.set_identifier}" if record.set_identifier else record.type


def _clash(one: RecordSet, other: RecordSet) -> bool:
    if one.type != other.type:
        return "CNAME" in (one.type, other.type)
    return one.key == other.key or not (one.set_identifier and other.set_identifier)
