"""A snapshot of the zones: each one read in full, once."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput
from protodns.model.problems import Problem, Reason
from protodns.model.records import Zone
from protodns.model.zonespec import ZoneSpec
from protodns.providers.errors import ProviderError
from protodns.registry.ownership import UNREADABLE
from protodns.runtime.client import ZoneClient
from protodns.runtime.context import Context
from protodns.zones.catalog import ZoneCatalog

_MAX_PARALLEL_READS = 8


class ZoneSnapshot(Struct, frozen=True):
    zones: ZoneCatalog
    # One for each zone that was read whole.
    clients: list[ZoneClient]
    problems: list[Problem]

    @property
    def failed(self) -> bool:
        return misses_a_zone(self.problems)


def misses_a_zone(problems: Iterable[Problem]) -> bool:
    """Whether these problems of zones and providers mean that a zone could not be read."""
    return any(problem.reason is not Reason.UNDELEGATED_ZONE for problem in problems)


def unreadable_marker(zone: Zone, name: str) -> Problem:
    return Problem(str(zone), UNREADABLE.reason, f"{name} {UNREADABLE.message}", name)


def read_zones(settings: Settings, only: Sequence[ZoneSpec] = ()) -> ZoneSnapshot:
    """Read every zone, or those that match `only`. One that fails becomes a problem."""
    zones = ZoneCatalog(settings)
    zones.refresh()
    # `only` cannot match an undelegated zone, so with it such a zone is not worth reporting.
    problems = [problem for problem in zones.problems() if not only or misses_a_zone([problem])]
    context = Context(zones)
    clients = [ZoneClient(context, zone) for zone in _chosen(zones, only)]
    with ThreadPoolExecutor(_MAX_PARALLEL_READS) as pool:
        failures = list(pool.map(try_read_zone, clients))
    read = [client for client, failure in zip(clients, failures, strict=True) if not failure]
    return ZoneSnapshot(zones, read, problems + [failure for failure in failures if failure])


def try_read_zone(client: ZoneClient) -> Problem | None:
    try:
        client.read_zone()
    except ProviderError as error:
        return Problem(str(client.zone), Reason.PROVIDER_ERROR, f"cannot be read: {error}")
    return None


def _chosen(zones: ZoneCatalog, only: Sequence[ZoneSpec]) -> list[Zone]:
    known = zones.matcher.zones
    for spec in only:
        if not any(map(spec.matches, known)):
            listed = [*map(str, known), *map(str, zones.problems())]
            raise InvalidInput(
                f"no zone of the config matches {spec}; it has: {'; '.join(listed) or 'none'}"
            )
    return [zone for zone in known if not only or any(spec.matches(zone) for spec in only)]
