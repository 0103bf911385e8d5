"""A command's questions to DNS. Servers that are silent cost it one timeout in all."""

from collections.abc import Sequence
from concurrent.futures import wait
from itertools import product

from protodns.model.records import Zone
from protodns.providers.base import Provider
from protodns.registry import lookup
from protodns.registry.lookup import MAX_SERVERS, TIMEOUT, Answer, NoAnswer, Server, ask_server
from protodns.service.lifecycle import in_background


def ask_resolver(name: str, record_type: str) -> Answer:
    """dnspython alone would pause once more after the timeout."""
    try:
        return in_background(lookup.ask_resolver, name, record_type).result(TIMEOUT)
    except TimeoutError:
        cause = f"the system's resolver gave no answer for {name} (timed out)"
        raise NoAnswer(f"{cause}; check /etc/resolv.conf") from None


def ask_servers(
    provider: Provider, zone: Zone, name: str, types: Sequence[str]
) -> dict[tuple[str, str], Answer | NoAnswer]:
    """What each server says for each type. Raises `ProviderError` if the zone cannot be read."""
    hosts = provider.nameservers(zone)
    key = provider.query_key() if hosts else None
    if not hosts:
        apex = provider.read_names(zone, [zone.name])
        hosts = [(host, 53) for record in apex if record.type == "NS" for host in record.values]
    answers: dict[tuple[str, str], Answer | NoAnswer] = {}

    def ask(host: tuple[str, int], kind: str) -> None:
        # Each is asked once it is found, so one that does not resolve delays no other.
        if place := lookup._locate(*host):
            who = str(server := Server(*place, key))
            answers.setdefault((who, kind), NoAnswer(f"{who} did not answer in time"))
            try:
                answers[who, kind] = ask_server(server, name, kind)
            except NoAnswer as error:
                answers[who, kind] = error

    wait([in_background(ask, *asked) for asked in product(hosts[:MAX_SERVERS], types)], TIMEOUT)
    return dict(sorted(answers.copy().items()))
