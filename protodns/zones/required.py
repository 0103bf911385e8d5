"""Tells the zones that a config needs from those that only a wildcard brought in."""

from protodns.config.reserved import ControlPlaneNames
from protodns.model.records import View, Zone
from protodns.model.zonespec import parse_zone_spec
from protodns.zones.catalog import ZoneCatalog


def is_required(zones: ZoneCatalog, zone: Zone) -> bool:
    """Whether the config names a zone, or has a name in it. Objects may need others too."""
    settings = zones.settings
    entry = next(entry for entry in settings.providers if entry.name == zone.provider)
    if any(spec.pins and spec.matches(zone) for spec in map(parse_zone_spec, entry.zones)):
        return True
    names = ControlPlaneNames(settings.cluster)
    wanted: list[tuple[str, View]] = [(names.api_internal, "internal")]
    if settings.bootstrap:
        wanted.append((names.api_external, "external"))
        wanted += [
            (record.name, record.view or "external") for record in settings.bootstrap.records
        ]
    return any(zone in zones.match(name, view) for name, view in wanted)
