"""Requests to Azure's DNS APIs, the JSON of their record sets, and what their errors mean."""

import io
import json
import re
import time
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import requests
from azure.core.exceptions import AzureError
from azure.core.pipeline import policies
from azure.core.pipeline.transport import RequestsTransport
from azure.mgmt.dns import DnsManagementClient
from azure.mgmt.privatedns import PrivateDnsManagementClient
from msgspec import Struct

from protodns.model.records import RecordSet, Zone
from protodns.model.text import printable
from protodns.model.values import MAX_STRING, quote_string, txt_from_strings, txt_strings
from protodns.providers.azure import AzureSettings
from protodns.providers.azure.account import Account, Credential
from protodns.providers.canonical import read_name, read_values
from protodns.providers.errors import (
    Conflict,
    Denied,
    ProviderError,
    Rejected,
    Throttled,
    Unavailable,
)
from protodns.providers.limiter import Limiter, Quota, shared_limiter
from protodns.providers.setwise import Key, Stored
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
PAGE_SIZE = 1000
_MAX_MESSAGE = 400
_LONGEST_RETRY_AFTER = 600
_PENDING = re.compile(r"another operation|operation is (pending|in progress)", re.IGNORECASE)
# A zone takes 200 creations, 200 updates and 200 deletions a minute, or 60 of each if private.
# A full bucket and one minute's refill add up to that.
_PUBLIC_WRITES = Quota(rate=150 / 60, burst=50, reserve=10)
_PRIVATE_WRITES = Quota(rate=36 / 60, burst=24, reserve=6)
# It takes 2,000 reads of a set a minute, or 200 if private.
_PUBLIC_READS = Quota(rate=1500 / 60, burst=500, reserve=100)
_PRIVATE_READS = Quota(rate=130 / 60, burst=70, reserve=30)
_NOT_AZURE = "the answer was not Azure's; check endpointUrl and any proxy"
# The entries of one page, and the link to the next if there is one.
Page = tuple[list[Any], str]


class Version(Struct, frozen=True):
    etag: str
    # A write replaces a set's metadata, so what others put there is sent back.
    metadata: dict[str, str]


def is_private(zone: Zone) -> bool:
    return zone.id.startswith("private:")


def relative_name(zone: Zone, name: str) -> str:
    return "@" if name == zone.name else name.removesuffix(f".{zone.name}")


def read_set(zone: Zone, entry: Any) -> Stored:
    try:
        name = zone.name if entry["name"] == "@" else read_name(f"{entry['name']}.{zone.name}")
        kind = entry["type"].rpartition("/")[2].upper()
        properties = {key.lower(): value for key, value in entry["properties"].items()}
        found = properties.get(_LAYOUT[kind][0].lower()) if kind in _LAYOUT else None
        items = [found] if found and isinstance(found, dict) else found or []
        values = _read_values(kind, items)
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


def set_body(zone: Zone, record: RecordSet, metadata: dict[str, str]) -> dict[str, Any]:
    public, private, _ = _LAYOUT[record.type]
    items = [_write_value(record.type, value) for value in record.values]
    metadata = {key: text for key, text in metadata.items() if key != _STAMP}
    properties: dict[str, Any] = {
        "ttl" if is_private(zone) else "TTL": record.ttl,
        "metadata": metadata if record.unstamped else metadata | {_STAMP: "1"},
    }
    if items:
        field = private if is_private(zone) else public
        properties[field] = items[0] if record.type == "CNAME" else items
    return {"properties": properties}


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


def _read_values(kind: str, items: list[Any]) -> tuple[str, ...]:
    """None at all if one lacks a field. The set is then left alone, and its zone still works."""
    try:
        return read_values(kind, [_read_value(kind, item) for item in items])
    except (LookupError, TypeError, AttributeError):
        return ()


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


class Session:
    """Requests that are made with one account. Each is one attempt."""

    def __init__(self, settings: AzureSettings, account: Account) -> None:
        self.account = account
        self._settings = settings
        self._http = timed_session(requests.Session())
        transport = RequestsTransport(
            session=self._http,
            session_owner=False,
            connection_timeout=settings.timeout,
            read_timeout=settings.timeout,
        )
        credential = Credential(account, transport)
        # Without the default policies, the SDKs neither retry nor follow redirects.
        tokens: Any = policies.BearerTokenCredentialPolicy(credential, account.scope)
        self._public: Any
        self._private: Any
        self._public, self._private = (
            client(
                credential,
                account.subscription,
                base_url=account.endpoint,
                transport=transport,
                policies=[
                    policies.UserAgentPolicy("protodns"),
                    policies.ContentDecodePolicy(),
                    tokens,
                    policies.CustomHookPolicy(),
                ],
            )
            for client in (DnsManagementClient, PrivateDnsManagementClient)
        )
        self._subscription = (settings.type, account.endpoint, account.subscription)
        self._limiter = shared_limiter(self._subscription, settings.rate_limit)
        self._zone_limiters: dict[Hashable, Limiter] = {}
        # For each kind of request to each zone: when its `Retry-After` ends, and Azure's words.
        self._paused: dict[Hashable, tuple[float, str]] = {}

    def zones_page(self, private: bool, link: str) -> Page:
        operations = self._private.private_zones if private else self._public.zones
        pager = partial(operations.list_by_resource_group, self.account.group)
        return self._page("zones", pager, link, urgent=True)

    def sets_page(self, zone: Zone, suffix: str, link: str, *, urgent: bool) -> Page:
        """With a `suffix`, only the sets below that relative name."""
        where = self.account.group, zone.name.removesuffix(".")
        if is_private(zone):
            pager = partial(self._private.record_sets.list, recordsetnamesuffix=suffix or None)
        else:
            listing = self._public.record_sets.list_all_by_dns_zone
            pager = partial(listing, record_set_name_suffix=suffix or None)
        return self._page((zone, "list"), partial(pager, *where, top=PAGE_SIZE), link, urgent)

    def is_full(self, zone: Zone) -> bool:
        operations = self._private.private_zones if is_private(zone) else self._public.zones
        get = partial(operations.get, self.account.group, zone.name.removesuffix("."))
        with suppress(ProviderError, LookupError, TypeError):
            counts = self._request("zones", get, urgent=True)[1]["properties"]
            return bool(counts["numberOfRecordSets"] >= counts["maxNumberOfRecordSets"])
        return False

    def get(self, zone: Zone, key: Key, *, urgent: bool) -> Any:
        """None if there is no such set."""
        quota = _PRIVATE_READS if is_private(zone) else _PUBLIC_READS
        with self._paced(zone, "get", quota, urgent), suppress(Conflict):
            return self._request((zone, "get"), self._on_set(zone, key, "get"), urgent)[1]
        return None

    def put(self, zone: Zone, key: Key, body: object, etag: str, *, urgent: bool) -> Any:
        """With no `etag`, the set must not exist."""
        # The SDKs spell conditions differently, but both take headers.
        headers = {"If-Match": etag} if etag else {"If-None-Match": "*"}
        data = io.BytesIO(json.dumps(body).encode())
        call = partial(self._on_set(zone, key, "create_or_update"), data, headers=headers)
        return self._write(zone, "update" if etag else "create", call, key[0], urgent)[1]

    def delete(self, zone: Zone, key: Key, etag: str, *, urgent: bool) -> None:
        call = partial(self._on_set(zone, key, "delete"), headers={"If-Match": etag})
        if self._write(zone, "delete", call, key[0], urgent)[0] == 204:
            raise Conflict(f"{key[0]} {key[1]} is gone already; it will be read again", [key[0]])

    def close(self) -> None:
        self._http.close()

    def _on_set(self, zone: Zone, key: Key, method: str) -> Callable[..., Any]:
        name, kind = relative_name(zone, key[0]), key[1]
        where = self.account.group, zone.name.removesuffix(".")
        if is_private(zone):
            return partial(getattr(self._private.record_sets, method), *where, kind, name)
        return partial(getattr(self._public.record_sets, method), *where, name, kind)

    def _write(
        self, zone: Zone, verb: str, call: Callable[..., Any], name: str, urgent: bool
    ) -> tuple[int, Any]:
        quota = _PRIVATE_WRITES if is_private(zone) else _PUBLIC_WRITES
        with self._paced(zone, verb, quota, urgent):
            return self._request((zone, verb), call, urgent, written=name)

    def _paced(
        self, zone: Zone, verb: str, quota: Quota, urgent: bool
    ) -> AbstractContextManager[None]:
        """Each zone has a quota for each kind of request on a set."""
        owner = (self._subscription, self.account.group, zone.id, verb)
        limiter = shared_limiter(owner, self._settings.rate_limit, quota)
        self._zone_limiters[owner] = limiter  # A shared limiter lasts only while it is held.
        limiter.wait_turn(1, urgent=urgent)
        return limiter.writing(1)

    def _page(self, kind: Hashable, pager: Callable[..., Any], link: str, urgent: bool) -> Page:
        def fetch(**options: Any) -> None:
            next(pager(**options).by_page(link or None))

        page = self._request(kind, fetch, urgent)[1]
        if not isinstance(page, dict) or not isinstance(page.get("value"), list):
            raise Unavailable(_NOT_AZURE)
        following = str(page.get("nextLink") or "")
        # The SDKs would send the access token wherever the link leads.
        if following and _origin(following) != _origin(self.account.endpoint):
            raise Unavailable("the next page is on another host; check endpointUrl and any proxy")
        return page["value"], following

    def _request(
        self, kind: Hashable, call: Callable[..., Any], urgent: bool, written: str = ""
    ) -> tuple[int, Any]:
        """The status and the JSON. The SDKs' models drop fields, such as some kinds of alias."""
        until, said = self._paused.get(kind, (0.0, ""))
        if time.monotonic() < until:
            raise Throttled(said)
        replies: list[Any] = []
        with self._limiter.reading(urgent=urgent):
            try:
                call(raw_response_hook=lambda reply: replies.append(reply.http_response))
            except ProviderError:
                raise
            except Exception as error:
                # Once there is a reply, it decides, whatever the SDK made of it.
                if not replies:
                    if not isinstance(error, AzureError | OSError | ValueError):
                        raise
                    raise Unavailable(
                        f"no answer came from Azure within {self._settings.timeout:g} s "
                        f"({type(error).__name__}); check the route to it and its certificate"
                    ) from None
            reply, body = replies[-1], None
            with suppress(ValueError, AzureError):
                body = json.loads(reply.text())
            if not 200 <= reply.status_code < 300:
                raise self._explain(kind, reply, body, written)
            return reply.status_code, body

    def _explain(self, kind: Hashable, reply: Any, body: Any, written: str) -> ProviderError:
        # Resource Manager wraps its errors, and the DNS service does not.
        error = body.get("error", body) if isinstance(body, dict) else {}
        error = error if isinstance(error, dict) else {}
        status, code = reply.status_code, str(error.get("code", ""))
        said = printable(f"{code}: {error.get('message', '')}"[:_MAX_MESSAGE]).strip(":. ")
        message = f"Azure answered {status} {said}".strip()
        if status == 429 or (status == 409 and _PENDING.search(said)):
            message += "; it is tried again, and lower rateLimit if this goes on"
            with suppress(ValueError):
                pause = min(int(reply.headers.get("Retry-After", "")), _LONGEST_RETRY_AFTER)
                self._paused[kind] = time.monotonic() + pause, message
            return Throttled(message)
        if status >= 500 or status == 408:
            return Unavailable(f"{message}; it is tried again")
        is_on_set = bool(written) or (isinstance(kind, tuple) and kind[1] == "get")
        # Other codes of a 404 are for the zone, the resource group or the subscription.
        if is_on_set and (status == 412 or (status, code) == (404, "NotFound")):
            return Conflict(message, [written])
        if code == "ScopeLocked":
            return Denied(f"{message}; remove the lock from the zone or its resource group")
        if written and status in (400, 409, 413):
            return Rejected(
                f"{message}; correct the record, or remove what is in its way", [written]
            )
        group = f"resource group {printable(self.account.group)}"
        if status in (401, 403):
            narrow = "" if written else ", or set 'visibility' to use one kind of zone only"
            return Denied(
                f"{message}; give the identity ({self.account.method}) the role that "
                f"'protodns doctor' prints, in {group}{narrow}"
            )
        return Denied(f"{message}; check the subscription, the {group} and its zones")


def _origin(url: str) -> object:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or 443
    except ValueError:
        return None
