"""The provider: each call finds a server that answers, within one deadline."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from typing import TypeVar

import dns.tsig

from protodns.model.names import is_within
from protodns.model.records import Change, RecordSet, Zone
from protodns.providers.base import Provider
from protodns.providers.errors import Conflict, Denied, ProviderError, Unavailable
from protodns.providers.rfc2136 import MAX_PAYLOAD, Rfc2136Settings, messages
from protodns.providers.rfc2136.connection import Connection
from protodns.providers.rfc2136.keyfile import read_key
from protodns.providers.rfc2136.lookup import Lookup
from protodns.providers.rfc2136.servers import ServerList
from protodns.providers.rfc2136.transfer import Mirror, mirror_zone
from protodns.providers.rfc2136.writing import write
from protodns.providers.zonerules import (
    check_servable,
    checked_swaps,
    configured_zones,
    split_change,
)

T = TypeVar("T")

# For more names than this, an incremental zone transfer is cheaper than queries.
_MANY_NAMES = 500


class Rfc2136Provider(Provider):
    capabilities = Rfc2136Settings.capabilities

    def __init__(self, settings: Rfc2136Settings) -> None:
        self.name = settings.name or settings.type
        self._settings = settings
        self._servers = ServerList((settings.server, *settings.servers))
        self._mirrors: dict[Zone, Mirror] = {}

    def zones(self) -> list[Zone]:
        return configured_zones(self.name, self._settings)

    def read_zone(self, zone: Zone) -> list[RecordSet]:
        return self._call(lambda connection: self._transfer(connection, zone), repeatable=True)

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
                    raise Denied(f"queries cannot show what {min(hidden)} holds: {error}") from None
            return found

        return self._call(read, repeatable=True)

    def apply(self, zone: Zone, changes: Sequence[Change]) -> None:
        swaps = checked_swaps(zone, changes)
        try:
            self._call(lambda connection: write(connection, zone, swaps), repeatable=False)
        except Conflict:
            # The cached copy of the zone may be what is wrong.
            self._mirrors.pop(zone, None)
            raise

    def cost(self, change: Change) -> tuple[int, ...]:
        # Capped, so that an oversized change is tried alone: name compression may make it fit.
        return (min(messages.size(split_change(change)), MAX_PAYLOAD),)

    def shape(self, zone: Zone, record: RecordSet) -> RecordSet:
        check_servable(zone, record)
        return record

    def nameservers(self, zone: Zone) -> list[tuple[str, int]]:
        return [(server.host, server.port) for server in self._servers.configured]

    def query_key(self) -> dns.tsig.Key | None:
        path = self._settings.tsig_key_file
        return read_key(path) if path else None

    def _transfer(self, connection: Connection, zone: Zone) -> list[RecordSet]:
        known = self._mirrors.pop(zone, None)  # After a failure, start afresh.
        mirror = self._mirrors[zone] = mirror_zone(connection, zone, known)
        return list(mirror.sets.values())

    def _call(self, work: Callable[[Connection], T], *, repeatable: bool) -> T:
        """Try the servers in turn, but never resend a write whose outcome is unknown."""
        key = self.query_key()
        deadline = time.monotonic() + self._settings.timeout
        servers = self._servers.in_order()
        failures: list[ProviderError] = []
        for index, server in enumerate(servers):
            now = time.monotonic()
            share = now + (deadline - now) / (len(servers) - index)
            is_sent = False
            try:
                with closing(Connection(server, key, share)) as connection:
                    is_sent = True
                    if not repeatable:
                        connection.deadline = deadline
                    return work(connection)
            except Denied as error:
                failures.append(error)
            except Unavailable as error:
                self._servers.failed(server)
                if is_sent and not repeatable:
                    raise
                failures.append(error)
        kind = Denied if all(isinstance(error, Denied) for error in failures) else Unavailable
        raise kind(". Also, ".join(map(str, failures)))
