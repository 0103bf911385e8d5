"""A Route 53 stand-in that has a process to itself, with one hosted zone to begin with."""

import sys
import time

from tests.lab import REPOSITORY, Process, free_port
from tests.standins.route53 import REAL_QUOTAS, control, environment

ZONE = "example.com"
_ID = "Z1"
_QUOTA = 1_000_000
_PATIENCE = 300
_REQUEST_SECONDS = 0.05
# No contender pauses for so long between the batches of a pass.
_OVER = 1.2


class HostedZone(Process):
    """It starts empty. All times are those of `time.time()`."""

    def __init__(self, lab):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.aws_environment = environment(self.url)
        options = [f"--zone={ZONE}", f"--quota={_QUOTA}", f"--port={port}"]
        command = [sys.executable, "-m", "tests.standins.route53", *options]
        super().__init__(command, lab.path("route53", ".log"), cwd=REPOSITORY)
        lab.start(self)

    def ready(self):
        return self.url in self.output

    def stats(self):
        return control(self.url, "stats")

    def add_zones(self, names):
        control(self.url, "add_zones", names=list(names))

    def throttle(self, **quotas):
        control(self.url, "throttle", **quotas)

    def act_real(self):
        """From now on requests take time and meet Route 53's quotas, whose buckets start full."""
        self.throttle(**REAL_QUOTAS)
        control(self.url, "switch", delay=_REQUEST_SECONDS)

    def deny(self, name):
        control(self.url, "switch", denied_names=[name])

    def fill(self):
        control(self.url, "fill", zone=_ID)

    def landed(self, addresses):
        """Of these names, those that have the given address by now, each with its last write."""
        return control(self.url, "written_at", addresses=addresses)

    def written_at(self, name, address):
        """When the name got this address. Waits for it."""
        at = control(self.url, "wait_for", zone=_ID, name=name, kind="A", value=address, timeout=90)
        assert at, f"{name} never got {address}"
        return at

    def values(self, name, kind):
        sets = control(self.url, "sets", zone=_ID, name=name)
        return [value for found in sets if found["type"] == kind for value in found["values"]]

    def addresses(self):
        return control(self.url, "addresses")

    def wait_right(self, wanted, writer, meanwhile=lambda: None, quiet=_OVER):
        """The time of the last write, once the A records are exactly the wanted ones."""
        deadline = time.monotonic() + _PATIENCE
        while writer.running and time.monotonic() < deadline:
            time.sleep(0.1)
            meanwhile()
            stats = self.stats()
            # Reading the whole zone is slow, and must not take time from the writer.
            full = sum(stats["sets"].values()) > len(wanted) and stats["last_write"]
            if full and time.time() > stats["last_write"] + quiet and self.addresses() == wanted:
                return stats["last_write"]
        raise AssertionError(f"{writer.command[0]} left the zone wrong:\n{writer.tail()}")
