"""Requests to Cloudflare's API: the credentials, and what its errors mean."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from hashlib import sha256
from math import ceil, inf
from typing import Generic, TypeVar, cast

import httpx
import msgspec
from cloudflare import APIError, APIStatusError, APITimeoutError, Cloudflare
from msgspec import Struct

from protodns.model.clock import Clock
from protodns.providers.base import credentials_text, variable
from protodns.providers.cloudflare import CloudflareSettings
from protodns.providers.errors import (
    Conflict,
    Denied,
    ProviderError,
    Rejected,
    Throttled,
    Unavailable,
    ZoneFull,
    excerpt,
    no_answer,
)
from protodns.providers.limiter import retrying, shared_limiter

_VARIABLE = "CF_API_TOKEN"
_MAX_FILE = 1 << 16
_BEARER_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")
# A missing id, a clash with a CNAME (two codes), and an identical record (two codes).
_RACE_CODES = frozenset({81044, 81053, 81054, 81057, 81058})
_QUOTA_CODE = 81045
_CANNOT_PROXY_CODES = frozenset({9003, 9004})
# Some failures to authenticate come with status 400.
_TOKEN_CODES = frozenset({6003, 6111, 9106, 9109, 10000, 10001})
_NO_ROUTE_CODES = frozenset({7000, 7003})
T = TypeVar("T")
E = TypeVar("E", bound="Entry")
Query = dict[str, str | int]
_ENDPOINT = "https://api.cloudflare.com/client/v4"
# The seconds for which Cloudflare refuses all requests of a user who has exceeded the limit.
_BAN = 300
_PAUSE_WITHOUT_RETRY_AFTER = 30
# For each of its policies, the `Ratelimit` header gives the requests left and the seconds.
_REQUESTS_LEFT = re.compile(r";\s*r=([0-9]{1,9})\s*;\s*t=([0-9]{1,9})")
# Bulk requests leave this many to urgent ones. Those leave a few, for other hosts' in flight.
_BULK_RESERVE, _URGENT_RESERVE = 200, 10
# The quota refills by 4 requests a second, so this long restores the urgent reserve.
_URGENT_PAUSE = 3


class Credentials(Struct, frozen=True):
    secret: str
    # Set if the secret is a Global API Key.
    email: str = ""

    def __repr__(self) -> str:
        return "Credentials(...)"


def current_credentials(settings: CloudflareSettings) -> Credentials:
    """As they are now, so that a file can be replaced with no restart."""
    path = settings.token_file
    token = "" if path else variable(_VARIABLE)
    if token.startswith("file:"):  # external-dns's way to name a file
        path = token.removeprefix("file:")
    if path or token:
        token = credentials_text(path, _MAX_FILE).strip() if path else token
        if _BEARER_TOKEN.fullmatch(token):
            return Credentials(token)
        raise Denied(
            f"{path or _VARIABLE} does not hold an API token; "
            "put the token there alone, with no quotes, name or 'Bearer'"
        )
    key, email = (os.environ.get(name, "").strip() for name in ("CF_API_KEY", "CF_API_EMAIL"))
    if not (key or email):
        raise Denied(f"no Cloudflare API token was found; set tokenFile or {_VARIABLE}")
    if not (_BEARER_TOKEN.fullmatch(key) and re.fullmatch("[!-~]+@[!-~]+", email)):
        raise Denied(
            "a Global API Key needs the key alone in CF_API_KEY, and its user's address in "
            f"CF_API_EMAIL; correct them, or set {_VARIABLE}"
        )
    return Credentials(key, email)


class Entry(Struct):
    id: str


class _PageInfo(Struct):
    total_count: int


class Reply(Struct, Generic[T]):
    success: bool
    result: T
    result_info: _PageInfo | None = None


class _Error(Struct):
    """A failed reply lists errors, and each of those may list its causes."""

    code: int = 0
    message: str = ""
    errors: "list[_Error] | None" = None
    error_chain: "list[_Error] | None" = None

    def causes(self) -> Iterator["_Error"]:
        for error in self.errors or self.error_chain or ():
            yield error
            yield from error.causes()


def _explain(status: int, body: bytes, *, is_write: bool) -> ProviderError:
    try:
        errors = list(msgspec.json.decode(body, type=_Error).causes())
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        errors = []
    codes = {error.code for error in errors}
    said = ", ".join(f"{error.message.rstrip('.')} (code {error.code})" for error in errors)
    message = f"Cloudflare answered {status}: {excerpt(said) or 'no reason given'}"
    if status >= 500 or status == 408:
        return Unavailable(f"{message}; it is tried again")
    if is_write and _QUOTA_CODE in codes:
        return ZoneFull(f"{message}; remove records, or move the zone to a larger plan")
    if is_write and (codes & _RACE_CODES or status == 409):
        return Conflict(message)
    if status in (401, 403) or codes & _TOKEN_CODES:
        needed = "DNS: Edit" if is_write else "Zone: Read and DNS: Edit"
        return Denied(
            f"{message}; check that the API token is valid, may be used from this address, "
            f"and has {needed} for the zone"
        )
    if is_write and status in (400, 413, 422) and not codes & _NO_ROUTE_CODES:
        if codes & _CANNOT_PROXY_CODES:
            return Rejected(f"{message}; give it a public target, or cloudflare-proxied: false")
        return Rejected(f"{message}; correct the record")
    return Denied(f"{message}; check that the zone still exists, and endpointUrl if it is set")


class Session:
    """Requests that are made with one token.

    They use the SDK's `get` and `post`. Its typed methods page by themselves, unpaced, and
    importing them would slow every agent's start.
    """

    def __init__(self, settings: CloudflareSettings, credentials: Credentials) -> None:
        self._secret = credentials.secret.encode()
        account = (settings.type, settings.endpoint_url, sha256(self._secret).digest())
        self._limiter = shared_limiter(account, settings.rate_limit)
        self._timeout = settings.timeout
        self._request = threading.local()
        # Until when no request is sent, by whether it is urgent.
        self._paused_until = {True: 0.0, False: 0.0}
        # The SDK sends only one of a Global API Key's two headers by itself.
        headers = {"Authorization": f"Bearer {credentials.secret}"}
        if credentials.email:
            headers = {"X-Auth-Key": credentials.secret, "X-Auth-Email": credentials.email}
        hooks = {"response": [self._note_limits, self._read_in_time]}
        try:
            self._sdk = Cloudflare(
                default_headers=headers,
                base_url=settings.endpoint_url or _ENDPOINT,
                timeout=settings.timeout,
                max_retries=0,
                http_client=httpx.Client(event_hooks=hooks),
            )
        except (httpx.InvalidURL, ImportError, OSError, ValueError) as error:
            raise Denied(
                f"no client for Cloudflare can be made ({type(error).__name__}); check "
                "endpointUrl, and the variables HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE"
            ) from None
        # The SDK takes these from its own variables, and would send them beside ours.
        self._sdk.api_email = self._sdk.api_key = None
        self._sdk.api_token = self._sdk.user_service_key = None

    def get(self, path: str, query: Query, kind: type[Reply[T]], *, urgent: bool) -> Reply[T]:
        def attempt() -> Reply[T]:
            with self._paced(urgent):
                return self._send("get", path, kind, options={"params": query})

        return retrying(attempt, (Throttled,), Clock())

    def entries(
        self, path: str, query: Query, kind: type[Reply[list[E]]], urgent: bool, most: float = inf
    ) -> tuple[list[E], int]:
        """A list and its length. If that is over `most`, only the first page of it."""
        found: dict[str, E] = {}
        page, first_total = 1, None
        while True:
            reply = self.get(path, query | {"page": page}, kind, urgent=urgent)
            if reply.result_info is None:
                raise Unavailable("a list was not in Cloudflare's format; check endpointUrl")
            total, new = reply.result_info.total_count, {entry.id: entry for entry in reply.result}
            # Pages are offsets, so a change between two of them would hide or repeat an entry.
            has_shifted = first_total not in (None, total) or not found.keys().isdisjoint(new)
            if has_shifted or (len(found) < total and not new):
                raise Unavailable("a list changed while its pages were read; it is tried again")
            found |= new
            if len(found) >= total or total > most:
                return list(found.values()), total
            page, first_total = page + 1, total

    def post(self, path: str, body: object, *, urgent: bool) -> None:
        with self._paced(urgent):
            self._send("post", path, Reply[msgspec.Raw], body=body)

    def close(self) -> None:
        self._sdk.close()

    def _send(self, method: str, path: str, kind: type[Reply[T]], **arguments: object) -> Reply[T]:
        self._request.deadline = time.monotonic() + self._timeout
        try:
            response = getattr(self._sdk, method)(path, cast_to=httpx.Response, **arguments)
            reply = msgspec.json.decode(response.content, type=kind)
        except APIStatusError as error:
            if error.status_code == 429:
                raise self._throttled(urgent=True) from None
            body = error.response.content.replace(self._secret, b"[token]")
            raise _explain(error.status_code, body, is_write=method == "post") from None
        except (APIError, httpx.HTTPError, msgspec.DecodeError, ValueError) as error:
            waited = self._timeout if isinstance(error, APITimeoutError) else 0
            raise no_answer("Cloudflare", error.__cause__ or error, waited=waited) from None
        if not reply.success:
            raise Unavailable("Cloudflare reported a failure with no error; it is tried again")
        return reply

    def _read_in_time(self, response: httpx.Response) -> None:
        """httpx times each read, so a slow trickle would never time out."""
        body = bytearray()
        with closing(cast(httpx.SyncByteStream, response.stream)) as pieces:
            for piece in pieces:
                if time.monotonic() > self._request.deadline:
                    raise httpx.ReadTimeout("the deadline has passed")
                body += piece
        response.stream = httpx.ByteStream(bytes(body))

    def _note_limits(self, response: httpx.Response) -> None:
        if response.status_code == 429:
            asked = response.headers.get("Retry-After", "")
            seconds = int(asked) if re.fullmatch("[0-9]{1,9}", asked) else None
            self._pause(_PAUSE_WITHOUT_RETRY_AFTER if seconds is None else seconds, urgent=True)
        for left, window in _REQUESTS_LEFT.findall(response.headers.get("Ratelimit", "")):
            if int(left) <= _BULK_RESERVE:
                self._pause(int(window), urgent=False)
            if int(left) <= _URGENT_RESERVE:
                self._pause(min(int(window), _URGENT_PAUSE), urgent=True)

    def _pause(self, seconds: int, *, urgent: bool) -> None:
        """Hold back bulk requests, and with `urgent` all."""
        until = time.monotonic() + min(seconds, _BAN)
        for kind in {False, urgent}:
            self._paused_until[kind] = max(self._paused_until[kind], until)

    def _paced(self, urgent: bool) -> AbstractContextManager[None]:
        if time.monotonic() < self._paused_until[urgent]:
            raise self._throttled(urgent=urgent)
        return self._limiter.reading(urgent=urgent)  # Writes spend the same quota.

    def _throttled(self, *, urgent: bool) -> Throttled:
        left = max(0, ceil(self._paused_until[urgent] - time.monotonic()))
        return Throttled(
            "Cloudflare's limit of 1,200 requests in 5 minutes is used up, so requests wait "
            f"for {left} s; lower rateLimit, or give other tools a token of another user"
        )
