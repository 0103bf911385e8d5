"""What DNS answers for a name, and whether that is what the zones hold."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from protodns.operations.differences import Values
from protodns.operations.explain.facts import Explanation, Place, Reply
from protodns.providers.errors import ProviderError
from protodns.zones.catalog import ZoneCatalog
from protodns.zones.lookup import Answer, NoAnswer, ask_resolver, ask_server, authoritative_servers

_MAX_QUESTIONS_AT_ONCE = 16
_RESOLVER = "this host's resolver"


def ask_around(found: Explanation, zones: ZoneCatalog) -> None:
    """Ask each zone's servers, and the resolver, for every type that the name has or should."""
    stored = {values.type for place in found.zones for values in place.records}
    wanted = {target.type for asker in found.objects for target in asker.targets}
    types = sorted(stored - {"NS"} or wanted - {"NS"} or {"A"})
    with ThreadPoolExecutor(_MAX_QUESTIONS_AT_ONCE) as pool:
        resolve = partial(ask_resolver, found.name)
        last = [pool.submit(_ask, _RESOLVER, resolve, kind, found.zones) for kind in types]
        questions = []
        for place in found.zones:
            try:
                servers = authoritative_servers(zones.provider(place.place), place.place)
            except ProviderError as error:
                found.unchecked.append(f"the servers of {place.place}: {error}")
                continue
            if not servers:
                found.unchecked.append(f"the servers of {place.place}: no NS record resolves")
            questions += [
                pool.submit(_ask, str(server), partial(ask_server, server, found.name), t, [place])
                for server in servers
                for t in types
            ]
        replies = [question.result() for question in questions + last]
    found.answers = [reply for reply in replies if isinstance(reply, Reply)]
    found.unchecked += dict.fromkeys(reply for reply in replies if isinstance(reply, str))


def _ask(who: str, ask: Callable[[str], Answer], kind: str, places: list[Place]) -> Reply | str:
    """The reply, or why there is none. A resolver may show any of the views."""
    try:
        answer = ask(kind)
    except NoAnswer as error:
        return f"what {who} answers: {error}"
    held = (next((v for v in place.records if v.type == kind), None) for place in places)
    current = any(_is_served(values, answer) for values in held)
    return Reply(who, who != _RESOLVER, kind, answer.values, current)


def _is_served(stored: Values | None, answer: Answer) -> bool:
    if stored is None:
        return not answer.values
    if stored.alias:
        return bool(answer.values)
    if stored.type == "SRV":
        return _endpoints(stored.values) == _endpoints(answer.values)
    return stored.values == answer.values


def _endpoints(srv_values: Iterable[str]) -> list[list[str]]:
    # CoreDNS serves other weights than it stores.
    return sorted(value.split()[2:] for value in srv_values)
