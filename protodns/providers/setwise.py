"""Writes a batch on a provider that has no transactions, but a version on each record set.

All versions are read before the first write, and each write is conditional on its set's version.
The order leaves, after a crash between any two sets, a state from which the next plan recovers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from protodns.model.clock import Clock
from protodns.model.records import Change, RecordSet, Zone, same_sets
from protodns.model.values import IP_TYPES
from protodns.providers.errors import (
    Conflict,
    Denied,
    ProviderError,
    RefusedChange,
    Rejected,
    Reserved,
    Throttled,
    Unavailable,
)
from protodns.providers.limiter import retrying
from protodns.providers.zonerules import (
    is_any_marker,
    is_external_dns_marker,
    is_marker,
    is_reservation,
    journal_name,
    split_change,
)

# A record set's name and type.
Key = tuple[str, str]


class Stored(Struct, frozen=True):
    record: RecordSet
    # What the store needs for a conditional write of this set. Every write changes it.
    version: object


class SetStore(ABC):
    """One zone. A write raises `Conflict` unless the set is at the given version, or absent."""

    @abstractmethod
    def fetch(self, keys: Collection[Key]) -> Mapping[Key, Stored]:
        """Those of these sets that exist."""

    @abstractmethod
    def put(self, record: RecordSet, over: Stored | None) -> Stored:
        """It stamps the set as written by protodns, unless `record.unstamped`. It may be empty."""

    @abstractmethod
    def delete(self, stored: Stored) -> None: ...

    def version_text(self, stored: Stored) -> str:
        """The same in every process, and never again for a later version of the set."""
        return str(stored.version)


class Step(Struct, frozen=True):
    record: RecordSet
    deletes: bool = False


def visible(zone: Zone, records: Iterable[RecordSet]) -> list[RecordSet]:
    """What a read returns: all but the journal and its reservations."""
    journal = journal_name(zone)
    return [record for record in records if record.name != journal and not is_reservation(record)]


def steps_of(change: Change) -> list[Step]:
    """The writes of one change, in order.

    Sets that stay as they are get written too. That changes their versions, so a stalled writer
    with an older plan for them fails.
    """
    if _is_condition(change):
        return [Step(record) for record in change.old if not is_any_marker(record)]
    swap = split_change(change)
    old_markers = [record for record in change.old if is_marker(record.name)]
    new_markers = [Step(record) for record in change.new if is_marker(record.name)]
    writes = [Step(replace(r, unstamped=False)) for r in change.new if not is_any_marker(r)]
    # A marker lists the types that it covers. So a set goes before its marker stops listing it,
    # and comes after its marker has begun to.
    early = [Step(record, deletes=True) for record in swap.deleted if not is_any_marker(record)]
    if _swaps_address_family(change):
        early, writes = writes + early, []  # The name must not be left without an address.
    # Whatever else happens first, a writer whose marker has moved must fail before it.
    claim = [Step(record) for record in old_markers] if early else []
    dropped = [Step(record, deletes=True) for record in swap.deleted if is_marker(record.name)]
    external = [Step(r, deletes=True) for r in swap.deleted if is_external_dns_marker(r)]
    external += [Step(record) for record in swap.written if is_external_dns_marker(record)]
    if not new_markers:
        return claim + early + external + writes + dropped
    # A marker that moves is deleted first, since a name with two is left alone.
    return claim + early + dropped + new_markers + external + writes


def write_sets(store: SetStore, changes: Sequence[Change], clock: Clock) -> None:
    """`Provider.apply`, set by set. A refusal's `partial` says that the zone must be read again."""
    prepare_sets(store, changes, clock)()


def prepare_sets(store: SetStore, changes: Sequence[Change], clock: Clock) -> Callable[[], None]:
    """`Provider.prepare`: it reads the versions, and the result writes under them."""
    # Conditions on markers, such as the roster, are only read. They are read last, so that
    # whoever changes one afterwards can still fail our writes, by writing the same sets.
    watched = [change for change in changes if not steps_of(change)]
    writing = sorted((c for c in changes if c not in watched), key=lambda c: not _is_condition(c))
    held = _checked(store, writing)
    _checked(store, watched)
    if taken := [k[0] for k, s in held.items() if is_marker(k[0]) and is_reservation(s.record)]:
        # To overwrite it would leave the name with that transaction's records and our marker.
        raise Reserved(f"{taken[0]} may be in a transaction; write it through the journal", taken)
    return partial(_write, store, writing, held, clock)


def _write(store: SetStore, writing: list[Change], held: dict[Key, Stored], clock: Clock) -> None:
    has_written = False
    for change in writing:
        # The steps that put back what this change has altered.
        undoing: list[Step] = []
        try:
            for step in steps_of(change):
                before = held.get((step.record.name, step.record.type))
                retrying(partial(_take, store, step, held), (Throttled,), clock)
                if step.deletes or before is None or not before.record.same_as(step.record):
                    undoing.append(Step(before.record) if before else Step(step.record, True))
        except Throttled as error:
            # The caller would send the same batch again, though part of it may have landed.
            raise Unavailable(str(error)) from None
        except (RefusedChange, Denied) as error:
            error.partial = True
            # After a lost race, the winner may already have built on our writes.
            if not isinstance(error, Conflict):
                with suppress(ProviderError):
                    for step in reversed(undoing):
                        _take(store, step, held)
                    error.partial = has_written
            raise
        has_written |= bool(undoing)


def _checked(store: SetStore, changes: Sequence[Change]) -> dict[Key, Stored]:
    held = dict(store.fetch(keys)) if (keys := keys_of(*changes)) else {}
    check_sets(held, changes)
    return held


def check_sets(held: Mapping[Key, Stored], changes: Sequence[Change]) -> None:
    """Raises `Conflict` unless the sets are as the changes expect."""

    def is_stale(change: Change) -> bool:
        found = [held[key].record for key in keys_of(change) if key in held]
        found = [record for record in found if not is_reservation(record)]
        return any(record.routed for record in found) or not same_sets(found, change.old)

    if stale := [change.name for change in changes if is_stale(change)]:
        raise Conflict(f"{stale[0]} is not as it was read; it will be read again", stale)


def _take(store: SetStore, step: Step, held: dict[Key, Stored]) -> None:
    key = step.record.name, step.record.type
    if step.deletes:
        store.delete(held[key])
        del held[key]
        return
    try:
        held[key] = store.put(step.record, held.get(key))
    except Rejected:
        # A transaction that never committed can leave an empty set in a new one's way.
        rivals = store.fetch(rival_keys(*key)) if key not in held and rival_keys(*key) else {}
        if not (left_over := [one for one in rivals.values() if is_reservation(one.record)]):
            raise
        for stored in left_over:
            store.delete(stored)
        held[key] = store.put(step.record, None)


def keys_of(*changes: Change) -> set[Key]:
    return {(record.name, record.type) for change in changes for record in change.old + change.new}


def rival_keys(name: str, record_type: str) -> list[Key]:
    """The address sets that cannot stand beside this one."""
    if record_type == "CNAME":
        return [(name, "A"), (name, "AAAA")]
    return [(name, "CNAME")] if record_type in IP_TYPES else []


def _swaps_address_family(change: Change) -> bool:
    old, new = ({r.type for r in sets} & IP_TYPES for sets in (change.old, change.new))
    return bool(old and new) and old.isdisjoint(new)


def _is_condition(change: Change) -> bool:
    return same_sets(change.old, change.new)
