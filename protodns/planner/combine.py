"""Joins the changes of a name's set identifiers, which all share one marker."""

from collections.abc import Iterable, Mapping

from protodns.model.records import Change, RecordSet, same_sets
from protodns.planner.routing import clash
from protodns.registry.cache import ZoneCache
from protodns.registry.externaldns import is_marker_value
from protodns.registry.marker import MARKER_LABEL, Marker, marker_record, parse_entries


def combine(cache: ZoneCache, name: str, changes: Mapping[str, Change]) -> Change | None:
    """`changes` are by set identifier. Each was planned alone, on the cache as it is."""
    if list(changes) == [""] and not any(cache.identifiers(name)):
        return changes[""]
    old = list(dict.fromkeys(record for change in changes.values() for record in change.old))
    leaving = {record.key for record in old}
    new: list[RecordSet] = []
    for record in (record for change in changes.values() for record in change.new):
        if record.name.startswith(MARKER_LABEL):
            continue
        if is_external_marker(record):
            # It is a sibling of other owners' markers, and no answer should wait for those.
            others = [r for r in cache.at(record.name) if r.key not in leaving]
            if clash(record, others + [r for r in new if r.name == record.name]):
                continue
        new.append(record)
    entries = [entry for entry in entries_in(old) if entry.set_identifier not in changes]
    for identifier, change in changes.items():
        entries += entries_in(change.new, identifier)
    if entries and (marker := marker_record(name, cache.zone.name, *entries)):
        new.append(marker)
    elif entries:
        return None  # They outgrow one TXT value, and no set is written without its marker.
    return None if same_sets(old, new) else Change(name, tuple(old), tuple(new))


def entries_in(records: Iterable[RecordSet], identifier: str | None = None) -> list[Marker]:
    markers = (record for record in records if record.name.startswith(MARKER_LABEL))
    entries = (entry for marker in markers for entry in parse_entries(marker))
    return [entry for entry in entries if identifier in (None, entry.set_identifier)]


def is_external_marker(record: RecordSet) -> bool:
    return record.type == "TXT" and all(map(is_marker_value, record.values))
