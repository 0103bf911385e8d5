"""The rules by which a record must not harm a name that is not its own."""

from collections.abc import Collection, Sequence

from protodns.model.desired import DesiredRecord
from protodns.model.names import is_within, lineage, parent
from protodns.model.problems import Reason
from protodns.model.records import RecordSet
from protodns.providers.zonerules import SIGNER_TYPES
from protodns.registry.cache import ZoneCache
from protodns.registry.externaldns import parse_external
from protodns.registry.marker import MARKER_LABEL, Marker
from protodns.registry.ownership import Refusal, is_placeholder

# Resolvers give up long before this, so a longer chain is no better than a loop.
_LONGEST_CHAIN = 64


class Surroundings:
    """The other names that a record could affect. This one knows only the zone's own cache."""

    def __init__(self, cache: ZoneCache) -> None:
        self.cache = cache

    def records_at(self, name: str) -> Sequence[RecordSet] | None:
        """What a resolver would find there. None for a name outside all known zones."""
        return self.cache.at(name) if is_within(name, self.cache.zone.name) else None

    def coming(self, name: str) -> Sequence[DesiredRecord]:
        """The addresses that objects ask for at a name that this zone does not have yet."""
        return ()

    def is_published(self, name: str) -> bool:
        """Whether it is known to have records now."""
        return bool(self.cache.at(name))

    def namespaces_at(self, name: str) -> Collection[str]:
        """The hashes of the namespaces that ask for it, other than to delegate, which yields."""
        return ()

    def namespaces_below(self, name: str) -> Collection[str]:
        """The hashes of the namespaces that ask for names below this one."""
        return ()


def check_isolation(
    around: Surroundings, record: RecordSet, marker: Marker, owners: Collection[str]
) -> Refusal | None:
    if record.type == "CNAME" and _closes_loop(around, record):
        message = (
            f"would be a CNAME for {record.values[0]}, which leads back to it; "
            "give it a target that has addresses"
        )
        return Refusal(Reason.CNAME_LOOP, message, is_indirect=True)
    if record.type in ("NS", "DNAME") and (found := _hidden_by(around, record, marker, owners)):
        reason, whose = found
        message = (
            f"cannot have {record.type} records, which would hide {whose}; choose a name with "
            "nothing of anyone else's at or below it"
        )
        return Refusal(reason, message, is_indirect=True)
    cache = around.cache
    above = (r for name in cache.ancestors(record.name) for r in cache.in_doubt.get(name, ()))
    if not cache.at(record.name) and any(r.type in ("NS", "DNAME") for r in above):
        message = "lies below a delegation whose write got no answer; wait until that is known"
        return Refusal(Reason.NO_ZONE, message, is_indirect=True)
    return None


def _closes_loop(around: Surroundings, cname: RecordSet) -> bool:
    seen: set[str] = set()
    hops = list(cname.values)
    while hops:
        name = hops.pop()
        if name in seen:
            continue
        seen.add(name)
        answering = _answering_names(around, name, cname.name)
        if cname.name in answering or len(seen) > _LONGEST_CHAIN:
            return True
        for record in (r for owner in answering for r in around.records_at(owner) or ()):
            hops += record.values if record.alias or record.type == "CNAME" else ()
        for above in lineage(parent(name)):
            dnames = (r for r in around.records_at(above) or () if r.type == "DNAME")
            hops += (name.removesuffix(above) + dname.values[0] for dname in dnames)
    return False


def _answering_names(around: Surroundings, name: str, new_name: str) -> list[str]:
    """The name, and the wildcards that may answer for it, once `new_name` has records too.

    A record that is only planned may never be written, so it keeps no wildcard from answering.
    """
    names = [name]
    if name == new_name or around.records_at(name) is None or around.is_published(name):
        return names
    for above in lineage(parent(name)):
        wildcard = f"*.{above}"
        if wildcard == new_name or around.records_at(wildcard):
            names.append(wildcard)
        if new_name in (wildcard, above) or around.records_at(above) is None:
            break
        if around.is_published(wildcard) or around.is_published(above):
            break
    return names


def _hidden_by(
    around: Surroundings, record: RecordSet, marker: Marker, owners: Collection[str]
) -> tuple[Reason, str] | None:
    """Whose name a new delegation would hide."""
    cache = around.cache
    if any(published.type == record.type for published in cache.at(record.name)):
        return None  # It hides nothing that is not hidden already.
    other_namespace = Reason.OTHER_NAMESPACE, "a name of another namespace"
    if marker.incumbent and set(around.namespaces_below(record.name)) - {marker.incumbent}:
        return other_namespace
    names = (name for name in cache.at_or_below(record.name) if not name.startswith(MARKER_LABEL))
    for state in (state for name in names for state in cache.states(name)):
        name = state.name
        externals = (parse_external(found, frozenset()) for found in cache.at(name))
        claims = [m.owner for m in (state.marker, *state.external, *externals) if m]
        if state.unreadable or any(owner not in owners for owner in claims):
            return Reason.OTHER_OWNER, "a name of another owner"
        if state.marker and state.marker.role:
            return Reason.RESERVED_NAME, "a control-plane name"
        if state.marker and len({state.marker.incumbent, marker.incumbent} - {""}) > 1:
            return other_namespace
        ours = state.owned_sets(owners)
        records = (r for r in state.records if r.set_identifier == state.set_identifier)
        if any(r not in ours and is_data(r) for r in records):
            return Reason.UNMARKED_RECORD, f"{name}, which has records with no owner"
    return None


def is_data(record: RecordSet) -> bool:
    is_marker = parse_external(record, frozenset()) is not None
    return not (is_marker or is_placeholder(record) or record.type in SIGNER_TYPES)
