"""A JSON API on loopback with a request log and fault switches, for stand-ins to build on."""

import json
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: object
    status: int = 0
    reply_headers: dict = field(default_factory=dict)


class JsonServer:
    """Use it in `with`. Leaving the block fails if any request or reply broke the protocol.

    Switches: `down` answers 503; `hang` accepts and never answers; `throttle = n` answers the next
    n requests with 429; `lose_replies = n` applies the next n writes and drops the connection.
    """

    content_type = "application/json; charset=UTF-8"
    # A server's `ssl.SSLContext`, for HTTPS.
    tls = None

    def __init__(self):
        self.requests = []
        self.violations = []
        self.down = False
        self.hang = False
        self.throttle = 0
        self.lose_replies = 0
        self.lock = threading.RLock()
        self._stopped = threading.Event()

    def respond(self, request):
        """The status and the body: JSON, bytes or None."""
        raise NotImplementedError

    def failure(self, status):
        """The body of a fault's reply."""
        raise NotImplementedError

    def is_write(self, request):
        return request.method == "POST"

    @property
    def writes(self):
        return [request for request in self.requests if self.is_write(request)]

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.standin = self
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self._server.server_port}"
        if self.tls:
            self._server.socket = self.tls.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()
        assert not self.violations, self.violations

    def serve(self, request):
        """The reply, or None if the connection is to be dropped."""
        self.requests.append(request)
        if self.hang:
            while self.hang and not self._stopped.wait(0.02):
                pass
            return None
        with self.lock:
            if self._stopped.is_set():
                return None
            if self.down:
                return 503, self.failure(503)
            if self.throttle:
                self.throttle -= 1
                return 429, self.failure(429)
            reply = self.respond(request)
            if self.lose_replies and self.is_write(request):
                self.lose_replies -= 1
                return None
            return reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        """A client that hangs up is no error, and the handler records all others."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        standin = self.server.standin
        url = urlsplit(self.path)
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            if self.headers.get_content_type() == "application/x-www-form-urlencoded":
                body = dict(parse_qsl(data.decode()))
            else:
                body = json.loads(data) if data else None
            query = dict(parse_qsl(url.query))
            request = Request(self.command, unquote(url.path), query, self.headers, body)
            reply = standin.serve(request)
        except Exception as error:
            standin.violations.append(f"{self.command} {self.path}: {error!r}")
            raise
        if reply is None:
            self.close_connection = True
            return
        request.status, body = reply
        data = body or b"" if isinstance(body, bytes | None) else json.dumps(body).encode()
        self.send_response(request.status)
        self.send_header("Content-Type", standin.content_type)
        self.send_header("Content-Length", str(len(data)))
        for header in request.reply_headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass
