"""What DNS answers: a zone's authoritative servers, and the system's resolver.

Importing this module loads dnspython, so commands that must start fast import it late.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import product

import dns.exception
import dns.flags
import dns.message
import dns.query
import dns.rcode
import dns.rdatatype
import dns.resolver
import dns.tsig
from msgspec import Struct

from protodns.model.errors import ProtodnsError
from protodns.model.records import Zone
from protodns.model.values import bracketed, parse_ip
from protodns.providers.base import Provider
from protodns.providers.rdata import canonical_rdata
from protodns.service.lifecycle import in_background

TIMEOUT = 2.0  # for one question, to a server or to all resolvers together
MAX_SERVERS = 8


class NoAnswer(ProtodnsError):
    """A server did not say whether the records exist."""


class Server(Struct, frozen=True):
    address: str
    port: int = 53
    # Signs the questions, since a server may choose the view by it.
    key: dns.tsig.Key | None = None

    def __repr__(self) -> str:
        """Without the key."""
        host = bracketed(self.address)
        return self.address if self.port == 53 else f"{host}:{self.port}"


class Answer(Struct, frozen=True):
    # Sorted, in zone-file spelling, at the end of any CNAME chain. Empty if there are none.
    values: tuple[str, ...] = ()
    ttl: int = 0


def authoritative_servers(provider: Provider, zone: Zone) -> list[Server]:
    """The servers that the provider names, else those of the zone's NS records.

    Those that do not resolve are left out. Raises `ProviderError` if the zone cannot be read.
    """
    hosts, key = _name_servers(provider, zone)
    with ThreadPoolExecutor(MAX_SERVERS) as pool:
        found = pool.map(lambda entry: _locate(*entry), hosts)
        return [Server(*place, key) for place in dict.fromkeys(found) if place]


def servers_of_view(provider: Provider, zone: Zone) -> list[Server]:
    """Those that surely serve this view. A private zone's NS records may name any servers."""
    known = zone.view == "external" or provider.nameservers(zone)
    return authoritative_servers(provider, zone) if known else []


def ask_server(server: Server, name: str, record_type: str) -> Answer:
    """What an authoritative server holds. No cache sees the question."""
    query = dns.message.make_query(name, record_type, use_edns=0, payload=1232, flags=0)
    if server.key:
        query.use_tsig(server.key)
    try:
        response, _ = dns.query.udp_with_fallback(query, server.address, TIMEOUT, server.port)
    except dns.exception.Timeout:
        raise NoAnswer(f"{server} did not answer in time") from None
    except (OSError, EOFError, dns.exception.DNSException) as error:
        raise NoAnswer(f"cannot ask {server}: {_cause(error)}") from None
    if response.rcode() not in (dns.rcode.NOERROR, dns.rcode.NXDOMAIN):
        raise NoAnswer(f"{server} answered {dns.rcode.to_text(response.rcode())} for {name}")
    if not response.flags & dns.flags.AA:
        raise NoAnswer(f"{server} is not authoritative for {name}")
    return _answer(response, record_type)


def ask_servers(
    provider: Provider, zone: Zone, name: str, types: Sequence[str]
) -> dict[tuple[str, str], Answer | NoAnswer]:
    """What each server says for each type. Those that are silent cost one timeout in all."""
    hosts, key = _name_servers(provider, zone)
    answers: dict[tuple[str, str], Answer | NoAnswer] = {}

    def ask(host: tuple[str, int], kind: str) -> None:
        # Each is asked once it is found, so one that does not resolve delays no other.
        if place := _locate(*host):
            who = str(server := Server(*place, key))
            answers.setdefault((who, kind), NoAnswer(f"{who} did not answer in time"))
            try:
                answers[who, kind] = ask_server(server, name, kind)
            except NoAnswer as error:
                answers[who, kind] = error

    wait([in_background(ask, *asked) for asked in product(hosts, types)], TIMEOUT)
    return dict(sorted(answers.copy().items()))


def ask_resolver(name: str, record_type: str) -> Answer:
    """What the resolvers in /etc/resolv.conf answer. They may cache that a name is missing."""
    try:
        resolver = dns.resolver.Resolver()
        resolver.timeout = TIMEOUT / len(resolver.nameservers)
        reply = resolver.resolve(
            name, record_type, raise_on_no_answer=False, lifetime=TIMEOUT, search=False
        )
    except dns.resolver.NXDOMAIN:
        return Answer()
    except (dns.resolver.NoResolverConfiguration, ValueError):
        raise NoAnswer("/etc/resolv.conf names no usable resolver; add one") from None
    except (OSError, dns.exception.DNSException) as error:
        raise NoAnswer(
            f"the system's resolver gave no answer for {name} ({_cause(error)}); "
            "check /etc/resolv.conf"
        ) from None
    return _answer(reply.response, record_type)


def ask_resolver_briefly(name: str, record_type: str) -> Answer:
    """For commands: dnspython alone would pause once more after the timeout."""
    try:
        return in_background(ask_resolver, name, record_type).result(TIMEOUT)
    except TimeoutError:
        cause = f"the system's resolver gave no answer for {name} (timed out)"
        raise NoAnswer(f"{cause}; check /etc/resolv.conf") from None


def _name_servers(
    provider: Provider, zone: Zone
) -> tuple[list[tuple[str, int]], dns.tsig.Key | None]:
    if hosts := provider.nameservers(zone):
        return hosts[:MAX_SERVERS], provider.query_key()
    apex = provider.read_names(zone, [zone.name])
    return [(host, 53) for r in apex if r.type == "NS" for host in r.values][:MAX_SERVERS], None


def _locate(host: str, port: int) -> tuple[str, int] | None:
    if address := parse_ip(host):
        return address, port
    if host.removesuffix(".") == "localhost":
        return "127.0.0.1", port
    with suppress(NoAnswer):
        for record_type in ("A", "AAAA"):
            if addresses := ask_resolver(host, record_type).values:
                return addresses[0], port
    return None


def _answer(response: dns.message.Message, record_type: str) -> Answer:
    found = [one for one in response.answer if dns.rdatatype.to_text(one.rdtype) == record_type]
    values = {canonical_rdata(rdata) for rrset in found for rdata in rrset}
    return Answer(tuple(sorted(values)), found[-1].ttl if found else 0)


def _cause(error: Exception) -> str:
    if isinstance(error, dns.exception.Timeout):
        return "timed out"
    if isinstance(error, dns.resolver.NoNameservers) and error.kwargs["errors"]:
        return str(error.kwargs["errors"][-1][3])
    return getattr(error, "strerror", None) or str(error) or "the connection was closed"
