"""The names that follow from the roster and the config alone: etcd's, and the static records."""

from collections.abc import Callable, Collection, Iterable, Sequence

from protodns.config.bootstrap import EtcdCluster, FixedRecord
from protodns.model.desired import AliasMode
from protodns.model.problems import Reason
from protodns.model.records import (
    Change,
    RecordSet,
    Transaction,
    address_sets,
    precondition,
    same_sets,
)
from protodns.model.values import PLACEHOLDER_V4, PLACEHOLDER_V6, parse_ip
from protodns.planner.controlplane.changeset import ChangeSet, sets_of
from protodns.planner.controlplane.roster import (
    Claim,
    FixedDeclaration,
    Holder,
    Roster,
    format_claims,
)
from protodns.registry.ownership import Refusal, is_placeholder

PLACEHOLDER_TTL = 10

_TARGET_MISSING = Refusal(
    Reason.NO_ADDRESS, "is not published while a member's name cannot be; fix that name or its zone"
)


def plan_etcd(changes: ChangeSet) -> None:
    if declared := changes.roster.etcd:
        for etcd in declared.clusters:
            if transaction := _plan_cluster(changes, etcd, declared.ttl):
                changes.first.append(transaction)


def srv_targets(records: Iterable[RecordSet]) -> set[str]:
    return {value.rpartition(" ")[2] for r in records if r.type == "SRV" for value in r.values}


def _plan_cluster(changes: ChangeSet, etcd: EtcdCluster, ttl: int) -> Transaction | None:
    """One transaction, because etcd founds a smaller cluster if only some SRV targets resolve."""
    members: list[Change] = []
    unchanged: list[Change] = []
    all_resolve = True
    for member in etcd.members:
        name = changes.names.member(etcd, member)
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
                unchanged.append(precondition(name, current.marker_sets))
            continue
        found = changes.publish(current, desired, "member", {"c": claims})
        if found is None:
            all_resolve &= bool(published)
        elif found.change:
            members.append(found.change)
        else:
            unchanged.append(precondition(name, current.marker_sets))
    services = []
    for name, values in changes.names.services(etcd).items():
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


def fixed_names_here(changes: ChangeSet) -> set[str]:
    declared = changes.roster.fixed
    return {n for n, view in (declared.names if declared else ()) if changes.is_here(n, view)}


def plan_fixed(
    changes: ChangeSet, holder: Holder, hosts: Collection[str], may_take_back: Callable[[str], bool]
) -> None:
    """They are written only by a writer whose own config is the one that the roster names.

    `hosts` are the known hosts' addresses.
    """
    settings, names, declared = changes.settings, changes.names, changes.roster.fixed
    if declared is None or declared.digest != FixedDeclaration.of(settings).digest:
        return
    here = [(record, view) for record, view in names.fixed if changes.is_here(record.name, view)]
    # A zone that gets both views of a name takes its own.
    here.sort(key=lambda entry: entry[1] == changes.zone.view)
    details = {"g": declared.digest, "h": holder[0]}
    for name, record in {record.name: record for record, _ in here}.items():
        current = changes.state(name)
        lost = changes.unmarked_addresses(current).difference(record.targets)
        if lost and lost.isdisjoint(hosts) and not name.endswith(f".{names.domain}"):
            changes.leave_unmarked(name, lost)
            continue
        alias: AliasMode = "always" if record.alias else "never"
        sets = _sets(record, settings.control_plane.ttl)
        found = changes.publish(current, sets, "fixed", details, alias=alias)
        if found is None or found.change is None:
            continue
        # An agent leaves a name that the controller holds alone, unless it stays wrong.
        marker = changes.marker(current, "fixed")
        handed_over = marker and (marker.detail("h"), marker.detail("g")) == ("c", declared.digest)
        defers = holder == "agent" and handed_over
        if not defers or (not same_sets(found.before, found.after) and may_take_back(name)):
            changes.second.append(Transaction((found.change,)))


def plan_retired(changes: ChangeSet, declared: Collection[str], roles: Collection[str]) -> None:
    """`declared` are the names that stay. A member's name stays while any SRV set points at it."""
    retired = changes.roster.retired
    targets = srv_targets(r for name in (*declared, *retired) for r in changes.cache.at(name))
    members = []
    for name in retired:
        if name in declared or name in targets or not changes.may_touch(name):
            continue
        current = changes.state(name)
        marker = changes.marker(current)
        if marker and marker.role in roles and (change := changes.removal(current, marker)):
            if marker.role == "member":
                members.append(change)
            else:
                changes.second.append(Transaction((change,)))
    if members:
        # Since they were read, another writer may have pointed an SRV set at these members again.
        sets = (record for name in sorted(declared) for record in changes.cache.at(name))
        services = [precondition(r.name, (r,)) for r in sets if r.type == "SRV" and not r.routed]
        changes.second.append(Transaction(tuple(members), tuple(services)))


def _sets(record: FixedRecord, ttl: int) -> tuple[RecordSet, ...]:
    if parse_ip(record.targets[0]):
        return address_sets(record.name, ttl, record.targets)
    return (RecordSet(record.name, "CNAME", ttl, record.targets),)
