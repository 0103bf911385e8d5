"""What DNS answers: a zone's authoritative servers, and the system's resolver.

Importing this module loads dnspython, so commands that must start fast import it late.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import TypeVar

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

T = TypeVar("T")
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


def ask_each_server(
    provider: Provider, zone: Zone, ask: Callable[[Server], T]
) -> list[Future[T | None]]:
    """Those that the provider names, else those of the zone's NS records, each in the background.

    One that does not resolve gives None, and delays no other. Raises `ProviderError` if the zone
    cannot be read.
    """
    key = None
    if hosts := provider.nameservers(zone):
        key = provider.query_key()
    else:
        apex = provider.read_names(zone, [zone.name])
        hosts = [(host, 53) for r in apex if r.type == "NS" for host in r.values]

    def find_and_ask(host: str, port: int) -> T | None:
        return ask(Server(address, port, key)) if (address := _locate(host)) else None

    return [in_background(find_and_ask, *host) for host in hosts[:MAX_SERVERS]]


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
    answers: dict[tuple[str, str], Answer | NoAnswer] = {}

    def ask(server: Server, kind: str) -> None:
        answers.setdefault((str(server), kind), NoAnswer(f"{server} did not answer in time"))
        try:
            answers[str(server), kind] = ask_server(server, name, kind)
        except NoAnswer as error:
            answers[str(server), kind] = error

    def ask_all_types(server: Server) -> None:
        wait([in_background(ask, server, kind) for kind in types])

    wait(ask_each_server(provider, zone, ask_all_types), TIMEOUT)
    return dict(sorted(answers.copy().items()))


def ask_resolver(name: str, record_type: str) -> Answer:
    """What the resolvers in /etc/resolv.conf answer. They may cache that a name is missing."""
    try:
        resolver = dns.resolver.Resolver()
        resolver.timeout = TIMEOUT / len(resolver.nameservers)
        resolve = partial(
            resolver.resolve, raise_on_no_answer=False, lifetime=TIMEOUT, search=False
        )
        # dnspython alone would pause once more after its lifetime.
        reply = in_background(resolve, name, record_type).result(TIMEOUT)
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


def _locate(host: str) -> str | None:
    if address := parse_ip(host):
        return address
    if host.removesuffix(".") == "localhost":
        return "127.0.0.1"
    with suppress(NoAnswer):
        for record_type in ("A", "AAAA"):
            if addresses := ask_resolver(host, record_type).values:
                return addresses[0]
    return None


def _answer(response: dns.message.Message, record_type: str) -> Answer:
    found = [one for one in response.answer if dns.rdatatype.to_text(one.rdtype) == record_type]
    values = {canonical_rdata(rdata) for rrset in found for rdata in rrset}
    return Answer(tuple(sorted(values)), found[-1].ttl if found else 0)


def _cause(error: Exception) -> str:
    if isinstance(error, dns.exception.Timeout | TimeoutError):
        return "timed out"
    if isinstance(error, dns.resolver.NoNameservers) and error.kwargs["errors"]:
        return str(error.kwargs["errors"][-1][3])
    return getattr(error, "strerror", None) or str(error) or "the connection was closed"
