"""Connections and HTTP exchanges that keep one deadline for the whole call.

urllib3 and http.client time each read, and have no public way to time a whole response: a server
that sent a byte every 50 ms held a request with a timeout of 0.3 s for 5 s. So this hooks into
their classes.
"""

import functools
import io
import re
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from msgspec import Struct

from protodns.config.files import read_text
from protodns.model.errors import InvalidInput
from protodns.model.text import printable
from protodns.model.values import bracketed

if TYPE_CHECKING:
    import ssl

MAX_BODY = 1 << 20
MAX_PEM_BYTES = 1 << 20
# In DER: the subjectAltName extension's OID, and its optional `critical` flag.
_SAN_EXTENSION = re.compile(rb"\x06\x03\x55\x1d\x11(?:\x01\x01.)?(?=\x04)", re.DOTALL)
_DNS_NAME, _IP_ADDRESS = 0x82, 0x87


def time_left(deadline: float) -> float:
    """`deadline` is a time of `time.monotonic`. Raises `TimeoutError` once it has passed."""
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


def timed_response(plain: Any, deadline: float) -> Any:
    """An `http.client` response class that reads nothing after `deadline`."""
    return lambda sock, *args, **kwargs: plain(_TimedReader(sock, deadline), *args, **kwargs)


def bind_pools(manager: Any) -> Any:
    """Make the connections of a urllib3 pool manager keep deadlines, and return it."""
    pools = manager.pool_classes_by_scheme.items()
    manager.pool_classes_by_scheme = {scheme: _timed_pool(pool) for scheme, pool in pools}
    return manager


def timed_session(session: Any) -> Any:
    """As `bind_pools`, for a session of `requests`."""
    from requests.adapters import HTTPAdapter

    class TimedAdapter(HTTPAdapter):  # type: ignore[misc]
        def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
            return bind_pools(super().proxy_manager_for(proxy, **options))

    for scheme in ("http://", "https://"):
        session.mount(scheme, adapter := TimedAdapter())
        bind_pools(adapter.poolmanager)
    return session


@functools.cache
def timed_connection(plain: type) -> type:
    """A urllib3 connection class whose timeout runs from connecting to the last byte."""
    return type(plain.__name__, (_TimedConnection, plain), {})


@functools.cache
def _timed_pool(plain: Any) -> Any:
    if issubclass(plain.ConnectionCls, _TimedConnection):
        return plain
    return type(plain.__name__, (plain,), {"ConnectionCls": timed_connection(plain.ConnectionCls)})


class _TimedConnection:
    timeout: object
    response_class: Any
    _began_at: float | None = None

    def connect(self) -> None:
        self._began_at = self._began_at or time.monotonic()
        super().connect()  # type: ignore[misc]

    def request(self, *args: Any, **kwargs: Any) -> Any:
        self._began_at = self._began_at or time.monotonic()
        return super().request(*args, **kwargs)  # type: ignore[misc]

    def getresponse(self) -> Any:
        plain = self.response_class
        if self._began_at and isinstance(self.timeout, int | float):
            self.response_class = timed_response(plain, self._began_at + self.timeout)
        try:
            return super().getresponse()  # type: ignore[misc]
        finally:
            self.response_class, self._began_at = plain, None

    def close(self) -> None:
        self._began_at = None
        super().close()  # type: ignore[misc]


class _TimedReader(io.RawIOBase):
    def __init__(self, connection: socket.socket, deadline: float) -> None:
        self._connection = connection
        # This keeps the socket open for the body after `http.client` has closed its own handle.
        self._stream = connection.makefile("rb", buffering=0)
        self._deadline = deadline

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        self._connection.settimeout(time_left(self._deadline))
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()


class Url(Struct, frozen=True):
    secure: bool
    host: str
    port: int
    path: str

    @property
    def authority(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"


def parse_url(text: str, where: str, default_scheme: str = "") -> Url:
    with suppress(ValueError):
        parts = urlsplit(text.strip() if "://" in text else f"{default_scheme}://{text.strip()}")
        secure = parts.scheme == "https"
        path = parts.path + (f"?{parts.query}" if parts.query else "")
        if (secure or parts.scheme == "http") and parts.hostname and re.fullmatch("[!-~]*", path):
            host = parts.hostname.removesuffix(".").encode("idna").decode()
            return Url(secure, host, parts.port or (443 if secure else 80), path)
    # The text is not shown: it might hold a password.
    raise InvalidInput(f"{where} is not a URL; write it like https://HOST:PORT")


def trusting(authority: str | None, where: str) -> "ssl.SSLContext":
    """A context that trusts only the CA in this PEM text, or with None the system's authorities.

    From Python 3.13, urllib3's own context refuses certificates that Go accepts and that clusters
    have, such as those with no Authority Key Identifier.
    """
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # An intermediate CA is enough, as in Go.
    if authority is None:
        context.load_default_certs()
        return context
    try:
        context.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())
    except (OSError, TypeError, ValueError):
        raise InvalidInput(f"{where} holds no certificate; give the CA as PEM") from None
    return context


def unverified_context() -> "ssl.SSLContext":
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def tls_context(ca_file: str, cert_file: str = "", key_file: str = "") -> "ssl.SSLContext":
    import ssl

    context = trusting(read_text(ca_file, MAX_PEM_BYTES) if ca_file else None, ca_file)
    if cert_file:
        try:
            # With no password given, OpenSSL would ask the terminal for one.
            context.load_cert_chain(cert_file, key_file, password="")
        except OSError as error:
            cause = "they are no pair" if isinstance(error, ssl.SSLError) else error.strerror
            raise InvalidInput(
                f"cannot use {cert_file} and {key_file}: {cause}; "
                "give a certificate and its unencrypted key, as readable PEM files"
            ) from None
    return context


def connect(host: str, port: int, deadline: float) -> socket.socket:
    """`deadline` is a time of `time.monotonic`."""
    return socket.create_connection((host, port), time_left(deadline))


def exchange(
    method: str,
    url: Url,
    deadline: float,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
    tls: "ssl.SSLContext | None" = None,
    named: str = "",
    max_body: int = MAX_BODY,
    connection: socket.socket | None = None,
) -> tuple[int, bytes]:
    """The answer's status and body. Every failure is an `OSError`.

    The certificate must have the name `named`, even if `tls` verifies nothing.
    """
    import http.client

    connection = connection or connect(url.host, url.port, deadline)
    try:
        if tls:
            connection.settimeout(time_left(deadline))
            connection = tls.wrap_socket(connection, server_hostname=named or url.host)
            if named and not tls.check_hostname:
                hosts, _ = alternative_names(connection.getpeercert(binary_form=True) or b"")
                if named not in hosts and f"*.{named.partition('.')[2]}" not in hosts:
                    raise ConnectionAbortedError(f"its certificate does not name {named}")
        connection.settimeout(time_left(deadline))
        client = http.client.HTTPConnection(url.host, url.port)
        client.sock = connection
        client.response_class = timed_response(client.response_class, deadline)
        client.request(method, url.path or "/", body, {"Connection": "close", **(headers or {})})
        with client.getresponse() as response:
            answer = response.read(max_body)
        if response.length and len(answer) < max_body:
            raise ConnectionResetError("the answer was cut short")
        return response.status, answer
    except http.client.HTTPException as error:
        if isinstance(error, OSError):
            raise
        raise ConnectionAbortedError("the answer is not HTTP") from None
    finally:
        connection.close()


def describe(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if message := getattr(error, "verify_message", ""):
        return f"its certificate is not trusted ({printable(message)})"
    if reason := getattr(error, "reason", ""):
        return f"TLS failed ({reason.lower().replace('_', ' ')})"
    return printable(error.strerror or str(error))


def alternative_names(certificate: bytes) -> tuple[list[str], list[bytes]]:
    """Its host names and packed addresses. The ssl module decodes only what it has verified."""
    extension = _SAN_EXTENSION.search(certificate)
    _, octets, _ = _split(certificate[extension.end() :] if extension else b"")
    _, rest, _ = _split(octets)
    hosts, addresses = [], []
    while rest:
        tag, value, rest = _split(rest)
        if tag == _DNS_NAME:
            hosts.append(value.decode(errors="replace").lower())
        elif tag == _IP_ADDRESS:
            addresses.append(value)
    return hosts, addresses


def _split(data: bytes) -> tuple[int, bytes, bytes]:
    """The first DER element's tag and content, and what follows it."""
    tag, length, start = int.from_bytes(data[:1]), int.from_bytes(data[1:2]), 2
    if length & 0x80:
        start += length & 0x7F
        length = int.from_bytes(data[2:start])
    return tag, data[start : start + length], data[start + length :]
