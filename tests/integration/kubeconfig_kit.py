"""Kubeconfigs, and small loopback servers for what they can point to."""

import base64
import json
import select
import socket
import socketserver
import ssl
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl

import yaml

SECRET = "s3cret"


def document(user=None, **cluster):
    return {
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1", **cluster}}],
        "users": [{"name": "u", "user": user or {"token": SECRET}}],
    }


def write_file(directory, content, name="kubeconfig"):
    text = content if isinstance(content, str) else yaml.safe_dump(content)
    (directory / name).write_bytes(text.encode())
    return directory / name


def plugin(code, **fields):
    version = "client.authentication.k8s.io/v1beta1"
    return {
        "exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", code]} | fields
    }


def printing(status):
    return plugin(f"print({json.dumps({'status': status})!r})")


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


def jwt(seconds_left, mark=""):
    claims = json.dumps({"exp": int(time.time() + seconds_left), "jti": mark}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.{SECRET}"


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def handle_error(self, request, address):
        """Clients that refuse our certificate just hang up."""


@contextmanager
def serving(handler, pki=None):
    with _Server(("127.0.0.1", 0), handler) as server:
        server.seen, server.address = [], f"127.0.0.1:{server.server_address[1]}"
        server.url = f"http{'s' if pki else ''}://{server.address}"
        if pki:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*pki.issue("127.0.0.1", "api.test"))
            context.load_verify_locations(pki.ca_file)
            context.verify_mode = ssl.CERT_OPTIONAL
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Json(BaseHTTPRequestHandler):
    def reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class Echo(_Json):
    """Answers with who is asking."""

    def do_GET(self):
        peer = getattr(self.connection, "getpeercert", dict)()
        found = {"path": self.path.partition("?")[0], "auth": self.headers["Authorization"]}
        found["certificate"] = peer["subject"][-1][0][1] if peer else None
        found["gzip"] = "gzip" in self.headers.get("Accept-Encoding", "")
        self.reply(401 if found["auth"] == "Bearer expired" else 200, found)


class Issuer(_Json):
    """Takes each refresh token once, and the client's secret only in the form."""

    def do_GET(self):
        self.reply(200, {"token_endpoint": f"{self.server.url}/token"})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        spent, given = self.server.seen, form["refresh_token"]
        if form.get("client_secret") != SECRET:
            return self.reply(401, {"error": "invalid_client"})
        if given != f"{SECRET}-{len(spent)}":
            return self.reply(400, {"error": "invalid_grant", "error_description": given})
        spent.append(given)
        tokens = {"id_token": jwt(3600, given), "refresh_token": f"{SECRET}-{len(spent)}"}
        return self.reply(200, tokens | {"access_token": "unused"})


def _relay(client, port):
    """Every name leads to loopback."""
    with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
        while True:
            ready = select.select([client, server], [], [])[0][0]
            if not (data := ready.recv(1 << 16)):
                return
            (server if ready is client else client).sendall(data)


class HttpProxy(_Json):
    def do_CONNECT(self):
        host, _, port = self.path.rpartition(":")
        login = base64.b64decode(self.headers.get("Proxy-Authorization", "")[6:]).decode()
        self.server.seen.append((host, login))
        self.send_response(200)
        self.end_headers()
        _relay(self.connection, int(port))


class SocksProxy(socketserver.StreamRequestHandler):
    """Version 5, with a password and a host name."""

    def handle(self):
        read = self.rfile.read

        def counted():
            return read(read(1)[0])

        assert (read(1), 2 in counted()) == (b"\5", True)
        self.wfile.write(b"\5\2")
        assert read(1) == b"\1"
        login = b":".join([counted(), counted()]).decode()
        self.wfile.write(b"\1\0")
        assert read(4) == b"\5\1\0\3"
        self.server.seen.append((counted().decode(), login))
        port = int.from_bytes(read(2))
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        _relay(self.connection, port)
