"""A snapshot of the zones: each one read in full, once."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from protodns.config.settings import Settings
from protodns.engine.client import Context, ZoneClient
from protodns.model.errors import InvalidInput
from protodns.model.problems import Problem, Reason
from protodns.model.records import View, Zone
from protodns.model.zonespec import ZoneSpec
from protodns.providers.errors import Denied, ProviderError
from protodns.registry.ownership import UNREADABLE
from protodns.registry.zones import ZoneCatalog, is_required

_MAX_PARALLEL_READS = 8


class InZone(Struct, frozen=True, rename="camel"):
    """How JSON output says which zone something is in."""

    provider: str
    zone_id: str
    zone: str
    view: View

    @property
    def place(self) -> Zone:
        return Zone(self.provider, self.zone_id, self.zone, self.view)


def in_zone(zone: Zone) -> tuple[str, str, str, View]:
    """The fields of `InZone`."""
    return zone.provider, zone.id, zone.name, zone.view


class ZoneSnapshot(Struct, frozen=True):
    zones: ZoneCatalog
    # One for each zone that was read whole.
    clients: list[ZoneClient]
    problems: list[Problem]
    # Zones that the credentials may not read and the config does not need. They are no problem.
    denied: tuple[Zone, ...] = ()

    @property
    def failed(self) -> bool:
        return any(map(misses_a_zone, self.problems))

    @property
    def settings(self) -> Settings:
        return self.zones.settings

    @property
    def home(self) -> ZoneClient | None:
        """That of the roster's zone, if it was read."""
        zone = self.zones.matcher.first_zone(self.settings.names.roster)
        return next((client for client in self.clients if client.zone == zone), None)

    def clients_for(self, name: str, view: View) -> list[ZoneClient]:
        return [client for client in self.clients if client.zone in self.zones.match(name, view)]


def misses_a_zone(problem: Problem) -> bool:
    """Whether a problem of a zone or a provider means that a zone could not be read."""
    return problem.reason is not Reason.UNDELEGATED_ZONE


def unreadable_marker(zone: Zone, name: str) -> Problem:
    return Problem(str(zone), UNREADABLE.reason, f"{name} {UNREADABLE.message}", name)


def read_zones(settings: Settings, only: Sequence[ZoneSpec] = ()) -> ZoneSnapshot:
    """Read every zone, or those that match `only`. One that fails becomes a problem."""
    zones = ZoneCatalog(settings)
    zones.refresh()
    # `only` cannot match an undelegated zone, so with it such a zone is not worth reporting.
    problems = [problem for problem in zones.problems() if not only or misses_a_zone(problem)]
    context = Context(zones)
    clients = [ZoneClient(context, zone) for zone in _chosen(zones, only)]
    with ThreadPoolExecutor(_MAX_PARALLEL_READS) as pool:
        errors = dict(zip(clients, pool.map(try_read_zone, clients), strict=True))
    read = [client for client in clients if errors[client] is None]
    # If all of a provider's zones are denied, it is the credentials that are wrong.
    working = set() if only else {client.zone.provider for client in read}
    denied = []
    for client, error in errors.items():
        zone = client.zone
        if isinstance(error, Denied) and zone.provider in working and not is_required(zones, zone):
            denied.append(zone)
        elif error:
            problems.append(unreadable_zone(zone, error))
    return ZoneSnapshot(zones, read, problems, tuple(denied))


def try_read_zone(client: ZoneClient) -> ProviderError | None:
    try:
        client.read_zone()
    except ProviderError as error:
        return error
    return None


def unreadable_zone(zone: Zone, error: ProviderError) -> Problem:
    return Problem(str(zone), Reason.PROVIDER_ERROR, f"cannot be read: {error}")


def _chosen(zones: ZoneCatalog, only: Sequence[ZoneSpec]) -> list[Zone]:
    known = zones.matcher.zones
    for spec in only:
        if not any(map(spec.matches, known)):
            listed = [*map(str, known), *map(str, zones.problems())]
            raise InvalidInput(
                f"no zone of the config matches {spec}; it has: {'; '.join(listed) or 'none'}"
            )
    return [zone for zone in known if not only or any(spec.matches(zone) for spec in only)]
