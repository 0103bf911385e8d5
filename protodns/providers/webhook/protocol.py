"""The protocol's four requests, the domain filter of the first, and what their errors mean."""

import time
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import closing
from typing import TypeVar

import msgspec
import urllib3
from msgspec import Struct

from protodns.model.errors import InvalidInput
from protodns.model.names import lineage, parent, read_name
from protodns.model.text import printable, quoted
from protodns.model.zonespec import compile_pattern
from protodns.providers.errors import Denied, ProviderError, Rejected, Throttled, Unavailable
from protodns.providers.webhook import WebhookSettings
from protodns.providers.webhook.endpoints import Endpoint, Listing
from protodns.service.http import bind_pools

T = TypeVar("T")

MEDIA_TYPE = "application/external.dns.webhook+json;version=1"
MAX_BODY = 32 << 20


class Failed(Unavailable):
    """Status 500 to a POST. external-dns's server library gives it for an outage and a refusal."""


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
