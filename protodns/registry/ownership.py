"""Whose names we may change, and when an unmarked record is adopted. Pure."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from protodns.config.settings import Settings
from protodns.model.problems import Reason
from protodns.model.records import RecordSet
from protodns.model.text import quoted
from protodns.model.values import ADDRESS_TYPES, IP_TYPES, PLACEHOLDERS
from protodns.providers.zonerules import SIGNER_TYPES
from protodns.registry.cache import NameState
from protodns.registry.externaldns import ENCRYPTED, SEVERAL

# `dns-controller` without an owner id derives one that starts like this.
DERIVED_OWNER_PREFIX = "k8s-uid-"


class Refusal(Struct, frozen=True):
    """Why records cannot be written. The message follows the name in a sentence."""

    reason: Reason
    message: str


UNREADABLE = Refusal(
    Reason.OTHER_OWNER,
    "has a marker that this release cannot read, so it is left alone; upgrade protodns, or delete "
    "that TXT record if it is damaged",
)
ROUTED = Refusal(
    Reason.ROUTING_POLICY,
    "has a record with a routing policy, which is left alone; delete it or choose another name",
)


def other_owner(owner: str) -> Refusal:
    if owner == ENCRYPTED:
        return Refusal(
            Reason.OTHER_OWNER,
            "has an encrypted external-dns marker, so its owner is unknown; delete that TXT "
            "record to hand the name over",
        )
    if owner == SEVERAL:
        return Refusal(
            Reason.OTHER_OWNER,
            "has an external-dns marker with several owners; leave one value in that TXT record",
        )
    return Refusal(
        Reason.OTHER_OWNER,
        f"belongs to the owner {quoted(owner)}; choose another name, or list that owner in "
        "registry.takeOverFrom",
    )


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
    if current.unreadable:
        return UNREADABLE
    needs_room = "TXT" in types or "CNAME" in types
    if current.marker and current.marker.owner in owners:
        types = set(types).difference(current.marker.types)
        if not ADDRESS_TYPES.isdisjoint(current.marker.types):
            types -= ADDRESS_TYPES
    if only_placeholders(current.records) and not ADDRESS_TYPES.isdisjoint(types):
        return None
    if current.marker and current.marker.owner not in owners:
        return other_owner(current.marker.owner)
    if not ADDRESS_TYPES.isdisjoint(types):
        types = ADDRESS_TYPES.union(types)
    for found in current.external:
        in_the_way = needs_room and found.record.name == current.name
        if found.owner not in owners and (in_the_way or not found.types.isdisjoint(types)):
            return other_owner(found.owner)
    return None


def adopt(
    current: NameState,
    owners: Collection[str],
    mine: list[RecordSet],
    wanted: list[RecordSet],
    rule: str,
) -> list[RecordSet] | Refusal:
    """The foreign sets that must give way to wanted ones of one group, if they may."""
    if not (current.records or current.marker_set or current.external):
        return []
    types = {record.type for record in wanted}
    if claim := foreign_claim(current, owners, types):
        return claim
    rivals = ADDRESS_TYPES if types <= ADDRESS_TYPES else types
    foreign = [record for record in current.records if record not in mine]
    for record in foreign:
        clashes = record.type not in rivals and "CNAME" in (record.type, *types)
        if clashes and record.type not in SIGNER_TYPES:
            return Refusal(
                Reason.TYPE_CONFLICT,
                f"has a foreign {record.type} record, and a CNAME cannot stand beside any "
                "other; delete that record or choose another name",
            )
    found = [record for record in foreign if record.type in rivals]
    if any(record.routed for record in found):
        return ROUTED
    in_the_way = [
        record
        for record in found
        if record.type in types or "CNAME" in (record.type, *types) or is_placeholder(record)
    ]
    # The other address family of a name that is ours already is no obstacle.
    has_ours = any(record.type in rivals for record in mine)
    real = [record for record in (in_the_way if has_ours else found) if not is_placeholder(record)]
    if real and rule != "always" and not overlaps(real, wanted):
        return unmarked(real, "delete them, or set registry.adopt to always to overwrite them")
    return in_the_way


def overlaps(one: Iterable[RecordSet], other: Iterable[RecordSet]) -> bool:
    return not _values(one).isdisjoint(_values(other))


def unmarked(found: Iterable[RecordSet], fix: str) -> Refusal:
    shown = "; ".join(f"{record.type} {' '.join(record.values[:3])}" for record in found)
    return Refusal(Reason.UNMARKED_RECORD, f"has records with no owner ({shown}); {fix}")


def _values(records: Iterable[RecordSet]) -> set[str]:
    # An alias for an ELB may be spelled with this label and still lead to the same one.
    return {value.removeprefix("dualstack.") for record in records for value in record.values}
