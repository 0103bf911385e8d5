"""etcd's names follow from the roster alone, so every agent plans the same ones. Pure."""

from protodns.config.bootstrap import EtcdCluster
from protodns.engine.bootstrap.claims import Claim, spell_claims
from protodns.engine.bootstrap.draft import Draft, condition
from protodns.engine.bootstrap.names import ControlPlaneNames
from protodns.engine.ownership import Obstacle, is_placeholder, unmarked
from protodns.model.problems import Reason
from protodns.model.records import Change, RecordSet, address_sets
from protodns.model.values import ADDRESS_TYPES, PLACEHOLDER_V4, PLACEHOLDER_V6
from protodns.providers.errors import Unsupported

PLACEHOLDER_TTL = 10


def plan_etcd(draft: Draft, names: ControlPlaneNames) -> None:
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
    draft: Draft, names: ControlPlaneNames, etcd: EtcdCluster, ttl: int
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
        holding = draft.holding(name)
        old = draft.rivals(holding)
        if slot := draft.roster.slot(member):
            new = draft.shape(address_sets(name, ttl, slot.addresses))
            claims = spell_claims([Claim(member, slot.epoch, slot.addresses, "agent", "in")])
        elif all(map(is_placeholder, old)):
            new, claims = old or _placeholder(draft, name), ""
        else:
            # A host with no agent yet, as during a migration.
            standing += [condition(name, holding.marker_sets)] if draft.marker(holding) else []
            continue
        if draft.is_free(holding, new, ADDRESS_TYPES):
            if change := draft.change(holding, old, new, "member", {"c": claims}):
                changes.append(change)
            else:
                standing.append(condition(name, holding.marker_sets))
        elif not old:
            all_resolve = False
    for name, values in names.services(etcd).items():
        if not draft.is_here(name, "internal"):
            continue
        if not all_resolve:
            cause = "is not published while a member's name cannot be; mend that name or its zone"
            draft.block(name, Obstacle(Reason.NO_ADDRESS, cause))
        elif change := _service_change(draft, RecordSet(name, "SRV", ttl, values)):
            # Outside the home zone no roster keeps another writer from deleting a target meanwhile.
            changes, standing = [*changes, change, *standing], []
    return changes


def _service_change(draft: Draft, wanted: RecordSet) -> Change | None:
    holding = draft.holding(wanted.name)
    new = draft.shape([wanted])
    if not draft.is_free(holding, new, {"SRV"}):
        return None
    old = draft.rivals(holding, {"SRV"})
    adopts = draft.settings.registry.adopt == "always" or _targets(old) & _targets(new)
    if old and not draft.marker(holding) and not adopts:
        draft.block(wanted.name, unmarked(old, "delete them, or set registry.adopt to always"))
        return None
    return draft.change(holding, old, new, "srv")


def _placeholder(draft: Draft, name: str) -> list[RecordSet]:
    addresses = [address for slot in draft.roster.slots for address in slot.addresses]
    only_v6 = bool(addresses) and all(":" in address for address in addresses)
    sets = address_sets(name, PLACEHOLDER_TTL, [PLACEHOLDER_V6 if only_v6 else PLACEHOLDER_V4])
    return draft.shape(sets)


def _targets(records: list[RecordSet]) -> set[str]:
    return {value.rpartition(" ")[2] for record in records for value in record.values}
