"""A strict stand-in for Route 53 and STS AssumeRole, over HTTP.

    with Route53StandIn() as aws:
        zone = aws.add_zone("example.com", private=False)    # see HostedZone; zone.quota is 10,000
        zone.put("www.example.com", "A", 60, ["192.0.2.1"])
        run(..., env=os.environ | aws.env())                 # endpoint, keys, no metadata look-ups
        zone.values("www.example.com", "A")
        host, port = aws.dns("external")                     # or "internal"; UDP and TCP
        aws.log, aws.counts, aws.writes(), zone.written_at

Quotas are off until `aws.throttle(requests=(5, 5))` or `aws.throttle(**REAL_QUOTAS)`. The fault
switches are attributes: `delay`, `down`, `hang` and `lose_replies` here, and more on `Account`.

As a process, `python -m tests.standins.route53 --zone example.com` prints its URL and serves until
it is ended. `control(url, command, **arguments)` then calls a method of `Control`.
"""

import argparse
import contextlib
import gc
import json
import os
import socket
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.standins.route53_api import Account
from tests.standins.route53_zone import stored_name

REAL_QUOTAS = {"requests": (10, 50), "changes": (100, 1500)}


def environment(url):
    """What points an AWS SDK at a stand-in, and at nothing else."""
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "AKIASTANDIN",
        "AWS_SECRET_ACCESS_KEY": "stand-in",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


class Route53StandIn(Account):
    """It serves from the moment that it is made."""

    def __init__(self, host="127.0.0.1", port=0):
        super().__init__()
        self.delay = 0  # seconds that each request takes before it is handled
        self.down = False  # every request gets a 503
        self.hang = False  # requests wait while this is set, and are then dropped
        self.lose_replies = 0  # so many writes are applied and never answered
        self._listeners = {}
        self._server = _Server((host, port), _Handler)
        self._server.aws, self._server.connections = self, set()
        self.url = f"http://{host}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def env(self):
        return environment(self.url)

    def dns(self, view="external", host="127.0.0.1", port=0):
        """The address of a name server for this view, started at the first call."""
        from tests.standins.route53_dns import DnsListener  # dnspython is slow to import

        if view not in self._listeners:
            self._listeners[view] = DnsListener(self, view, host, port)
        return self._listeners[view].address

    def close(self):
        self.hang = False
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        while self._listeners:
            self._listeners.popitem()[1].close()


class Control:
    """The commands of `control`. They are neither logged nor throttled."""

    def __init__(self, aws):
        self._aws = aws

    def add_zone(self, name, private=False, zone_id=None, quota=10_000):
        zone = self._aws.add_zone(name, private=private, zone_id=zone_id)
        zone.quota = quota
        return zone.id

    def add_zones(self, names):
        for name in names:
            self._aws.add_zone(name)

    def fill(self, zone):
        """Lower the zone's quota to what it holds."""
        self._aws.zones[zone].quota = len(self._aws.zones[zone])

    def put(self, zone, sets):
        """Each set is [name, type, ttl, values]."""
        for rrset in sets:
            self._aws.zones[zone].put(*rrset)

    def sets(self, zone, name=None):
        return [rrset._asdict() for rrset in self._aws.zones[zone].sets(name)]

    def addresses(self):
        """The values of the A sets of all zones, by name."""
        sets = (rrset for zone in list(self._aws.zones.values()) for rrset in zone.sets())
        return {rrset.name[:-1]: sorted(rrset.values) for rrset in sets if rrset.type == "A"}

    def written_at(self, addresses):
        """Of these names, those whose A set holds the given address, each with its last write."""
        found = {}
        for zone in list(self._aws.zones.values()):
            for name, address in addresses.items():
                if zone.holds(f"{name}.") and address in zone.values(name, "A"):
                    zone.page("", "", "", 0)  # waits for the rest of the batch
                    found[name] = zone.written_at[stored_name(name)]
        return found

    def throttle(self, requests=None, changes=None):
        self._aws.throttle(requests, changes)

    def switch(self, **switches):
        vars(self._aws).update(switches)

    def dns(self, view="external"):
        return self._aws.dns(view)

    def stats(self):
        writes = self._aws.writes()
        return {
            "requests": len(self._aws.log),
            "counts": dict(self._aws.counts),
            "writes": len(writes),
            "last_write": max((request.at for request in writes), default=None),
            "sets": {zone.id: len(zone) for zone in self._aws.zones.values()},
        }

    def wait_for(self, zone, name, kind, value, timeout=30):
        """The time.time() of the write that gave the set this value, or None if none came."""
        hosted, deadline = self._aws.zones[zone], time.monotonic() + timeout
        while value not in hosted.values(name, kind):
            if time.monotonic() > deadline:
                return None
            time.sleep(0.005)
        hosted.page("", "", "", 0)  # waits for the rest of the batch
        return hosted.written_at.get(stored_name(name))


def control(url, command, **arguments):
    with contextlib.closing(HTTPConnection(urlsplit(url).netloc, timeout=600)) as connection:
        connection.request("POST", f"/_control/{command}", json.dumps(arguments))
        return json.load(connection.getresponse())


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):  # tests kill their clients
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, *_):
        pass

    def do_POST(self):
        aws = self.server.aws
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith("/_control/"):
            command = getattr(Control(aws), self.path.removeprefix("/_control/"))
            self._reply(200, json.dumps(command(**json.loads(body))).encode(), "application/json")
        elif aws.hang:
            while aws.hang:
                time.sleep(0.02)
            self.close_connection = True
        elif aws.down:
            self._reply(503, b"Service Unavailable", "text/plain")
        else:
            if aws.delay:
                time.sleep(aws.delay)
            request, status, answer = aws.handle(self.command, self.path, self.headers, body)
            if aws.lose_replies and request.changes and not request.error:
                aws.lose_replies -= 1
                self.close_connection = True
            else:
                self._reply(status, answer, "text/xml")

    do_GET = do_POST

    def _reply(self, status, body, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main():
    parser = argparse.ArgumentParser(description="A stand-in for Route 53.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--zone", action="append", default=[], help="ids are Z1, Z2 and so on")
    parser.add_argument("--quota", type=int, default=10_000, help="record sets in a zone")
    arguments = parser.parse_args()
    gc.set_threshold(100_000)  # its pauses would be counted against whoever is measured
    with Route53StandIn(arguments.host, arguments.port) as aws:
        for name in arguments.zone:
            aws.add_zone(name).quota = arguments.quota
        print(aws.url, flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()


if __name__ == "__main__":
    main()
