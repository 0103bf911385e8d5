"""Transactions on a provider that has a version for each record set, by way of a journal.

One record of the zone is a write-ahead journal. A writer reads it, compares the sets, and commits
by putting all of its writes there, under the journal's version. So of the writers that compared
the same state, one commits. Whoever finds writes in the journal makes them before anything else.

Each write names the one version that it replaces, so it lands once, however many send it and
however late. Absence has no version, so a new set is first created empty, which gives no answer.
"""

import base64
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from protodns.model.clock import Clock
from protodns.model.names import is_within
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.values import txt_from_text, txt_text
from protodns.providers.errors import (
    Conflict,
    Denied,
    ProviderError,
    Rejected,
    Throttled,
    Unavailable,
)
from protodns.providers.limiter import retrying
from protodns.providers.setwise import Key, SetStore, Stored, check_sets, keys_of, rival_keys
from protodns.providers.zonerules import is_any_marker, is_marker, is_reservation, journal_name
from protodns.service import telemetry

# Every release must read this form, or their writers would not finish each other's work.
_IDLE = "protodns-journal/1"
_TTL = 300
# Azure's limit for a TXT set.
_MAX_TEXT = 4096
_MAX_EXPANDED = 1 << 20
_ATTEMPTS = 8
_BACKOFF = (0.25, 2.0)
# The seconds for which a transaction is left to its own writer, since two would waste the quota.
_PATIENCE, _PATIENCE_FOR_EACH_WRITE = 2.0, 0.3
_POLL = 1.0
_RESERVATION_TTL = 10
_MARKED_TYPES = re.compile(r" t=([A-Z,]+)")
Held = dict[Key, Stored]


class Write(Struct, frozen=True, array_like=True):
    name: str
    type: str
    # A digest of the one version that it may replace. Empty while a CNAME clash keeps the set
    # from existing.
    over: str
    ttl: int = 0
    # With none, the set is deleted.
    values: tuple[str, ...] = ()

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.type


def encode(zone: Zone, writes: list[Write]) -> RecordSet:
    text = _IDLE
    if writes:
        text += " " + base64.b64encode(zlib.compress(msgspec.json.encode(writes), 9)).decode()
    if len(text) > _MAX_TEXT:
        raise Rejected(
            f"{len(writes)} record sets that must change together do not fit in "
            f"{journal_name(zone)}; declare fewer members or etcd clusters, or shorter records"
        )
    return RecordSet(journal_name(zone), "TXT", _TTL, (txt_from_text(text),))


def decode(zone: Zone, record: RecordSet) -> list[Write]:
    with suppress(ValueError, zlib.error, msgspec.DecodeError):
        (value,) = record.values
        version, _, packed = txt_text(value).partition(" ")
        writes = []
        if packed:
            data = zlib.decompressobj().decompress(base64.b64decode(packed), _MAX_EXPANDED)
            writes = msgspec.json.decode(data, type=list[Write])
        if version == _IDLE and all(is_within(write.name, zone.name) for write in writes):
            return writes
    raise Denied(
        f"the TXT record {record.name} is damaged, or from a later protodns; "
        "upgrade, or delete it while no agent or controller is writing"
    )


class Journal:
    def __init__(self, store: SetStore, zone: Zone, clock: Clock) -> None:
        self._store = store
        self._zone = zone
        self._clock = clock
        self._key = journal_name(zone), "TXT"

    def apply(self, changes: Sequence[Change]) -> None:
        """`Provider.apply`. It is whole unless a refusal's `partial` says otherwise."""
        unseen = {key for change in changes for key in _unseen(change)}
        keys = keys_of(*changes).union(unseen, *map(_rivals, changes))
        for attempt in range(1, _ATTEMPTS + 1):
            # The journal comes first, so that any transaction after this read has changed it.
            idle = self.settle()
            held = dict(self._store.fetch(keys))
            check_sets(held, changes)
            for record in (held[key].record for key in sorted(unseen & held.keys())):
                if record.values and not (record.unstamped or record.routed):
                    message = f"{record.name} has gained a record; it will be read again"
                    raise Conflict(message, [record.name])
            try:
                if not (writes := self._prepare(changes, held)):
                    return
                entry = self._put(encode(self._zone, writes), idle)
            except Conflict:
                self._clock.sleep(self._clock.backoff(attempt, *_BACKOFF))
                continue
            try:
                if not self._finish(entry, writes, held):
                    self.settle()
            except Throttled as error:
                # The caller would send the batch again, though it is committed.
                raise Unavailable(str(error)) from None
            return
        raise self._busy()

    def settle(self) -> Stored | None:
        """Wait for a committed transaction, or finish it. Returns the idle journal, if any."""
        for _ in range(_ATTEMPTS):
            entry = self._read()
            writes = decode(self._zone, entry.record) if entry else []
            if not (entry and writes):
                return entry
            if self._is_abandoned(entry, len(writes)):
                held = dict(self._store.fetch({write.key for write in writes}))
                with suppress(Rejected):  # Its own writer reports that, when it tries again.
                    self._finish(entry, writes, held)
        raise self._busy()

    def _read(self) -> Stored | None:
        telemetry.beat()
        return self._store.fetch([self._key]).get(self._key)

    def _is_abandoned(self, entry: Stored, size: int) -> bool:
        clock = self._clock
        deadline = clock.now() + clock.jitter(2 * (_PATIENCE + _PATIENCE_FOR_EACH_WRITE * size))
        while clock.now() < deadline:
            clock.sleep(clock.jitter(_POLL))
            # Helping is always safe. To start the wait again after each failure might never end.
            with suppress(Throttled, Unavailable):
                now = self._read()
                if now is None or self._digest(now) != self._digest(entry):
                    return False
        return True

    def _prepare(self, changes: Sequence[Change], held: Held) -> list[Write]:
        """The writes, in order. It reserves the new sets, so a full zone fails before any."""
        planned = [w for change in sorted(changes, key=_rank) for w in _writes(change, held)]
        # It must fit before anything is reserved for it, with room for digests that are not known.
        encode(self._zone, [replace(w, over=_short_hash(str(w.key))) for w in planned])
        deleted = {write.key for write in planned if not write.values}
        for write in planned:
            if write.key not in held and deleted.isdisjoint(rival_keys(*write.key)):
                held[write.key] = self._reserve(write.key)
        return [replace(w, over=self._digest(held[w.key])) if w.key in held else w for w in planned]

    def _finish(self, entry: Stored, writes: list[Write], held: Held) -> bool:
        """Make the writes, and empty the journal. False if another writer has taken over."""
        for index, write in enumerate(writes):
            try:
                if not write.over:
                    # Its rival is gone now. The journal must name its version before it is used.
                    write = self._with_reservation(write, held)
                    entry = self._put(encode(self._zone, [write, *writes[index + 1 :]]), entry)
                self._make(write, held)
            except Conflict:
                return False
            except (Rejected, Denied) as error:
                error.partial, error.stopped_at = index > 0, write.name
                self._abort(entry, writes[index:], held)
                raise
        with suppress(Conflict):
            self._put(encode(self._zone, []), entry)
        return True

    def _make(self, write: Write, held: Held) -> None:
        """If the set has another version, this write has landed, or someone's later one."""
        stored = held.get(write.key)
        if stored and self._digest(stored) == write.over:
            with suppress(Conflict):
                if write.values:
                    self._put(RecordSet(*write.key, write.ttl, write.values), stored)
                else:
                    retrying(partial(self._store.delete, stored), (Throttled,), self._clock)

    def _with_reservation(self, write: Write, held: Held) -> Write:
        stored = held.get(write.key) or self._reserve(write.key)
        if not is_reservation(stored.record):
            return replace(write, over="taken")  # It matches no version, so the set is left alone.
        held[write.key] = stored
        return replace(write, over=self._digest(stored))

    def _abort(self, entry: Stored, writes: Collection[Write], held: Held) -> None:
        """A refused write must not block the journal. New versions end those still on their way."""
        for write in writes:
            if (stored := held.get(write.key)) and self._digest(stored) == write.over:
                with suppress(Conflict, Rejected, Denied):
                    self._put(stored.record, stored)
        with suppress(ProviderError):
            self._put(encode(self._zone, []), entry)

    def _reserve(self, key: Key) -> Stored:
        return self._put(RecordSet(*key, _RESERVATION_TTL, ()), None)

    def _put(self, record: RecordSet, over: Stored | None) -> Stored:
        telemetry.beat()
        return retrying(partial(self._store.put, record, over), (Throttled,), self._clock)

    def _digest(self, stored: Stored) -> str:
        return _short_hash(self._store.version_text(stored))

    def _busy(self) -> Throttled:
        return Throttled(f"other protodns processes keep writing {self._zone.name}; it is retried")


def _short_hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]


def _writes(change: Change, held: Held) -> Iterator[Write]:
    """A name loses a type only after it has gained the next, unless a CNAME forbids that."""
    kept, rivals = {record.key for record in change.new}, _rivals(change)
    leaving = [record for record in change.old if record.key not in kept]
    in_the_way = [record for record in leaving if (record.name, record.type) in rivals]
    in_the_way += filter(is_reservation, (held[key].record for key in sorted(rivals & held.keys())))
    written = []
    for record in change.new:
        before = held.get((record.name, record.type))
        needs_stamp = before and before.record.unstamped and not is_any_marker(record)
        if before is None or needs_stamp or not before.record.same_as(record):
            written.append(record)
    yield from (Write(r.name, r.type, "", r.ttl, r.values) for r in written if is_any_marker(r))
    yield from (Write(r.name, r.type, "") for r in in_the_way)
    yield from (Write(r.name, r.type, "", r.ttl, r.values) for r in written if not is_any_marker(r))
    last = sorted((record for record in leaving if record not in in_the_way), key=is_any_marker)
    yield from (Write(r.name, r.type, "") for r in last)


def _rank(change: Change) -> int:
    """The roster first. An SRV set comes after its targets, and goes before them."""
    old, new = ({r.type for r in sets if not is_any_marker(r)} for sets in (change.old, change.new))
    if "SRV" in old | new:
        return 2
    return 1 if new else 3 if old else 0


def _unseen(change: Change) -> set[Key]:
    """The sets that a deleted marker lists and its change does not mention.

    A read between another writer's marker and its records plans that, and would orphan them.
    """
    if any(is_marker(record.name) for record in change.new):
        return set()
    texts = (txt_text(v) for record in change.old if is_marker(record.name) for v in record.values)
    lists = (found for text in texts for found in _MARKED_TYPES.findall(text))
    keys = {(change.name, kind) for found in lists for kind in found.split(",")}
    return keys - keys_of(change)


def _rivals(change: Change) -> set[Key]:
    """The sets that cannot stand beside those that it creates."""
    known = {record.key for record in change.old}
    return {key for r in change.new if r.key not in known for key in rival_keys(r.name, r.type)}
