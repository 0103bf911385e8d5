"""Stands between a provider and a real DNS server, to watch, spoil or lose its messages."""

import socket
import socketserver
import threading
from contextlib import suppress

import dns.message


def _frames(stream):
    reader = stream.makefile("rb")
    while header := reader.read(2):
        yield reader.read(int.from_bytes(header))


class Relay(socketserver.ThreadingTCPServer):
    """`edit` maps each reply's bytes to those passed on. None closes the connection."""

    daemon_threads = True

    def __init__(self, bind, edit=lambda wire: wire):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target = (bind.address, bind.port)
        self.server = f"127.0.0.1:{self.server_address[1]}"
        self.edit = edit
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def asked(self):
        """The type of each request so far; UPDATE for an update."""
        return [
            "UPDATE" if request.opcode() else request.question[0].rdtype.name
            for request in self.requests
        ]


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as upstream, suppress(OSError):
            threading.Thread(target=self.pass_replies, args=(upstream,), daemon=True).start()
            for wire in _frames(self.request):
                self.server.requests.append(dns.message.from_wire(wire, keyring=False))
                upstream.sendall(len(wire).to_bytes(2) + wire)
            upstream.shutdown(socket.SHUT_RDWR)

    def pass_replies(self, upstream):
        with suppress(OSError):
            for wire in map(self.server.edit, _frames(upstream)):
                if wire is None:
                    break
                self.request.sendall(len(wire).to_bytes(2) + wire)
            self.request.shutdown(socket.SHUT_RDWR)
