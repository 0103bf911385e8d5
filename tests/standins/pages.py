"""A server on loopback whose answers a test scripts: for probes and metadata look-ups."""

import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        if answer := self.server.answer(self):
            status, body = answer
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body.encode())

    def do_PUT(self):
        self.do_GET()

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, *_):
        pass


class _Server(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True

    def finish_request(self, request, address):
        with suppress(OSError):
            if not self.tls:
                return super().finish_request(request, address)
            with self.tls.wrap_socket(request, server_side=True) as secured:
                super().finish_request(secured, address)
                secured.unwrap()
        return None


@contextmanager
def serving(answer, *, address="127.0.0.1", port=0, pair=None, client_ca=None):
    """`answer(request)` gives a status and a body, or writes to `request.wfile` itself."""
    with _Server((address, port), _Handler) as server:
        server.answer, server.requests, server.tls = answer, [], None
        server.port = server.server_address[1]
        server.url = f"{'https' if pair else 'http'}://{address}:{server.port}"
        if pair:
            server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            server.tls.load_cert_chain(*pair)
        if client_ca:
            server.tls.load_verify_locations(client_ca)
            server.tls.verify_mode = ssl.CERT_OPTIONAL
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
