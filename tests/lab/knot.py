"""Knot DNS, taking dynamic updates and serving transfers to holders of a TSIG key."""

from tests.lab.primary import Primary, zone_text
from tests.lab.programs import program

FULL_ACCESS = """
  - id: protodns
    key: default-key
    action: [update, transfer]
"""


class Knot(Primary):
    """`acl` is the entries of knot.conf's section of that name. Every zone has them all."""

    def __init__(self, *arguments, acl=FULL_ACCESS, **more):
        self._acl = acl
        super().__init__(*arguments, **more)

    def configure(self):
        for zone, records in self.zones.items():
            (self.directory / f"{zone.rstrip('.')}.zone").write_text(zone_text(records))
        rules = [line.split()[-1] for line in self._acl.splitlines() if "- id:" in line]
        zones = "".join(f"  - domain: {zone}\n" for zone in self.zones)
        config = self.directory / "knot.conf"
        # The control socket's path is relative, since a test's directory may be too long for one.
        config.write_text(f"""
server:
    rundir: "{self.directory}"
    listen: {self.address}@{self.port}
    udp-workers: 1
    tcp-workers: 2
    background-workers: 1
    tcp-io-timeout: 10000
log:
  - target: stderr
    any: info
database:
    storage: "{self.directory}"
key:
  - id: default-key
    algorithm: hmac-sha256
    secret: {self.secret}
acl:{self._acl}
template:
  - id: default
    storage: "{self.directory}"
    zonefile-sync: -1
    acl: [{", ".join(rules)}]
zone:
{zones}""")
        return [program("knotd"), "-c", config, "-s", "knot.sock"]
