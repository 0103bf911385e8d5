"""The provider: each call finds a server that answers, within one deadline."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, nullcontext
from typing import TypeVar

import dns.tsig
from msgspec.structs import replace

from protodns.model.names import is_within
from protodns.model.records import Change, RecordSet, Zone
from protodns.providers.base import ConfiguredProvider
from protodns.providers.errors import Conflict, Denied, ProviderError, Unavailable
from protodns.providers.rfc2136 import MAX_PAYLOAD, Rfc2136Settings
from protodns.providers.rfc2136.connection import Connection, Server, Unsigned, parse_server
from protodns.providers.rfc2136.keyfile import current_key
from protodns.providers.rfc2136.reading import Lookup, Mirror, diagnose, mirror_zone
from protodns.providers.rfc2136.writing import size, write
from protodns.providers.zonerules import check_servable, checked_swaps, split_change

T = TypeVar("T")

# For more names than this, an incremental zone transfer is cheaper than queries.
_MANY_NAMES = 500
# For so many seconds a server that has failed is tried last.
_DEMOTED_FOR = 30.0


class Rfc2136Provider(ConfiguredProvider[Rfc2136Settings]):
    capabilities = Rfc2136Settings.capabilities

    def __init__(self, settings: Rfc2136Settings) -> None:
        super().__init__(settings)
        addresses, port = (settings.server, *settings.servers), 853 if settings.tls else 53
        self._servers = list(dict.fromkeys(parse_server(text, port) for text in addresses if text))
        self._failed_at: dict[Server, float] = {}
        self.capabilities = replace(self.capabilities, compare_and_swap=settings.atomic_updates)
        # Where the server lets updates interleave, at least ours must not.
        self._writing = nullcontext() if settings.atomic_updates else threading.Lock()
        self._mirrors: dict[Zone, Mirror] = {}

    def read_zone(self, zone: Zone) -> list[RecordSet]:
        return self._call(zone, lambda connection: self._transfer(connection, zone))

    def read_names(self, zone: Zone, names: Collection[str]) -> list[RecordSet]:
        inside = {name for name in names if is_within(name, zone.name)}

        def read(connection: Connection) -> list[RecordSet]:
            found: list[RecordSet] = []
            hidden = inside
            if len(inside) <= _MANY_NAMES or zone not in self._mirrors:
                lookup = Lookup(connection, zone, inside)
                found = [record for records in lookup.found.values() for record in records]
                hidden = lookup.hidden
            if hidden:
                try:
                    found += [r for r in self._transfer(connection, zone) if r.name in hidden]
                except Denied as error:
                    if isinstance(error, Unsigned):
                        error = diagnose(connection, zone, error, writing=False)
                    raise Denied(f"queries cannot show what {min(hidden)} holds: {error}") from None
            return found

        return self._call(zone, read)

    def apply(self, zone: Zone, changes: Sequence[Change]) -> None:
        swaps = checked_swaps(zone, changes)
        try:
            with self._writing:
                self._call(zone, lambda connection: write(connection, zone, swaps), writing=True)
        except Conflict:
            if mirror := self._mirrors.get(zone):
                self._mirrors[zone] = replace(mirror, is_doubted=True)
            raise

    def cost(self, change: Change) -> tuple[int, ...]:
        # Capped, so that an oversized change is tried alone: name compression may make it fit.
        return (min(size(split_change(change)), MAX_PAYLOAD),)

    def shape(self, zone: Zone, record: RecordSet) -> RecordSet:
        check_servable(zone, record)
        return record

    def nameservers(self, zone: Zone) -> list[tuple[str, int]]:
        if self._settings.tls:  # Callers speak plain DNS.
            return []
        return [(server.host, server.port) for server in self._servers]

    def query_key(self) -> dns.tsig.Key | None:
        return current_key(self._settings)

    def _transfer(self, connection: Connection, zone: Zone) -> list[RecordSet]:
        known = self._mirrors.pop(zone, None)  # After a failure, start afresh.
        mirror = self._mirrors[zone] = mirror_zone(connection, zone, known)
        return list(mirror.sets.values())

    def _call(self, zone: Zone, work: Callable[[Connection], T], *, writing: bool = False) -> T:
        """Try the servers in turn, but never resend a write whose outcome is unknown."""
        key = self.query_key()
        deadline = time.monotonic() + self._settings.timeout
        cutoff = time.monotonic() - _DEMOTED_FOR
        servers = sorted(self._servers, key=lambda s: max(cutoff, self._failed_at.get(s, cutoff)))
        failures: list[ProviderError] = []
        for index, server in enumerate(servers):
            now = time.monotonic()
            share = now + (deadline - now) / (len(servers) - index)
            is_sent = False
            try:
                with closing(Connection(server, key, share, self._settings)) as connection:
                    is_sent = True
                    if writing:
                        connection.deadline = deadline
                    return work(connection)
            except Unsigned as error:
                failures.append(diagnose(connection, zone, error, writing=writing))
            except Denied as error:
                failures.append(error)
            except Unavailable as error:
                self._failed_at[server] = time.monotonic()
                if is_sent and writing:
                    raise
                failures.append(error)
        kind = Denied if all(isinstance(error, Denied) for error in failures) else Unavailable
        raise kind(". Also, ".join(map(str, failures)))
