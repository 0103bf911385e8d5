"""From a batch to the keys that it puts and deletes."""

from collections.abc import Callable, Collection, Iterable, Sequence

from protodns.model.names import is_within, parent
from protodns.model.records import RecordSet
from protodns.model.text import printable
from protodns.model.values import ADDRESS_TYPES, IP_TYPES
from protodns.providers.coredns import entries
from protodns.providers.coredns.entries import Fact, Item, Layout, Span, below, group_of, name_at
from protodns.providers.coredns.etcd import Snapshot
from protodns.providers.errors import Rejected
from protodns.providers.zonerules import Swap, is_external_dns_marker, is_marker, refusal

# Queries of these types read the name's own key and nothing below it (TXT: up to CoreDNS 1.8).
COPIED_TYPES = frozenset({"CNAME", "TXT", "PTR"})
# From 1.9.2 on, CoreDNS mixes these in a TXT answer. See `Layout.text_group_keys`.
TEXT_GROUP_TYPES = frozenset({"TXT", "MX", "SRV"})
_FENCED_TYPES = ADDRESS_TYPES | TEXT_GROUP_TYPES
# How many keys below an ancestor are read to find a `group` that another tool has set.
_NEARBY_KEYS = 64
_MIXED = "CoreDNS would mix MX or SRV targets into the name's addresses; use separate names"


class Edits:
    """The etcd edits for a batch: each key's new item, or None to delete it.

    Raises `Rejected` if CoreDNS would then answer wrongly for this name or another. `layout`
    explains groups and fences.
    """

    def __init__(
        self,
        swaps: Sequence[Swap],
        seen: Snapshot,
        facts: Sequence[Fact],
        layout: Layout,
        read: Callable[[Iterable[Span]], Snapshot],
    ) -> None:
        self._layout, self._seen = layout, seen
        self._before = {item.key: item for item in seen.distinct()}
        edited = {(r.name, r.type) for swap in swaps for r in swap.written + swap.deleted}
        self._staying = [fact for fact in facts if (fact.name, fact.type) not in edited]
        self._served = [r for swap in swaps for r in swap.written if _is_served(r)]
        places = {place for record in self._served for place in self._places(record)}
        self._nearby = read(span for place in places for span in self._nearby_spans(place))

        self._keys: dict[bytes, Item | None] = {}
        for fact in facts:
            if (fact.name, fact.type) in edited:
                self._remove(fact)
        self._freed = {key for key, item in self._keys.items() if item is None}
        for swap in swaps:
            for record in swap.written:
                self._write(record)
        edited = {(name, kind) for name, kind in edited if not is_marker(name)}
        for home in {layout.home(name, kind) for name, kind in edited}:
            self._move_fences(home)
        for name in {name for name, kind in edited if kind in TEXT_GROUP_TYPES}:
            self._group_text(name, may_add=name in places)

        for swap in swaps:
            for record in filter(_is_served, swap.written):
                fault = self._hides(record) or self._mixes(record)
                if not fault and record in swap.created:
                    fault = self._foreign_entries_below(record) or self._spoils_text(record)
                if fault:
                    raise Rejected(refusal(record, fault), [swap.name])

    def changed(self) -> dict[bytes, Item | None]:
        """Without the keys that would be put as they are."""
        as_put = {Item(item.key, item.value, lease=item.lease) for item in self._before.values()}
        return {key: item for key, item in self._keys.items() if item not in as_put}

    def _now(self, key: bytes) -> Item | None:
        return self._keys[key] if key in self._keys else self._before.get(key)

    def _put(self, key: bytes, value: bytes, lease: int = 0) -> None:
        self._keys[key] = Item(key, value, lease=lease)

    def _remove(self, fact: Fact) -> None:
        item = self._now(fact.item.key)
        if item is None:
            return
        self._keys[item.key] = None
        # external-dns may keep a host and a text in one key, and only one of them is leaving.
        if not self._layout.is_marker_key(item.key) and (
            rest := entries.without(item.value, "text" if fact.type == "TXT" else "host")
        ):
            self._put(item.key, rest, item.lease)

    def _write(self, record: RecordSet) -> None:
        layout = self._layout
        if is_marker(record.name):
            self._put(layout.marker_key(record.name), entries.write_marker(record))
            return
        home = layout.home(record.name, record.type)
        group = group_of(home)
        if record.type != "PTR":
            for index, value in enumerate(record.values):
                key = layout.value_key(home, record.type, index)
                self._put(key, entries.write_entry(record, value, group))
        own_key = layout.key(home)
        wants_copy = record.type in COPIED_TYPES and not is_external_dns_marker(record)
        if wants_copy and self._now(own_key) is None:
            self._put(own_key, entries.write_entry(record, record.values[0], group, copy=True))
        elif record.type == "PTR":
            raise Rejected(refusal(record, f"{_show(own_key)} is taken; delete it"), [record.name])

    def _move_fences(self, home: str) -> None:
        before, after = self._fences(home, self._before.get), self._fences(home, self._now)
        self._keys.update(dict.fromkeys(before.keys() - after.keys()))
        for key in after.keys() - before.keys():
            group = self._group_at(after[key]) if after[key] else ""
            self._put(key, entries.write_fence(after[key] or parent(home), group))

    def _fences(self, home: str, item_at: Callable[[bytes], Item | None]) -> dict[bytes, str]:
        held = {kind for kind in _FENCED_TYPES if item_at(self._layout.value_key(home, kind, 0))}
        return self._layout.fences(home, copied=bool(held & COPIED_TYPES)) if held else {}

    def _group_text(self, name: str, *, may_add: bool) -> None:
        layout = self._layout
        text_key, first_fence, second_fence = keys = layout.text_group_keys(name)
        item = self._now(layout.value_key(name, "TXT", 0))
        entry = entries.read_entry(item.value) if item else None
        has_hosts = any(self._now(layout.value_key(name, kind, 0)) for kind in ("MX", "SRV"))
        # Only external-dns's markers have `targetstrip`, and nobody queries those.
        if not (entry and has_hosts) or entry.targetstrip:
            self._keys.update({key: None for key in keys if self._now(key)})
        elif may_add and self._group_at(name) == group_of(name):
            self._put(text_key, entries.write_grouped_text(entry))
            self._put(first_fence, entries.write_fence(name, group_of(name)))
            self._put(second_fence, entries.write_fence(name, ""))

    def _spoils_text(self, record: RecordSet) -> str:
        """Why the name's TXT answer would hold a false CNAME. Only our own keys can be grouped."""
        name = record.name
        if not (_is_in_text_answer(record) and self._has_targets_beside(name, {"TXT"})):
            return ""
        own_key = self._layout.key(name)
        is_grouped = self._now(self._layout.text_group_keys(name)[0]) is not None
        facts = (fact for fact in self._staying if fact.name == name)
        kept = (fact.item.key for fact in facts if _is_in_text_answer(fact.as_set()))
        foreign = [key for key in kept if b"/#" not in key and not (is_grouped and key == own_key)]
        if is_grouped and not foreign:
            return ""
        keys = f"the key {_show(foreign[0])}" if foreign else f"others' keys in {_show(own_key)}"
        return (
            "CoreDNS 1.9.2 and later would put MX or SRV targets into the name's TXT answer; "
            f"delete {keys} and let protodns write all its records, or use separate names"
        )

    def _places(self, record: RecordSet) -> list[str]:
        """The names that gain keys below them."""
        return [record.name, *self._layout.ancestors(self._layout.home(record.name, record.type))]

    def _nearby_spans(self, place: str) -> tuple[Span, Span, Span]:
        """A name's own key, the first of our keys below it, and the first foreign keys below it."""
        key = self._layout.key(place)
        ours, others = key + b"/", key + b"/$"
        return Span(key), Span(ours, others, 1), Span(others, below(key).end, _NEARBY_KEYS)

    def _group_at(self, place: str) -> str:
        """Where another tool has given a name's entries a group, a fence must join it."""
        depth = place.count(".") + 1
        for item in self._nearby.items.get(self._nearby_spans(place)[2], ()):
            parts = self._layout.parts(item.key)
            entry = entries.read_entry(item.value) if len(parts) == depth else None
            if entry and entry.group not in ("", group_of(name_at(parts))):
                return entry.group
        return group_of(place)

    def _hides(self, record: RecordSet) -> str:
        """CoreDNS stops serving a key once there are keys below it. Says which would be hidden."""
        for place in self._places(record):
            own, ours, others = (self._nearby.items[span] for span in self._nearby_spans(place))
            if own and not (ours or others or own[0].key in self._freed):
                key, facts = _show(own[0].key), entries.read_facts(own, self._layout)
                verb = "copy" if any(fact.type in COPIED_TYPES for fact in facts) else "move"
                return f"CoreDNS would stop serving the key {key}; {verb} that entry to {key}/x1"
        home = self._layout.home(record.name, record.type)
        if home != record.name:
            inside = self._layout.key(home)
            for fact in self._staying:
                at_apex = fact.name == record.name and fact.type in IP_TYPES
                if at_apex and not fact.item.key.startswith(inside):
                    key = _show(fact.item.key)
                    return f"CoreDNS would stop serving {key}; move it below {_show(inside)}"
        return ""

    def _foreign_entries_below(self, record: RecordSet) -> str:
        """Why foreign entries below the name would show up in its answers, if they would."""
        name, layout = record.name, self._layout
        if name in layout.zones:
            return ""
        key = layout.key(name)
        for item in filter(None, (self._now(old.key) for old in self._seen.items[below(key)])):
            facts = list(entries.read_facts([item], layout))
            shown, is_child = _show(item.key), item.key.rpartition(b"/")[0] == key
            # We read a key like `<key>/x1` as another name, but CoreDNS serves it for this one.
            if is_child and _leads_away(record) and any(fact.type in IP_TYPES for fact in facts):
                return f"CoreDNS would mix its targets with the address in {shown}; rename it"
            if record.type not in ADDRESS_TYPES or b"/#" in item.key:
                continue
            entry = entries.read_entry(item.value)
            if entry is None:
                return f"CoreDNS cannot read the key {shown} below it; fix or delete it"
            if all(fact.name == name or fact.type == "TXT" for fact in facts):
                continue
            added = f"CoreDNS would add the entry {shown} to its answers"
            if not entry.group:
                return f"{added}; give that entry a group, or use another name"
            # A second group as shallow as the name's own values makes CoreDNS ignore all groups.
            # The copy of one of our CNAMEs has a fence against that.
            child = name_at(layout.parts(item.key))
            if is_child and not self._now(layout.value_key(child, "CNAME", 0)):
                return f"{added}; move that entry to {shown}/x1, or use another name"
        return ""

    def _mixes(self, record: RecordSet) -> str:
        """Refuses MX or SRV beside addresses: CoreDNS would add their targets' addresses."""
        name = record.name
        if name in self._layout.zones or record.type not in ("A", "AAAA", "MX", "SRV"):
            return ""
        return _MIXED if self._has_targets_beside(name, IP_TYPES) else ""

    def _has_targets_beside(self, name: str, types: Collection[str]) -> bool:
        """Whether the name will have one of these types, and an MX or SRV that leads elsewhere."""
        sets = [fact.as_set() for fact in self._staying if fact.name == name]
        sets += [record for record in self._served if record.name == name]
        has_type = any(r.type in types and not is_external_dns_marker(r) for r in sets)
        return has_type and any(map(_leads_away, sets))


def _is_served(record: RecordSet) -> bool:
    """Whether it gets keys below its name."""
    return not is_marker(record.name) and record.type != "PTR"


def _leads_away(record: RecordSet) -> bool:
    """Whether CoreDNS would resolve one of its targets in answer to an address query."""
    targets = (value.rpartition(" ")[2] for value in record.values)
    return record.type in ("MX", "SRV") and not all(is_within(t, record.name) for t in targets)


def _is_in_text_answer(record: RecordSet) -> bool:
    return record.type in TEXT_GROUP_TYPES and not is_external_dns_marker(record)


def _show(key: bytes) -> str:
    return printable(key.decode(errors="replace"))
