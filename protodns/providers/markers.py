"""Telling ownership markers from other records, for providers that treat them apart."""

from protodns.model.records import RecordSet


def is_marker(name: str) -> bool:
    return name.startswith(("_protodns.", "_protodns-"))


def is_external_dns_marker(record: RecordSet) -> bool:
    return record.type == "TXT" and all(
        value.startswith('"heritage=external-dns,') for value in record.values
    )
