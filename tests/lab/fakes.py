"""Small servers in threads, for failures that real ones cannot be told to have."""

import socket
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from select import select

from tests.lab import network


class _Listener:
    """Serves each connection in a thread. `kill` closes the port and cuts what is open."""

    def __init__(self, address, port):
        self.address, self.port = address, port or network.free_port()
        self.url = f"https://{network.host_port(address, self.port)}"
        self._socket = None
        self._open = set()

    def start(self):
        if self._socket is None:
            family = socket.AF_INET6 if ":" in self.address else socket.AF_INET
            self._socket = socket.create_server((self.address, self.port), family=family)
            self._acceptor = threading.Thread(target=self._accept, args=[self._socket], daemon=True)
            self._acceptor.start()
        return self

    def kill(self):
        if self._socket is not None:
            self._socket.shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
            self._socket.close()
            self._socket = None
        self.cut()

    def cut(self):
        """End the connections that are open now."""
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self, listening):
        with suppress(OSError):
            while True:
                connection, _ = listening.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._open.add(connection)
                threading.Thread(target=self._attend, args=[connection], daemon=True).start()

    def _attend(self, connection):
        with connection, suppress(OSError):
            self._serve(connection)
        self._open.discard(connection)


class FakeApiServer(_Listener):
    """Answers every GET over HTTPS with `status`: a number, or "hang".

    `requests` lists the path and the Authorization header of each.
    """

    def __init__(self, address, port, certificate, ca_file, status=200):
        super().__init__(address, port)
        self.ca_file, self.status, self.requests = ca_file, status, []
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(*certificate)

    def _serve(self, connection):
        # Wrapping takes the socket over, and `cut` needs the original.
        with self._tls.wrap_socket(connection.dup(), server_side=True) as secured:
            _Readiness(secured, secured.getpeername(), self)


class _Readiness(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        status = self.server.status
        if status == "hang":
            self.rfile.read()
            return
        body = b"ok" if status == 200 else b"not ok"
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Proxy(_Listener):
    """A TCP proxy that passes everything until it is told otherwise."""

    def __init__(self, target_address, target_port, address="127.0.0.1", port=None):
        super().__init__(address, port)
        self.server = network.host_port(self.address, self.port)
        self.connections = 0
        self._target = (target_address, target_port)
        self._flowing = threading.Event()
        self._flowing.set()
        self._limit = None
        self._trickling = False

    def forward(self):
        """Back to normal; what a hang held up is delivered."""
        self._limit, self._trickling = None, False
        self._flowing.set()
        self.start()

    def refuse(self):
        self.kill()

    def hang(self):
        """Accept connections, and pass nothing on these or on the open ones."""
        self._flowing.clear()
        self.start()

    def trickle(self):
        """Pass replies on at ten bytes a second, so that no single read times out."""
        self._trickling = True

    def cut_after(self, size):
        """End each connection once `size` bytes of replies have passed. 0 loses every reply."""
        self._limit = size

    def _serve(self, client):
        self.connections += 1
        replied = 0
        with socket.create_connection(self._target) as target:
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select([client, target], [], [])[0][0]
                data = source.recv(65536)
                while not self._flowing.wait(0.1):
                    if self._socket is None:
                        return
                if not data:
                    return
                if source is client:
                    target.sendall(data)
                    continue
                limit = self._limit
                if limit is not None and replied + len(data) > limit:
                    client.sendall(data[: max(0, limit - replied)])
                    return
                replied += len(data)
                while self._trickling and data:
                    client.sendall(data[:1])
                    data = data[1:]
                    time.sleep(0.1)
                client.sendall(data)
