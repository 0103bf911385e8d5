"""What an owner has in the zones, from the zones alone."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct, field

from protodns.agent.membership import membership_problems, read_members
from protodns.config.bootstrap import ControlPlaneNames
from protodns.config.settings import Settings
from protodns.engine.controlplane.amendment import RosterUnusable, roster_in
from protodns.engine.objects.identity import shared_owner_id
from protodns.model.errors import ProtodnsError
from protodns.model.problems import Problem, Reason
from protodns.model.records import Properties, View, Zone
from protodns.operations.sharing import (
    ClaimStatus,
    as_seen_by,
    claim_statuses,
    is_group_record,
    sharers,
)
from protodns.operations.snapshot import ZoneSnapshot, unreadable_marker
from protodns.planner.controlplane.claims import UNOWNED, Holder, held_by, parse_claims
from protodns.planner.controlplane.roster import Roster, Slot
from protodns.planner.diff import is_served_elsewhere, misplacement
from protodns.registry.cache import ZoneCache
from protodns.registry.externaldns import ENCRYPTED, SEVERAL
from protodns.registry.ownership import is_placeholder
from protodns.registry.state import NameState
from protodns.registry.zones import ZoneCatalog

_ABSENCES = {
    "wait": "its API server has not answered yet",
    "out": "it failed its probe, and returns when it passes one",
    "drained": "it is drained, until 'protodns drain --undo' or a new host",
}
_UNDECLARED = (
    "the member list in force lacks it, so it has no etcd names; "
    "list it in bootstrap.etcd and raise bootstrap.generation"
)


class OwnedSet(Struct, frozen=True, rename="camel", omit_defaults=True):
    name: str
    type: str
    values: tuple[str, ...]
    zone: str
    view: View
    held_by: Holder
    ttl: int
    zone_id: str
    provider: str
    alias: bool
    # It stays when its object is deleted.
    retained: bool
    # It holds kops' placeholder address, because the member's host has not published yet.
    placeholder: bool
    # The format of its ownership marker: `protodns` or `external-dns`.
    marker: str
    properties: Properties = ()
    set_identifier: str = ""
    # The cluster that added it, unless that is the recorded one.
    cluster: str = ""
    # When its object lost an address or went, in seconds since 1970.
    lost_at: int = 0


class AgentStatus(Struct, frozen=True, rename="camel"):
    """What a member's agent says of itself."""

    answers: bool
    # Why it does not answer.
    error: str = ""
    ready: bool = False
    version: str = ""
    # Of its config. None for a release that does not tell.
    generation: int | None = None
    reload_failed: bool = False
    # The reasons of its problems.
    problems: tuple[str, ...] = ()


class MemberSlot(Struct, frozen=True, rename="camel", omit_defaults=True):
    member: str
    # 0 while no host has taken the slot.
    epoch: int
    addresses: tuple[str, ...]
    state: str
    # These two are known only once the host has been asked.
    agent: AgentStatus | None = None
    api_server: str = ""


class AbsentClaim(Struct, frozen=True):
    """An address that an API name would hold if its host served."""

    name: str
    zone: str
    view: View
    member: str
    values: tuple[str, ...]
    state: str

    def __str__(self) -> str:
        whose = f" (member {self.member})" if self.member else ""
        return f"leaves out {', '.join(self.values)}{whose}: {_ABSENCES[self.state]}"


class Status(Struct, rename="camel"):
    owner: str
    names: list[OwnedSet] = field(default_factory=list)
    generation: int | None = None
    members: list[MemberSlot] = field(default_factory=list)
    absent: list[AbsentClaim] = field(default_factory=list)
    # Each cluster's claim on the names that this one shares.
    shared: list[ClaimStatus] = field(default_factory=list)
    # How many names each other owner has in these zones.
    other_owners: dict[str, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    # Zones that the credentials may not read, and that the config does not need.
    skipped_zones: list[str] = field(default_factory=list)


def status_of(snapshot: ZoneSnapshot) -> Status:
    settings = snapshot.zones.settings
    status = Status(settings.owner, problems=list(snapshot.problems))
    status.skipped_zones = [str(zone) for zone in snapshot.denied]
    names = ControlPlaneNames(settings.cluster, settings.bootstrap)
    home = snapshot.zones.matcher.first_zone(names.roster)
    others: Counter[str] = Counter()
    for client in snapshot.clients:
        zone, cache = client.zone, client.cache
        for name in sorted(cache.marked_names() - {names.roster}):
            states = cache.states(name)
            if is_group_record(states[0]):
                continue
            if settings.owner in sharers(states[0]):
                status.shared += claim_statuses(client, states[0])
            states[0] = current = as_seen_by(settings.owner, states[0])
            for state in states:
                status.names += _owned_sets(state, zone, settings.owner)
            status.problems += hidden_problems(states, cache, snapshot.zones)
            others.update(owners_of(*states) - {settings.owner})
            if current.unreadable:
                status.problems.append(unreadable_marker(zone, name))
            elif current.marker and current.marker.owner == settings.owner:
                status.absent += absent_claims(current, zone)
        status.problems += filter(None, [shared_owner_id(client, snapshot.zones.matcher)])
        if zone == home:
            _add_control_plane(status, cache, settings)
    status.names.sort(key=lambda owned: (owned.name, owned.type))
    status.other_owners = dict(sorted(others.items()))
    return status


def owners_of(*states: NameState) -> set[str]:
    return {owner for state in states for owner in _owners(state)}


def _owners(current: NameState) -> set[str]:
    if owners := sharers(current):
        return owners
    if current.is_marked:
        return {current.marker.owner} if current.marker else set()
    labels = {ENCRYPTED: "(encrypted)", SEVERAL: "(several)"}
    return {labels.get(m.owner, m.owner) for m in current.external}


def absent_claims(current: NameState, zone: Zone) -> list[AbsentClaim]:
    if not current.marker or current.marker.role != "api":
        return []
    try:
        claims = [claim for claim in parse_claims(current.marker) if claim.state != "in"]
    except ValueError:
        return []  # The agents and the controller report damaged claims.
    where = current.name, zone.name, zone.view
    return [
        AbsentClaim(*where, "" if c.member == UNOWNED else c.member, c.values, c.state)
        for c in claims
    ]


def _owned_sets(current: NameState, zone: Zone, owner: str) -> Iterator[OwnedSet]:
    marker = current.marker
    for record in current.owned_sets({owner}):
        yield OwnedSet(
            name=record.name,
            type=record.type,
            values=record.values,
            zone=zone.name,
            view=zone.view,
            held_by=held_by(marker) if marker else "controller",
            ttl=record.ttl,
            zone_id=zone.id,
            provider=zone.provider,
            alias=record.alias,
            properties=record.properties,
            set_identifier=record.set_identifier,
            retained=bool(marker and marker.retain),
            placeholder=is_placeholder(record),
            marker="protodns" if marker else "external-dns",
            cluster=marker.cluster if marker else "",
            lost_at=marker.lost_at if marker else 0,
        )


def hidden_problems(states: list[NameState], cache: ZoneCache, zones: ZoneCatalog) -> list[Problem]:
    """The problem of a name of ours that a delegation or a DNAME keeps from being served."""
    name = states[0].name
    ours = [record for state in states for record in state.owned_sets({zones.settings.owner})]
    is_ours = bool(ours) or ControlPlaneNames(
        zones.settings.cluster, zones.settings.bootstrap
    ).is_reserved(name)
    refusal = misplacement(cache, name, ours[0].type if ours else "A") if is_ours else None
    if refusal is None or is_served_elsewhere(cache, name, zones.match(name, "internal")):
        return []
    return [Problem(str(cache.zone), refusal.reason, f"{name} {refusal.message}", name)]


def _add_control_plane(status: Status, home: ZoneCache, settings: Settings) -> None:
    names = ControlPlaneNames(settings.cluster, settings.bootstrap)
    try:
        roster = roster_in(home.state(names.roster), home.zone, settings)
    except RosterUnusable as error:
        status.problems.append(error.problem)
        return
    status.generation = roster.etcd.generation if roster.etcd else None
    status.members = _members(roster)
    status.problems += [
        Problem(f"member {slot.member}", Reason.CONFIG_DIFFERS, _UNDECLARED)
        for slot in status.members
        if slot.state == "undeclared"
    ]
    for etcd in (settings.bootstrap.etcd or ()) if settings.bootstrap else ():
        if not etcd.endpoints:
            continue
        peers_name = next(iter(names.services(etcd)))
        values = [value for r in home.at(peers_name) if r.type == "SRV" for value in r.values]
        try:
            status.problems += membership_problems(etcd, read_members(etcd), values)
        except ProtodnsError as error:
            status.problems.append(Problem(f"etcd/{etcd.name}", Reason.CANNOT_PROBE, str(error)))


def _members(roster: Roster) -> list[MemberSlot]:
    vacant = (roster.etcd.members if roster.etcd else set()) - {s.member for s in roster.slots}
    members = [
        *(MemberSlot(s.member, s.epoch, s.addresses, _state(s, roster)) for s in roster.slots),
        *(MemberSlot(member, 0, (), "vacant") for member in vacant),
        *(MemberSlot(s.member, s.epoch, s.addresses, "former") for s in roster.gone),
    ]
    return sorted(members, key=lambda slot: (slot.member, slot.state == "former", -slot.epoch))


def _state(slot: Slot, roster: Roster) -> str:
    if roster.etcd and roster.etcd.clusters and slot.member not in roster.etcd.members:
        return "undeclared"
    return "drained" if slot.drained else "active"
