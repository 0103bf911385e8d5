"""Asks all of a zone's name servers at once, so that the silent ones cost one timeout in all."""

import threading
import time
from collections.abc import Sequence
from itertools import product

from protodns.model.records import Zone
from protodns.providers.base import Provider
from protodns.registry import lookup
from protodns.registry.lookup import MAX_SERVERS, TIMEOUT, Answer, NoAnswer, Server, ask_server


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

    deadline, questions = time.monotonic() + TIMEOUT, product(hosts[:MAX_SERVERS], types)
    threads = [threading.Thread(target=ask, args=question, daemon=True) for question in questions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())
    return dict(sorted(answers.copy().items()))
