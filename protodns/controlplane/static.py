"""Fixed records, and the removal of names that the config in force no longer declares. Pure."""

from collections.abc import Callable, Collection

from protodns.config.bootstrap import BootstrapSettings, FixedRecord
from protodns.config.reserved import ControlPlaneNames
from protodns.controlplane.changeset import ChangeSet, condition
from protodns.controlplane.claims import Holder
from protodns.controlplane.declarations import fixed_declaration, view_of
from protodns.model.records import RecordSet, address_sets
from protodns.model.values import ADDRESS_TYPES, parse_ip
from protodns.providers.errors import Unsupported
from protodns.registry.cache import same_sets


def fixed_names_here(draft: ChangeSet) -> set[str]:
    declared = draft.roster.fixed
    return {n for n, view in (declared.names if declared else ()) if draft.is_here(n, view)}


def plan_fixed(
    draft: ChangeSet,
    bootstrap: BootstrapSettings,
    names: ControlPlaneNames,
    holder: Holder,
    may_take_back: Callable[[str], bool],
) -> None:
    """Only a writer whose fixed records are the ones in force keeps them."""
    declared = draft.roster.fixed
    if declared is None or declared.digest != fixed_declaration(bootstrap, names).digest:
        return
    here = [r for r in bootstrap.records if draft.is_here(r.name, view_of(r, names))]
    # A zone that gets both views of a name takes its own.
    here.sort(key=lambda record: view_of(record, names) == draft.zone.view)
    for name, record in {record.name: record for record in here}.items():
        try:
            new = _sets(draft, record, bootstrap.ttl)
        except Unsupported as error:
            draft.unsupported(name, error)
            continue
        current = draft.state(name)
        if not draft.is_free(current, new, ADDRESS_TYPES):
            continue
        old, marker = draft.rivals(current), draft.marker(current, "fixed")
        handed_over = marker is not None and marker.detail("h") == "c"
        if holder == "agent" and marker and handed_over:
            same_config = marker.detail("g") == declared.digest
            if same_config and (same_sets(old, new) or not may_take_back(name)):
                continue
        details = {"g": declared.digest, "h": holder[0]}
        if change := draft.change(current, old, new, "fixed", details):
            draft.apart.append([change])


def plan_retired(draft: ChangeSet, declared: Collection[str], roles: Collection[str]) -> None:
    """`declared` are the names that stay. A member's name stays while any SRV set points at it."""
    targets = {
        value.rpartition(" ")[2]
        for name in (*declared, *draft.roster.retired)
        for record in draft.cache.at(name)
        if record.type == "SRV"
        for value in record.values
    }
    members = []
    for name in draft.roster.retired:
        if name in declared or name in targets or not draft.may_touch(name):
            continue
        current = draft.state(name)
        marker = draft.marker(current)
        if marker and marker.role in roles:
            old = [record for record in draft.rivals(current, marker.types) if not record.routed]
            change = draft.change(current, old, (), marker.role)
            if change and marker.role == "member":
                members.append(change)
            elif change:
                draft.apart.append([change])
    if members:
        # An SRV set may have come to point at them since it was read.
        services = (r for name in sorted(declared) for r in draft.cache.at(name))
        guards = [condition(r.name, (r,)) for r in services if r.type == "SRV" and not r.routed]
        draft.apart.append(members + guards)


def _sets(draft: ChangeSet, record: FixedRecord, ttl: int) -> list[RecordSet]:
    sets = address_sets(record.name, ttl, record.targets) if parse_ip(record.targets[0]) else ()
    if not sets:
        cname = RecordSet(record.name, "CNAME", ttl, record.targets)
        if record.alias:
            sets = draft.provider.alias_for(draft.zone, cname, elb_only=False)
        sets = sets or (cname,)
    return draft.shape(sets)
