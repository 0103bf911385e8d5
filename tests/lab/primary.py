"""What BIND, Knot and PowerDNS share: a primary with TSIG keys for updates and transfers."""

import base64
import os
from pathlib import Path

import dns.query
import dns.rcode
import dns.rdatatype
import dns.tsig
import dns.update

from tests.lab import namespace, network
from tests.lab.process import Process

DEFAULT_VIEW = "default"


def zone_text(records="", serial=1):
    """A zone file: `records`, with names relative to the zone, under an SOA and an NS."""
    lines = records.splitlines() if isinstance(records, str) else records
    head = [
        "$TTL 60",
        f"@ SOA ns.lab.test. hostmaster.lab.test. {serial} 60 60 600 1",
        "@ NS ns.lab.test.",
    ]
    return "\n".join([*head, *(line.strip() for line in lines), ""])


class Primary(Process):
    """`zones` lists names, or maps each name to the records that it starts with."""

    def __init__(
        self,
        directory,
        zones=("example.com",),
        *,
        address="127.0.0.1",
        port=None,
        views=(DEFAULT_VIEW,),
        algorithm="hmac-sha256",
    ):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.zones = dict(zones) if isinstance(zones, dict) else dict.fromkeys(zones, "")
        self.address, self.port = address, port or network.free_port()
        self.server = network.host_port(address, self.port)
        self.views = list(views)
        self.keys = {view: dns.tsig.Key(f"{view}-key", os.urandom(32), algorithm) for view in views}
        self.key_files = {view: self._write_key(view, algorithm) for view in views}
        self.key, self.key_file = self.keys[views[-1]], self.key_files[views[-1]]
        if address != "127.0.0.1":
            namespace.add_address(address)
        super().__init__(self.configure(), self.directory / "server.log", cwd=self.directory)

    def configure(self):
        """Write the server's files, and return its command."""
        raise NotImplementedError

    @property
    def secret(self):
        return base64.b64encode(self.key.secret).decode()

    def _write_key(self, view, algorithm):
        path = self.directory / f"{view}.key"
        secret = base64.b64encode(self.keys[view].secret).decode()
        path.touch(mode=0o600)
        path.write_text(
            f'key "{view}-key" {{\n\talgorithm {algorithm};\n\tsecret "{secret}";\n}};\n'
        )
        return path

    def ready(self):
        return all(self.dig(zone, "SOA", view=view) for zone in self.zones for view in self.views)

    def provider(self, view=None, **more):
        """An entry for `providers`. A view called internal or external is passed on as such."""
        entry = {
            "type": "rfc2136",
            "server": self.server,
            "zones": list(self.zones),
            "tsigKeyFile": str(self.key_files.get(view, self.key_file)),
        }
        return entry | ({"view": view} if view in ("internal", "external") else {}) | more

    def query(self, name, rdtype="A", *, view=None):
        return network.query(name, rdtype, **self._target(view))

    def dig(self, name, rdtype="A", *, view=None):
        return network.dig(name, rdtype, **self._target(view))

    def _target(self, view):
        return {"address": self.address, "port": self.port, "key": view and self.keys[view]}

    def serial(self, zone=None, *, view=None):
        (soa,) = self.dig(zone or next(iter(self.zones)), "SOA", view=view)
        return int(soa.split()[2])

    def records(self, zone=None, *, view=None):
        """The zone by AXFR, without its SOA and own NS: {("a.example.com.", "A"): [values]}."""
        found = {}
        for message in dns.query.xfr(
            self.address,
            zone or next(iter(self.zones)),
            port=self.port,
            keyring=self.keys[view] if view else self.key,
            relativize=False,
            lifetime=60,
        ):
            for rrset in message.answer:
                rdtype = dns.rdatatype.to_text(rrset.rdtype)
                values = {rdata.to_text() for rdata in rrset} - {"ns.lab.test."}
                if rdtype != "SOA" and values:
                    found.setdefault((rrset.name.to_text(), rdtype), set()).update(values)
        return {key: sorted(values) for key, values in found.items()}

    def set(self, name, rdtype, *values, ttl=60, view=None):
        """Replace a record set, as another writer would. No values deletes it."""
        name = name.rstrip(".") + "."
        covering = [zone for zone in self.zones if f".{name}".endswith(f".{zone.rstrip('.')}.")]
        update = dns.update.UpdateMessage(
            max(covering, key=len), keyring=self.keys[view] if view else self.key
        )
        update.delete(name, rdtype)
        if values:
            update.add(name, ttl, rdtype, *values)
        response = dns.query.tcp(update, self.address, port=self.port, timeout=10)
        assert response.rcode() == dns.rcode.NOERROR, dns.rcode.to_text(response.rcode())
