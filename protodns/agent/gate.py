"""Waiting for a zone's servers: until etcd's names resolve, or a drained address is gone.

A resolver that is asked too early caches that a name is missing, so it is asked last.

A provider accepts a change before it serves it, and a TTL starts to count only then.
"""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import Future, as_completed
from functools import cache, partial

from protodns.agent.identity import Host, find_host
from protodns.config.settings import Settings
from protodns.model.clock import Clock
from protodns.model.errors import ProtodnsError
from protodns.model.records import Zone
from protodns.model.values import IP_TYPES, plain_values, srv_endpoint
from protodns.providers.base import Provider
from protodns.registry.lookup import NoAnswer, Server, ask_each_server, ask_resolver, ask_server
from protodns.registry.zones import ZoneCatalog
from protodns.service.lifecycle import in_background

log = logging.getLogger(__name__)

# After this long with no readable zone, the resolver alone decides. An outage of the provider's
# API must not keep etcd from restarting when its names already exist.
ZONE_OUTAGE_GRACE = 120.0

Ask = Callable[[str, str], tuple[str, ...]]  # from a name and a type to the values


class Gate:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._zones = ZoneCatalog(settings, clock=clock)
        self._matched = False
        self._read_at = clock.now()
        names = settings.names
        member = settings.agent.member
        declared = settings.control_plane.etcd or ()
        clusters = [etcd for etcd in declared if member in etcd.members]
        self.own_names = [names.member(etcd, member) for etcd in clusters]
        self._services = {
            name: values for etcd in clusters for name, values in names.services(etcd).items()
        }
        self._all_names = names.etcd_names(clusters)

    def why_not_ready(self) -> str:
        """Why etcd must not start yet; empty once it may."""
        if not self.own_names:
            return ""
        try:
            host = find_host(self._settings)
            return self._check_zones(host) or self._check_resolver(host)
        except ProtodnsError as error:
            return str(error)

    def _check_zones(self, host: Host) -> str:
        zones, failures = self._match()
        read = False
        for zone in zones:
            try:
                wrong = self._check_zone(zone, host)
            except ProtodnsError as error:
                failures.append(f"cannot read zone {zone}: {error}")
                continue
            read, self._read_at = True, self._clock.now()
            if wrong:
                return f"{wrong}; check that 'protodns agent' runs on this host, and its log"
        if read or self._clock.now() - self._read_at >= ZONE_OUTAGE_GRACE:
            return ""
        return "; ".join(failures)

    def _match(self) -> tuple[tuple[Zone, ...], list[str]]:
        name = self.own_names[0]
        if not self._matched or self._zones.problems():
            self._zones.refresh()
        if zones := self._zones.match(name, "internal"):
            self._matched = True
            return zones, []
        failures = [str(problem) for problem in self._zones.problems()]
        return (), failures or [f"no zone covers {name}; add its zone to a provider's 'zones'"]

    def _check_zone(self, zone: Zone, host: Host) -> str:
        provider = self._zones.provider(zone)
        check = partial(self._mismatch, host=host)
        wrong = _check_servers(provider, zone, check, "at the authoritative server {}, {}")
        if wrong is not None:
            return wrong
        wrong = self._mismatch(_ask_provider(provider, zone, self._all_names), host)
        return wrong and f"in zone {zone}, {wrong}"

    def _check_resolver(self, host: Host) -> str:
        wrong = self._mismatch(lambda name, kind: ask_resolver(name, kind).values, host)
        return wrong and (
            f"at the system's resolver, {wrong}; unless that is only a cached answer, check that "
            "the zone is served and that /etc/resolv.conf leads to it"
        )

    def _mismatch(self, ask: Ask, host: Host) -> str:
        """The first answer that would keep etcd from starting; empty if there is none."""
        targets: set[str] = set()
        for name, declared in self._services.items():
            served = set(map(srv_endpoint, ask(name, "SRV")))
            if not served:
                return f"{name} has no SRV records"
            if missing := sorted(set(map(srv_endpoint, declared)) - served):
                return f"{name} lacks {', '.join(f'{to} port {port}' for to, port in missing)}"
            targets.update(target for target, _ in served)
        for name in self.own_names:
            addresses = ask(name, "A") + ask(name, "AAAA")
            if not addresses or not set(addresses) <= set(host.internal):
                return (
                    f"{name} gives {' '.join(addresses) or 'no address'}, "
                    f"but this host is {' '.join(host.internal)}"
                )
        for name in sorted(targets.difference(self.own_names)):
            if not (ask(name, "A") or ask(name, "AAAA")):
                return f"the SRV target {name} has no address"
        return ""


def _check_servers(
    provider: Provider, zone: Zone, check: Callable[[Ask], str], message: str
) -> str | None:
    """`message`, with a server and what it has wrong. Empty if none has, None if none answers.

    Only a check that passes waits for the silent ones, so they cost a poller one timeout in all.
    """

    def examine(server: Server) -> str | None:
        try:
            wrong = check(lambda name, kind: ask_server(server, name, kind).values)
        except NoAnswer as error:
            log.debug("%s", error)
            return None
        return wrong and message.format(server, wrong)

    if zone.view != "external" and not provider.nameservers(zone):
        return None  # A private zone's NS records may name any servers.
    replies = ask_each_server(provider, zone, examine)
    return _first_text(replies) or ("" if "" in map(Future.result, replies) else None)


def _first_text(replies: Iterable[Future[str | None]]) -> str:
    return next(filter(None, map(Future.result, as_completed(replies))), "")


def _ask_provider(provider: Provider, zone: Zone, expected: list[str]) -> Ask:
    """Answers from the provider, which is asked once for all of the expected names."""
    records = list(provider.read_names(zone, expected))
    read_other = cache(lambda name: list(provider.read_names(zone, [name])))

    def ask(name: str, record_type: str) -> tuple[str, ...]:
        found = records if name in expected else read_other(name)
        return next((r.values for r in found if (r.name, r.type) == (name, record_type)), ())

    return ask


class Propagation:
    def __init__(self, settings: Settings) -> None:
        self._zones = zones = ZoneCatalog(settings)
        zones.refresh()
        views = settings.names.round_robins
        self._names = [(z, name) for name, view in views.items() for z in zones.match(name, view)]

    def lag(self) -> str:
        """Which server still gives an address that its zone has lost; empty if none is known to."""
        # All names at once, so that silent servers cost one timeout.
        return _first_text([in_background(self._lag_in, *one) for one in self._names])

    def _lag_in(self, zone: Zone, name: str) -> str:
        zones, provider = self._zones, self._zones.provider(zone)
        records = zones.read_names(zone, [name])
        stored = plain_values(r for r in records if r.type in IP_TYPES and not r.alias)
        if not stored:
            return ""

        def stale(ask: Ask) -> str:
            lost = sorted({value for kind in IP_TYPES for value in ask(name, kind)} - stored)
            return f"{' '.join(lost)} for {name}" if lost else ""

        check = partial(_check_servers, provider, zone, stale, "the name server {} still gives {}")
        return zones.read(zone.provider, "read_names", check) or ""
