"""One object's desired records: within limits, merged by name, and the SRV and PTR that follow."""

import ipaddress
from collections.abc import Callable, Iterator
from itertools import groupby

from msgspec.structs import replace

from protodns.model.desired import PROXIED, DesiredRecord
from protodns.model.names import MAX_NAME, parse_name
from protodns.model.problems import Reason
from protodns.model.text import quoted
from protodns.model.values import ADDRESS_TYPES, IP_TYPES
from protodns.sources.annotations import canonical
from protodns.sources.hostspec import Member, Sets, Targets, invalid_value
from protodns.sources.objects import Port
from protodns.sources.rules import as_sets

MAX_NAMES = 20_000  # with its per-pod and SRV names
# Of all its names together. One set has no limit here: the planner cuts it to what a zone holds.
MAX_VALUES = 2_000_000
# Record sets, counted once for each reference that gives them, and SRV values. Unlike addresses,
# names cannot share these in memory.
MAX_ENTRIES = 200_000


class OverBudget(Exception):
    def __init__(self, limit: int, what: str) -> None:
        super().__init__(f"it asks for over {limit:,} {what}; split it")


class Records:
    """Counts as it collects, so that an object over a limit is never expanded in full."""

    def __init__(self) -> None:
        self.by_name: dict[tuple[str, ...], list[DesiredRecord]] = {}
        self._hosts = self._entries = self._values = 0

    def spend(self, entries: int = 0, values: int = 0, hosts: int = 0) -> None:
        self._hosts += hosts
        self._entries += entries
        self._values += values
        if self._hosts > MAX_NAMES or len(self.by_name) > MAX_NAMES:
            raise OverBudget(MAX_NAMES, "names")
        if self._entries > MAX_ENTRIES:
            raise OverBudget(MAX_ENTRIES, "record sets and SRV values")
        if self._values > MAX_VALUES:
            raise OverBudget(MAX_VALUES, "values in all (its names times their targets)")

    def add(self, template: DesiredRecord, name: str, sets: Sets) -> None:
        key = name, template.view, template.set_identifier, template.view_stated_by
        records = self.by_name.setdefault(key, [])
        for kind, values in sets:
            self.spend(1, len(values))
            alias = template.alias if kind == "CNAME" else "never"
            record = replace(template, name=name, type=kind, values=values, alias=alias)
            if record.properties and kind not in ADDRESS_TYPES:
                kept = tuple(pair for pair in record.properties if pair[0] != PROXIED)
                record = replace(record, properties=kept)
            records.append(record)

    def merged(self, report: Callable[[Reason, str, str], object]) -> Iterator[DesiredRecord]:
        """One record of each type, from all that the object's specs give one name and view."""
        for key in sorted(self.by_name):
            records = self.by_name[key]
            if len(records) == 1 or not _overlap(records):
                yield from records
                continue
            first = {record.type: record for record in reversed(records)}
            by_type: dict[str, set[str]] = {}
            for record in records:
                by_type.setdefault(record.type, set()).update(record.values)
            hosts = set(by_type.get("CNAME", ()))
            if {"A", "AAAA"} <= {record.alias for record in records}:
                first["CNAME"] = replace(first["CNAME"], alias="always")
            sets = dict(as_sets(by_type))
            yield from (replace(first[kind], values=values) for kind, values in sets.items())
            if lost := hosts.difference(sets.get("CNAME", ())):
                cause = f"{key[0]} cannot also be a CNAME for {min(lost)}"
                report(Reason.TYPE_CONFLICT, f"{cause}; give it addresses or one host name", key[0])


def _overlap(desired: list[DesiredRecord]) -> bool:
    """Whether two are of one type, or a CNAME stands beside an address."""
    kinds = {record.type for record in desired}
    return len(kinds) < len(desired) or ("CNAME" in kinds and not kinds.isdisjoint(IP_TYPES))


def srv_names(name: str, ports: tuple[Port, ...]) -> list[str]:
    """The valid SRV names under a name."""
    return [srv for port in ports if (srv := canonical(_owner(name, port))).endswith(".")]


class SrvRecords:
    """The SRV records of a Service's ports, under any of its names."""

    def __init__(self, ports: tuple[Port, ...], members: tuple[Member, ...]) -> None:
        self._ports = ports
        # The pods of one EndpointSlice have the same ports, so these are looked at only once.
        self._hostnames: dict[tuple[Port, ...], set[str]] = {}
        for own, group in groupby(members if ports else (), key=lambda member: member.ports):
            self._hostnames.setdefault(own, set()).update(member.hostname for member in group)
        self._targets: dict[Port, set[tuple[int, str]]] = {}

    def under(self, name: str) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Each SRV name with its values: one for each pod that has a name, else one for `name`."""
        for port in self._ports:
            if port not in self._targets:
                self._targets[port] = self._targets_of(port)
            values = sorted(f"0 50 {number} {label}{name}" for number, label in self._targets[port])
            yield parse_name(_owner(name, port)), tuple(values)

    def _targets_of(self, port: Port) -> set[tuple[int, str]]:
        targets: set[tuple[int, str]] = set()
        for own, hostnames in (self._hostnames or {(): {""}}).items():
            # Clients of a headless Service reach the pod itself, so its own port counts.
            number = next((p.port for p in own if p.name == port.name), 0) or port.port
            if not 0 < number < 2**16:
                raise invalid_value(
                    f"its port {quoted(port.name)} has no valid number for an SRV record; "
                    "set port, and for a NodePort Service nodePort",
                )
            targets.update((number, hostname and f"{hostname}.") for hostname in hostnames)
        return targets


def _owner(name: str, port: Port) -> str:
    return f"_{port.name}._{port.protocol}.{name[:-1]}"


def pointers(names: list[str], found: Targets) -> Iterator[tuple[str, str]]:
    """Each reverse name, with a name that has its address. Wildcards get none."""
    for name in (name for name in names if not name.startswith("*")):
        pods = [(f"{pod.hostname}.{name}", pod.sets) for pod in found.members if pod.hostname]
        for own, sets in [(name, found.sets), *pods]:
            ips = [ip for kind, values in sets if kind in IP_TYPES for ip in values]
            for address in ips if len(own) <= MAX_NAME else ():
                yield f"{ipaddress.ip_address(address).reverse_pointer}.", own
