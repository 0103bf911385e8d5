"""Where a zone transfer ends, however a server spreads its records over messages."""

from types import SimpleNamespace

import pytest
from dns.rcode import Rcode

from protodns.model.records import RecordSet, Zone
from protodns.providers.errors import Unavailable
from protodns.providers.rfc2136.reading import mirror_zone

ZONE = Zone("dns", "example.", "example.", "external")
ONE, TWO, THREE = (RecordSet(ZONE.name, "SOA", 60, (f". . {n} 1 1 1 1",)) for n in (1, 2, 3))
A, B, C = (RecordSet(f"{label}.example.", "A", 60, ("192.0.2.1",)) for label in "abc")
SIGNATURE = RecordSet(A.name, "RRSIG", 60, ("A 13",))


class Server:
    """Answers each request with the next of `transfers`, in messages of `size` records."""

    server, signer, deadline = "server", "key", 0.0

    def __init__(self, size, *transfers):
        self.size, self.transfers = size, list(transfers)

    def transfer(self, request):
        records = self.transfers.pop(0)
        for start in range(0, len(records), self.size):
            yield SimpleNamespace(rcode=Rcode.NOERROR, answer=records[start : start + self.size])
        raise AssertionError("it read past the end")

    def require_signature(self, message):
        pass


@pytest.mark.parametrize("size", [1, 2, 3, 99])
@pytest.mark.parametrize(
    ("transfers", "expected"),
    [
        ([[ONE]], {ONE, A}),
        ([[THREE, ONE, A, SIGNATURE, TWO, B, TWO, THREE, C, THREE]], {THREE, B, C}),
        ([[TWO, B, SIGNATURE, TWO]], {TWO, B}),
        ([[TWO, ONE, B, TWO, TWO], [TWO, C, TWO]], {TWO, C}),
        ([[THREE, TWO, THREE, B, THREE], [THREE, C, THREE]], {THREE, C}),
    ],
    ids=["unchanged", "differences", "whole", "deletes what we lack", "from another serial"],
)
def test_a_reread_ends_with_the_servers_zone(size, transfers, expected):
    server = Server(size, [ONE, A, ONE], *transfers)
    mirror = mirror_zone(server, ZONE, mirror_zone(server, ZONE, None))
    assert (set(mirror.sets.values()), server.transfers) == (expected, [])


@pytest.mark.parametrize("records", [[A, ONE], [ONE, A, TWO], [TWO, ONE, TWO, A, TWO]])
def test_what_is_no_whole_zone_is_not_taken_for_one(records):
    for size in (1, 99):
        with pytest.raises(Unavailable, match="SOA"):
            mirror_zone(Server(size, records), ZONE, None)
