"""What each zone holds for a name."""

from protodns.controlplane.claims import held_by
from protodns.model.problems import Reason
from protodns.model.records import Zone
from protodns.model.values import RECORD_TYPES
from protodns.operations.differences import values_of
from protodns.operations.explain.facts import Explanation, ZoneEntry
from protodns.operations.sharing import ClaimStatus, as_seen_by, claim_statuses
from protodns.operations.snapshot import misses_a_zone, unreadable_marker
from protodns.operations.status import absent_claims, hidden_problems, owners_of
from protodns.providers.errors import ProviderError
from protodns.registry.ownership import UNREADABLE
from protodns.registry.state import NameState
from protodns.runtime.client import ZoneClient
from protodns.runtime.context import Context
from protodns.zones.catalog import ZoneCatalog


def read_entries(facts: Explanation, zones: ZoneCatalog) -> None:
    name = facts.name
    missing = [problem for problem in zones.problems() if misses_a_zone([problem])]
    unread = [f"the zones of {problem}" for problem in missing]
    matched = {*zones.match(name, "internal"), *zones.match(name, "external")}
    for zone in zones.matcher.zones_of(name):
        client = ZoneClient(Context(zones), zone)
        try:
            client.read_states([name])
            shared = claim_statuses(client, client.cache.state(name))
        except ProviderError as error:
            unread.append(f"the zone {zone}: {error}")
            continue
        states = client.cache.states(name)
        states[0] = current = as_seen_by(facts.owner, states[0])
        if current.unreadable and all(p.reason != UNREADABLE.reason for p in facts.problems):
            facts.problems.append(unreadable_marker(zone, name))
        if zone in matched and all(p.reason is not Reason.NO_ZONE for p in facts.problems):
            facts.problems += hidden_problems(states, client.cache, zones)
        if zone in matched or current.records:
            facts.zones.append(_entry(states, zone, facts.owner, shared))
    facts.zones_read = not unread
    facts.unchecked += unread


def _entry(states: list[NameState], zone: Zone, owner: str, shared: list[ClaimStatus]) -> ZoneEntry:
    owned = [record for state in states for record in state.owned_sets({owner})]
    records = [r for s in states for r in s.records if r.set_identifier == s.set_identifier]
    current = next((s for s in states if s.marker and s.marker.owner == owner), states[0])
    marker = current.marker if current.marker and current.marker.owner == owner else None
    holder = held_by(marker) if marker else "controller"
    return ZoneEntry(
        zone=zone.name,
        zone_id=zone.id,
        provider=zone.provider,
        view=zone.view,
        records=values_of(record for record in records if record.type in RECORD_TYPES),
        owned=values_of(owned),
        owners=tuple(sorted(owners_of(*states))),
        held_by=holder if owned else "",
        role=marker.role if marker else "",
        retained=bool(marker and marker.retain),
        absent=absent_claims(current, zone) if marker else [],
        shared=shared,
    )
