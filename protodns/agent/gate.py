"""The gate before etcd: is DNS ready for this member to start?

A resolver that is asked too early caches that a name is missing, so it is asked last.
"""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from protodns.agent.identity import Host, find_host
from protodns.config.reserved import ControlPlaneNames
from protodns.config.settings import Settings
from protodns.model.clock import Clock
from protodns.model.errors import ProtodnsError
from protodns.model.records import RecordSet, Zone
from protodns.providers.base import Provider
from protodns.zones.catalog import ZoneCatalog
from protodns.zones.lookup import (
    MAX_SERVERS,
    NoAnswer,
    Server,
    ask_resolver,
    ask_server,
    servers_of_view,
)

log = logging.getLogger(__name__)

# How long no zone may be readable before the resolver is asked anyway. An outage of the
# provider's API must not keep etcd from restarting on names that are long there.
BLIND_FOR = 120.0

Ask = Callable[[str, str], tuple[str, ...]]  # from a name and a type to the values


class Gate:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._zones = ZoneCatalog(settings, clock=clock)
        self._matched = False
        self._read_at = clock.now()
        names = ControlPlaneNames(settings.cluster)
        member = settings.agent.member
        declared = (settings.bootstrap and settings.bootstrap.etcd) or ()
        clusters = [etcd for etcd in declared if member in etcd.members]
        self.own_names = [names.member(etcd, member) for etcd in clusters]
        self._services = {
            name: values for etcd in clusters for name, values in names.services(etcd).items()
        }
        self._all_names = names.etcd_names(clusters)

    def obstacle(self) -> str:
        """Why etcd must not start yet; empty once it may."""
        if not self.own_names:
            return ""
        try:
            host = find_host(self._settings)
            return self._in_zones(host) or self._in_resolver(host)
        except ProtodnsError as error:
            return str(error)

    def _in_zones(self, host: Host) -> str:
        zones, failures = self._match()
        read = False
        for zone in zones:
            try:
                fault = self._in_zone(zone, host)
            except ProtodnsError as error:
                failures.append(f"cannot read zone {zone}: {error}")
                continue
            read, self._read_at = True, self._clock.now()
            if fault:
                return f"{fault}; check that 'protodns agent' runs on this host, and its log"
        if read or self._clock.now() - self._read_at >= BLIND_FOR:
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

    def _in_zone(self, zone: Zone, host: Host) -> str:
        provider = self._zones.provider(zone)
        servers = servers_of_view(provider, zone)
        with ThreadPoolExecutor(MAX_SERVERS) as pool:
            verdicts = pool.map(partial(self._at_server, host), servers)
            faults = [fault for fault in verdicts if fault is not None]
        if faults:
            return max(faults)
        fault = self._fault(_through(provider, zone, self._all_names), host)
        return fault and f"in zone {zone}, {fault}"

    def _at_server(self, host: Host, server: Server) -> str | None:
        """None if the server cannot tell."""
        try:
            fault = self._fault(lambda name, kind: ask_server(server, name, kind).values, host)
        except NoAnswer as error:
            log.debug("%s", error)
            return None
        return fault and f"at the authoritative server {server}, {fault}"

    def _in_resolver(self, host: Host) -> str:
        fault = self._fault(lambda name, kind: ask_resolver(name, kind).values, host)
        return fault and (
            f"at the system's resolver, {fault}; unless that is only a cached answer, check that "
            "the zone is served and that /etc/resolv.conf leads to it"
        )

    def _fault(self, ask: Ask, host: Host) -> str:
        targets: set[str] = set()
        for name, declared in self._services.items():
            # By port and target, since CoreDNS answers with priorities and weights of its own.
            found = _endpoints(ask(name, "SRV"))
            if not found:
                return f"{name} has no SRV records"
            if missing := sorted(_endpoints(declared) - found):
                return f"{name} lacks {', '.join(f'{to} port {port}' for to, port in missing)}"
            targets.update(target for target, _ in found)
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


def _endpoints(values: Iterable[str]) -> set[tuple[str, str]]:
    return {(value.split()[3], value.split()[2]) for value in values}


def _through(provider: Provider, zone: Zone, expected: list[str]) -> Ask:
    """Answers from the provider, which is asked once for all of the expected names."""
    read = set(expected)
    records: list[RecordSet] = list(provider.read_names(zone, expected))

    def ask(name: str, record_type: str) -> tuple[str, ...]:
        if name not in read:
            read.add(name)
            records.extend(provider.read_names(zone, [name]))
        return next((r.values for r in records if (r.name, r.type) == (name, record_type)), ())

    return ask
