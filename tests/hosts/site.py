"""What surrounds the hosts: their DNS, the bundle's URL, and the text that users copy."""

import hashlib

import yaml

from tests.hosts.machines import GATEWAY, NAME_SERVER
from tests.lab import REPOSITORY, eventually

ADDRESSES = {"a": "10.98.0.11", "b": "10.98.0.12", "c": "10.98.0.13"}
CONFIG = "/etc/protodns/config.yaml"


class Site:
    def __init__(self, network, bundle):
        self.network, self.lab, self.bundle = network, network.lab, bundle
        self.dns = self.lab.bind(["example.com"], address=NAME_SERVER, port=53)

    def snippet(self, name, member):
        """A file of nodeup/, filled in as its first lines say."""
        text = (REPOSITORY / "nodeup" / name).read_text()
        for blank, value in {
            "BUNDLE_URL": f"http://{GATEWAY}/{self.bundle.name}",
            "BUNDLE_SHA256": hashlib.sha256(self.bundle.read_bytes()).hexdigest(),
            "PROTODNS_MEMBER=a": f"PROTODNS_MEMBER={member}",
        }.items():
            text = text.replace(blank, value)
        return list(yaml.safe_load_all(text))

    def localise(self, host, config, **agent):
        """The config with this site's provider and no cloud. The host gets the provider's key."""
        host.write("/etc/protodns/tsig.key", self.dns.key_file.read_text(), 0o600)
        document = yaml.safe_load(config)
        document["providers"] = [self.dns.provider(tsigKeyFile="tsig.key")]
        document.setdefault("agent", {}).pop("metadata", None)
        document["agent"] |= agent
        return yaml.safe_dump(document)

    def expect(self, name, addresses, timeout=120):
        eventually(lambda: self.dns.dig(name), sorted(addresses), timeout=timeout, interval=0.2)


def active_members(host, status):
    """The members that a `protodns status` command shows as active."""
    # It fails while an agent is still in a pass that DNS already shows.
    shown = eventually(lambda: host.sh(status), timeout=60, interval=1)
    rows = [line.split() for line in shown.splitlines()]
    return [row[0] for row in rows if row[2:3] == ["active"]]
