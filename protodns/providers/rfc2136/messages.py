"""UPDATE messages: those that carry changes, and probes that change nothing."""

from collections.abc import Iterable, Sequence

import dns.rdatatype
from dns.update import UpdateMessage

from protodns.model.records import RecordSet, Zone
from protodns.providers.rdata import to_name, to_rdata
from protodns.providers.zonerules import SIGNER_TYPES, Swap, wire_size

_EMPTY_RECORD = 12  # a length byte, a pointer to the zone's name, and the fixed fields
_BESIDE_CNAME = SIGNER_TYPES | {"CNAME", "KEY", "SIG", "NXT"}
_CNAME_CONFLICTS = tuple(
    kind.name.replace("_", "-")
    for kind in dns.rdatatype.RdataType
    if kind and not dns.rdatatype.is_metatype(kind) and kind.name not in _BESIDE_CNAME
)


def prerequisites(zone: Zone, swaps: Iterable[Swap]) -> UpdateMessage:
    """A message that changes nothing, and succeeds if the zone is as the swaps expect."""
    message = UpdateMessage(zone.name)
    for swap in swaps:
        for record in swap.expected:
            require_set(message, record)
        for record in swap.created:
            name = to_name(record.name)
            for record_type in _must_be_absent(swap, record):
                message.absent(name, record_type)
    return message


def update(zone: Zone, swaps: Sequence[Swap]) -> UpdateMessage:
    message = prerequisites(zone, swaps)
    # Deletions come first: a server drops a CNAME that meets other data, and the reverse.
    for swap in swaps:
        for record in swap.deleted + swap.replaced:
            message.delete(to_name(record.name), record.type)
    for swap in swaps:
        for record in swap.written:
            values = [to_rdata(record.type, value) for value in record.values]
            message.add(to_name(record.name), record.ttl, *values)
    return message


def dry_run(zone: Zone, swap: Swap) -> UpdateMessage:
    """The update with a prerequisite that always fails, so that it is never applied.

    BIND checks names and update-policy first, so it still answers REFUSED if they forbid it.
    """
    message = update(zone, [swap])
    message.prerequisite.clear()
    message.absent(to_name(zone.name))
    return message


def require_set(message: UpdateMessage, record: RecordSet) -> None:
    values = [to_rdata(record.type, value) for value in record.values]
    message.present(to_name(record.name), *values)


def size(swap: Swap) -> int:
    """An upper bound of the swap's size. Names compress only in a message's first 16 KiB."""
    total = 0
    for record in swap.expected + swap.written:
        total += wire_size(record) + len(record.name) * len(record.values)
    for record in swap.deleted + swap.replaced:
        total += len(record.name) + _EMPTY_RECORD
    for record in swap.created:
        total += (len(record.name) + _EMPTY_RECORD) * len(_must_be_absent(swap, record))
    return total


def _must_be_absent(swap: Swap, record: RecordSet) -> list[str | None]:
    """The types that would make the server drop a new set and still report success.

    None stands for all types.
    """
    leaving = {gone.type for gone in swap.deleted if gone.name == record.name}
    if record.type == "CNAME" and not leaving:
        return [None]
    conflicts = _CNAME_CONFLICTS if record.type == "CNAME" else ("CNAME",)
    return [kind for kind in (record.type, *conflicts) if kind not in leaving]
