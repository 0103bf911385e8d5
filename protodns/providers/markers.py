"""Telling ownership markers from other records, for providers that treat them apart."""

from protodns.model.records import RecordSet, Zone


def is_marker(name: str) -> bool:
    return name.startswith(("_protodns.", "_protodns-"))


def is_external_dns_marker(record: RecordSet) -> bool:
    return record.type == "TXT" and all(
        value.startswith('"heritage=external-dns,') for value in record.values
    )


def is_any_marker(record: RecordSet) -> bool:
    return is_marker(record.name) or is_external_dns_marker(record)


def journal_name(zone: Zone) -> str:
    """Where `providers.journal` commits the zone's transactions."""
    return f"_protodns-journal.{zone.name}"


def is_reservation(record: RecordSet) -> bool:
    """An empty set that only gives a version to a set about to be written. It counts as absent."""
    return not (record.values or record.routed)
