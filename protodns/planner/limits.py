"""Wanted record sets, as one zone and its provider can hold them. Pure."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from protodns.model.desired import DesiredRecord
from protodns.model.problems import Reason
from protodns.model.records import Change, RecordSet
from protodns.model.values import ADDRESS_TYPES
from protodns.providers.base import Provider
from protodns.providers.errors import Unsupported
from protodns.registry.cache import ZoneCache
from protodns.registry.hashes import short_hash
from protodns.registry.ownership import Refusal

# A change holds the old and the new set, and their markers, so a set gets two fifths of a batch.
_SHARE_OF_BATCH = 0.4

# Each group's sets, or why it can have none.
Fitted = dict[str, list[RecordSet] | Refusal]


def group_of(record_type: str) -> str:
    """Addresses of any type replace each other, so they are decided together."""
    return "address" if record_type in ADDRESS_TYPES else record_type


def grouped(records: Iterable[RecordSet]) -> dict[str, list[RecordSet]]:
    groups: dict[str, list[RecordSet]] = {}
    for record in records:
        groups.setdefault(group_of(record.type), []).append(record)
    return groups


def fit(
    provider: Provider,
    cache: ZoneCache,
    records: list[RecordSet],
    desired: Sequence[DesiredRecord],
) -> tuple[Fitted, list[Refusal]]:
    """The sets as they will be written, and a note for each that was cut."""
    fitted: Fitted = {}
    cuts = []
    for group, sets in grouped(records).items():
        if refusal := _misplaced(cache, sets[0]):
            fitted[group] = refusal
            continue
        if sets[0].type == "CNAME":
            wishes = {item.alias for item in desired}
            if wishes != {"never"}:
                elb_only = "always" not in wishes
                sets = list(provider.alias_for(cache.zone, sets[0], elb_only=elb_only)) or sets
        shaped = []
        try:
            for record in sets:
                small = _cut_to_size(provider, record) if len(record.values) > 1 else record
                if small is not record:
                    cuts.append(_cut_note(provider, record, small))
                shaped.append(shape(provider, cache, small))
        except Unsupported as error:
            fitted[group] = Refusal(Reason.UNSUPPORTED_RECORD, f"cannot be published: {error}")
        else:
            fitted[group] = shaped
    return fitted, cuts


def shape(provider: Provider, cache: ZoneCache, record: RecordSet) -> RecordSet:
    if record.type not in provider.capabilities.record_types:
        raise Unsupported(f"{provider.name} has no {record.type} records; use another provider")
    return provider.shape(cache.zone, record)


def _misplaced(cache: ZoneCache, record: RecordSet) -> Refusal | None:
    if record.type == "NS" and record.name == cache.zone.name:
        return Refusal(
            Reason.UNSUPPORTED_RECORD,
            "is a zone's apex, whose NS records are never changed; choose a name below it",
        )
    if dname := cache.redirection(record.name):
        return Refusal(
            Reason.NO_ZONE,
            f"lies below the DNAME at {dname.name}, and would never be served; choose another "
            "name, or remove that DNAME",
        )
    cut = cache.delegation(record.name)
    if cut is None or record.name in cut.values or (record.type, record.name) == ("NS", cut.name):
        return None
    return Refusal(
        Reason.NO_ZONE,
        f"lies in {cut.name}, which {cache.zone.name} delegates to other servers; add that "
        "zone to a provider, or remove its NS records",
    )


def _cut_to_size(provider: Provider, record: RecordSet) -> RecordSet:
    """A subset that changes little as values come and go, and is the same for every writer."""
    limits = provider.capabilities.batch_limits
    size = min(len(record.values), provider.capabilities.max_values)
    ranked: list[str] = []
    while True:
        small = record
        if size < len(record.values):
            ranked = ranked or sorted(record.values, key=lambda v: short_hash(record.name + v))
            small = replace(record, values=tuple(sorted(ranked[:size])))
        cost = provider.cost(Change(record.name, (), (small,)))
        single = provider.cost(Change(record.name, (), (replace(record, values=small.values[:1]),)))
        # A limit that does not grow with the values, such as one on operations, cuts nothing.
        if size == 1 or all(
            used == least or used <= limit * _SHARE_OF_BATCH
            for used, least, limit in zip(cost, single, limits, strict=True)
        ):
            return small
        size = size * 9 // 10 or 1


def _cut_note(provider: Provider, whole: RecordSet, small: RecordSet) -> Refusal:
    return Refusal(
        Reason.TOO_MANY_VALUES,
        f"has more {whole.type} values than {provider.name} can hold, so a stable "
        f"{len(small.values)} of them are published; spread them over several names",
    )
