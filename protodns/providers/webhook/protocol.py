"""The protocol's four requests, and its endpoints as record sets, with their text and properties.

Some webhooks list TXT values without their quotes. external-dns's RFC 2136 provider is one. It also
lists each string of a value as a target of its own, and deletes a value only if it gets it back
whole and in quotes.

Only the properties that protodns set are compared, and removed with their annotation. A TXT note
beside the marker lists them, as hashes, so that a new process knows them too.
"""

import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from contextlib import closing, suppress
from hashlib import sha256
from typing import Any, TypeVar, cast
from urllib.parse import unquote

import msgspec
import urllib3
from msgspec import Struct
from msgspec.structs import replace

from protodns.model.desired import PLAIN_PROPERTY
from protodns.model.errors import InvalidInput
from protodns.model.names import lineage, parent, read_name
from protodns.model.records import RecordSet
from protodns.model.text import printable, quoted
from protodns.model.values import (
    IP_TYPES,
    MAX_STRING,
    parse_ip,
    read_values,
    txt_from_text,
    txt_strings,
    txt_text,
)
from protodns.model.zonespec import compile_pattern
from protodns.providers.errors import Denied, ProviderError, Rejected, Throttled, Unavailable
from protodns.providers.webhook import WebhookSettings
from protodns.providers.zonerules import Swap, is_any_marker, is_marker
from protodns.service.http import bind_pools

T = TypeVar("T")

MEDIA_TYPE = "application/external.dns.webhook+json;version=1"
MAX_BODY = 32 << 20
_MARKERS = ("protodns=", "heritage=external-dns,")
# What lies between a zone file's outer quotes.
_INNER = re.compile(r'(?:[^"\\]|\\["\\]|\\[01][0-9]{2}|\\2[0-4][0-9]|\\25[0-5]|" ")*')
Key = tuple[str, str, str]  # a name, a type and a set identifier
_OWNER = re.compile(r' o=([^ "]+)')
UNKNOWN_OWNER = {"owner": "protodns"}
_LABEL = "_protodns-properties"
_TTL = 300


class Failed(Unavailable):
    """Status 500 to a POST. external-dns's server library gives it for an outage and a refusal."""


class Endpoint(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    dns_name: str = ""
    targets: list[str] | None = None
    record_type: str = ""
    set_identifier: str | None = None
    record_ttl: int | None = msgspec.field(default=None, name="recordTTL")
    labels: dict[str, Any] | None = None
    provider_specific: list[dict[str, Any]] | None = None


def _requoted(targets: Iterable[str]) -> list[str]:
    """The values as they were written. A string of the full length goes on in the next."""
    values: list[str] = []
    goes_on = False
    for target in targets:
        value, strings = target, []
        with suppress(InvalidInput):
            if _INNER.fullmatch(target):
                value = f'"{target}"'
            elif not target[0] == target[-1] == '"':
                value = txt_from_text(target)
            strings = txt_strings(value)
        if goes_on:
            values[-1] += f" {value}"
        else:
            values.append(value)
        goes_on = [len(string) for string in strings] == [MAX_STRING]
    return values


def needs_quotes(record: RecordSet) -> bool:
    """Whether the set's values could not be told apart again in such a listing."""
    if record.type != "TXT":
        return False
    lengths = [[len(string) for string in txt_strings(value)] for value in record.values]
    return any(
        set(strings[:-1]) - {MAX_STRING} or (len(lengths) > 1 and strings[-1:] == [MAX_STRING])
        for strings in lengths
    )


def lost_final_dot(listed: RecordSet | None, sent: RecordSet | None) -> bool:
    """Older releases of external-dns trim it from any target, as if that were a host name."""
    if not (listed and sent and sent.type == "TXT" and listed.values != sent.values):
        return False
    return {re.sub(r'\."$', '"', value) for value in sent.values} == set(listed.values)


class Listing(dict[Key, RecordSet]):
    """Sets with all their properties. Each keeps, as `native`, the endpoint that deletes it."""

    def __init__(self, endpoints: Sequence[Endpoint], names: Set[str] | None = None) -> None:
        """Each batch lists the zone several times, and parses only the sets at its own `names`."""
        self.names = names
        grouped: dict[Key, list[Endpoint]] = {}
        for endpoint in endpoints:  # Some providers list one for each value.
            name = read_name(endpoint.dns_name)
            if names is None or name in names:
                key = name, endpoint.record_type.upper(), endpoint.set_identifier or ""
                grouped.setdefault(key, []).append(endpoint)
        texts = [t for e in endpoints if e.record_type.upper() == "TXT" for t in e.targets or ()]
        # Markers tell for sure, since they are always sent in quotes.
        telling = [text for text in texts if text.lstrip('"').startswith(_MARKERS)] or texts
        self.drops_quotes: bool = bool(texts) and not any(text.startswith('"') for text in telling)
        super().__init__((key, self._merge(key, found)) for key, found in grouped.items())

    def _merge(self, key: Key, found: list[Endpoint]) -> RecordSet:
        name, record_type, identifier = key
        read = _requoted if self.drops_quotes and record_type == "TXT" else list
        targets = [target for endpoint in found for target in read(endpoint.targets or ())]
        listed = (extra for extra in found[0].provider_specific or () if extra.get("name"))
        properties = {str(extra["name"]): str(extra.get("value") or "") for extra in listed}
        return RecordSet(
            name,
            record_type,
            min(endpoint.record_ttl or 0 for endpoint in found),
            read_values(record_type, targets),
            routed=record_type in IP_TYPES and not all(map(parse_ip, targets)),  # an alias
            native=replace(found[0], targets=targets),
            set_identifier=identifier,
            properties=tuple(sorted(properties.items())),
        )


def to_endpoint(record: RecordSet, listing: Listing, labels: dict[str, str]) -> Endpoint:
    """With the desired properties, and those of the listed set that are not ours."""
    values = list(record.values)
    if record.type in ("CNAME", "NS", "PTR", "MX"):
        values = [value if value.endswith(" .") else value[:-1] for value in values]
    stored = listing.get(record.key)
    properties = dict(set(stored.properties) - set(_ours(stored, listing))) if stored else {}
    properties |= {key.removeprefix(PLAIN_PROPERTY): text for key, text in record.properties}
    specific = [{"name": name, "value": text} for name, text in sorted(properties.items())]
    identifier = record.set_identifier or None
    return Endpoint(
        record.name[:-1], values, record.type, identifier, record.ttl, labels, specific or None
    )


def labels_of(swap: Swap) -> dict[Key, dict[str, str]]:
    """The labels of external-dns's registry, for each set that a change edits.

    Webhooks count on there being some: Designate's writes into the map.
    """
    marker = next((r.values for r in swap.written + swap.expected if is_marker(r.name)), ())
    owners = {owner for value in marker for owner in _OWNER.findall(value.replace('" "', ""))}
    owned = {"owner": unquote(owners.pop())} if len(owners) == 1 else UNKNOWN_OWNER
    return {
        record.key: {"ownedRecord": swap.name[:-1]} if is_any_marker(record) else owned
        for record in swap.written + swap.deleted
    }


def labelled(record: RecordSet | None, labels: dict[str, str]) -> Endpoint | None:
    """The endpoint of a set that was listed or adjusted. The webhook's own labels stay."""
    endpoint = cast(Endpoint, record.native) if record else None
    return endpoint and replace(endpoint, labels=labels | (endpoint.labels or {}))


def with_values(listed: RecordSet, values: Iterable[str]) -> RecordSet:
    endpoint = replace(cast(Endpoint, listed.native), targets=sorted(values))
    return replace(listed, values=tuple(sorted(values)), native=endpoint)


def note_name(name: str) -> str:
    return f"{_LABEL}-wildcard{name[1:]}" if name[0] == "*" else f"{_LABEL}.{name}"


def visible_sets(listing: Listing) -> dict[Key, RecordSet]:
    """Without the notes, and with only our properties."""
    visible = {}
    for key, record in listing.items():
        if not record.name.startswith((f"{_LABEL}.", f"{_LABEL}-wildcard.")):
            ours = ((k if "/" in k else PLAIN_PROPERTY + k, v) for k, v in _ours(record, listing))
            visible[key] = replace(record, native=None, properties=tuple(sorted(ours)))
    return visible


def with_note(swap: Swap, listing: Listing) -> Swap:
    """The swap, with the edit of its name's note if that needs one."""
    if not any(map(is_any_marker, swap.written + swap.expected)):
        return swap  # With no markers there is no TXT record at all.
    old = listing.get((note_name(swap.name), "TXT", ""))
    edited = {_hash(record.type, record.set_identifier) for record in swap.written + swap.deleted}
    entries = {entry for entry in _entries(old) if entry.partition(".")[0] not in edited}
    unmarks, marks = (any(is_marker(r.name) for r in sets) for sets in (swap.deleted, swap.written))
    if unmarks and not marks:
        entries = set()
    entries |= {_entry(r, key) for r in swap.written for key, _ in r.properties}
    if entries == _entries(old):
        return swap
    if old and not entries:
        return replace(swap, deleted=(*swap.deleted, old))
    new = RecordSet(note_name(swap.name), "TXT", _TTL, (txt_from_text(",".join(sorted(entries))),))
    if old:
        return replace(swap, replaced=(*swap.replaced, new))
    return replace(swap, created=(*swap.created, new))


def _ours(record: RecordSet, listing: Listing) -> list[tuple[str, str]]:
    note = listing.get((note_name(record.name), "TXT", "")) if record.properties else None
    entries = _entries(note)
    return [pair for pair in record.properties if entries and _entry(record, pair[0]) in entries]


def _entries(note: RecordSet | None) -> set[str]:
    values = note.values if note else ()
    return {entry for value in values for entry in txt_text(value).split(",")}


def _entry(record: RecordSet, name: str) -> str:
    return f"{_hash(record.type, record.set_identifier)}.{_hash(name.removeprefix(PLAIN_PROPERTY))}"


def _hash(*parts: str) -> str:
    return sha256(" ".join(parts).encode(errors="replace")).hexdigest()[:6]


class DomainFilter(Struct, frozen=True, rename="camel"):
    include: list[str] | None = None
    exclude: list[str] | None = None
    regex_include: str | None = None
    regex_exclude: str | None = None

    @property
    def domains(self) -> list[str]:
        return [domain.lstrip(".") for domain in _domains(self.include)]

    def allows(self, name: str) -> bool:
        if self.regex_include or self.regex_exclude:
            excluded = self.regex_exclude and compile_pattern(self.regex_exclude)(name[:-1])
            return bool(compile_pattern(self.regex_include or "")(name[:-1])) and not excluded
        # A leading dot means the names below a domain, without the domain itself.
        matching = {*lineage(name), *(f".{domain}" for domain in lineage(parent(name)))}
        is_included = not self.domains or not matching.isdisjoint(_domains(self.include))
        return is_included and matching.isdisjoint(_domains(self.exclude))


def _domains(listed: list[str] | None) -> list[str]:
    return [read_name(domain.strip()) for domain in listed or () if domain.strip(". ")]


class Webhook:
    """Each request has a deadline and a limit on size."""

    def __init__(self, settings: WebhookSettings) -> None:
        try:
            url = urllib3.util.parse_url(settings.url.strip())
        except ValueError:
            url = urllib3.util.Url()
        if url.scheme not in ("http", "https") or not url.host or url.auth or url.query:
            # The text is not shown: it might hold a password.
            raise InvalidInput(f"{settings.name}: write 'url' like http://127.0.0.1:8888")
        self._url = url.url.rstrip("/")
        self._label = f"the webhook at {url.netloc}"
        self._timeout = settings.timeout
        # By method and path: the requests that were sent, and those that failed.
        self.sent: Counter[str] = Counter()
        self.failed: Counter[str] = Counter()
        self._pool = bind_pools(urllib3.PoolManager(retries=False, maxsize=4))

    def negotiate(self) -> DomainFilter:
        content_type, body = self._request("GET /")
        if content_type.replace(" ", "") != MEDIA_TYPE:
            raise Denied(
                f"{self._label} answers as {quoted(content_type)}, not as version 1 of "
                "external-dns's webhook protocol; check 'url'"
            )
        found = self._decode(body, DomainFilter, "domain filter") or DomainFilter()
        try:
            for pattern in (found.regex_include, found.regex_exclude):
                compile_pattern(pattern or "")
        except InvalidInput:
            raise Denied(
                f"the domain filter of {self._label} is no RE2 expression; "
                "give the webhook a list of domains instead"
            ) from None
        return found

    def records(self, names: Set[str] | None = None) -> Listing:
        _, body = self._request("GET /records")
        return Listing(self._decode(body, list[Endpoint], "list of records") or [], names)

    def adjust(self, endpoints: Sequence[Endpoint]) -> Listing:
        _, body = self._request("POST /adjustendpoints", endpoints)
        return Listing(self._decode(body, list[Endpoint], "list of adjusted records") or [])

    def write(self, swaps: Sequence[tuple[Endpoint | None, Endpoint | None]]) -> None:
        """Each pair is the current endpoint and the desired one."""
        changes = {
            "create": [new for old, new in swaps if not old],
            "updateOld": [old for old, new in swaps if old and new],
            "updateNew": [new for old, new in swaps if old and new],
            "delete": [old for old, new in swaps if not new],
        }
        # Older versions of the protocol capitalised the keys. Webhooks in Go read either form but
        # others read only one, so send both.
        changes |= {key[0].upper() + key[1:]: value for key, value in changes.items()}
        self._request("POST /records", changes, success=204)

    def close(self) -> None:
        self._pool.clear()

    def _decode(self, body: bytes, schema: type[T], what: str) -> T | None:
        try:
            return None if body.strip() == b"null" else msgspec.json.decode(body, type=schema)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise Unavailable(
                f"{self._label} sent a {what} that cannot be read ({printable(str(error))}); "
                "see its log"
            ) from None

    def _request(self, call: str, body: object = None, success: int = 200) -> tuple[str, bytes]:
        """The reply's content type and body. `call` is a method and a path."""
        method, path = call.split()
        deadline = time.monotonic() + self._timeout
        self.sent[call] += 1
        try:
            response = self._pool.request(
                method,
                self._url + path,
                body=None if body is None else msgspec.json.encode(body),
                headers={"Accept": MEDIA_TYPE, "Content-Type": MEDIA_TYPE},
                timeout=self._timeout,
                redirect=False,
                preload_content=False,
            )
            # A response that was read to its end has already given its connection back.
            with closing(response):
                data = response.read(MAX_BODY + 1)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            self.failed[call] += 1
            late = time.monotonic() >= deadline
            cause = f"within {self._timeout:g} s" if late else f"({type(error).__name__})"
            raise Unavailable(
                f"{self._label} gave no answer {cause}; check that it runs, and 'url' and 'timeout'"
            ) from None
        if len(data) > MAX_BODY:
            raise Denied(f"{self._label} sent over {MAX_BODY >> 20} MiB; narrow its domain filter")
        if response.status != success:
            self.failed[call] += 1
            raise self._explain(call, response.status, data)
        return response.headers.get("Content-Type", ""), data

    def _explain(self, call: str, status: int, body: bytes) -> ProviderError:
        text = body[:200].decode(errors="replace").strip()
        said = f"{self._label} answered {call} with {status} {quoted(text) if text else ''}".strip()
        if status == 429:
            return Throttled(f"{said}; it is tried again")
        if call.startswith("POST") and status in (400, 409, 413, 422, 500):
            return (Failed if status == 500 else Rejected)(f"{said}; its log says why")
        if status >= 500 or status == 408 or status < 300:
            return Unavailable(f"{said}; its log says why")
        return Denied(f"{said}; check 'url', and the webhook's own credentials")
