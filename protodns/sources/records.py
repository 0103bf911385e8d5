"""One object's desired records: within limits, merged by name, and the SRV and PTR that follow."""

import ipaddress
from collections.abc import Callable
from functools import cache
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from protodns.model.desired import PROXIED, DesiredRecord
from protodns.model.names import MAX_NAME
from protodns.model.problems import Reason
from protodns.model.text import quoted
from protodns.model.values import ADDRESS_TYPES, IP_TYPES
from protodns.sources.hostspec import Member, Sets, Targets, invalid_value
from protodns.sources.objects import Port
from protodns.sources.rules import as_sets

MAX_NAMES = 20_000  # with its per-pod and SRV names
# Of all its names together. One set has no limit here: the planner cuts it to what a zone holds.
MAX_VALUES = 2_000_000
# Record sets, counted once for each reference that gives them, and SRV values. Unlike addresses,
# names cannot share these in memory.
MAX_ENTRIES = 200_000
_PLACE = attrgetter("name", "view", "set_identifier", "view_stated_by")
_Report = Callable[[Reason, str, str], object]


class OverBudget(Exception):
    def __init__(self, limit: int, what: str) -> None:
        super().__init__(f"it asks for over {limit:,} {what}; split it")


class Records:
    """Counts as it collects, so that an object over a limit is never expanded in full."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._records: list[DesiredRecord] = []
        self._hosts = self._entries = self._values = 0

    def spend(self, entries: int = 0, values: int = 0, hosts: int = 0) -> None:
        self._hosts += hosts
        self._entries += entries
        self._values += values
        if self._hosts > MAX_NAMES or len(self.names) > MAX_NAMES:
            raise OverBudget(MAX_NAMES, "names")
        if self._entries > MAX_ENTRIES:
            raise OverBudget(MAX_ENTRIES, "record sets and SRV values")
        if self._values > MAX_VALUES:
            raise OverBudget(MAX_VALUES, "values in all (its names times their targets)")

    def add(self, template: DesiredRecord, name: str, sets: Sets) -> None:
        for kind, values in sets:
            self.names.add(name)
            self.spend(1, len(values))
            alias = template.alias if kind == "CNAME" else "never"
            record = replace(template, name=name, type=kind, values=values, alias=alias)
            if record.properties and kind not in ADDRESS_TYPES:
                kept = tuple(pair for pair in record.properties if pair[0] != PROXIED)
                record = replace(record, properties=kept)
            self._records.append(record)

    def add_pointers(self, template: DesiredRecord, names: list[str], found: Targets) -> None:
        """A PTR record for each address of these names and of their pods. Wildcards get none."""
        plain = replace(template, properties=(), set_identifier="", sharing=None, derived=True)
        pods = [pod for pod in found.members if pod.hostname]
        for name in (name for name in names if not name.startswith("*")):
            named = [(f"{pod.hostname}.{name}", pod.sets) for pod in pods]
            for own, sets in [(name, found.sets), *named]:
                ips = [ip for kind, values in sets if kind in IP_TYPES for ip in values]
                for ip in map(ipaddress.ip_address, ips) if len(own) <= MAX_NAME else ():
                    self.add(plain, f"{ip.reverse_pointer}.", (("PTR", (own,)),))

    def merged(self, report: _Report) -> list[DesiredRecord]:
        """One record of each type, from all that the object's specs give one name and view."""
        records = self._records
        if len(records) == len(self.names):
            return sorted(records, key=attrgetter("name"))
        groups = groupby(sorted(records, key=_PLACE), _PLACE)
        return [record for _, group in groups for record in _merged(list(group), report)]


def _merged(records: list[DesiredRecord], report: _Report) -> list[DesiredRecord]:
    first = {record.type: record for record in reversed(records)}
    if len(first) == len(records) and ("CNAME" not in first or IP_TYPES.isdisjoint(first)):
        return records
    by_type: dict[str, set[str]] = {}
    for record in records:
        by_type.setdefault(record.type, set()).update(record.values)
    hosts, name = set(by_type.get("CNAME", ())), records[0].name
    if {"A", "AAAA"} <= {record.alias for record in records}:
        first["CNAME"] = replace(first["CNAME"], alias="always")
    sets = dict(as_sets(by_type))
    if lost := hosts.difference(sets.get("CNAME", ())):
        cause = f"{name} cannot also be a CNAME for {min(lost)}"
        report(Reason.TYPE_CONFLICT, f"{cause}; give it addresses or one host name", name)
    return [replace(first[kind], values=values) for kind, values in sets.items()]


def srv_name(name: str, port: Port) -> str:
    """As it is written, so it may be invalid."""
    return f"_{port.name}._{port.protocol}.{name[:-1]}"


def srv_targets(members: tuple[Member, ...]) -> Callable[[Port], set[tuple[int, str]]]:
    """Gives a port's numbers, each with what precedes the Service's name: a pod's own, if any."""
    # The pods of one EndpointSlice have the same ports, so these are looked at only once.
    labels: dict[tuple[Port, ...], set[str]] = {}
    for own, pods in groupby(members, key=lambda pod: pod.ports):
        labels.setdefault(own, set()).update(pod.hostname and f"{pod.hostname}." for pod in pods)

    @cache
    def of_port(port: Port) -> set[tuple[int, str]]:
        targets: set[tuple[int, str]] = set()
        for own, named in (labels or {(): {""}}).items():
            # Clients of a headless Service reach the pod itself, so its own port counts.
            number = next((p.port for p in own if p.name == port.name), 0) or port.port
            if not 0 < number < 2**16:
                raise invalid_value(
                    f"its port {quoted(port.name)} has no valid number for an SRV record; "
                    "set port, and for a NodePort Service nodePort"
                )
            targets.update((number, label) for label in named)
        return targets

    return of_port
