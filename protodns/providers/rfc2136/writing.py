"""A batch as an UPDATE message, and what a refusal of it means."""

from collections.abc import Sequence
from contextlib import suppress

import dns.exception
import dns.rdatatype
from dns.rcode import Rcode
from dns.rdataclass import ANY, IN

from protodns.model.records import Zone
from protodns.model.values import IP_TYPES
from protodns.providers.errors import Conflict, Denied, ProviderError, Rejected, Unavailable
from protodns.providers.rfc2136.connection import Connection, Unsigned
from protodns.providers.rfc2136.reading import UPDATE_RIGHTS, missing_zone, serves_zone
from protodns.providers.rfc2136.wire import AUTHORITY, MAX_MESSAGE, Request, probe
from protodns.providers.zonerules import SIGNER_TYPES, Swap, breaks_host_rules, wire_size

_FAILED_PREREQUISITES = (Rcode.NXRRSET, Rcode.YXRRSET, Rcode.NXDOMAIN, Rcode.YXDOMAIN)
_EMPTY_RECORD = 12  # what a record takes beside the text of its name, at most
_BESIDE_CNAME = SIGNER_TYPES | {"CNAME", "KEY", "SIG", "NXT"}
_CNAME_CONFLICTS = tuple(
    kind.name.replace("_", "-")
    for kind in dns.rdatatype.RdataType
    if kind and not dns.rdatatype.is_metatype(kind) and kind.name not in _BESIDE_CNAME
)


def write(connection: Connection, zone: Zone, swaps: Sequence[Swap]) -> None:
    try:
        rcode = connection.ask(_with_changes(_prerequisites(zone, swaps), swaps)).rcode
    except Unsigned as error:
        if error.answer == "BADKEY" and (refused := _outside_acl(connection, zone, swaps)):
            raise refused from None
        raise
    except dns.exception.TooBig:
        raise Rejected(
            f"the change is over the {MAX_MESSAGE:,} bytes of a DNS message; "
            "use fewer or shorter values"
        ) from None
    except (dns.exception.DNSException, ValueError, OSError):
        raise Rejected("a name or value does not fit into a DNS message; correct it") from None
    if rcode != Rcode.NOERROR:
        raise _explain(connection, zone, swaps, rcode)


def size(swap: Swap) -> int:
    """An upper bound of the swap's size. Names compress only in a message's first 16 KiB."""
    without_data = [record.name for record in swap.deleted + swap.replaced]
    without_data += [name for name, _ in _must_be_absent(swap)]
    with_values = swap.expected + swap.written
    total = sum([wire_size(r) + len(r.name) * len(r.values) for r in with_values])
    return total + sum(map(len, without_data)) + _EMPTY_RECORD * len(without_data)


def _prerequisites(zone: Zone, swaps: Sequence[Swap]) -> Request:
    """A probe that succeeds if the zone is as the swaps expect."""
    present = (record for swap in swaps for record in swap.expected)
    return probe(zone, present, (key for swap in swaps for key in _must_be_absent(swap)))


def _must_be_absent(swap: Swap) -> list[tuple[str, str]]:
    """The names and types that would make the server drop a new set and still report success."""
    keys = []
    for record in swap.created:
        leaving = [gone.type for gone in swap.deleted if gone.name == record.name]
        kinds = [record.type, "CNAME"]
        if record.type == "CNAME":
            kinds = ["CNAME", *_CNAME_CONFLICTS] if leaving else ["ANY"]
        keys += [(record.name, kind) for kind in kinds if kind not in leaving]
    return keys


def _with_changes(message: Request, swaps: Sequence[Swap]) -> Request:
    # Deletions come first: a server drops a CNAME that meets other data, and the reverse.
    for swap in swaps:
        for record in swap.deleted + swap.replaced:
            message.add(AUTHORITY, record.name, record.type, ANY)
    for swap in swaps:
        for record in swap.written:
            for value in record.values:
                message.add(AUTHORITY, record.name, record.type, IN, value, record.ttl)
    return message


def _dry_run(zone: Zone, swap: Swap) -> Request:
    """The update with a prerequisite that always fails, so that it is never applied.

    BIND checks names and update-policy first, so it still answers REFUSED if they forbid it.
    """
    return _with_changes(probe(zone, absent=[(zone.name, "ANY")]), [swap])


def _outside_acl(connection: Connection, zone: Zone, swaps: Sequence[Swap]) -> Rejected | None:
    """Knot answers BADKEY also when its ACL forbids one record. An empty update then passes."""
    try:
        connection.ask(probe(zone))
    except ProviderError:
        return None
    refused = []
    with suppress(ProviderError):  # Out of time: the caller searches among the rest.
        for swap in swaps:
            try:
                connection.ask(_dry_run(zone, swap))
            except Unsigned:
                refused.append(swap.name)
    return Rejected(
        f"{connection.server} answered BADKEY to an update of {zone.name}: it does not accept "
        f"{refused[0] if len(refused) == 1 else 'some names'}; grant {connection.signer} the "
        "name, its TXT marker and their types in one acl rule of the zone",
        refused,
    )


def _explain(
    connection: Connection, zone: Zone, swaps: Sequence[Swap], rcode: Rcode
) -> ProviderError:
    said = f"{connection.server} answered {rcode.name} to an update of {zone.name}"
    if rcode in _FAILED_PREREQUISITES:
        probes = [_prerequisites(zone, [swap]) for swap in swaps]
        stale = _blame(connection, swaps, probes, _FAILED_PREREQUISITES)
        return Conflict(
            f"{said}: {stale[0].name if stale else 'a name'} is not as it was read, or clashes "
            "with a CNAME; it will be read again",
            (swap.name for swap in stale),
        )
    if rcode in (Rcode.NOTAUTH, Rcode.NOTIMP):
        return Denied(
            f"{said}: it is not that zone's primary for {connection.signer}; "
            "check 'server' and 'zones', and the view that the key selects"
            + ("" if connection.key else ", or on Knot the zone's acl")
        )
    if rcode not in (Rcode.REFUSED, Rcode.SERVFAIL):
        return Rejected(f"{said}; the server's log names the record that it cannot take")
    # If an empty update passes, the fault lies in the batch and not with the key or the zone.
    takes_updates = connection.ask(probe(zone)).rcode == Rcode.NOERROR
    if rcode == Rcode.SERVFAIL:
        return _server_failure(said, swaps if takes_updates else [])
    if not takes_updates:
        # PowerDNS checks the right before it looks for the zone.
        if not serves_zone(connection.ask(Request(zone.name, "SOA")), zone):
            return missing_zone(connection, zone, rcode.name)
        return Denied(
            f"{said}; allow updates by {connection.signer} in {UPDATE_RIGHTS}, "
            "and check that the server is the primary and the zone not frozen"
        )
    probes = [_dry_run(zone, swap) for swap in swaps]
    refused = _blame(connection, swaps, probes, [Rcode.REFUSED])
    return Rejected(f"{said}: {_refusal(connection, refused)}", (swap.name for swap in refused))


def _refusal(connection: Connection, refused: Sequence[Swap]) -> str:
    has_underscore = [any(map(breaks_host_rules, swap.written)) for swap in refused]
    underscore = "remove the underscore from the host name, or set 'check-names ignore' there"
    policy = f"grant {connection.signer} the name and its TXT marker in the zone's update-policy"
    if any(record.type == "MX" for swap in refused for record in swap.written):
        policy += ", and give an MX target inside the zone an address"
    if any(record.type in IP_TYPES for swap in refused for record in swap.deleted):
        policy += ", and leave each of the zone's own name servers an address"
    fixes = dict.fromkeys(underscore if found else policy for found in has_underscore)
    subject = refused[0].name if len(refused) == 1 else "some names"
    return f"it does not accept {subject}; {'; or '.join(fixes) or 'its log says why'}"


def _server_failure(said: str, swaps: Sequence[Swap]) -> ProviderError:
    """BIND says SERVFAIL both for a set above its limit and for a fault of its own."""
    sizes = [max((len(record.values) for record in swap.written), default=0) for swap in swaps]
    largest = max(sizes, default=0)
    if largest > 1:
        return Rejected(
            f"{said} with a set of {largest} values; raise its max-records-per-type, "
            "or see its log for another cause",
            (swap.name for swap, size in zip(swaps, sizes, strict=True) if size == largest),
        )
    return Unavailable(
        f"{said}; check in its log that the zone is loaded, that it can write the zone's "
        "journal, and that the zone is under max-records"
    )


def _blame(
    connection: Connection, swaps: Sequence[Swap], probes: list[Request], failures: Sequence[Rcode]
) -> list[Swap]:
    """The swaps whose probe, which changes nothing, gets one of these answers."""
    if len(swaps) == 1:
        return list(swaps)
    with suppress(ProviderError):
        replies = connection.ask_all(probes)
        return [s for s, reply in zip(swaps, replies, strict=True) if reply.rcode in failures]
    return []
