"""Asks all of a zone's name servers at once, so that the silent ones cost one timeout in all."""

import threading
import time
from collections.abc import Sequence

from protodns.model.records import Zone
from protodns.providers.base import Provider
from protodns.registry.lookup import TIMEOUT, Answer, NoAnswer, ask_server, authoritative_servers

# What the servers still get if finding them has used up the timeout.
_LEAST_WAIT = 0.3


def ask_servers(
    provider: Provider, zone: Zone, name: str, types: Sequence[str]
) -> dict[tuple[str, str], Answer | NoAnswer]:
    """What each server says for each type. Raises `ProviderError` if the zone cannot be read."""
    deadline = time.monotonic() + TIMEOUT
    servers = {str(server): server for server in authoritative_servers(provider, zone)}
    answers: dict[tuple[str, str], Answer | NoAnswer] = {
        (who, kind): NoAnswer(f"{who} did not answer in time") for who in servers for kind in types
    }

    def ask(who: str, kind: str) -> None:
        try:
            answers[who, kind] = ask_server(servers[who], name, kind)
        except NoAnswer as error:
            answers[who, kind] = error

    deadline = max(deadline, time.monotonic() + _LEAST_WAIT)
    threads = [threading.Thread(target=ask, args=question, daemon=True) for question in answers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())
    return answers.copy()
