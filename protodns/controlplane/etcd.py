"""etcd's names follow from the roster alone, so every agent plans the same ones. Pure."""

from protodns.config.bootstrap import EtcdCluster
from protodns.config.reserved import ControlPlaneNames
from protodns.controlplane.changeset import ChangeSet, condition
from protodns.controlplane.claims import Claim, format_claims
from protodns.model.problems import Reason
from protodns.model.records import Change, RecordSet, address_sets
from protodns.model.values import ADDRESS_TYPES, PLACEHOLDER_V4, PLACEHOLDER_V6
from protodns.providers.errors import Unsupported
from protodns.registry.ownership import Refusal, is_placeholder, unmarked

PLACEHOLDER_TTL = 10


def plan_etcd(draft: ChangeSet, names: ControlPlaneNames) -> None:
    declared = draft.roster.etcd
    if declared is None:
        return
    for etcd in declared.clusters:
        try:
            changes = _cluster_changes(draft, names, etcd, declared.ttl)
        except Unsupported as error:
            name = next(iter(names.services(etcd)))
            draft.unsupported(name, error)
            continue
        if changes:
            draft.together.append(changes)


def _cluster_changes(
    draft: ChangeSet, names: ControlPlaneNames, etcd: EtcdCluster, ttl: int
) -> list[Change]:
    """One group, because etcd founds a smaller cluster if only some SRV targets resolve."""
    changes: list[Change] = []
    standing: list[Change] = []
    all_resolve = True
    for member in etcd.members:
        name = names.member(etcd, member)
        if not draft.is_here(name, "internal"):
            all_resolve = False
            continue
        current = draft.state(name)
        old = draft.rivals(current)
        if slot := draft.roster.slot(member):
            new = draft.shape(address_sets(name, ttl, slot.addresses))
            claims = format_claims([Claim(member, slot.epoch, slot.addresses, "agent", "in")])
        elif all(map(is_placeholder, old)):
            new, claims = old or _placeholder(draft, name), ""
        else:
            # A host with no agent yet, as during a migration.
            standing += [condition(name, current.marker_sets)] if draft.marker(current) else []
            continue
        if draft.is_free(current, new, ADDRESS_TYPES):
            if change := draft.change(current, old, new, "member", {"c": claims}):
                changes.append(change)
            else:
                standing.append(condition(name, current.marker_sets))
        elif not old:
            all_resolve = False
    for name, values in names.services(etcd).items():
        if not draft.is_here(name, "internal"):
            continue
        if not all_resolve:
            cause = "is not published while a member's name cannot be; mend that name or its zone"
            draft.block(name, Refusal(Reason.NO_ADDRESS, cause))
        elif change := _service_change(draft, RecordSet(name, "SRV", ttl, values)):
            # Outside the home zone no roster keeps another writer from deleting a target meanwhile.
            changes, standing = [*changes, change, *standing], []
    return changes


def _service_change(draft: ChangeSet, wanted: RecordSet) -> Change | None:
    current = draft.state(wanted.name)
    new = draft.shape([wanted])
    if not draft.is_free(current, new, {"SRV"}):
        return None
    old = draft.rivals(current, {"SRV"})
    adopts = draft.settings.registry.adopt == "always" or _targets(old) & _targets(new)
    if old and not draft.marker(current) and not adopts:
        draft.block(wanted.name, unmarked(old, "delete them, or set registry.adopt to always"))
        return None
    return draft.change(current, old, new, "srv")


def _placeholder(draft: ChangeSet, name: str) -> list[RecordSet]:
    addresses = [address for slot in draft.roster.slots for address in slot.addresses]
    only_v6 = bool(addresses) and all(":" in address for address in addresses)
    sets = address_sets(name, PLACEHOLDER_TTL, [PLACEHOLDER_V6 if only_v6 else PLACEHOLDER_V4])
    return draft.shape(sets)


def _targets(records: list[RecordSet]) -> set[str]:
    return {value.rpartition(" ")[2] for record in records for value in record.values}
