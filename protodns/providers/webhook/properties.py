"""Telling the properties that objects asked for from those that the webhook or a person set.

Only the first kind is compared with what is desired, and removed with its annotation. A TXT note
beside the marker lists them, as hashes, so that a new process knows them too.
"""

from hashlib import sha256

from msgspec.structs import replace

from protodns.model.desired import PLAIN_PROPERTY
from protodns.model.records import Properties, RecordSet
from protodns.model.txt import txt_from_text, txt_text
from protodns.providers.markers import is_marker
from protodns.providers.webhook.endpoints import Key, Listing
from protodns.providers.zonerules import Swap

_LABEL = "_protodns-properties"
_TTL = 300


def note_name(name: str) -> str:
    return f"{_LABEL}-wildcard{name[1:]}" if name[0] == "*" else f"{_LABEL}.{name}"


def visible_sets(listing: Listing) -> dict[Key, RecordSet]:
    """Without the notes, and with only our properties."""
    return {
        key: replace(record, native=None, properties=_ours(record, listing))
        for key, record in listing.items()
        if not record.name.startswith((f"{_LABEL}.", f"{_LABEL}-wildcard."))
    }


def to_send(record: RecordSet, listing: Listing) -> Properties:
    """The desired properties, and those of the stored set that are not ours."""
    stored = listing.get(record.key)
    kept = dict(stored.properties if stored else ())
    for key, _ in _ours(stored, listing) if stored else ():
        del kept[_sent_name(key)]
    kept |= {_sent_name(key): value for key, value in record.properties}
    return tuple(sorted(kept.items()))


def with_note(swap: Swap, listing: Listing) -> Swap:
    """The swap, with the edit of its name's note if that needs one."""
    old = listing.get((note_name(swap.name), "TXT", ""))
    edited = {_hash(record.type, record.set_identifier) for record in swap.written + swap.deleted}
    entries = {entry for entry in _entries(old) if entry.partition(".")[0] not in edited}
    if _has_marker(swap.deleted) and not _has_marker(swap.written):
        entries = set()
    entries |= {_entry(r, _sent_name(key)) for r in swap.written for key, _ in r.properties}
    if entries == _entries(old):
        return swap
    if old and not entries:
        return replace(swap, deleted=(*swap.deleted, old))
    new = RecordSet(note_name(swap.name), "TXT", _TTL, (txt_from_text(",".join(sorted(entries))),))
    if old:
        return replace(swap, replaced=(*swap.replaced, new))
    return replace(swap, created=(*swap.created, new))


def _ours(record: RecordSet, listing: Listing) -> Properties:
    if not record.properties:
        return ()
    entries = _entries(listing.get((note_name(record.name), "TXT", "")))
    ours = (pair for pair in record.properties if entries and _entry(record, pair[0]) in entries)
    return tuple(sorted((key if "/" in key else PLAIN_PROPERTY + key, text) for key, text in ours))


def _sent_name(key: str) -> str:
    return key.removeprefix(PLAIN_PROPERTY)


def _entries(note: RecordSet | None) -> set[str]:
    return (
        {entry for value in note.values for entry in txt_text(value).split(",")} if note else set()
    )


def _entry(record: RecordSet, name: str) -> str:
    return f"{_hash(record.type, record.set_identifier)}.{_hash(name)}"


def _hash(*parts: str) -> str:
    return sha256(" ".join(parts).encode(errors="replace")).hexdigest()[:6]


def _has_marker(records: tuple[RecordSet, ...]) -> bool:
    return any(is_marker(record.name) for record in records)
