"""What markers say of the control plane's hosts: the roster, and the claims on a name.

The roster says which host has each member's slot, and which config is in force. It is one marker
in the home zone, and every control-plane write there is conditional on it. A claim is a host's
share of a name, whose record set is the union of the claims that are in.
"""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Literal, Self, cast, get_args

from msgspec import Struct
from msgspec.structs import replace

from protodns.config.bootstrap import BootstrapSettings, ControlPlaneNames, EtcdCluster
from protodns.config.settings import Settings
from protodns.model.names import is_within, parse_label, parse_name
from protodns.model.problems import Problem, Reason
from protodns.model.records import View
from protodns.model.values import parse_ip
from protodns.registry.marker import ROSTER_ROLE, Marker, short_hash

# The roster is one TXT value, so the oldest tombstones and retired names make room.
MAX_GONE = 16
_MAX_RETIRED_CHARACTERS = 1000
_MAX_CHARACTERS = 3400
# The founding is stored as former hosts with these members, since every release keeps those.
_FOUNDER, _FENCED, _SERVED = "protodns-founder", "protodns-fenced", "protodns-served"
Holder = Literal["agent", "controller"]
# `wait`: it has not answered yet. `out`: evicted, until it passes a probe. `drained`: by order.
State = Literal["in", "wait", "out", "drained"]
# The member of an address that no slot accounts for: adopted, or named by the cluster.
UNOWNED = "?"


class Slot(Struct, frozen=True, order=True):
    member: str
    epoch: int
    addresses: tuple[str, ...]
    drained: bool = False

    def has_any(self, addresses: Iterable[str]) -> bool:
        return not set(self.addresses).isdisjoint(addresses)

    def is_that_of(self, other: "Claim | Slot") -> bool:
        return (self.member, self.epoch) == (other.member, other.epoch)


class Claim(Struct, frozen=True, order=True):
    member: str
    epoch: int
    values: tuple[str, ...]
    holder: Holder
    state: State
    # The cluster gave the values, since the member's agent has none.
    learned: bool = False

    @property
    def key(self) -> str:
        return self.values[0] if self.member == UNOWNED else f"{self.member}/{self.epoch}"

    def __str__(self) -> str:
        values = " ".join(self.values)
        return values if self.member == UNOWNED else f"{values} (member {self.member})"


class EtcdDeclaration(Struct, frozen=True):
    generation: int
    ttl: int
    clusters: tuple[EtcdCluster, ...]

    @classmethod
    def of(cls, bootstrap: BootstrapSettings) -> Self:
        declared = sorted(bootstrap.etcd or (), key=lambda etcd: etcd.name)
        clusters = (_cluster(e.name, sorted(e.members), e.ports, e.tls) for e in declared)
        return cls(bootstrap.generation, bootstrap.ttl, tuple(clusters))

    @property
    def members(self) -> set[str]:
        return {member for etcd in self.clusters for member in etcd.members}

    def difference(self, stored: Self | None, who: str) -> list[Problem]:
        if stored is None or (stored.ttl, stored.clusters) == (self.ttl, self.clusters):
            return []
        shown = "; ".join(f"{etcd.name}: {', '.join(etcd.members)}" for etcd in stored.clusters)
        what = f"the etcd members, ports or TTL ({shown or 'no etcd'})"
        message = _differs(what, stored.generation, self.generation)
        if stored.members and self.members and stored.members.isdisjoint(self.members):
            # Each host of a config that lists no members declares itself alone.
            first = "first list all members in bootstrap.etcd"
            message += f", but {first}, or this config would remove the others"
        return [Problem(who, Reason.CONFIG_DIFFERS, message)]


class FixedDeclaration(Struct, frozen=True):
    generation: int
    # Of the targets too, which may be of another view and so are not spelled out.
    digest: str
    names: tuple[tuple[str, View], ...]

    @classmethod
    def of(cls, settings: Settings) -> Self:
        bootstrap = settings.control_plane
        entries = sorted(
            (record.name, view, sorted(record.targets), record.alias)
            for record, view in settings.names.fixed
        )
        text = " ".join(
            f"{name}/{view}/{'+'.join(targets)}/{int(alias)}/{bootstrap.ttl}"
            for name, view, targets, alias in entries
        )
        listed = tuple((name, view) for name, view, _, _ in entries)
        return cls(bootstrap.generation, short_hash(text), listed)

    def difference(self, stored: Self | None, who: str) -> list[Problem]:
        if stored is None or stored.digest == self.digest:
            return []
        what = f"the fixed records ({', '.join(name for name, _ in stored.names) or 'none'})"
        message = _differs(what, stored.generation, self.generation)
        return [Problem(who, Reason.CONFIG_DIFFERS, message)]


class Roster(Struct, frozen=True):
    # Raised with every change. Markers in other zones say which one they follow.
    revision: int = 0
    slots: tuple[Slot, ...] = ()
    # Hosts that were replaced or removed, oldest first.
    gone: tuple[Slot, ...] = ()
    etcd: EtcdDeclaration | None = None
    fixed: FixedDeclaration | None = None
    # Names that an earlier generation declared, oldest first.
    retired: tuple[str, ...] = ()
    # The host that `protodns role` has chosen, until it serves, and those that never did.
    founder: Slot | None = None
    fenced: tuple[Slot, ...] = ()
    has_served: bool = False

    @property
    def is_cut_off(self) -> bool:
        """An agent always writes `etcd` and `fixed`, which the marker spells after the hosts."""
        return self.fixed is None and bool(self.slots or self.gone or self.etcd or self.founding)

    @property
    def founding(self) -> tuple[Slot, ...]:
        current = Slot(_SERVED, 1, ("0.0.0.0",)) if self.has_served else self.founder
        return (*self.fenced, current) if current else self.fenced

    @property
    def has_members(self) -> bool:
        """Whether it declares any. If not, hosts come and go as they like."""
        return bool(self.etcd and self.etcd.clusters)

    def slot(self, member: str) -> Slot | None:
        return next((slot for slot in self.slots if slot.member == member), None)

    def slot_at(self, addresses: Collection[str]) -> Slot | None:
        return next((slot for slot in self.slots if slot.has_any(addresses)), None)

    def is_superseded(self, member: str, epoch: int) -> bool:
        slot = self.slot(member)
        if slot:
            return slot.epoch > epoch
        return any(old.member == member and old.epoch >= epoch for old in self.gone)

    def is_gone(self, addresses: Collection[str]) -> bool:
        """Whether these are the addresses of a former host, and of no present one."""
        return not self.slot_at(addresses) and any(old.has_any(addresses) for old in self.gone)

    def is_fenced(self, addresses: Collection[str]) -> bool:
        return any(founder.has_any(addresses) for founder in self.fenced)

    def founded_by(self, addresses: tuple[str, ...], epoch: int) -> "Roster":
        """The founder before, if there is one, is fenced, and loses its slot."""
        roster = replace(self, founder=Slot(_FOUNDER, epoch, addresses))
        if self.founder is None:
            return roster
        roster = replace(roster, fenced=(*self.fenced, replace(self.founder, member=_FENCED)))
        slot = self.slot_at(self.founder.addresses)
        return roster.without(slot.member) if slot else roster

    def unfencing(self, addresses: Collection[str]) -> "Roster":
        return replace(self, fenced=tuple(f for f in self.fenced if not f.has_any(addresses)))

    def having_served(self) -> "Roster":
        return replace(self, founder=None, has_served=True)

    def with_slot(self, slot: Slot) -> "Roster":
        former = self.slot(slot.member)
        roster = self.without(slot.member) if former and former.epoch != slot.epoch else self
        others = (other for other in roster.slots if other.member != slot.member)
        return replace(roster, slots=tuple(sorted([*others, slot])))

    def without(self, member: str) -> "Roster":
        leaving = [replace(slot, drained=False) for slot in self.slots if slot.member == member]
        return replace(
            self,
            slots=tuple(slot for slot in self.slots if slot.member != member),
            gone=(*self.gone, *leaving)[-MAX_GONE:],
        )

    def with_etcd(self, mine: EtcdDeclaration, names: ControlPlaneNames) -> "Roster":
        before, roster = self.etcd, replace(self, etcd=mine)
        if before is None:
            return roster
        if before.generation >= mine.generation:
            return self
        # With no etcd names at all, members are only the hosts of API servers, and they all stay.
        for member in sorted(before.members - mine.members) if mine.clusters else ():
            roster = roster.without(member)
        return roster.retiring(names.etcd_names(before.clusters), names.etcd_names(mine.clusters))

    def with_fixed(self, mine: FixedDeclaration) -> "Roster":
        before = self.fixed
        if before and before.generation >= mine.generation:
            return self
        # A name whose view changes leaves some zones, so it is retired too.
        leaving = {name for name, _ in set(before.names if before else ()) - set(mine.names)}
        return replace(self, fixed=mine).retiring(leaving, ())

    def recalling(self, lost: "Roster", domain: str) -> "Roster":
        """Retire the fixed records that a lost roster had retired, or would have by now."""
        if self.fixed is None or (known := lost.with_fixed(self.fixed)).fixed != self.fixed:
            return self
        # A generation that this writer has missed may have declared a member again.
        outside = (name for name in known.retired if not is_within(name, domain))
        return self.retiring(outside, (*self.retired, *(name for name, _ in self.fixed.names)))

    def retiring(self, before: Iterable[str], after: Iterable[str]) -> "Roster":
        leaving = sorted(set(before) - set(after))
        retired = [name for name in self.retired if name not in leaving] + leaving
        while len(retired) > len(leaving) and sum(map(len, retired)) > _MAX_RETIRED_CHARACTERS:
            del retired[0]
        return replace(self, retired=tuple(retired))


def roster_marker(roster: Roster, owner: str, domain: str) -> Marker:
    details = {
        "v": str(roster.revision),
        "m": ",".join(map(_format_slot, roster.slots)),
        "x": ",".join(map(_format_slot, roster.gone + roster.founding)),
        "e": _format_etcd(roster.etcd) if roster.etcd else "",
        "f": _format_fixed(roster.fixed) if roster.fixed else "",
        "d": ",".join(name.removesuffix("." + domain) for name in roster.retired),
    }
    if sum(map(len, details.values())) > _MAX_CHARACTERS and (roster.gone or roster.retired):
        shorter = replace(roster, gone=roster.gone[1:], retired=roster.retired[1:])
        return roster_marker(shorter, owner, domain)
    said = tuple((key, value) for key, value in details.items() if value)
    return Marker(owner, role=ROSTER_ROLE, details=said)


@lru_cache(maxsize=32)
def parse_roster(marker: Marker, domain: str) -> Roster:
    """Raises ValueError or InvalidInput if the marker is no whole roster."""
    if marker.role != ROSTER_ROLE:
        raise ValueError(marker.role)
    etcd, fixed = marker.detail("e"), marker.detail("f")
    former = [_parse_slot(text) for text in _split(marker.detail("x"), ",")]
    return Roster(
        revision=int(marker.detail("v")),
        slots=tuple(map(_parse_slot, _split(marker.detail("m"), ","))),
        gone=tuple(slot for slot in former if slot.member not in (_FOUNDER, _FENCED, _SERVED)),
        founder=next((slot for slot in former if slot.member == _FOUNDER), None),
        fenced=tuple(slot for slot in former if slot.member == _FENCED),
        has_served=any(slot.member == _SERVED for slot in former),
        etcd=_parse_etcd(etcd) if etcd else None,
        fixed=_parse_fixed(fixed) if fixed else None,
        retired=tuple(
            parse_name(name if name.endswith(".") else f"{name}.{domain}")
            for name in _split(marker.detail("d"), ",")
        ),
    )


def unowned(address: str, holder: Holder) -> Claim:
    return Claim(UNOWNED, 0, (address,), holder, "in")


def published(claims: Iterable[Claim]) -> set[str]:
    return {value for claim in claims if claim.state == "in" for value in claim.values}


def format_claims(claims: Iterable[Claim]) -> str:
    return ",".join(
        f"{c.member}/{c.epoch}/{'+'.join(c.values)}/{c.holder[0]}/{c.state}" + "/l" * c.learned
        for c in sorted(claims)
    )


def parse_claims(marker: Marker) -> list[Claim]:
    """Raises ValueError if any claim is damaged."""
    claims = []
    for text in _split(marker.detail("c"), ","):
        member, epoch, values, letter, state, *flags = text.split("/")
        if letter not in ("a", "c") or state not in get_args(State) or flags not in ([], ["l"]):
            raise ValueError(text)
        holder: Holder = "controller" if letter == "c" else "agent"
        addresses = _parse_addresses(values)
        claims.append(Claim(member, int(epoch), addresses, holder, cast(State, state), bool(flags)))
    return claims


def readable_claims(marker: Marker | None, role: str) -> list[Claim]:
    """Empty for another role, and for a damaged marker, which planning its name reports."""
    try:
        return parse_claims(marker) if marker and marker.role == role else []
    except ValueError:
        return []


def held_by(marker: Marker) -> Holder:
    """Who keeps a name: the controller once it holds every claim that gives an answer."""
    if not marker.role:
        return "controller"
    holders = {c.holder for c in readable_claims(marker, marker.role) if c.state == "in"}
    return "controller" if marker.detail("h") == "c" or holders == {"controller"} else "agent"


def _split(text: str, separator: str) -> list[str]:
    return text.split(separator) if text else []


def _parse_addresses(text: str) -> tuple[str, ...]:
    addresses = tuple(text.split("+"))
    if any(parse_ip(address) != address for address in addresses):
        raise ValueError(text)
    return addresses


def _format_slot(slot: Slot) -> str:
    return f"{slot.member}/{slot.epoch}/{'+'.join(slot.addresses)}" + "/drained" * slot.drained


def _parse_slot(text: str) -> Slot:
    member, epoch, addresses, *flags = text.split("/")
    if flags not in ([], ["drained"]):
        raise ValueError(text)
    return Slot(parse_label(member), int(epoch), _parse_addresses(addresses), bool(flags))


def _format_etcd(declared: EtcdDeclaration) -> str:
    clusters = (
        f"{etcd.name}/{etcd.ports[0]}/{etcd.ports[1]}/{'tls' if etcd.tls else 'plain'}/"
        + "+".join(etcd.members)
        for etcd in declared.clusters
    )
    return ",".join([f"{declared.generation}/{declared.ttl}", *clusters])


def _parse_etcd(text: str) -> EtcdDeclaration:
    head, *entries = text.split(",")
    generation, ttl = map(int, head.split("/"))
    clusters = (
        _cluster(name, members.split("+"), (int(client), int(peer)), scheme == "tls")
        for name, client, peer, scheme, members in (entry.split("/") for entry in entries)
    )
    return EtcdDeclaration(generation, ttl, tuple(clusters))


def _cluster(name: str, members: Iterable[str], ports: tuple[int, int], tls: bool) -> EtcdCluster:
    """All that the roster says of one."""
    name, members = parse_label(name), tuple(map(parse_label, members))
    client, peer = ports
    return EtcdCluster(name=name, members=members, client_port=client, peer_port=peer, tls=tls)


def _format_fixed(declared: FixedDeclaration) -> str:
    names = (f"{view[0]}/{name}" for name, view in declared.names)
    return ",".join([f"{declared.generation}/{declared.digest}", *names])


def _parse_fixed(text: str) -> FixedDeclaration:
    head, *entries = text.split(",")
    generation, digest = head.split("/")
    names: list[tuple[str, View]] = []
    for entry in entries:
        letter, name = entry.split("/")
        names.append((parse_name(name), "internal" if letter == "i" else "external"))
    return FixedDeclaration(int(generation), digest, tuple(names))


def _differs(what: str, stored: int, mine: int) -> str:
    fix = "roll the newer config out here"
    if stored == mine:
        fix = "raise bootstrap.generation in the config that should win"
    return (
        f"{what} that generation {stored} published differ from this config's, of generation "
        f"{mine}, and stay as they are; {fix}"
    )
