"""A server's address, and one connection to it, over TCP or TLS."""

import re
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import dns.entropy
import dns.exception
import dns.tsig
from dns.rcode import Rcode
from msgspec import Struct

from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.text import quoted
from protodns.model.values import bracketed, parse_ip
from protodns.providers.errors import Denied, Unavailable
from protodns.providers.rfc2136 import Rfc2136Settings
from protodns.providers.rfc2136.wire import Reply, Request
from protodns.service.http import time_left, tls_context
from protodns.service.lifecycle import in_background

_HOST_PORT = re.compile(r"(\[[^\]]+\]|[^:/\s]+)(?::([0-9]{1,5}))?")
# Requests in flight. BIND reads no further on a connection once it holds 23.
_WINDOW = 20
_TSIG_FAULTS = {
    dns.tsig.PeerBadSignature: (
        "has another secret for the key {key} (BADSIG); copy the server's key to protodns"
    ),
    dns.tsig.PeerBadTime: (
        "finds the time of our signature wrong (BADTIME); bring both clocks within 5 minutes"
    ),
}


class Server(Struct, frozen=True):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"

    def connect(self, deadline: float) -> socket.socket:
        """Each of its addresses gets a share of the time. Raises `OSError`."""
        *others, last = [self.host] if parse_ip(self.host) else self._resolve(deadline)
        for index, address in enumerate(others):
            with suppress(OSError):
                share = time_left(deadline) / (len(others) + 1 - index)
                return socket.create_connection((address, self.port), share)
        return socket.create_connection((last, self.port), time_left(deadline))

    def _resolve(self, deadline: float) -> list[str]:
        """In a thread, because the system's resolver takes no deadline."""
        asked = in_background(socket.getaddrinfo, self.host, self.port, 0, socket.SOCK_STREAM)
        try:
            return [str(entry[4][0]) for entry in asked.result(time_left(deadline))]
        except TimeoutError:
            raise TimeoutError(0, "its name did not resolve in time") from None


def parse_server(text: str, default_port: int = 53) -> Server:
    if address := parse_ip(text):
        return Server(address, default_port)
    match = _HOST_PORT.fullmatch(text.strip())
    is_mistyped = match and not parse_ip(match[1]) and match[1].replace(".", "").isdigit()
    if not match or is_mistyped or not 0 < int(match[2] or default_port) < 2**16:
        raise InvalidInput(
            f"{quoted(text)} is not a server; write it like 192.0.2.1, ns1.example.com:5353 "
            "or [2001:db8::1]:53"
        )
    host = parse_ip(match[1]) or parse_name(match[1], wildcard=False).removesuffix(".")
    return Server(host, int(match[2] or default_port))


class Unsigned(Denied):
    """A signed request was refused with no signature. `diagnose` finds out why.

    Knot and PowerDNS give the same such answer for a wrong key, a missing right and a missing zone.
    """

    def __init__(self, server: Server, answer: str) -> None:
        super().__init__(f"{server} answered {answer}")
        self.answer = answer


class Connection:
    """Fails only with `Denied`, when nothing was done, or `Unavailable`."""

    def __init__(
        self, server: Server, key: dns.tsig.Key | None, deadline: float, settings: Rfc2136Settings
    ) -> None:
        self.server = server
        self.key = key
        self.deadline = deadline
        self.settings = settings
        try:
            self._stream = server.connect(deadline)
            self._stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            raise Unavailable(
                f"cannot connect to {server}: {error.strerror or 'timed out'}; check 'server', "
                "and that it is running and reachable over TCP"
            ) from None
        if settings.tls:
            with self._stream as plain:
                self._stream = self._start_tls(plain)

    @property
    def signer(self) -> str:
        """The identity that the server sees, worded for error messages."""
        if not self.key:
            return "this host (it has no tsigKeyFile)"
        return f"the key {self.key.name.to_text(omit_final_dot=True)}"

    def close(self) -> None:
        self._stream.close()

    def ask(self, request: Request) -> Reply:
        return self.ask_all([request])[0]

    def ask_all(self, requests: Sequence[Request]) -> list[Reply]:
        """The replies, in the order of the requests. Several are in flight at a time."""
        replies: list[Reply] = []
        for start in range(0, len(requests), _WINDOW):
            numbered = enumerate(requests[start : start + _WINDOW], dns.entropy.random_16())
            window = {number % 2**16: request for number, request in numbered}
            frames = b"".join(request.frame(number, self.key) for number, request in window.items())
            received: dict[int, Reply] = {}
            with self._failures():
                self._stream.settimeout(time_left(self.deadline))
                self._stream.sendall(frames)
                while len(received) < len(window):
                    reply = self._receive()
                    if reply.id not in window or reply.id in received:
                        raise dns.exception.FormError
                    received[reply.id] = self._checked(window[reply.id], reply)
            replies += [received[number] for number in window]
        return replies

    def transfer(self, request: Request) -> Iterator[Reply]:
        """The messages of a zone transfer, until the caller has seen its end."""
        reply = self.ask(request)
        with self._failures():
            while True:
                yield reply
                previous, reply = reply, self._receive()
                if self.key:
                    reply.verify(self.key, request, previous)

    def require_signature(self, reply: Reply) -> None:
        if self.key and not reply.is_signed:
            raise Unavailable(
                f"{self.server} answered {reply.rcode.name} with no signature; "
                "check that it is the zone's primary and supports TSIG"
            )

    def _start_tls(self, plain: socket.socket) -> socket.socket:
        """The files are read each time, so new ones need no restart."""
        settings = self.settings
        try:
            context = tls_context(settings.ca_file, settings.cert_file, settings.key_file)
            context.minimum_version = ssl.TLSVersion.TLSv1_3
            context.set_alpn_protocols(["dot"])
            if not settings.tls_verify:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            plain.settimeout(time_left(self.deadline))
            return context.wrap_socket(plain, server_hostname=self.server.host)
        except InvalidInput as error:
            raise Denied(str(error)) from None
        except ssl.SSLCertVerificationError as error:
            raise Denied(
                f"the certificate of {self.server} is not trusted: {error.verify_message}; "
                "check caFile, and that 'server' is a name or address in the certificate"
            ) from None
        except OSError as error:
            cause = getattr(error, "reason", "") or error.strerror or "timed out"
            raise Unavailable(
                f"the TLS handshake with {self.server} failed ({cause}); "
                "check that this port serves DNS over TLS 1.3"
            ) from None

    def _checked(self, request: Request, reply: Reply) -> Reply:
        if not reply.answers(request):
            raise dns.exception.FormError
        if self.key:
            is_refusal = reply.questions and reply.rcode in (Rcode.NOTAUTH, Rcode.REFUSED)
            if is_refusal and not reply.is_signed:
                raise Unsigned(self.server, reply.rcode.name)
            reply.verify(self.key, request, None)
        self.require_signature(reply)
        return reply

    def _receive(self) -> Reply:
        return Reply(self._read(int.from_bytes(self._read(2))))

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            self._stream.settimeout(time_left(self.deadline))
            if hasattr(socket, "TCP_QUICKACK"):
                # Acknowledge at once, or a server that uses Nagle's algorithm would stall.
                self._stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            chunk = self._stream.recv(count - len(data))
            if not chunk:
                raise ConnectionError
            data += chunk
        return data

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise Unavailable(
                f"{self.server} did not answer in time; check the server and the network, "
                "or raise the provider's 'timeout'"
            ) from None
        except OSError as error:
            # Under TLS 1.3, a client learns only now that its certificate was refused.
            tls_reason = getattr(error, "reason", "")
            raise Unavailable(
                f"{self.server} closed the connection before its answer was complete; "
                "check the server's log and the network"
                + (f", and certFile ({tls_reason})" if tls_reason else "")
            ) from None
        except dns.tsig.PeerBadKey:
            raise Unsigned(self.server, "BADKEY") from None
        except dns.tsig.PeerError as error:
            fault = _TSIG_FAULTS.get(type(error), "refuses the key {key}; check the server's log")
            key_name = self.key.name if self.key else ""
            raise Denied(f"{self.server} {fault.format(key=key_name)}") from None
        except (dns.tsig.BadSignature, dns.tsig.BadTime, dns.tsig.BadKey, dns.tsig.BadAlgorithm):
            raise Unavailable(
                f"the signature of an answer from {self.server} is wrong; check both clocks, "
                "and that nothing on the way rewrites DNS messages"
            ) from None
        except (dns.exception.DNSException, ValueError):
            or_unsigned = ", or has no signature" if self.key else ""
            raise Unavailable(
                f"what {self.server} sent is not the answer to our request{or_unsigned}; "
                "check that 'server' is the zone's primary and that it supports TSIG"
            ) from None
