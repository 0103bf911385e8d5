"""A zone file that a real CoreDNS serves."""

import fcntl
import re

from protodns.providers.zonefile import ZoneFileProvider
from tests.contract.backends import ZONE, Backend
from tests.contract.backends.rfc2136 import served_values
from tests.lab import Lab, eventually
from tests.lab.bind import zone_text

_SERIAL = re.compile(r"(?<=hostmaster\.lab\.test\. )[0-9]+")


class ZoneFileBackend(Backend):
    capabilities = ZoneFileProvider.capabilities

    def start(self):
        self.path = self.directory / "zones" / f"{ZONE}zone"
        self.path.parent.mkdir(parents=True)
        self.path.write_text(f"$ORIGIN {ZONE}\n{zone_text()}")
        lab = self.cleanup.enter_context(Lab(self.directory))
        self.coredns = lab.coredns([ZONE], zone_directory=self.path.parent)

    def config(self):
        return self.coredns.provider()

    def plant(self, record):
        with open(self.path.with_name(f".{self.path.name}.lock"), "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            text = _SERIAL.sub(lambda serial: str(int(serial[0]) + 1), self.path.read_text())
            lines = [
                line
                for line in text.splitlines()
                if line.split()[:4:3] != [record.name, record.type]
            ]
            lines += [f"{record.name} {record.ttl} IN {record.type} {v}" for v in record.values]
            draft = self.path.with_suffix(".planted")
            draft.write_text("\n".join(lines) + "\n")
            draft.replace(self.path)

    def answer(self, name, record_type):
        serial = int(_SERIAL.search(self.path.read_text())[0])
        eventually(lambda: int(self.coredns.dig(ZONE, "SOA")[0].split()[2]) >= serial)
        return served_values(self.coredns.query(name, record_type), name, record_type)


BACKEND = ZoneFileBackend
