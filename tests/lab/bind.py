"""BIND, taking dynamic updates and serving transfers to holders of a TSIG key."""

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
from tests.lab.programs import program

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


class Bind(Process):
    """`zones` lists names, or maps each name to the records that it starts with.

    Each of `views` has its own key and its own copy of every zone. Unsigned queries see the last.
    `options` and `zone_options` are more named.conf text.
    """

    def __init__(
        self,
        directory,
        zones=("example.com",),
        *,
        address="127.0.0.1",
        port=None,
        views=(DEFAULT_VIEW,),
        algorithm="hmac-sha256",
        options="",
        zone_options="",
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
        config = self.directory / "named.conf"
        config.write_text(
            self._options(options) + "".join(self._view(view, zone_options) for view in views)
        )
        command = [program("named"), "-g", "-n", "1", "-c", config]
        super().__init__(command, self.directory / "named.log", cwd=self.directory)

    def _write_key(self, view, algorithm):
        path = self.directory / f"{view}.key"
        secret = base64.b64encode(self.keys[view].secret).decode()
        path.touch(mode=0o600)
        path.write_text(
            f'key "{view}-key" {{\n\talgorithm {algorithm};\n\tsecret "{secret}";\n}};\n'
        )
        return path

    def _options(self, more):
        v4, v6 = ("none", self.address) if ":" in self.address else (self.address, "none")
        includes = "".join(f'include "{path}";\n' for path in self.key_files.values())
        return f"""{includes}
controls {{}};
options {{
    directory "{self.directory}";
    listen-on port {self.port} {{ {v4}; }};
    listen-on-v6 port {self.port} {{ {v6}; }};
    recursion no; dnssec-validation no; notify no; pid-file none; session-keyfile none;
    max-ixfr-ratio unlimited;
    {more}
}};
"""

    def _view(self, view, more):
        key = f'key "{view}-key";'
        clients = "any;" if view == self.views[-1] else key
        text = f'view "{view}" {{\n    match-clients {{ {clients} }};\n'
        for zone, records in self.zones.items():
            file = self.directory / f"{view}-{zone.rstrip('.')}.zone"
            file.write_text(zone_text(records))
            text += (
                f'    zone "{zone}" {{ type primary; file "{file}"; '
                f"allow-update {{ {key} }}; allow-transfer {{ {key} }}; {more} }};\n"
            )
        return text + "};\n"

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
