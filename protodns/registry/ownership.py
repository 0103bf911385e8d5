"""Whose names we may change, and when an unmarked record is adopted. Pure."""

from collections.abc import Collection, Iterable
from typing import Literal

from msgspec import Struct

from protodns.config.settings import Settings
from protodns.model.problems import Reason
from protodns.model.records import RecordSet
from protodns.model.text import quoted
from protodns.model.values import ADDRESS_TYPES, IP_TYPES, PLACEHOLDERS, plain_values
from protodns.providers.zonerules import SIGNER_TYPES
from protodns.registry.externaldns import ENCRYPTED, SEVERAL, may_be_marker, parse_external
from protodns.registry.marker import MARKER_LABEL, ROLES, SHARED_ROLE, shared_entries
from protodns.registry.state import OTHER_CLUSTER, NameState

# `dns-controller` without an owner id derives one that starts like this.
DERIVED_OWNER_PREFIX = "k8s-uid-"

# Which unmarked sets are taken over:
# - `matching`: address sets that share a value with the desired ones, except at a zone's apex;
# - `always`: any;
# - `never`: none;
# - `silent`: none, and addresses that are as desired are no problem. This is external-dns's rule;
# - `addresses`: any plain A and AAAA sets. This is the control plane's rule.
Adoption = Literal["matching", "always", "never", "silent", "addresses"]


class Refusal(Struct, frozen=True):
    """Why records cannot be written. The message follows the name in a sentence."""

    reason: Reason
    message: str
    # Its cause is at another name, so it can end although nothing changes at this one.
    is_indirect: bool = False
    # The group of types that it concerns. Empty for all.
    group: str = ""


UNREADABLE = Refusal(
    Reason.OTHER_OWNER,
    "has a marker that this release cannot read, so it is left alone; upgrade protodns, or delete "
    "that TXT record if it is damaged",
)
ROUTING_POLICY = Refusal(
    Reason.ROUTING_POLICY,
    "has a record with a routing policy, which is left alone; delete it or choose another name",
)
_NOT_A_SIBLING = Refusal(
    Reason.ROUTING_POLICY,
    "has a foreign record with no routing policy, or with one that protodns does not know, which "
    "is left alone; give it a set identifier and the same policy, or delete it",
)
# No refusal to report: an unowned set already holds what is desired, and stays as it is.
LEAVE = Refusal(Reason.UNMARKED_RECORD, "")

TAKE_OVER = "choose another name, or take it with 'protodns adopt'"
ENCRYPTED_MARKER = Refusal(
    Reason.OTHER_OWNER,
    "has an encrypted external-dns marker, so its owner is unknown; take it with 'protodns adopt'",
)
_OVERWRITE = "delete them, or take them with 'protodns adopt'"


def other_owner(owner: str, set_identifier: str = "") -> Refusal:
    if owner == OTHER_CLUSTER:
        return Refusal(
            Reason.SHARED_OWNER_ID,
            "belongs to another cluster that has this owner id; give each cluster an ownerId of "
            "its own",
        )
    if owner == ENCRYPTED:
        return ENCRYPTED_MARKER
    if owner == SEVERAL:
        return Refusal(
            Reason.OTHER_OWNER,
            "has an external-dns marker with several owners; leave one value in that TXT record",
        )
    if set_identifier:
        return Refusal(
            Reason.OTHER_OWNER,
            f"has a set {quoted(set_identifier)} that belongs to the owner {quoted(owner)}; choose "
            "another set identifier, or take it with 'protodns adopt'",
        )
    return Refusal(Reason.OTHER_OWNER, f"belongs to the owner {quoted(owner)}; {TAKE_OVER}")


def shared_name(current: NameState) -> Refusal | None:
    """For a writer that takes no part in sharing."""
    if not (claims := shared_entries(current.marker_set)):
        return None
    return Refusal(
        Reason.OTHER_OWNER,
        f"is shared by the group {quoted(claims[0].detail('u'))}; choose another name, or join it "
        "with controller.sharing and the annotation protodns.io/shared",
    )


def is_marker_set(record: RecordSet) -> bool:
    return record.name.startswith(MARKER_LABEL) or may_be_marker(record)


def is_placeholder(record: RecordSet) -> bool:
    return record.type in IP_TYPES and not record.routed and PLACEHOLDERS.issuperset(record.values)


def only_placeholders(records: Iterable[RecordSet]) -> bool:
    addresses = [record for record in records if record.type in ADDRESS_TYPES]
    return bool(addresses) and all(map(is_placeholder, addresses))


def claimants(settings: Settings) -> frozenset[str]:
    """Our own id, and those of the owners from whom a wanted name may be taken."""
    return frozenset({settings.owner, *settings.registry.take_over_from})


def foreign_claim(
    current: NameState, owners: Collection[str], types: Collection[str]
) -> Refusal | None:
    """Another owner's marker that keeps us from writing these types of a name."""
    if current.unreadable or (current.marker and current.marker.role == SHARED_ROLE):
        return shared_name(current) or UNREADABLE
    # An untyped external-dns marker is a TXT set at the name itself, where these need the room.
    needs_room = "TXT" in types or "CNAME" in types
    if current.marker and current.marker.owner in owners:
        if current.marker.role and current.marker.role not in ROLES:
            return UNREADABLE
        types = set(types).difference(current.marker.types)
        if not ADDRESS_TYPES.isdisjoint(current.marker.types):
            types -= ADDRESS_TYPES
    if only_placeholders(current.records) and not ADDRESS_TYPES.isdisjoint(types):
        return None  # A placeholder serves nobody, so any owner may replace it.
    if current.marker and current.marker.owner not in owners:
        return other_owner(current.marker.owner, current.set_identifier)
    if not ADDRESS_TYPES.isdisjoint(types):
        types = ADDRESS_TYPES.union(types)
    for found in current.external:
        in_the_way = needs_room and found.record.name == current.name
        if found.owner not in owners and (in_the_way or not found.types.isdisjoint(types)):
            return other_owner(found.owner, current.set_identifier)
    return None


def adopt(
    current: NameState,
    owners: Collection[str],
    ours: list[RecordSet],
    desired: list[RecordSet],
    rule: Adoption,
) -> list[RecordSet] | Refusal:
    """The unowned sets that desired ones of one group would replace, or why they may not."""
    types = {record.type for record in desired}
    if claim := foreign_claim(current, owners, types):
        return claim
    competing = ADDRESS_TYPES if types <= ADDRESS_TYPES else types
    foreign = [record for record in current.records if record not in ours]
    for record in foreign:
        clashes = record.type not in competing and "CNAME" in (record.type, *types)
        if clashes and record.type not in SIGNER_TYPES:
            return Refusal(
                Reason.TYPE_CONFLICT,
                f"has a foreign {record.type} record, and a CNAME cannot stand beside any "
                "other; delete that record or choose another name",
            )
    found = [record for record in foreign if record.type in competing]
    if any(record.routed for record in found):
        return _NOT_A_SIBLING if current.set_identifier else ROUTING_POLICY
    # A TXT set may be the marker of another name, and overwriting it would free that name.
    for marker in (parse_external(record, frozenset()) for record in found):
        if marker and marker.owner not in owners:
            return other_owner(marker.owner)
    if rule == "addresses":
        return _foreign_pointer(current, ours, desired) or found
    in_the_way = [
        record
        for record in found
        if record.type in types or "CNAME" in (record.type, *types) or is_placeholder(record)
    ]
    # At a name that is ours already, a foreign set of the other address family can stay.
    has_ours = any(record.type in competing for record in ours)
    real = [record for record in (in_the_way if has_ours else found) if not is_placeholder(record)]
    if not real or rule == "always":
        return in_the_way
    if competing is not ADDRESS_TYPES:
        # Such a set usually holds the values of several people, and would go with our object.
        return LEAVE if plain_values(desired) <= plain_values(real) else _unmarked(real, _OVERWRITE)
    if rule == "silent" and plain_values(desired) == plain_values(real):
        return LEAVE
    if rule == "matching" and overlaps(real, desired) and not current.is_apex:
        return in_the_way
    return _unmarked(real, _OVERWRITE)


def _foreign_pointer(
    current: NameState, ours: list[RecordSet], desired: list[RecordSet]
) -> Refusal | None:
    """A CNAME or an alias at a control-plane name is probably a working load balancer.

    So it is replaced only if the config declared it before, or declares the same target now.
    """
    declared = ours if current.marker and current.marker.role == "fixed" else []
    pointers = [r for r in current.records if (r.alias or r.type == "CNAME") and r not in declared]
    if pointers and not overlaps(pointers, desired):
        return _unmarked(pointers, "delete them, or declare that target in bootstrap.records")
    return None


def overlaps(one: Iterable[RecordSet], other: Iterable[RecordSet]) -> bool:
    return not plain_values(one).isdisjoint(plain_values(other))


def _unmarked(found: Iterable[RecordSet], fix: str) -> Refusal:
    shown = "; ".join(f"{record.type} {' '.join(record.values[:3])}" for record in found)
    return Refusal(Reason.UNMARKED_RECORD, f"has records with no owner ({shown}); {fix}")
