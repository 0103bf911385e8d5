"""etcd's names follow from the roster alone, so every agent plans the same ones."""

from collections.abc import Iterable, Sequence

from protodns.config.bootstrap import EtcdCluster
from protodns.config.reserved import ControlPlaneNames
from protodns.controlplane.changeset import ChangeSet, sets_of
from protodns.controlplane.claims import Claim, format_claims
from protodns.controlplane.roster import Roster
from protodns.model.problems import Reason
from protodns.model.records import Change, RecordSet, address_sets
from protodns.model.values import PLACEHOLDER_V4, PLACEHOLDER_V6
from protodns.planner.transaction import Precondition, Transaction
from protodns.registry.ownership import Refusal, is_placeholder

PLACEHOLDER_TTL = 10

_TARGET_MISSING = Refusal(
    Reason.NO_ADDRESS, "is not published while a member's name cannot be; fix that name or its zone"
)


def plan_etcd(changes: ChangeSet, names: ControlPlaneNames) -> None:
    if declared := changes.roster.etcd:
        for etcd in declared.clusters:
            if transaction := _plan_cluster(changes, names, etcd, declared.ttl):
                changes.first.append(transaction)


def srv_targets(records: Iterable[RecordSet]) -> set[str]:
    return {value.rpartition(" ")[2] for r in records if r.type == "SRV" for value in r.values}


def _plan_cluster(
    changes: ChangeSet, names: ControlPlaneNames, etcd: EtcdCluster, ttl: int
) -> Transaction | None:
    """One transaction, because etcd founds a smaller cluster if only some SRV targets resolve."""
    members: list[Change] = []
    unchanged: list[Precondition] = []
    all_resolve = True
    for member in etcd.members:
        name = names.member(etcd, member)
        if not changes.is_here(name, "internal"):
            all_resolve = False
            continue
        current = changes.state(name)
        published = sets_of(current)
        desired: Sequence[RecordSet]
        if slot := changes.roster.slot(member):
            desired = address_sets(name, ttl, slot.addresses)
            claims = format_claims([Claim(member, slot.epoch, slot.addresses, "agent", "in")])
        elif all(map(is_placeholder, published)):
            desired, claims = published or _placeholder(changes.roster, name), ""
        else:
            # The member's host has no agent yet, as during a migration. Its address stays.
            if changes.marker(current):
                unchanged.append(Precondition(name, current.marker_sets))
            continue
        found = changes.publish(current, desired, "member", {"c": claims})
        if found is None:
            all_resolve &= bool(published)
        elif found.change:
            members.append(found.change)
        else:
            unchanged.append(Precondition(name, current.marker_sets))
    services = []
    for name, values in names.services(etcd).items():
        if not changes.is_here(name, "internal"):
            continue
        if not all_resolve:
            changes.block(name, _TARGET_MISSING)
        elif change := _plan_service(changes, RecordSet(name, "SRV", ttl, values)):
            services.append(change)
    # Outside the home zone, the roster cannot keep another writer from deleting a target.
    preconditions = tuple(unchanged) if services else ()
    return Transaction((*members, *services), preconditions) if members or services else None


def _plan_service(changes: ChangeSet, desired: RecordSet) -> Change | None:
    current = changes.state(desired.name)
    # An SRV set that points at one of our members is ours, whatever its ports and weights.
    is_ours = changes.marker(current) or srv_targets(current.records) & srv_targets([desired])
    adoption = "always" if is_ours else changes.settings.registry.adopt
    found = changes.publish(current, [desired], "srv", adoption=adoption)
    return found.change if found else None


def _placeholder(roster: Roster, name: str) -> tuple[RecordSet, ...]:
    addresses = [address for slot in roster.slots for address in slot.addresses]
    only_v6 = bool(addresses) and all(":" in address for address in addresses)
    return address_sets(name, PLACEHOLDER_TTL, [PLACEHOLDER_V6 if only_v6 else PLACEHOLDER_V4])
