"""A strict stand-in for a webhook provider of external-dns.

    with WebhookStandIn(include=["example.com"]) as webhook:
        config = {"cluster": "c1.example.com", "providers": [webhook.config()]}
        ...
        assert webhook.answer("app.example.com.", "A") == ["10.0.0.1"]

Like many real ones it writes one set at a time, and stops with a 500 at the first that it refuses.
`JsonServer` has the request log and the fault switches.
"""

import dns.name
import dns.rdata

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


class _Refused(Exception):
    pass


class WebhookStandIn(JsonServer):
    content_type = MEDIA_TYPE

    def __init__(self, **domain_filter):
        super().__init__()
        self.domain_filter = domain_filter
        self.endpoints = {}  # by name, type and set identifier
        self.history = []  # the names and types present after each set that was written
        self.capitalised = False  # reads only the keys of external-dns before 0.17
        self.refused_names = set()  # writing one fails
        self.ignored_names = set()  # writing one succeeds and does nothing
        self.adjust = lambda endpoint: endpoint  # None drops it
        self.before_write = lambda: None

    def config(self, **overrides):
        return {"type": "webhook", "url": self.url} | overrides

    def put(self, name, record_type, ttl, targets, **fields):
        """Write a set as another tool would."""
        endpoint = {"dnsName": name.rstrip("."), "recordType": record_type, "recordTTL": ttl}
        endpoint |= {"targets": list(targets), **fields}
        with self.lock:
            self.endpoints[_key(endpoint)] = endpoint

    def answer(self, name, record_type):
        with self.lock:
            keys = [(name[:-1], record_type, "")]
            if not any(key[0] == name[:-1] for key in self.endpoints):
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
            return 200, list(self.endpoints.values()) or b"null"
        if route == ("POST", "/adjustendpoints"):
            return 200, list(filter(None, map(self.adjust, map(_checked, request.body))))
        if route != ("POST", "/records"):
            return 404, b"404 page not found"
        self.before_write()
        try:
            self._apply(request.body)
        except _Refused:
            return 500, None
        return 204, None

    def _apply(self, body):
        capitals = tuple(key[0].upper() + key[1:] for key in _CHANGES)
        assert set(body) <= {*_CHANGES, *capitals}, f"unknown keys in {list(body)}"
        create, update_old, update_new, delete = (
            [_checked(endpoint) for endpoint in body.get(key) or []]
            for key in (capitals if self.capitalised else _CHANGES)
        )
        assert list(map(_key, update_old)) == list(map(_key, update_new)), "updates do not pair up"
        for old in delete:
            self._swap(old, None)
        for old, new in zip(update_old, update_new, strict=True):
            self._swap(old, new)
        for new in create:
            self._swap(None, new)

    def _swap(self, old, new):
        key = name, record_type, _ = _key(old or new)
        if name + "." in self.ignored_names:
            return
        current = self.endpoints.get(key)
        if name + "." in self.refused_names or _content(current) != _content(old):
            raise _Refused
        if new is None:
            del self.endpoints[key]
        else:
            types = {other[1] for other in self.endpoints if other[0] == name} | {record_type}
            if "CNAME" in types and len(types) > 1:
                raise _Refused
            self.endpoints[key] = new
        self.history.append({other[:2] for other in self.endpoints})


def _checked(endpoint):
    for key, value in endpoint.items():
        assert isinstance(value, _FIELDS[key]), f"{key} is of the wrong type"
    assert not endpoint["dnsName"].endswith("."), "dnsName has a final dot"
    assert endpoint["targets"], "an endpoint has no targets"
    for target in endpoint["targets"]:
        _rdata(endpoint["recordType"], target)
    return endpoint


def _rdata(record_type, target):
    return dns.rdata.from_text("IN", record_type, target, dns.name.root, relativize=False)


def _key(endpoint):
    return endpoint["dnsName"], endpoint["recordType"], endpoint.get("setIdentifier", "")


def _content(endpoint):
    return endpoint and (sorted(endpoint["targets"]), endpoint.get("recordTTL", 0))
