"""What becomes of external-dns's markers when a name changes. Pure."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from protodns.config.settings import ExternalDnsSettings
from protodns.model.desired import ObjectRef
from protodns.model.names import is_within
from protodns.model.records import RecordSet, Zone, same_sets
from protodns.model.routing import routing_only
from protodns.model.values import ADDRESS_TYPES
from protodns.providers.base import ProviderLimits
from protodns.providers.errors import Unsupported
from protodns.registry.cache import ZoneCache
from protodns.registry.externaldns import (
    external_record,
    has_affixes,
    may_be_marker,
    resource_of,
    written_locations,
)
from protodns.registry.marker import Marker
from protodns.registry.state import NameState


def external_marker_edits(
    cache: ZoneCache,
    provider: ProviderLimits,
    current: NameState,
    before: Sequence[RecordSet],
    after: Sequence[RecordSet],
    objects: Iterable[ObjectRef],
    owner: str,
    *,
    is_shared: bool = False,
) -> tuple[list[RecordSet], list[RecordSet]]:
    """The TXT sets to remove and to add as our sets at a name go from `before` to `after`.

    `objects` ask for the name. Our own markers stay as long as their records do, so that
    external-dns can come back. A former owner's go at once, or it would take the name back. So do
    ours when the name `is_shared`, or external-dns would undo the other clusters' claims.
    """
    name, layout = current.name, cache.layout
    taking = {record.type for record in (*before, *after)}
    foreign = [record for record in current.records if record not in before]
    # external-dns itself writes the untyped marker beside other types, and needs it at an apex.
    rivals_of_untyped = [r for r in foreign if r.type in ADDRESS_TYPES or not layout.only]
    alone = all(record.type in ("AAAA", "TXT") for record in rivals_of_untyped)
    staying = [*after, *foreign]
    if current.marker and current.marker.owner == owner:
        # Once our marker is gone, one of external-dns's would make a foreign record ours.
        staying = staying if after else []
        taking -= ADDRESS_TYPES if ADDRESS_TYPES.intersection(current.marker.types) else set()
        taking -= set(current.marker.types)
    left = {record.type for record in staying}
    # An untyped marker is a TXT set at the name itself, so it must give way to these.
    needs_room = any(record.type in ("CNAME", "TXT") for record in after)
    resources = sorted({resource_of(source) for source in objects})
    to_write = {
        location: record
        for record in (after if layout.write and resources else ())
        for location in _locations(record, current, layout, alone=alone)
        if _can_hold(provider, cache.zone, location) and not (location == name and needs_room)
    }
    dropped: list[RecordSet] = []
    added: list[RecordSet] = []
    for found in current.external:
        location = found.record.name
        # Another owner's marker in another layout is no doubt this name's, and goes if we take it.
        if found.is_ambiguous and (found.owner == owner or has_affixes(location, name, layout)):
            to_write.pop(location, None)
            continue
        if found.owner == owner:
            outdated = location in to_write and found.resource not in resources
            if layout.only and not found.resource:
                # Its markers name no pod. That alone is no cause to write.
                outdated = outdated and not same_sets(before, after)
            covers_records = not left.isdisjoint(found.types)
            if found.for_alias or found.types == {"CNAME"}:
                covers_records = any(record.alias or record.type == "CNAME" for record in staying)
            stays = not (outdated or is_shared) and (location in to_write or covers_records)
        else:
            stays = taking.isdisjoint(found.types)
        if stays and not (location == name and needs_room):
            covered = next((record for record in after if record.type in found.types), None)
            covered = to_write.pop(location, covered)
            if covered and found.owner == owner and found.record not in before:
                updated = _routed_as(found.record, covered)
                if updated != found.record:
                    dropped.append(found.record)
                    added.append(updated)
            continue
        dropped.append(found.record)
        rest = () if found.record in before else found.remainder()
        added += rest
        if rest:
            to_write.pop(location, None)
    has_siblings = bool(to_write) and (bool(current.set_identifier) or any(cache.identifiers(name)))
    for location in sorted(to_write):
        # Whether it fits beside those of other set identifiers is for `planner.combine` to say.
        rivals = [
            record
            for record in cache.at(location)
            if record.type in ("TXT", "CNAME")
            and (record.set_identifier == current.set_identifier or not has_siblings)
        ]
        if all(record in dropped or record in before for record in rivals):
            marker = external_record(location, owner, resources[0])
            added.append(_routed_as(marker, to_write[location]))
    return dropped, added


def _can_hold(provider: ProviderLimits, zone: Zone, location: str) -> bool:
    """Some providers refuse a name like `a-*.apps`, and the record must not fail with it."""
    try:
        if "*" in location:
            provider.shape(zone, external_record(location, "", ""))
    except Unsupported:
        return False
    return is_within(location, zone.name)


def _locations(
    record: RecordSet, current: NameState, layout: ExternalDnsSettings, *, alone: bool
) -> list[str]:
    """Up to 0.15 a dual-stack alias has one marker. A second would pass for a later release's."""
    if record.alias and record.type == "AAAA" and layout.only and layout.legacy:
        is_published = any(found.alias and found.type == "AAAA" for found in current.records)
        if is_published and any(found.for_alias for found in current.external):
            record = replace(record, type="A")
    return written_locations(record, layout, alone=alone)


def _routed_as(marker: RecordSet, record: RecordSet) -> RecordSet:
    """external-dns copies these from a set to its marker, and expects them when it deletes."""
    properties = routing_only(record.properties)
    return replace(marker, set_identifier=record.set_identifier, properties=properties)


def sufficient_markers(
    current: NameState,
    entry: Marker,
    after: Sequence[RecordSet],
    edits: tuple[list[RecordSet], list[RecordSet]],
    layout: ExternalDnsSettings,
) -> list[RecordSet] | None:
    """For `only`: the markers that stay, if they and the added ones can do without our `entry`."""
    says_more = entry.role or entry.retain or entry.cluster or entry.lost_at
    if says_more or any(map(may_be_marker, after)):
        return None
    dropped, added = edits
    ours = (m.record for m in current.external if m.owner == entry.owner and not m.is_ambiguous)
    staying = [record for record in ours if record not in dropped]
    places = {record.name for record in (*staying, *filter(may_be_marker, added))}
    for record in after:
        # The untyped marker proves only these types.
        proofs = _locations(record, current, layout, alone=record.type in ("A", "CNAME"))
        if places.isdisjoint(proofs):
            return None
    return staying
