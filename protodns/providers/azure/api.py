"""Requests to Azure's DNS APIs, the JSON of their record sets, and what their errors mean."""

import json
import re
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, Literal
from urllib.parse import urlsplit

import requests
from azure.core.exceptions import AzureError
from azure.core.pipeline import policies
from azure.core.pipeline.transport import RequestsTransport
from azure.mgmt.dns import DnsManagementClient
from azure.mgmt.privatedns import PrivateDnsManagementClient
from msgspec import Struct
from msgspec.structs import replace

from protodns.model.clock import Clock
from protodns.model.names import read_name
from protodns.model.records import RecordSet, Zone
from protodns.model.text import printable
from protodns.model.values import (
    MAX_STRING,
    quote_string,
    read_values,
    txt_from_strings,
    txt_strings,
)
from protodns.providers.azure import AzureSettings
from protodns.providers.azure.account import Account, Credential
from protodns.providers.errors import (
    Conflict,
    Denied,
    ProviderError,
    Rejected,
    Throttled,
    Unavailable,
    excerpt,
)
from protodns.providers.limiter import Limiter, Quota, all_pages, retrying, shared_limiter
from protodns.providers.setwise import Stored
from protodns.service.http import timed_session

# The metadata key that tells a set that protodns wrote from one that came after its marker.
_STAMP = "protodns"
# Each type's property in a public and in a private zone, and its fields in a zone file's order.
_LAYOUT = {
    "A": ("ARecords", "aRecords", ("ipv4Address",)),
    "AAAA": ("AAAARecords", "aaaaRecords", ("ipv6Address",)),
    "CAA": ("caaRecords", "", ("flags", "tag", "value")),
    "CNAME": ("CNAMERecord", "cnameRecord", ("cname",)),
    "MX": ("MXRecords", "mxRecords", ("preference", "exchange")),
    "NS": ("NSRecords", "", ("nsdname",)),
    "PTR": ("PTRRecords", "ptrRecords", ("ptrdname",)),
    "SRV": ("SRVRecords", "srvRecords", ("priority", "weight", "port", "target")),
    "TXT": ("TXTRecords", "txtRecords", ("value",)),
}
_NUMBERS = frozenset({"flags", "preference", "priority", "weight", "port"})
_HOSTS = frozenset({"cname", "exchange", "nsdname", "ptrdname", "target"})
_LONGEST_RETRY_AFTER = 600
_PENDING = re.compile(r"another operation|operation is (pending|in progress)", re.IGNORECASE)
# For a public and for a private zone. It takes 200 or 60 creations a minute, as many updates and
# deletions, and 2,000 or 200 reads of a set. A full bucket and one minute's refill add up to that.
_WRITES = Quota(rate=150 / 60, burst=50, reserve=10), Quota(rate=36 / 60, burst=24, reserve=6)
_READS = Quota(rate=1500 / 60, burst=500, reserve=100), Quota(rate=130 / 60, burst=70, reserve=30)
Verb = Literal["zones", "list", "get", "create", "update", "delete"]


class Version(Struct, frozen=True):
    etag: str
    # A write replaces a set's metadata, so what others put there is sent back.
    metadata: dict[str, str]


def read_set(zone: Zone, entry: Any) -> Stored:
    try:
        name = zone.name if entry["name"] == "@" else read_name(f"{entry['name']}.{zone.name}")
        kind = entry["type"].rpartition("/")[2].upper()
        properties = {key.lower(): value for key, value in entry["properties"].items()}
        found = properties.get(_LAYOUT[kind][0].lower()) if kind in _LAYOUT else None
        items = [found] if found and isinstance(found, dict) else found or []
        values: tuple[str, ...] = ()
        # A set in which a value lacks a field is left alone, and its zone still works.
        with suppress(LookupError, TypeError, AttributeError):
            values = read_values(kind, [_read_value(kind, item) for item in items])
        is_alias = any(
            (properties.get(key) or {}).get("id")
            for key in ("targetresource", "trafficmanagementprofile")
        )
        metadata = dict(properties.get("metadata") or {})
        is_reservation = _STAMP in metadata and kind in _LAYOUT and not items
        is_others_empty = not (values or is_reservation)
        record = RecordSet(
            name,
            kind,
            int(properties.get("ttl") or 0),
            values,
            routed=is_alias or bool(properties.get("isautoregistered")) or is_others_empty,
            unstamped=_STAMP not in metadata,
        )
        # An auto-registered set may have no ETag. Any other is never written without one.
        etag = "" if record.routed else entry["etag"]
        if not (record.routed or etag.strip("* ")):
            raise ValueError(etag)
        return Stored(record, Version(etag, metadata))
    except (LookupError, TypeError, AttributeError, ValueError):
        raise Unavailable("a record set was not in Azure's format; check endpointUrl") from None


def set_body(record: RecordSet, metadata: dict[str, str], *, private: bool) -> bytes:
    items = [_write_value(record.type, value) for value in record.values]
    metadata = {key: text for key, text in metadata.items() if key != _STAMP}
    properties: dict[str, Any] = {
        "ttl" if private else "TTL": record.ttl,
        "metadata": metadata if record.unstamped else metadata | {_STAMP: "1"},
    }
    if items:
        field = _LAYOUT[record.type][1] if private else _LAYOUT[record.type][0]
        properties[field] = items[0] if record.type == "CNAME" else items
    return json.dumps({"properties": properties}).encode()


def whole_characters(value: str) -> str:
    """A TXT value whose strings each hold whole characters. Raises `UnicodeDecodeError`."""
    strings = txt_strings(value)
    if all(string.decode(errors="ignore").encode() == string for string in strings):
        return value
    rest, strings = b"".join(strings).decode(), []
    while rest:
        head = rest.encode()[:MAX_STRING].decode(errors="ignore")
        strings.append(head.encode())
        rest = rest[len(head) :]
    return txt_from_strings(strings)


def _read_value(kind: str, item: dict[str, Any]) -> str:
    if kind == "TXT":
        return txt_from_strings(text.encode(errors="replace") for text in item["value"] or [""])
    if kind == "CAA":
        return f"{item['flags']} {item['tag']} {quote_string(item['value'].encode())}"
    fields = _LAYOUT[kind][2]
    return " ".join(read_name(item[f]) if f in _HOSTS else str(item[f]) for f in fields)


def _write_value(kind: str, value: str) -> dict[str, Any]:
    if kind == "TXT":
        return {"value": [string.decode() for string in txt_strings(value)]}
    fields = _LAYOUT[kind][2]
    item: dict[str, Any] = dict(zip(fields, value.split(" ", len(fields) - 1), strict=True))
    if kind == "CAA":
        item["value"] = b"".join(txt_strings(item["value"])).decode()
    for field in _NUMBERS.intersection(fields):
        item[field] = int(item[field])
    for field in _HOSTS.intersection(fields):
        item[field] = item[field].removesuffix(".") or "."
    return item


class Request(Struct, frozen=True):
    """A call of the SDK. Quotas and pauses are for each kind of request to each zone."""

    zone_id: str
    verb: Verb
    send: Callable[..., Any]
    urgent: bool
    # The name of the set that it writes.
    written: str = ""


class Session:
    """Requests that are made with one account."""

    def __init__(self, settings: AzureSettings, account: Account) -> None:
        self.group, self._method, self._settings = account.group, account.method, settings
        self._endpoint = settings.endpoint_url.rstrip("/") or f"https://{account.manager}"
        self._http = timed_session(requests.Session())
        transport = RequestsTransport(
            session=self._http,
            session_owner=False,
            connection_timeout=settings.timeout,
            read_timeout=settings.timeout,
        )
        credential = Credential(account, transport)
        # Without the default policies, the SDKs neither retry nor follow redirects.
        chain = [
            policies.UserAgentPolicy("protodns"),
            policies.ContentDecodePolicy(),
            policies.BearerTokenCredentialPolicy(credential, f"https://{account.manager}/.default"),
            policies.CustomHookPolicy(),
        ]
        options: Any = {"base_url": self._endpoint, "transport": transport, "policies": chain}
        self.public: Any = DnsManagementClient(credential, account.subscription, **options)
        self.private: Any = PrivateDnsManagementClient(credential, account.subscription, **options)
        self._subscription = (settings.type, self._endpoint, account.subscription)
        self._limiter = shared_limiter(self._subscription, settings.rate_limit)
        self._zone_limiters: dict[Hashable, Limiter] = {}
        # When each `Retry-After` ends, and Azure's words.
        self._paused: dict[Hashable, tuple[float, str]] = {}

    def close(self) -> None:
        self._http.close()

    def read(self, request: Request) -> Any:
        return retrying(partial(self.attempt, request), (Throttled,), Clock())

    def page(self, listing: Request, link: str = "") -> tuple[list[Any], str]:
        """The entries of one page, and the link to the next if there is one."""

        def fetch(**options: Any) -> None:
            next(listing.send(**options).by_page(link or None))

        page = self.read(replace(listing, send=fetch))
        if not isinstance(page, dict) or not isinstance(page.get("value"), list):
            raise Unavailable("the answer was not Azure's; check endpointUrl and any proxy")
        following = str(page.get("nextLink") or "")
        # The SDKs would send the access token wherever the link leads.
        if following and _origin(following) != _origin(self._endpoint):
            raise Unavailable("the next page is on another host; check endpointUrl and any proxy")
        return page["value"], following

    def entries(self, listing: Request) -> Iterator[Any]:
        return all_pages(partial(self.page, listing), "")

    def attempt(self, request: Request) -> Any:
        """The reply's JSON, or None for a read of a set that does not exist.

        The SDKs' models drop fields, such as some kinds of alias.
        """
        kind = request.zone_id, request.verb
        until, said = self._paused.get(kind, (0.0, ""))
        if time.monotonic() < until:
            raise Throttled(said)
        with self._zone_quota(request), self._limiter.reading(urgent=request.urgent):
            reply, body = self._send(request), None
            with suppress(ValueError, AzureError):
                body = json.loads(reply.text())
            if (request.verb, reply.status_code) == ("delete", 204):
                gone = request.written
                raise Conflict(f"{gone} is gone already; it will be read again", [gone])
            if 200 <= reply.status_code < 300:
                return body
            error = self._explain(request, reply.status_code, body)
            if isinstance(error, Conflict) and request.verb == "get":
                return None
            if isinstance(error, Throttled):
                with suppress(ValueError):
                    pause = min(int(reply.headers.get("Retry-After", "")), _LONGEST_RETRY_AFTER)
                    self._paused[kind] = time.monotonic() + pause, str(error)
            raise error

    def _zone_quota(self, request: Request) -> AbstractContextManager[None]:
        if request.verb in ("zones", "list"):
            return nullcontext()
        quota = (_WRITES if request.written else _READS)[is_private(request.zone_id)]
        owner = (self._subscription, self.group, request.zone_id, request.verb)
        limiter = shared_limiter(owner, self._settings.rate_limit, quota)
        self._zone_limiters[owner] = limiter  # A shared limiter lasts only while it is held.
        limiter.wait_turn(1, urgent=request.urgent)
        return limiter.writing(1)

    def _send(self, request: Request) -> Any:
        """Once there is a reply, it decides, whatever the SDK made of it."""
        replies: list[Any] = []
        try:
            request.send(raw_response_hook=lambda reply: replies.append(reply.http_response))
        except Exception as error:
            if isinstance(error, AzureError | OSError | ValueError) and not replies:
                raise Unavailable(
                    f"no answer came from Azure within {self._settings.timeout:g} s "
                    f"({type(error).__name__}); check the route to it and its certificate"
                ) from None
            if isinstance(error, ProviderError) or not replies:
                raise
        return replies[-1]

    def _explain(self, request: Request, status: int, body: Any) -> ProviderError:
        # Resource Manager wraps its errors, and the DNS service does not.
        error = body.get("error", body) if isinstance(body, dict) else {}
        error = error if isinstance(error, dict) else {}
        code, written = str(error.get("code", "")), request.written
        said = excerpt(f"{code}: {error.get('message', '')}").strip(":. ")
        message = f"Azure answered {status} {said}".strip()
        if status == 429 or (status == 409 and _PENDING.search(said)):
            return Throttled(f"{message}; it is tried again, and lower rateLimit if this goes on")
        if status >= 500 or status == 408:
            return Unavailable(f"{message}; it is tried again")
        # Other codes of a 404 are for the zone, the resource group or the subscription.
        is_stale = status == 412 or (status, code) == (404, "NotFound")
        if is_stale and (written or request.verb == "get"):
            return Conflict(message, [written])
        if code == "ScopeLocked":
            return Denied(f"{message}; remove the lock from the zone or its resource group")
        if written and status in (400, 409, 413):
            fix = "correct the record, or remove what is in its way"
            return Rejected(f"{message}; {fix}", [written])
        group = f"resource group {printable(self.group)}"
        if status in (401, 403):
            narrow = "" if written else ", or set 'visibility' to use one kind of zone only"
            return Denied(
                f"{message}; give the identity ({self._method}) the role that "
                f"'protodns doctor' prints, in {group}{narrow}"
            )
        return Denied(f"{message}; check the subscription, the {group} and its zones")


def is_private(zone_id: str) -> bool:
    return zone_id.startswith("private:")


def _origin(url: str) -> object:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or 443
    except ValueError:
        return None
