"""Snapshots and transactions on whichever etcd endpoint answers.

This calls etcd's gRPC API through the generated classes that pyetcd exports. pyetcd's own client
will not do: its failover is not thread-safe, and it drops the server's error message.
"""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import grpc
from msgspec import Struct
from pyetcd import etcdrpc

from protodns.model.errors import InvalidInput
from protodns.model.text import printable
from protodns.providers.base import credentials_text
from protodns.providers.coredns import MAX_OPERATIONS, CoreDnsSettings
from protodns.providers.coredns.entries import Item, Span
from protodns.providers.errors import Denied, ProviderError, Rejected, Throttled, Unavailable
from protodns.service.http import MAX_PEM_BYTES, Url, tls_context

_PAGE = 2000
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # Share no connections, so that a new channel does not inherit the old one's back-off.
    ("grpc.use_local_subchannel_pool", 1),
)
# Makes a member without a leader fail at once, instead of at the deadline.
_METADATA = (("hasleader", "true"),)
_ENDPOINT_FAULTS = {"UNAVAILABLE", "DEADLINE_EXCEEDED", "INTERNAL", "UNKNOWN", "UNIMPLEMENTED"}
# What etcd says, before it applies anything, of a request that needs a new login.
_NEEDS_LOGIN = ("invalid auth token", "revision of auth store is old")


class Snapshot(Struct, frozen=True):
    revision: int
    items: dict[Span, list[Item]]

    def distinct(self) -> list[Item]:
        return list({item.key: item for items in self.items.values() for item in items}.values())


class Etcd:
    def __init__(self, settings: CoreDnsSettings) -> None:
        self._settings = settings
        self._addresses = [_parse_endpoint(url, settings) for url in settings.endpoints]
        self._lock = threading.Lock()
        self._current = 0
        self._channel: Any = None
        self._token = ""
        self._pems: tuple[bytes | None, ...] = ()

    def snapshot(self, spans: Iterable[Span]) -> Snapshot:
        """The keys in these spans, all as of one revision, however many pages that takes."""
        items: dict[Span, list[Item]] = {span: [] for span in spans}
        pending = [(span, span.key) for span in items]
        revision = 0
        while pending:
            asked, pending = pending[:MAX_OPERATIONS], pending[MAX_OPERATIONS:]
            reply = self._read([_range(span, start, revision) for span, start in asked])
            revision = revision or reply.header.revision
            for (span, _), response in zip(asked, reply.responses, strict=True):
                page = response.response_range
                items[span] += (
                    Item(kv.key, kv.value, kv.mod_revision, kv.lease) for kv in page.kvs
                )
                if page.more and not span.limit:
                    pending.append((span, page.kvs[-1].key + b"\0"))
        return Snapshot(revision, items)

    def commit(
        self, seen: Snapshot, needed: Iterable[Item], edits: Mapping[bytes, Item | None]
    ) -> bool:
        """Apply the edits unless a key in the spans of `seen` changed or a `needed` one is gone."""
        guards = [_compare(span, "LESS", seen.revision + 1) for span in seen.items]
        # A deleted key leaves no revision in a range, so each needs a comparison of its own.
        guards += [_compare(Span(item.key), "EQUAL", item.revision) for item in needed]
        operations = [_edit(key, item) for key, item in edits.items()]
        request = etcdrpc.TxnRequest(compare=guards, success=operations)
        # No failover here: a write that got no answer may have been applied.
        return bool(self._call(request, self._settings.timeout).succeeded)

    def close(self) -> None:
        with self._lock:
            if self._channel:
                self._channel.close()
            self._channel = None

    def _read(self, ranges: Sequence[Any]) -> Any:
        request = etcdrpc.TxnRequest(success=ranges)
        share = self._settings.timeout / len(self._addresses)
        for _ in self._addresses[1:]:
            with suppress(Unavailable):
                return self._call(request, share)
        return self._call(request, share)

    def _call(self, request: Any, timeout: float) -> Any:
        channel, address = self._connect()
        stub, deadline = etcdrpc.KVStub(channel), time.monotonic() + timeout

        def send() -> Any:
            metadata = (*_METADATA, ("token", self._token)) if self._token else _METADATA
            return stub.Txn(request, deadline - time.monotonic(), metadata=metadata)

        try:
            if self._token:
                with _ignoring(*_NEEDS_LOGIN):
                    return send()
            if self._settings.username:
                self._token = self._new_token(channel, deadline - time.monotonic())
            return send()
        except grpc.RpcError as error:
            code = error.code().name
            with self._lock:
                if code in _ENDPOINT_FAULTS and self._channel is channel:
                    self._current, self._channel = (self._current + 1) % len(self._addresses), None
            raise _explain(code, error.details() or "", address) from None

    def _new_token(self, channel: Any, timeout: float) -> str:
        """Empty if etcd asks for no login."""
        password = os.environ.get(self._settings.password_env)
        if password is None:
            raise Denied("the variable that passwordEnv names is not set; put the password there")
        request = etcdrpc.AuthenticateRequest(name=self._settings.username, password=password)
        with _ignoring("authentication is not enabled"):
            reply = etcdrpc.AuthStub(channel).Authenticate(request, timeout, metadata=_METADATA)
            return str(reply.token)
        return ""

    def _connect(self) -> tuple[Any, Url]:
        settings = self._settings
        pems = tuple(map(_read_pem, (settings.ca_file, settings.key_file, settings.cert_file)))
        with self._lock:
            address = self._addresses[self._current]
            if self._channel is None or pems != self._pems:
                # The old channel closes when the calls of other threads have let go of it.
                self._channel, self._pems = _open_channel(address, pems, settings), pems
            return self._channel, address


@contextmanager
def _ignoring(*details: str) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        if not any(words in (error.details() or "") for words in details):
            raise


def _open_channel(address: Url, pems: Sequence[bytes | None], settings: CoreDnsSettings) -> Any:
    if not address.secure:
        return grpc.insecure_channel(address.authority, _OPTIONS)
    try:  # gRPC would report a bad file only as a failed connection.
        tls_context(settings.ca_file, settings.cert_file, settings.key_file)
    except InvalidInput as error:
        raise Denied(str(error)) from None
    name = settings.tls_server_name
    options = [*_OPTIONS, ("grpc.ssl_target_name_override", name)] if name else _OPTIONS
    return grpc.secure_channel(address.authority, grpc.ssl_channel_credentials(*pems), options)


def _compare(span: Span, result: str, revision: int) -> Any:
    return etcdrpc.Compare(
        key=span.key, range_end=span.end, target="MOD", result=result, mod_revision=revision
    )


def _range(span: Span, start: bytes, revision: int) -> Any:
    page = {"key": start, "range_end": span.end, "limit": span.limit or _PAGE, "revision": revision}
    return etcdrpc.RequestOp(request_range=page)


def _edit(key: bytes, item: Item | None) -> Any:
    if item is None:
        return etcdrpc.RequestOp(request_delete_range={"key": key})
    return etcdrpc.RequestOp(request_put={"key": key, "value": item.value, "lease": item.lease})


def _parse_endpoint(url: str, settings: CoreDnsSettings) -> Url:
    has_tls_files = bool(settings.ca_file or settings.cert_file)
    try:
        parts = urlsplit(url.strip() if "://" in url else "//" + url.strip())
        host, port = parts.hostname, parts.port or 2379
        usable = parts.scheme in ("", "http", "https") and parts.username is None
    except ValueError:
        host = None
    if not host or not usable or parts.path not in ("", "/"):
        # The text is not shown: it might hold a password.
        raise InvalidInput(
            f"{settings.name}: an entry of 'endpoints' is not a client URL of etcd; "
            "write it like https://10.0.0.5:2379"
        )
    if parts.scheme == "http" and has_tls_files:
        raise InvalidInput(
            f"{settings.name}: an http:// endpoint would not use the certificates; write https://"
        )
    return Url(parts.scheme == "https" or has_tls_files, host, port, path="")


def _read_pem(path: str) -> bytes | None:
    return credentials_text(path, MAX_PEM_BYTES).encode("ascii", "ignore") if path else None


def _explain(code: str, details: str, address: Url) -> ProviderError:
    said = f"etcd at {address.authority}: {printable(details[:300])}"
    if "too many requests" in details:
        return Throttled(f"{said}; it is tried again")
    if "space exceeded" in details:
        return Denied(f"{said}; compact and defragment etcd, then disarm its alarm")
    if "authentication failed" in details:
        return Denied(f"{said}; check username, and the variable that passwordEnv names")
    if code in ("PERMISSION_DENIED", "UNAUTHENTICATED") or "user name is empty" in details:
        return Denied(f"{said}; let the user, or the certificate's, read and write the prefix")
    if code in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "NOT_FOUND"):
        return Rejected(f"{said}; use fewer or shorter values, or raise etcd's limit")
    if code == "OUT_OF_RANGE":
        return Unavailable(f"{said}; it was compacted during a read, which is made again")
    check = "caFile, certFile and keyFile" if address.secure else "that it does not ask for TLS"
    return Unavailable(f"{said}; check that it runs and has a quorum, and {check}")
