"""What the tests of the CoreDNS provider share."""

import json

from protodns.model.records import Change
from tests.contract.backends import ZONE

PARENT = f"db.{ZONE}"
HERITAGE = '"heritage=external-dns,external-dns/owner=default"'


def stored(backend):
    return {meta.key.decode(): value.decode() for value, meta in backend.store.get_prefix("/")}


def put(backend, key, **entry):
    backend.store.put(key, json.dumps(entry))


def whole_answer(backend, name, record_type="A"):
    response = backend.coredns.query(name, record_type)
    assert response.rcode() == 0
    return sorted(rdata.to_text() for rrset in response.answer for rdata in rrset)


def create(client, *records):
    client.apply(*(client.change(record.name, (), record) for record in records))
    return records


def delete(client, *records):
    client.apply(*(Change(record.name, (record,), ()) for record in records))
