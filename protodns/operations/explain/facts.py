"""What the zones and DNS say of one name. This is the JSON of `protodns explain`."""

from collections.abc import Set

from msgspec import Struct, field

from protodns.config.settings import Settings
from protodns.engine.client import Context, ZoneClient, cluster_record_names
from protodns.model.desired import PROXIED
from protodns.model.names import is_within
from protodns.model.problems import Problem
from protodns.model.records import Properties, View, Zone
from protodns.model.routing import policy_of
from protodns.model.values import HIDING_TYPES, RECORD_TYPES
from protodns.operations.pending import Difference, Values, values_of
from protodns.operations.sharing import ClaimStatus, claim_statuses, states_for
from protodns.operations.snapshot import InZone, in_zone, misses_a_zone
from protodns.operations.status import AbsentClaim, absent_claims, owners_of, problems_of
from protodns.planner.controlplane.roster import held_by
from protodns.providers.errors import ProviderError
from protodns.registry.cache import hangs_from
from protodns.registry.externaldns import locations
from protodns.registry.lookup import Answer, ask_resolver, ask_servers
from protodns.registry.marker import PLAIN_PREFIX
from protodns.registry.state import NameState
from protodns.registry.zones import ZoneCatalog
from protodns.service.lifecycle import in_background

_RESOLVER = "this host's resolver"


class Target(Struct, frozen=True, omit_defaults=True):
    type: str
    ttl: int
    values: tuple[str, ...]
    view: View
    properties: Properties = ()
    set_identifier: str = field(default="", name="setIdentifier")


class SourceObject(Struct, frozen=True):
    """An object that mentions the name."""

    source: str
    targets: tuple[Target, ...] = ()
    # Why it gives no record for the name, unless one of its problems says so.
    silence: str = ""
    # A filter in the config excludes it.
    filtered: bool = False
    # What it would give but for its problem. A name that it already has follows these.
    follows: tuple[Target, ...] = ()


class ZoneEntry(InZone, frozen=True):
    """The name in one zone that can hold it."""

    records: tuple[Values, ...]
    # Those of the records that are this owner's.
    owned: tuple[Values, ...]
    owners: tuple[str, ...]
    # `agent` or `controller`. Empty unless it is this owner's.
    held_by: str
    # The marker's `role`, which only control-plane names have.
    role: str
    retained: bool
    absent: list[AbsentClaim]
    shared: list[ClaimStatus] = field(default_factory=list)


class Reply(Struct, frozen=True):
    server: str
    # False for this host's resolver.
    authoritative: bool
    type: str
    values: tuple[str, ...]
    # Whether it is what the zone holds.
    current: bool


class Explanation(Struct, rename="camel"):
    name: str
    owner: str
    cause: str = ""
    message: str = ""
    # Whether every kind of object that the config reads could be listed.
    cluster_read: bool = False
    zones_read: bool = False
    objects: list[SourceObject] = field(default_factory=list)
    zones: list[ZoneEntry] = field(default_factory=list)
    pending: list[Difference] = field(default_factory=list)
    held: list[Difference] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    answers: list[Reply] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)


def read_entries(facts: Explanation, zones: ZoneCatalog) -> list[ZoneClient]:
    """Returns a client for each of the name's zones that could be read."""
    name, clients = facts.name, []
    unread = [f"the zones of {problem}" for problem in filter(misses_a_zone, zones.problems())]
    matched = {*zones.match(name, "internal"), *zones.match(name, "external")}
    for zone in zones.matcher.zones_of(name):
        client = ZoneClient(Context(zones), zone)
        try:
            _read_near(facts, client)
            shared = claim_statuses(client, client.cache.state(name))
        except ProviderError as error:
            unread.append(f"the zone {zone}: {error}")
            continue
        clients.append(client)
        states = states_for(facts.owner, client.cache, name)
        if zone in matched or states[0].unreadable:
            facts.problems += problems_of(states, client)
        if zone in matched or states[0].records:
            facts.zones.append(_entry(states, zone, facts.owner, shared))
    facts.zones_read = not unread
    facts.unchecked += unread
    return clients


def _read_near(facts: Explanation, client: ZoneClient) -> None:
    """Read all that a plan of the name looks at."""
    name, zones = facts.name, client.context.zones
    client.read_states({name, hangs_from(name)}, writes_external=client.cache.layout.write)
    near = _cname_targets(facts)
    if client.cache:  # Any cluster may add a name where nothing is.
        near.update(PLAIN_PREFIX + one for one in cluster_record_names(client, zones.matcher))
    if name == f"*.{zones.settings.cluster}":
        names = zones.settings.names
        near |= {names.api_external, names.api_internal}
    client.read_names([one for one in near if is_within(one, client.zone.name)])


def key_types(
    facts: Explanation, settings: Settings, delegations: Set[str], other: str
) -> Set[str]:
    """Those without which another name has no bearing on this one. Empty if any type may have."""
    if other in (facts.name, hangs_from(facts.name), *_cname_targets(facts), *delegations):
        return set()
    if is_within(facts.name, other):
        return HIDING_TYPES
    return {"TXT"} if other in locations(facts.name, settings.registry.external_dns) else set()


def _cname_targets(facts: Explanation) -> set[str]:
    return {t.values[0] for obj in facts.objects for t in obj.targets if t.type == "CNAME"}


def _entry(states: list[NameState], zone: Zone, owner: str, shared: list[ClaimStatus]) -> ZoneEntry:
    owned = [record for state in states for record in state.owned_sets({owner})]
    records = [r for s in states for r in s.records if r.set_identifier == s.set_identifier]
    current = next((s for s in states if s.marker and s.marker.owner == owner), states[0])
    marker = current.marker if current.marker and current.marker.owner == owner else None
    holder = held_by(marker) if marker else "controller"
    return ZoneEntry(
        *in_zone(zone),
        records=values_of(record for record in records if record.type in RECORD_TYPES),
        owned=values_of(owned),
        owners=tuple(sorted(owners_of(states))),
        held_by=holder if owned else "",
        role=marker.role if marker else "",
        retained=bool(marker and marker.retain),
        absent=absent_claims(current, zone) if marker else [],
        shared=shared,
    )


def query_dns(facts: Explanation, zones: ZoneCatalog) -> None:
    """Ask each zone's servers, and the resolver, for every type that the name has or should."""
    stored = {values.type for entry in facts.zones for values in entry.records}
    wanted = {target.type for obj in facts.objects for target in obj.targets}
    types = sorted(stored - {"NS"} or wanted - {"NS"} or {"A"})
    resolved = {kind: in_background(ask_resolver, facts.name, kind) for kind in types}
    places = [entry.place for entry in facts.zones]
    served = [in_background(ask_servers, zones.provider(z), z, facts.name, types) for z in places]
    replies: list[tuple[str, str, Answer | BaseException, list[ZoneEntry]]] = []
    for entry, found in zip(facts.zones, served, strict=True):
        if failure := found.exception() or (not found.result() and "no NS record resolves"):
            facts.unchecked.append(f"the servers of {entry.place}: {failure}")
        else:
            replies += ((who, kind, one, [entry]) for (who, kind), one in found.result().items())
    for kind, reply in resolved.items():
        replies.append((_RESOLVER, kind, reply.exception() or reply.result(), facts.zones))
    for who, kind, answer, entries in replies:
        if isinstance(answer, Answer):
            # The resolver may see any one of the zones.
            of_zones = ([v for v in entry.records if v.type == kind] for entry in entries)
            current = any(_is_among(sets, answer) for sets in of_zones)
            facts.answers.append(Reply(who, who != _RESOLVER, kind, answer.values, current))
        elif (silence := f"what {who} answers: {answer}") not in facts.unchecked:
            facts.unchecked.append(silence)


def _is_among(sets: list[Values], answer: Answer) -> bool:
    """A routing policy answers with any one of its sets, or if multivalue with several."""
    if not sets:
        return not answer.values
    if policy_of(sets[0].properties) == "multivalue":
        return bool(answer.values) and {v for s in sets for v in s.values} >= set(answer.values)
    return any(_is_served(stored, answer) for stored in sets)


def _is_served(stored: Values, answer: Answer) -> bool:
    if (PROXIED, "true") in stored.properties:
        # The answer is the proxy's addresses, and never the CNAME.
        return stored.type == "CNAME" or bool(answer.values)
    if stored.alias:
        return bool(answer.values)
    if stored.type == "SRV":
        # By port and target: CoreDNS serves other weights than it stores.
        served = sorted(value.split()[2:] for value in answer.values)
        return served == sorted(value.split()[2:] for value in stored.values)
    return stored.values == answer.values
