"""Why a server refuses a key. Its answer to a query for the zone's SOA tells the causes apart."""

import dns.flags
import dns.message
import dns.rcode
from dns.message import Message

from protodns.model.records import Zone
from protodns.providers.errors import Denied
from protodns.providers.rdata import canonical_name, to_name
from protodns.providers.rfc2136.connection import Connection, Unsigned

TRANSFER_RIGHTS = "allow-transfer (BIND), acl (Knot) or TSIG-ALLOW-AXFR (PowerDNS)"
UPDATE_RIGHTS = (
    "update-policy or allow-update (BIND), acl (Knot), "
    "or dnsupdate, ALLOW-DNSUPDATE-FROM and TSIG-ALLOW-DNSUPDATE (PowerDNS)"
)


def soa_query(zone: Zone) -> Message:
    return dns.message.make_query(to_name(zone.name), "SOA", flags=0)


def serves_zone(reply: Message, zone: Zone) -> bool:
    return bool(reply.flags & dns.flags.AA) and any(
        rrset.rdtype.name == "SOA" and canonical_name(rrset.name) == zone.name
        for rrset in reply.answer
    )


def missing_zone(connection: Connection, zone: Zone, answer: str) -> Denied:
    return Denied(
        f"{connection.server} answered {answer} for {zone.name}, but not as a server of that "
        "zone; create the zone or correct 'zones', and check that its view and allow-query "
        f"admit {connection.signer}"
    )


def diagnose(connection: Connection, zone: Zone, refusal: Unsigned, *, writing: bool) -> Denied:
    """It needs a new connection, since PowerDNS closes the one on which it has refused."""
    server, signer = connection.server, connection.signer
    try:
        reply = connection.ask(soa_query(zone))
    except Unsigned as error:
        if error.answer == "BADKEY":
            return Denied(
                f"{server} does not know {signer} (BADKEY); give it a key of that name and "
                f"algorithm, or correct ours. On Knot, an acl of {zone.name} must also admit "
                "the key from this host"
            )
        if error.answer == "NOTAUTH":
            return Denied(
                f"{server} cannot verify {signer} (NOTAUTH): it has another secret or algorithm "
                "for it or no such key, or the clocks are over 5 minutes apart; "
                "copy the server's key to protodns"
            )
        return missing_zone(connection, zone, error.answer)
    if not serves_zone(reply, zone):
        return missing_zone(connection, zone, dns.rcode.to_text(reply.rcode()))
    action, rights = ("an update", UPDATE_RIGHTS) if writing else ("a transfer", TRANSFER_RIGHTS)
    return Denied(
        f"{refusal} to {action} of {zone.name}, though it knows the zone and {signer}; "
        f"allow that in {rights}"
    )
