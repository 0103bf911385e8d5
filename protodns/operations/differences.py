"""Changes as people read them: what clients would see before and after."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.model.records import (
    Change,
    Properties,
    RecordSet,
    View,
    Zone,
    same_sets,
    shown_properties,
)
from protodns.planner.combine import entries_in
from protodns.registry.externaldns import is_marker_value
from protodns.runtime.changelog import visible

# `adopt` and `marker` write only the marker, so clients see no difference.
Action = Literal["create", "update", "delete", "adopt", "marker"]


class Values(Struct, frozen=True, omit_defaults=True):
    type: str
    ttl: int
    values: tuple[str, ...]
    alias: bool
    properties: Properties = ()
    set_identifier: str = field(default="", name="setIdentifier")

    def lines(self) -> list[str]:
        kind = f"{self.type} alias" if self.alias else f"{self.ttl} {self.type}"
        properties = shown_properties(self.properties, self.set_identifier)
        return [f"{kind} {value}{properties}" for value in self.values]


class Difference(Struct, frozen=True, rename="camel"):
    name: str
    action: Action
    zone: str
    zone_id: str
    provider: str
    view: View
    old: tuple[Values, ...]
    new: tuple[Values, ...]
    # Why it is held, or why it was not written.
    why: str

    @property
    def place(self) -> Zone:
        return Zone(self.provider, self.zone_id, self.zone, self.view)


def difference(zone: Zone, change: Change, owner: str, why: str = "") -> Difference:
    old, new = _answers(change.name, change.old), _answers(change.name, change.new)
    action: Action
    if not same_sets(old, new):
        action = "create" if not old else "update" if new else "delete"
    elif old and _marked(change.new, owner) - _marked(change.old, owner):
        action = "adopt"
    else:
        action = "marker"
    place = zone.name, zone.id, zone.provider, zone.view
    return Difference(change.name, action, *place, values_of(old), values_of(new), why)


def values_of(records: Iterable[RecordSet]) -> tuple[Values, ...]:
    ordered = sorted(records, key=lambda record: record.key)
    return tuple(
        Values(r.type, r.ttl, r.values, r.alias, r.properties, r.set_identifier) for r in ordered
    )


def _answers(name: str, records: tuple[RecordSet, ...]) -> list[RecordSet]:
    """The sets at the name, without any external-dns marker among their values."""
    return [
        replace(record, values=values)
        for record in visible(name, records)
        if (values := tuple(value for value in record.values if not is_marker_value(value)))
    ]


def _marked(records: tuple[RecordSet, ...], owner: str) -> set[str]:
    """The set identifiers for which the marker has an entry of this owner."""
    return {entry.set_identifier for entry in entries_in(records) if entry.owner == owner}
