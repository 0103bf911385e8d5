"""Whether a zone's servers have caught up with a removal from the API names.

A provider accepts a change before it serves it, and a TTL starts to count only then.
"""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from protodns.config.bootstrap import BootstrapSettings
from protodns.config.reserved import ControlPlaneNames
from protodns.config.settings import Settings
from protodns.model.records import Zone
from protodns.model.values import IP_TYPES
from protodns.zones.catalog import ZoneCatalog
from protodns.zones.lookup import MAX_SERVERS, NoAnswer, Server, ask_server, servers_of_view

log = logging.getLogger(__name__)


class Propagation:
    def __init__(self, settings: Settings) -> None:
        self._zones = zones = ZoneCatalog(settings)
        zones.refresh()
        names = ControlPlaneNames(settings.cluster)
        views = names.round_robins((settings.bootstrap or BootstrapSettings()).api)
        self._names = [(z, name) for name, view in views.items() for z in zones.match(name, view)]

    def lag(self) -> str:
        """Which server still gives an address that its zone has lost; empty if none is known to."""
        return next(filter(None, (self._lag_in(zone, name) for zone, name in self._names)), "")

    def _lag_in(self, zone: Zone, name: str) -> str:
        zones, provider = self._zones, self._zones.provider(zone)
        records = zones.read(
            zone.provider, "read_names", lambda: list(provider.read_names(zone, [name]))
        )
        stored = {
            value for r in records if r.type in IP_TYPES and not r.alias for value in r.values
        }
        if not stored:
            return ""
        servers = zones.read(zone.provider, "read_names", lambda: servers_of_view(provider, zone))
        with ThreadPoolExecutor(MAX_SERVERS) as pool:
            return max(pool.map(partial(_lag_at, name, stored), servers), default="")


def _lag_at(name: str, stored: set[str], server: Server) -> str:
    try:
        served = {value for kind in IP_TYPES for value in ask_server(server, name, kind).values}
    except NoAnswer as error:
        log.debug("%s", error)
        return ""
    stale = " ".join(sorted(served - stored))
    return stale and f"the name server {server} still gives {stale} for {name}"
