"""The provider for CoreDNS's etcd plugin, and what that cannot serve as it was asked for."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from protodns.model.names import is_within
from protodns.model.records import Change, RecordSet, Zone
from protodns.model.values import MAX_STRING, txt_from_strings, txt_strings
from protodns.providers.base import ConfiguredProvider
from protodns.providers.coredns import CoreDnsSettings, entries
from protodns.providers.coredns.edits import COPIED_TYPES, TEXT_GROUP_TYPES, Edits
from protodns.providers.coredns.entries import APEX, Layout, Span, below, is_storable
from protodns.providers.coredns.etcd import Etcd, Snapshot
from protodns.providers.errors import Conflict, Rejected, Unsupported
from protodns.providers.zonerules import (
    check_preconditions,
    check_servable,
    checked_swaps,
    index_sets,
    is_external_dns_marker,
    is_marker,
    refusal,
    split_change,
)

_ATTEMPTS = 8
_TEXT_GROUP_KEYS = 3
_KEY_BYTES = 1200  # at most, for a key with its comparison and its entry's other fields


def fault_of(record: RecordSet, layout: Layout) -> str:
    """Why a set cannot be stored, with the fix. Empty if it can."""
    if not is_storable(record.name):
        return "its name cannot be an etcd key; use letters, digits, hyphens and underscores"
    if is_marker(record.name):
        return "" if record.type == "TXT" else "the name is kept for markers; choose another"
    if record.type not in CoreDnsSettings.capabilities.record_types:
        return f"CoreDNS's etcd plugin has no {record.type} records; use a zone file for it"
    if is_external_dns_marker(record):
        return ""
    return _name_fault(record, layout) or _value_fault(record)


def _name_fault(record: RecordSet, layout: Layout) -> str:
    labels = record.name.split(".")
    if "*" in labels:
        return "CoreDNS's etcd plugin serves no wildcards; list the names instead"
    if "any" in labels:
        return "CoreDNS reads the label 'any' as a wildcard; choose another name"
    zone = layout.zone_of(record.name)
    if is_within(record.name, APEX + zone) or is_within(record.name, "ns.dns." + zone):
        return "CoreDNS keeps this name for the zone's own records; choose another"
    reverse = record.name.endswith(entries.REVERSE_DOMAINS)
    if record.type == "PTR" and not reverse:
        return "CoreDNS cannot tell a PTR from a CNAME; keep PTRs under in-addr.arpa or ip6.arpa"
    if record.type != "PTR" and reverse:
        return "CoreDNS reads any entry in a reverse zone as a PTR; ask only for PTRs there"
    return ""


def _value_fault(record: RecordSet) -> str:
    if record.type in ("TXT", "PTR") and len(record.values) > 1:
        return f"CoreDNS may read just one {record.type} value of a name; keep one"
    if record.type == "TXT":
        value, text = record.values[0], entries.write_text(record.values[0])
        if not text:
            return "CoreDNS serves no empty text; give it some"
        if txt_from_strings([b"".join(txt_strings(value))]) != value:
            return "CoreDNS splits a text every 255 bytes and nowhere else; give it as one string"
        if "\\" in text and len(text) >= MAX_STRING:
            return "CoreDNS garbles a long text that holds backslashes or stray bytes; shorten it"
    if record.type == "CNAME" and is_within(record.values[0], record.name):
        return "CoreDNS drops a CNAME to a name below itself as a loop; point it elsewhere"
    if record.type == "SRV":
        numbers = [value.split()[:3] for value in record.values]
        if any(port == "0" for _, _, port in numbers):
            return "an entry with port 0 is a CNAME to CoreDNS; give a port"
        weighted = {priority for priority, weight, _ in numbers if weight != "0"}
        if any(weight == "0" and priority in weighted for priority, weight, _ in numbers):
            return "CoreDNS counts weight 0 as 100; beside other weights, use 1"
    return ""


class CoreDnsProvider(ConfiguredProvider[CoreDnsSettings]):
    capabilities = CoreDnsSettings.capabilities

    def __init__(self, settings: CoreDnsSettings) -> None:
        super().__init__(settings)
        self._layout = Layout(settings.prefix, {zone.name for zone in self.zones()})
        self._etcd = Etcd(settings)

    def read_zone(self, zone: Zone) -> list[RecordSet]:
        spans = [*self._layout.spans(zone.name), below(self._layout.marker_key(zone.name))]
        return self._sets(zone, self._etcd.snapshot(spans))

    def read_names(self, zone: Zone, names: Collection[str]) -> list[RecordSet]:
        wanted = set(names)
        snapshot = self._etcd.snapshot(self._spans(wanted))
        return [record for record in self._sets(zone, snapshot) if record.name in wanted]

    def apply(self, zone: Zone, changes: Sequence[Change]) -> None:
        # The transaction compares all keys below a name, so it can fail while the preconditions
        # still hold. Then read and try again.
        for _ in range(_ATTEMPTS - 1):
            commit = self.prepare(zone, changes)
            with suppress(Conflict):
                return commit()
        return self.prepare(zone, changes)()

    def prepare(self, zone: Zone, changes: Sequence[Change]) -> Callable[[], None]:
        swaps = checked_swaps(zone, changes)
        for swap in swaps:
            for record in swap.written:
                if fault := fault_of(record, self._layout):
                    raise Rejected(refusal(record, fault), [swap.name])
        spans = self._spans({name for change in changes for name in change.touched_names()})
        expected = {(record.name, record.type) for swap in swaps for record in swap.expected}
        seen = self._etcd.snapshot(spans)
        facts = list(entries.read_facts(seen.distinct(), self._layout))
        check_preconditions(swaps, index_sets(entries.collect_sets(facts)))
        edits = Edits(swaps, seen, facts, self._layout, self._etcd.snapshot).changed()
        needed = {fact.item for fact in facts if (fact.name, fact.type) in expected}

        def commit() -> None:
            if edits and not self._etcd.commit(seen, needed, edits):
                raise Conflict(
                    f"the keys of {swaps[0].name} keep changing; it will be read again",
                    [swap.name for swap in swaps],
                )

        return commit

    def cost(self, change: Change) -> tuple[int, ...]:
        """Upper bounds of comparisons, operations and bytes."""
        swap = split_change(change)
        comparisons = sum(1 if is_marker(name) else 2 for name in change.touched_names())
        comparisons += sum(_keys(record) + _foreign_keys(record) for record in change.old)
        old, edited = {record.key: record for record in change.old}, swap.written + swap.deleted
        homes = {self._layout.home(r.name, r.type) for r in edited if not is_marker(r.name)}
        operations = sum(len(self._layout.ancestors(home)) + 2 for home in homes)
        for record in edited:
            before = old.get(record.key, record)
            operations += max(_keys(record), _keys(before)) + _foreign_keys(before)
        kinds = {r.type for r in change.old + change.new if not is_marker(r.name)}
        if kinds & TEXT_GROUP_TYPES:
            comparisons, operations = comparisons + 1, operations + _TEXT_GROUP_KEYS
        # JSON escapes can double a text, and it is stored up to three times.
        text = sum(len(value) for record in change.new for value in record.values)
        return comparisons, operations, 6 * text + _KEY_BYTES * operations

    def shape(self, zone: Zone, record: RecordSet) -> RecordSet:
        check_servable(zone, record)
        if fault := fault_of(record, self._layout):
            raise Unsupported(fault)
        # To CoreDNS a TTL of 0 means its default.
        return record if record.ttl else replace(record, ttl=1)

    def close(self) -> None:
        self._etcd.close()

    def _spans(self, names: Iterable[str]) -> list[Span]:
        return [span for name in names if is_storable(name) for span in self._layout.spans(name)]

    def _sets(self, zone: Zone, snapshot: Snapshot) -> list[RecordSet]:
        found = entries.collect_sets(entries.read_facts(snapshot.distinct(), self._layout))
        return [record for record in found if self._layout.zone_of(record.name) == zone.name]


def _keys(record: RecordSet) -> int:
    return 1 if is_marker(record.name) else len(record.values) + (record.type in COPIED_TYPES)


def _foreign_keys(record: RecordSet) -> int:
    return record.native if isinstance(record.native, int) else 0
