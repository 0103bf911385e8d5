"""What an owner has in the zones, and with --live what its members' hosts say."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.agent.addresses import is_loopback
from protodns.agent.membership import membership_problems, read_members
from protodns.config.settings import Settings
from protodns.engine.client import ZoneClient
from protodns.engine.controlplane.amendment import RosterUnusable, roster_in
from protodns.engine.objects.identity import ClusterRecord
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.problems import Problem, Reason
from protodns.model.records import Properties, View, Zone
from protodns.model.values import parse_ip
from protodns.operations.sharing import ClaimStatus, claim_statuses, is_group_record, states_for
from protodns.operations.snapshot import InZone, ZoneSnapshot, in_zone, unreadable_marker
from protodns.planner.controlplane.roster import UNOWNED, Holder, Roster, held_by, readable_claims
from protodns.planner.diff import is_served_elsewhere, misplacement
from protodns.planner.shared import parse_claims as parse_shared_claims
from protodns.registry.cache import ZoneCache
from protodns.registry.externaldns import ENCRYPTED, SEVERAL
from protodns.registry.ownership import is_placeholder
from protodns.registry.state import NameState
from protodns.service.health import Health, ProbeResult
from protodns.service.http import Url, describe, exchange
from protodns.service.monitor import parse_listen
from protodns.service.probes import ApiCheck, probe_all

_ABSENCES = {
    "wait": "its API server has not answered yet",
    "out": "it failed its probe, and returns when it passes one",
    "drained": "it is drained, until 'protodns drain --undo' or a new host",
}
_UNNAMED_OWNERS = {ENCRYPTED: "(encrypted)", SEVERAL: "(several)"}
_UNDECLARED = (
    "the member list in force lacks it, so it has no etcd names; "
    "list it in bootstrap.etcd and raise bootstrap.generation"
)
_DEADLINE = 3.0  # for one address
_MAX_AT_ONCE = 16
_READ_LOG = "read 'journalctl -u protodns-agent' there"
_SAMPLE = re.compile(r"(?m)^protodns_(\w+)(?:\{(.*)\})? (\d{1,20}(?:\.\d+)?(?:e\+\d\d?)?)$")


class OwnedSet(InZone, frozen=True, omit_defaults=True):
    name: str
    type: str
    values: tuple[str, ...]
    held_by: Holder
    ttl: int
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


class MemberSlot(Struct, rename="camel", omit_defaults=True):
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
    owner, others = snapshot.settings.owner, Counter[str]()
    status = Status(owner, problems=list(snapshot.problems))
    status.skipped_zones = [str(zone) for zone in snapshot.denied]
    for client in snapshot.clients:
        for name in sorted(client.cache.marked_names() - {snapshot.settings.names.roster}):
            states = states_for(owner, client.cache, name)
            if is_group_record(states[0]):
                continue
            owners = owners_of(states)
            others.update(owners - {owner})
            if owner in owners:
                status.shared += claim_statuses(client, states[0])
                status.absent += absent_claims(states[0], client.zone)
            status.names += (one for s in states for one in _owned_sets(s, client.zone, owner))
            status.problems += problems_of(states, client)
        status.problems += filter(None, [ClusterRecord(client, snapshot.zones.matcher).problem()])
    if home := snapshot.home:
        _add_control_plane(status, home.cache, snapshot)
    status.names.sort(key=lambda owned: (owned.name, owned.type))
    status.other_owners = dict(sorted(others.items()))
    return status


def owners_of(states: list[NameState]) -> set[str]:
    owners = {claim.owner for claim in parse_shared_claims(states[0].marker_set)}
    owners.update(state.marker.owner for state in states if state.marker)
    external = (found.owner for state in states if not state.is_marked for found in state.external)
    return owners | {_UNNAMED_OWNERS.get(owner, owner) for owner in external}


def absent_claims(current: NameState, zone: Zone) -> list[AbsentClaim]:
    claims = [claim for claim in readable_claims(current.marker, "api") if claim.state != "in"]
    where = current.name, zone.name, zone.view
    return [
        AbsentClaim(*where, "" if c.member == UNOWNED else c.member, c.values, c.state)
        for c in claims
    ]


def _owned_sets(current: NameState, zone: Zone, owner: str) -> Iterator[OwnedSet]:
    marker = current.marker
    for record in current.owned_sets({owner}):
        yield OwnedSet(
            *in_zone(zone),
            name=record.name,
            type=record.type,
            values=record.values,
            held_by=held_by(marker) if marker else "controller",
            ttl=record.ttl,
            alias=record.alias,
            properties=record.properties,
            set_identifier=record.set_identifier,
            retained=bool(marker and marker.retain),
            placeholder=is_placeholder(record),
            marker="protodns" if marker else "external-dns",
            cluster=marker.cluster if marker else "",
            lost_at=marker.lost_at if marker else 0,
        )


def problems_of(states: list[NameState], client: ZoneClient) -> Iterator[Problem]:
    """An unreadable marker, and a delegation or a DNAME that hides a name of ours."""
    name, cache, settings = states[0].name, client.cache, client.context.settings
    ours = [record for state in states for record in state.owned_sets({settings.owner})]
    if ours or settings.names.is_reserved(name):
        refusal = misplacement(cache, name, ours[0].type if ours else "A")
        zones = client.context.zones
        if refusal and not is_served_elsewhere(cache, name, zones.match(name, "internal")):
            yield Problem(str(cache.zone), refusal.reason, f"{name} {refusal.message}", name)
    if states[0].unreadable:
        yield unreadable_marker(cache.zone, name)


def _add_control_plane(status: Status, home: ZoneCache, snapshot: ZoneSnapshot) -> None:
    settings, names = snapshot.settings, snapshot.settings.names
    try:
        roster = roster_in(home, settings)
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
    clusters = settings.control_plane.etcd or ()
    for etcd in (one for one in clusters if one.endpoints):
        peers_name = next(iter(names.services(etcd)))
        values = [value for r in home.at(peers_name) if r.type == "SRV" for value in r.values]
        try:
            status.problems += membership_problems(etcd, read_members(etcd), values)
        except ProtodnsError as error:
            status.problems.append(Problem(f"etcd/{etcd.name}", Reason.CANNOT_PROBE, str(error)))


def _members(roster: Roster) -> list[MemberSlot]:
    declared = roster.etcd.members if roster.etcd else set()
    members = [MemberSlot(m, 0, (), "vacant") for m in declared - {s.member for s in roster.slots}]
    for slot in roster.slots:
        is_undeclared = roster.etcd and roster.etcd.clusters and slot.member not in declared
        state = "undeclared" if is_undeclared else "drained" if slot.drained else "active"
        members.append(MemberSlot(slot.member, slot.epoch, slot.addresses, state))
    members += (MemberSlot(s.member, s.epoch, s.addresses, "former") for s in roster.gone)
    return sorted(members, key=lambda slot: (slot.member, slot.state == "former", -slot.epoch))


def agent_port(settings: Settings) -> int:
    host, port = parse_listen(settings.agent.listen) if settings.agent.listen else ("", 0)
    address = parse_ip(host)
    if not port or host == "localhost" or (address and is_loopback(address)):
        raise InvalidInput(
            "--live asks each agent at its member's address, so agent.listen must serve there; "
            "set it to :PORT, such as :7954, on every host and in this config"
        )
    return port


def add_live(status: Status, snapshot: ZoneSnapshot, port: int) -> bool:
    """Ask the members' hosts. Returns whether all members are in order."""
    api, known = snapshot.settings.control_plane.api, len(status.problems)
    held = [slot for slot in status.members if slot.addresses and slot.state != "former"]
    with ThreadPoolExecutor(_MAX_AT_ONCE) as pool:
        agents = pool.map(lambda slot: _ask_host(slot, port), held)
        check = ApiCheck(api, snapshot.settings.names.api_internal)
        probes = probe_all([address for slot in held for address in slot.addresses], check)
    for slot, agent in zip(held, agents, strict=True):
        results = (probes[address] for address in slot.addresses)
        best = max(results, key=lambda one: (one.health.serves, one.health is Health.READY))
        status.problems += (
            Problem(f"member {slot.member}", *fault)
            for fault in _faults(slot, agent, best, status.generation)
        )
        slot.agent = agent
        slot.api_server = "unchecked" if api.health_check == "none" else best.health.value
        if slot.state == "active" and not agent.ready:
            slot.state = "unready" if agent.answers else "unreachable"
    states = {slot.state for slot in status.members} - {"former"}
    return bool(states) and states <= {"active", "drained"} and len(status.problems) == known


def _ask_host(slot: MemberSlot, port: int) -> AgentStatus:
    failures = []
    for address in slot.addresses:
        url = Url(False, address, port, "/metrics")
        try:
            return _ask_agent(url)
        except OSError as error:
            failures.append(f"{url.authority}: {describe(error)}")
    return AgentStatus(answers=False, error="; ".join(failures))


def _ask_agent(url: Url) -> AgentStatus:
    """Every release serves these two pages."""
    deadline = time.monotonic() + _DEADLINE
    _, page = exchange("GET", url, deadline)
    samples = _SAMPLE.findall(page.decode(errors="replace"))
    values = {name: float(value) for name, _, value in samples}
    labels = {name: text for name, text, _ in samples}
    version = re.search(r'version="([^"]*)"', labels.get("build_info", ""))
    if version is None or "leader" in values:
        raise ConnectionAbortedError("what answers there is no protodns agent")
    return AgentStatus(
        answers=True,
        ready=exchange("GET", replace(url, path="/readyz"), deadline)[0] == 200,
        version=version[1],
        generation=int(values["config_generation"]) if "config_generation" in values else None,
        reload_failed=values.get("config_reload_failed") == 1,
        problems=tuple(
            text.removeprefix("reason=").strip('"')
            for name, text, value in samples
            if name == "problems" and value != "0.0"
        ),
    )


def _faults(
    slot: MemberSlot, agent: AgentStatus, probe: ProbeResult, generation: int | None
) -> Iterator[tuple[Reason, str]]:
    if not agent.answers:
        fix = "start it, or check its agent.listen and the firewall"
        yield Reason.CANNOT_PROBE, f"its agent does not answer ({agent.error}); {fix}"
    elif not agent.ready:
        reasons = f" and reports {', '.join(agent.problems)}" if agent.problems else ""
        yield Reason.CANNOT_PROBE, f"its agent is not ready{reasons}; {_READ_LOG}"
    if agent.reload_failed:
        yield Reason.CONFIG_DIFFERS, f"its agent refused its new config; {_READ_LOG}"
    if None not in (agent.generation, generation) and agent.generation != generation:
        runs = f"runs generation {agent.generation} of the config, and the zone has {generation}"
        yield Reason.CONFIG_DIFFERS, f"its agent {runs}; give it the newest config, and reload it"
    elif Reason.CONFIG_DIFFERS in agent.problems:
        cause = "its agent's config differs from the one in force"
        yield Reason.CONFIG_DIFFERS, f"{cause}; {_READ_LOG}"
    if not probe.health.serves and slot.state != "drained":
        fix = "check it, and bootstrap.api"
        yield Reason.CANNOT_PROBE, f"its API server fails the probe ({probe.detail}); {fix}"
