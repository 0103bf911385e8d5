"""What DNS answers for a name, and whether that is what the zones hold."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from protodns.model.desired import PROXIED
from protodns.model.routing import policy_of
from protodns.operations.differences import Values
from protodns.operations.explain.facts import Explanation, Reply, ZoneEntry
from protodns.providers.errors import ProviderError
from protodns.zones.catalog import ZoneCatalog
from protodns.zones.lookup import Answer, NoAnswer, ask_resolver, ask_server, authoritative_servers

_MAX_QUESTIONS_AT_ONCE = 16
_RESOLVER = "this host's resolver"


def query_dns(facts: Explanation, zones: ZoneCatalog) -> None:
    """Ask each zone's servers, and the resolver, for every type that the name has or should."""
    stored = {values.type for entry in facts.zones for values in entry.records}
    wanted = {target.type for obj in facts.objects for target in obj.targets}
    types = sorted(stored - {"NS"} or wanted - {"NS"} or {"A"})
    with ThreadPoolExecutor(_MAX_QUESTIONS_AT_ONCE) as pool:
        resolve = partial(ask_resolver, facts.name)
        of_resolver = [pool.submit(_ask, _RESOLVER, resolve, kind, facts.zones) for kind in types]
        questions = []
        for entry in facts.zones:
            try:
                servers = authoritative_servers(zones.provider(entry.place), entry.place)
            except ProviderError as error:
                facts.unchecked.append(f"the servers of {entry.place}: {error}")
                continue
            if not servers:
                facts.unchecked.append(f"the servers of {entry.place}: no NS record resolves")
            questions += [
                pool.submit(_ask, str(server), partial(ask_server, server, facts.name), t, [entry])
                for server in servers
                for t in types
            ]
        replies = [question.result() for question in questions + of_resolver]
    facts.answers = [reply for reply in replies if isinstance(reply, Reply)]
    facts.unchecked += dict.fromkeys(reply for reply in replies if isinstance(reply, str))


def _ask(
    who: str, ask: Callable[[str], Answer], kind: str, entries: list[ZoneEntry]
) -> Reply | str:
    """The reply, or why there is none. It is current if it matches any of these zones."""
    try:
        answer = ask(kind)
    except NoAnswer as error:
        return f"what {who} answers: {error}"
    stored = ([v for v in entry.records if v.type == kind] for entry in entries)
    current = any(_is_among(sets, answer) for sets in stored)
    return Reply(who, who != _RESOLVER, kind, answer.values, current)


def _is_among(sets: list[Values], answer: Answer) -> bool:
    """A routing policy answers with any one of its sets, or if multivalue with several."""
    if not sets:
        return not answer.values
    if policy_of(sets[0].properties) == "multivalue":
        return bool(answer.values) and {v for s in sets for v in s.values} >= set(answer.values)
    return any(_is_served(stored, answer) for stored in sets)


def _is_served(stored: Values, answer: Answer) -> bool:
    if (PROXIED, "true") in stored.properties:
        # The answer is the proxy's addresses, and never the CNAME.
        return stored.type == "CNAME" or bool(answer.values)
    if stored.alias:
        return bool(answer.values)
    if stored.type == "SRV":
        # By port and target: CoreDNS serves other weights than it stores.
        served = sorted(value.split()[2:] for value in answer.values)
        return served == sorted(value.split()[2:] for value in stored.values)
    return stored.values == answer.values
