"""Answers as authoritative servers would (RFC 1034, 4592 and 6672), with no product code."""

from typing import NamedTuple


class Answer(NamedTuple):
    # "data", "referral", "dname", "none", or "outside" for a name in none of the zones.
    kind: str
    # The name whose records gave the answer: the one asked for, a wildcard, or one above it.
    owner: str = ""
    # Type -> values.
    sets: dict = {}  # noqa: RUF012

    def __str__(self):
        shown = (f"{kind} {' '.join(values[:3])}" for kind, values in sorted(self.sets.items()))
        return f"{self.kind} ({self.owner} {', '.join(shown)})" if self.sets else self.kind


def is_within(name, domain):
    return name == domain or name.endswith(f".{domain}")


class Resolver:
    def __init__(self, stores):
        self._stores = sorted(stores, key=lambda store: -len(store.zone.name))

    def store_of(self, name):
        return next((store for store in self._stores if is_within(name, store.zone.name)), None)

    def ask(self, name):
        """One server's answer for all types, with no alias followed."""
        store = self.store_of(name)
        if store is None:
            return Answer("outside")
        sets, apex = store.sets, store.zone.name
        path = [name]
        while path[-1] != apex:
            path.append(path[-1].partition(".")[2])
        for node in reversed(path):
            here = sets.get(node, ())
            if "NS" in here and node != apex:
                return Answer("referral", node, {"NS": here["NS"].values})
            if "DNAME" in here and node != name:
                return Answer("dname", node, {"DNAME": here["DNAME"].values})
        owner = name
        if name not in sets:
            # A name exists if anything stands below it, and then no wildcard answers for it.
            encloser = next(n for n in path if any(is_within(other, n) for other in sets))
            owner = name if encloser == name else f"*.{encloser}"
        if owner not in sets:
            return Answer("none")
        return Answer("data", owner, {kind: found.values for kind, found in sets[owner].items()})

    def loop_through(self, alias):
        """The names on the way from the CNAME at `alias` back to it. Empty if there is no loop."""
        name, way, asked = alias, [], set()
        # A DNAME can make a name longer at each step, so there may be no repeat.
        while name not in asked and len(name) < 255:
            asked.add(name)
            answer = self.ask(name)
            if way and answer.owner == alias:
                return list(dict.fromkeys([*way, name]))
            way += (name, answer.owner)
            if answer.kind == "dname" and name != alias:
                name = name.removesuffix(answer.owner) + answer.sets["DNAME"][0]
            elif "CNAME" in answer.sets:
                name = answer.sets["CNAME"][0]
            else:
                break
        return []
