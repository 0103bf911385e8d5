"""A strict stand-in for the Cloud DNS API.

    with CloudDnsStandIn() as cloud:
        cloud.add_zone("public", "example.com.")
        cloud.add_zone("private", "example.com.", private=True)
        config = {"cluster": "c1.example.com", "providers": [cloud.config()]}
        ...
        assert cloud.answer("api.c1.example.com.", "A", inside=True) == ["10.0.0.11"]

`JsonServer` has the request log and the fault switches.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache

import dns.exception
import dns.rdata

from tests.standins import clouddns_schema as schema
from tests.standins.jsonserver import JsonServer

_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)+")


class ApiError(Exception):
    def __init__(self, status, reason, message):
        self.status = status
        detail = {"message": message, "domain": "global", "reason": reason}
        self.body = {"error": {"code": status, "message": message, "errors": [detail]}}


@dataclass
class ManagedZone:
    resource: dict
    rrsets: dict = field(default_factory=dict)  # by name and type


class CloudDnsStandIn(JsonServer):
    def __init__(self, project="my-project"):
        super().__init__()
        self.project = project
        self.zones = {}
        self.page_size = 300
        self.zone_quota = 10_000
        self.refused_names = set()  # additions at these names are invalid
        self.authorize = lambda request: True

    def config(self, **overrides):
        entry = {"project": self.project, "endpointUrl": self.url, "rateLimit": "none"}
        return {"type": "google-clouddns"} | entry | overrides

    def add_zone(self, zone, dns_name, *, private=False, **fields):
        servers = ["ns-gcp-private.example.net." if private else "ns-cloud-a1.example.net."]
        self.zones[zone] = ManagedZone(
            {
                "kind": "dns#managedZone",
                "name": zone,
                "id": str(7000 + len(self.zones)),
                "dnsName": dns_name,
                "visibility": "private" if private else "public",
                "nameServers": servers,
                **fields,
            }
        )
        self.put(zone, dns_name, "NS", 21600, servers)
        self.put(zone, dns_name, "SOA", 21600, [f"{servers[0]} admin.example.net. 1 1 1 1 300"])

    def put(self, zone, name, record_type, ttl, rrdatas, **fields):
        """Write a set as another tool would."""
        rrset = {"name": name, "type": record_type, "ttl": ttl, "rrdatas": list(rrdatas)}
        with self.lock:
            self.zones[zone].rrsets[name, record_type] = rrset | fields

    def records(self, zone):
        """The values of every set, by name and type."""
        with self.lock:
            return {key: sorted(r["rrdatas"]) for key, r in self.zones[zone].rrsets.items()}

    def answer(self, name, record_type, *, inside=False):
        """The values that a client gets. Inside the network a private zone hides public ones."""
        with self.lock:
            covering = [
                zone
                for zone in self.zones.values()
                if _within(name, zone.resource["dnsName"])
                and (inside or zone.resource["visibility"] == "public")
            ]
            if not covering:
                return []
            rrsets = max(
                covering,
                key=lambda z: (z.resource["visibility"] == "private", len(z.resource["dnsName"])),
            ).rrsets
            owner = encloser = name
            while (owner, record_type) not in rrsets and not any(
                _within(other, encloser) for other, _ in rrsets
            ):
                encloser = encloser.partition(".")[2]
                owner = "*." + encloser
            rrdatas = rrsets.get((owner, record_type), {}).get("rrdatas", [])
            return sorted(_rdata(record_type, text).to_text() for text in rrdatas)

    def failure(self, status):
        if status == 429:
            return ApiError(429, "rateLimitExceeded", "Rate Limit Exceeded").body
        return ApiError(status, "backendError", "The service is currently unavailable.").body

    def respond(self, request):
        method, parameters = schema.find_method(request.method, request.path)
        schema.check_request(method, request.query, request.body)
        try:
            reply = self._route(method["id"], parameters, request)
        except ApiError as error:
            return error.status, error.body
        schema.check(reply, method["response"], "reply")
        return 200, reply

    def _route(self, method, parameters, request):
        if not self.authorize(request):
            raise ApiError(401, "authError", "Request had invalid authentication credentials.")
        if parameters["project"] != self.project:
            raise ApiError(403, "forbidden", "Forbidden")
        if method == "dns.managedZones.list":
            return self._page("managedZones", [z.resource for z in self.zones.values()], request)
        zone = self._zone(parameters["managedZone"])
        if method == "dns.changes.create":
            return self._change(zone, request.body)
        assert method == "dns.resourceRecordSets.list", f"{method} needs a further permission"
        name = request.query.get("name")
        if name and not name.endswith("."):
            raise _invalid("parameters.name", name)
        keys = sorted(key for key in zone.rrsets if name in (None, key[0]))
        return self._page("rrsets", [zone.rrsets[key] for key in keys], request)

    def _zone(self, wanted):
        for zone in self.zones.values():
            if wanted in (zone.resource["name"], zone.resource["id"]):
                return zone
        raise _missing("parameters.managedZone", wanted)

    def _page(self, key, items, request):
        start = int(request.query.get("pageToken", 0))
        end = start + min(self.page_size, int(request.query.get("maxResults", self.page_size)))
        return {key: items[start:end]} | ({"nextPageToken": str(end)} if end < len(items) else {})

    def _change(self, zone, change):
        additions, deletions = change.get("additions", []), change.get("deletions", [])
        if not additions and not deletions:
            raise ApiError(400, "required", "The 'entity.change' parameter is required.")
        size = sum(len(text) for rrset in additions + deletions for text in rrset["rrdatas"])
        if max(len(additions), len(deletions)) > 1000 or size > 100_000:
            raise _over_quota("the size of a change")
        rrsets = dict(zone.rrsets)
        for index, rrset in enumerate(deletions):
            where = f"entity.change.deletions[{index}]"
            current = rrsets.pop((rrset["name"], rrset["type"]), None)
            if current is None:
                raise _missing(where, _label(rrset))
            if _content(current) != _content(rrset):
                raise ApiError(412, "conditionNotMet", f"Precondition not met for '{where}'")
        for index, rrset in enumerate(additions):
            where = f"entity.change.additions[{index}]"
            self._validate(zone, rrset, where)
            if (rrset["name"], rrset["type"]) in rrsets:
                message = f"The resource '{where}' named '{_label(rrset)}' already exists"
                raise ApiError(409, "alreadyExists", message)
            rrsets[rrset["name"], rrset["type"]] = rrset
        _check_zone(zone.resource["dnsName"], rrsets, additions)
        if len(rrsets) > max(self.zone_quota, len(zone.rrsets)):
            raise _over_quota("resource record sets per managed zone")
        zone.rrsets = rrsets
        return change | {"kind": "dns#change", "id": str(len(self.requests)), "status": "pending"}

    def _validate(self, zone, rrset, where):
        name, record_type, rrdatas = rrset["name"], rrset["type"], rrset["rrdatas"]
        legal = _NAME.fullmatch(name) and len(name) <= 254 and name not in self.refused_names
        if not legal or not _within(name, zone.resource["dnsName"]):
            raise _invalid(f"{where}.name", name)
        if not 0 <= rrset["ttl"] < 2**31:
            raise _invalid(f"{where}.ttl", rrset["ttl"])
        if len(rrdatas) > 100:
            raise _over_quota("resource records per resource record set")
        if not 0 < len(set(rrdatas)) == len(rrdatas) or (record_type == "CNAME" and rrdatas[1:]):
            raise _invalid(f"{where}.rrdata", rrdatas)
        for index, text in enumerate(rrdatas):
            try:
                _rdata(record_type, text).to_wire()  # which refuses a name without its final dot
            except dns.exception.DNSException:
                raise _invalid(f"{where}.rrdata[{index}]", text) from None


def _check_zone(apex, rrsets, additions):
    if (apex, "SOA") not in rrsets or (apex, "NS") not in rrsets:
        raise ApiError(400, "invalidZoneApex", "A zone must hold an SOA and an NS set at its apex.")
    added = {rrset["name"] for rrset in additions}
    aliases = {name for name in added if (name, "CNAME") in rrsets}
    for name, record_type in rrsets:
        if name in aliases and record_type != "CNAME":
            raise ApiError(
                400,
                "cnameResourceRecordSetConflict",
                f"The DNS name '{name}' may have either one CNAME set or sets of other types.",
            )


@lru_cache(4096)
def _rdata(record_type, text):
    return dns.rdata.from_text("IN", record_type, text)


def _content(rrset):
    return rrset["ttl"], sorted(rrset["rrdatas"]), rrset.get("routingPolicy")


def _within(name, domain):
    return name == domain or name.endswith("." + domain)


def _label(rrset):
    return f"{rrset['name']} ({rrset['type']})"


def _invalid(where, value):
    return ApiError(400, "invalid", f"Invalid value for '{where}': '{value}'")


def _missing(where, name):
    return ApiError(404, "notFound", f"The '{where}' resource named '{name}' does not exist.")


def _over_quota(what):
    return ApiError(403, "quotaExceeded", f"The change would exceed quota for {what}.")
