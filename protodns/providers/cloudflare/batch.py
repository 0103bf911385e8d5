"""From changes to the operations of one batch request.

A batch has no conditions, but it fails whole if it deletes a record that is gone, or creates one
that exists. So each batch deletes the zone's guard record by its id and creates it again, which
gives it a new id. Of the writers that read the same guard, only one can succeed.
"""

from collections.abc import Sequence
from typing import Any

from protodns.model.records import RecordSet, Zone
from protodns.model.values import group_of
from protodns.providers.cloudflare.wire import Record, is_proxied, stored_type, to_api
from protodns.providers.zonerules import Swap

Batch = dict[str, list[dict[str, Any]]]

# Every release must use the same name and text, or their writers would not exclude each other.
_GUARD_LABEL = "_protodns-guard."
_GUARD_VALUE = '"protodns replaces this record with each write, to detect concurrent writers"'
_GUARD_TTL = 300

# No record has this id. Sending it changes nothing, and shows whether the token may write.
DOOMED: Batch = {"deletes": [{"id": "0" * 32}]}


def guard_name(zone: Zone) -> str:
    return _GUARD_LABEL + zone.name


def is_guard(zone: Zone, record: Record) -> bool:
    return record.name == guard_name(zone) and record.value == _GUARD_VALUE


def guarded(zone: Zone, batch: Batch, guards: Sequence[Record]) -> Batch:
    guard = to_api(RecordSet(guard_name(zone), "TXT", _GUARD_TTL, ()), _GUARD_VALUE)
    return batch | {
        "deletes": [*({"id": record.id} for record in guards), *batch["deletes"]],
        "posts": [guard, *batch["posts"]],
    }


def operations(swaps: Sequence[Swap], records: Sequence[Record], comment: str) -> Batch:
    """The least that turns these records into what the swaps want.

    Cloudflare's servers learn of each operation separately. So a value that stays is not touched,
    and one that is replaced is patched: the name never lacks an answer, and comments and tags stay.
    """
    stored: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        stored.setdefault((record.name, record.type), []).append(record)
    batch: Batch = {"deletes": [], "patches": [], "posts": []}
    notes = {"comment": comment} if comment else {}
    for swap in swaps:
        edited = {record.key for record in swap.replaced + swap.deleted}
        old = (record for record in swap.expected if record.key in edited)
        leaving = [r for record in old for r in stored[record.name, stored_type(record)]]
        added = [new for record in swap.written for new in _reuse(record, leaving, batch)]
        batch["deletes"] += [{"id": record.id} for record in leaving]
        batch["posts"] += [fields | notes | _inherited(fields, leaving) for fields in added]
    return batch


def _reuse(wanted: RecordSet, leaving: list[Record], batch: Batch) -> list[dict[str, Any]]:
    """Move records from `leaving` into the wanted set. Returns those that it still lacks."""
    spare = {r.value: r for r in leaving if (r.name, r.type) == (wanted.name, stored_type(wanted))}
    staying = {value: spare.pop(value) for value in wanted.values if value in spare}
    missing = []
    for value in wanted.values:
        record = staying.get(value) or (spare.popitem()[1] if spare else None)
        if record is None:
            missing.append(to_api(wanted, value))
            continue
        leaving.remove(record)
        has_settings = (record.ttl, bool(record.proxied)) == (wanted.ttl, is_proxied(wanted))
        if value not in staying or not has_settings:
            batch["patches"].append({"id": record.id} | to_api(wanted, value))
    return missing


def _inherited(fields: dict[str, Any], leaving: Sequence[Record]) -> dict[str, Any]:
    """The comment and tags of a record whose type changes, as from A to CNAME."""
    for record in leaving:
        is_replaced = record.name[:-1] == fields["name"]
        if is_replaced and group_of(record.type) == group_of(fields["type"]):
            notes = {"comment": record.comment, "tags": record.tags}
            if any(notes.values()):
                return {key: value for key, value in notes.items() if value}
    return {}
