"""A strict stand-in for a webhook provider of external-dns.

    with WebhookStandIn(include=["example.com"]) as webhook:
        config = {"cluster": "c1.example.com", "providers": [webhook.config()]}
        ...
        assert webhook.answer("app.example.com.", "A") == ["10.0.0.1"]

Like many real ones it writes one set at a time, and stops with a 500 at the first that it refuses.
It refuses whatever any webhook that we read mishandles, and `imitate` gives it one's habits.
`JsonServer` has the request log and the fault switches.
"""

import itertools
from collections import defaultdict

import dns.name
import dns.rdata
from dns.rdataclass import IN
from dns.rdatatype import RdataType
from dns.rdtypes.ANY.TXT import TXT

from tests.standins.jsonserver import JsonServer

MEDIA_TYPE = "application/external.dns.webhook+json;version=1"
_FIELDS = {
    "dnsName": str,
    "targets": list,
    "recordType": str,
    "setIdentifier": str,
    "recordTTL": int,
    "labels": dict,
    "providerSpecific": list,
}
_CHANGES = ("create", "updateOld", "updateNew", "delete")
_ID_LABEL = "stand-in-id"
_PRIORITY = {"name": "scw/priority", "value": "0"}


def _with_priority(endpoint):
    return endpoint | {"providerSpecific": endpoint.get("providerSpecific") or [_PRIORITY]}


# From the source of each. None of them knows set identifiers.
HABITS = {
    "rfc2136": {
        "lists_quotes": False,
        "lists_properties": False,
        "creates_first": True,
        "drops_clashes": True,
        "on_refusal": "rollback",
        "listed_types": {"A", "AAAA", "CNAME", "TXT", "NS", "PTR"},
    },
    "digitalocean": {
        "lists_ttls": False,
        "lists_properties": False,
        "creates_first": True,
        "on_refusal": "continue",
    },
    "designate": {
        "lists_properties": False,
        "creates_first": True,  # Its order is random.
        "on_refusal": "continue",
        "listed_types": {"A", "CNAME", "TXT"},
    },
    "scaleway": {"adjust": _with_priority, "on_refusal": "rollback"},
    "hetzner": {},
}


class _Refused(Exception):
    pass


class WebhookStandIn(JsonServer):
    content_type = MEDIA_TYPE

    def __init__(self, **domain_filter):
        super().__init__()
        self.domain_filter = domain_filter
        self.endpoints = {}  # by name, type and set identifier
        self.history = None  # if a list: the names and types present after each written set
        self.capitalised = False  # reads only the keys of external-dns before 0.17
        self.refused_names = set()  # writing one fails
        self.ignored_names = set()  # writing one succeeds and does nothing
        self.writes_left = None  # sets that it writes before its service starts to fail
        self.adjust = lambda endpoint: endpoint  # None drops it
        self.before_write = lambda: None
        self.on_refusal = "stop"  # or "continue" with the other sets, or "rollback"
        self.creates_first = False
        self.drops_clashes = False  # as BIND drops a CNAME beside other data, with no error
        self.has_identifiers = True
        self.needs_labels = True  # as Designate's does, which panics without them
        self.lists_quotes = True  # if not, each string of a TXT value is a target
        self.trims_dots = False  # from every target, as external-dns 0.14 does
        self.lists_ttls = True
        self.lists_properties = True
        self.listed_types = None
        self._keys_at = defaultdict(set)  # all that each name has ever had
        self._ids = itertools.count(1)

    def imitate(self, name):
        vars(self).update(HABITS[name], has_identifiers=False)

    def config(self, **overrides):
        return {"type": "webhook", "url": self.url} | overrides

    def put(self, name, record_type, ttl, targets, **fields):
        """Write a set as another tool would."""
        endpoint = {"dnsName": name.rstrip("."), "recordType": record_type, "recordTTL": ttl}
        endpoint |= {"targets": list(targets), **fields}
        with self.lock:
            self.endpoints[_key(endpoint)] = endpoint
            self._keys_at[endpoint["dnsName"]].add(_key(endpoint))

    def answer(self, name, record_type):
        with self.lock:
            keys = [(name[:-1], record_type, "")]
            if not any(key in self.endpoints for key in self._keys_at[name[:-1]]):
                keys = [("*." + name[:-1].partition(".")[2], record_type, "")]
            targets = self.endpoints.get(keys[0], {}).get("targets", [])
            return sorted(_rdata(record_type, target).to_text() for target in targets)

    def failure(self, status):
        return b"try again later"

    def is_write(self, request):
        return (request.method, request.path) == ("POST", "/records")

    def respond(self, request):
        route = request.method, request.path
        header = "Content-Type" if request.method == "POST" else "Accept"
        assert request.headers[header] == MEDIA_TYPE, f"{header} is not the media type"
        if route == ("GET", "/"):
            return 200, self.domain_filter
        if route == ("GET", "/records"):
            return 200, list(filter(None, map(self._listed, self.endpoints.values()))) or b"null"
        if route == ("POST", "/adjustendpoints"):
            return 200, list(filter(None, map(self.adjust, map(self._checked, request.body))))
        if route != ("POST", "/records"):
            return 404, b"404 page not found"
        self.before_write()
        return (204 if self._apply(request.body) else 500), None

    def _listed(self, endpoint):
        if self.listed_types and endpoint["recordType"] not in self.listed_types:
            return None
        listed = dict(endpoint)
        if endpoint["recordType"] == "TXT" and not self.lists_quotes:
            strings = (s for text in endpoint["targets"] for s in _rdata("TXT", text).strings)
            listed["targets"] = [TXT(IN, RdataType.TXT, [s]).to_text()[1:-1] for s in strings]
        for field, shown in (
            ("recordTTL", self.lists_ttls),
            ("providerSpecific", self.lists_properties),
        ):
            if not shown:
                listed.pop(field, None)
        if self.trims_dots:
            listed["targets"] = [target.removesuffix(".") for target in listed["targets"]]
        return listed

    def _apply(self, body):
        capitals = tuple(key[0].upper() + key[1:] for key in _CHANGES)
        assert set(body) <= {*_CHANGES, *capitals}, f"unknown keys in {list(body)}"
        create, update_old, update_new, delete = (
            [self._stored(self._checked(endpoint)) for endpoint in body.get(key) or []]
            for key in (capitals if self.capitalised else _CHANGES)
        )
        assert list(map(_key, update_old)) == list(map(_key, update_new)), "updates do not pair up"
        groups = [
            [(old, None) for old in delete],
            list(zip(update_old, update_new, strict=True)),
            [(None, new) for new in create],
        ]
        before, is_whole = dict(self.endpoints), True
        for old, new in itertools.chain(*(groups[::-1] if self.creates_first else groups)):
            try:
                self._swap(old, new)
            except _Refused:
                is_whole = False
                if self.on_refusal == "rollback":
                    self.endpoints = before
                if self.on_refusal != "continue":
                    break
        return is_whole

    def _stored(self, endpoint):
        return {k: v for k, v in endpoint.items() if self.has_identifiers or k != "setIdentifier"}

    def _swap(self, old, new):
        key = name, record_type, _ = _key(old or new)
        if name + "." in self.ignored_names:
            return
        current = self.endpoints.get(key)
        if name + "." in self.refused_names or self._content(current) != self._content(old):
            raise _Refused
        if self.writes_left is not None:
            if not self.writes_left:
                raise _Refused
            self.writes_left -= 1
        if old:
            own = (current.get("labels") or {}).get(_ID_LABEL)
            assert old["labels"].get(_ID_LABEL) == own, "a listed label did not come back"
        if new is None:
            del self.endpoints[key]
        else:
            has_dot = record_type == "CNAME" and new["targets"][0].endswith(".")
            assert not has_dot, "Designate's drops a CNAME target that has its final dot"
            keys = self._keys_at[name]
            types = {other[1] for other in keys if other in self.endpoints} | {record_type}
            if "CNAME" in types and len(types) > 1:
                if self.drops_clashes:
                    return
                raise _Refused
            keys.add(key)
            self.endpoints[key] = new | {"labels": {_ID_LABEL: str(next(self._ids))}}
        if self.history is not None:
            self.history.append({other[:2] for other in self.endpoints})

    def _checked(self, endpoint):
        assert endpoint.get("labels") or not self.needs_labels, "an endpoint has no labels"
        return _well_formed(endpoint)

    def _content(self, endpoint):
        if not endpoint:
            return None
        values = sorted(_rdata(endpoint["recordType"], text) for text in endpoint["targets"])
        return values, self.lists_ttls and endpoint.get("recordTTL", 0)


def _well_formed(endpoint):
    for key, value in endpoint.items():
        assert isinstance(value, _FIELDS[key]), f"{key} is of the wrong type"
    assert not endpoint["dnsName"].endswith("."), "dnsName has a final dot"
    assert endpoint["targets"], "an endpoint has no targets"
    for extra in endpoint.get("providerSpecific", ()):
        assert {key: type(value) for key, value in extra.items()} == {"name": str, "value": str}
    for target in endpoint["targets"]:
        _rdata(endpoint["recordType"], target)
    return endpoint


def _rdata(record_type, target):
    return dns.rdata.from_text("IN", record_type, target, dns.name.root, relativize=False)


def _key(endpoint):
    return endpoint["dnsName"], endpoint["recordType"], endpoint.get("setIdentifier") or ""
