"""The zones' side of a name."""

from protodns.engine.bootstrap.claims import held_by
from protodns.engine.client import ZoneClient
from protodns.engine.context import Context
from protodns.engine.marker import hashed_location
from protodns.engine.ownership import UNREADABLE
from protodns.engine.registry import Holding
from protodns.engine.zones import Zones
from protodns.model.problems import Problem
from protodns.model.records import Zone
from protodns.model.values import RECORD_TYPES
from protodns.operations.differences import values_of
from protodns.operations.explain.facts import Explanation, Place
from protodns.operations.status import absent_claims, owned_sets, owners_of
from protodns.operations.survey import misses_a_zone
from protodns.providers.errors import ProviderError


def read_places(found: Explanation, zones: Zones) -> None:
    name = found.name
    missing = [problem for problem in zones.problems() if misses_a_zone([problem])]
    unread = [f"the zones of {problem}" for problem in missing]
    routed = {*zones.route(name, "internal"), *zones.route(name, "external")}
    for zone in zones.router.zones_of(name):
        try:
            holding = _read(name, zone, zones)
        except ProviderError as error:
            unread.append(f"the zone {zone}: {error}")
            continue
        if holding.unreadable and all(p.reason != UNREADABLE.reason for p in found.problems):
            message = f"{name} {UNREADABLE.message}"
            found.problems.append(Problem(str(zone), UNREADABLE.reason, message, name))
        if zone in routed or holding.records:
            found.zones.append(_place(holding, zone, found.owner))
    found.zones_read = not unread
    found.unchecked += unread


def _read(name: str, zone: Zone, zones: Zones) -> Holding:
    client = ZoneClient(Context(zones), zone, whole=False)
    registry = client.registry
    client.read_names([name])
    if name != zone.name and any(record.type == "NS" for record in registry.at(name)):
        client.read_names([hashed_location(name, zone.name) or name])
    else:
        client.read_names(registry.marker_names(name))
    client.read_external_markers([name])
    return registry.holding(name)


def _place(holding: Holding, zone: Zone, owner: str) -> Place:
    owned = owned_sets(holding, owner)
    marker = holding.marker if holding.marker and holding.marker.owner == owner else None
    holder = held_by(marker) if marker else "controller"
    return Place(
        zone=zone.name,
        zone_id=zone.id,
        provider=zone.provider,
        view=zone.view,
        records=values_of(record for record in holding.records if record.type in RECORD_TYPES),
        owned=values_of(owned),
        owners=tuple(sorted(owners_of(holding))),
        held_by=holder if owned else "",
        role=marker.role if marker else "",
        retained=bool(marker and marker.retain),
        absent=absent_claims(holding, zone) if marker else [],
    )
