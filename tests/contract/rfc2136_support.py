"""What the tests of the rfc2136 provider share."""

import re
from pathlib import Path

from protodns.config.loader import parse_settings
from protodns.model.records import Change
from protodns.providers.rfc2136 import Rfc2136Provider
from tests.contract.protodns_contract.client import marker, rrset
from tests.lab.bind import Bind

WWW = "www.example.com."


def connect(entry):
    """A provider and its first zone."""
    entry = {key: value for key, value in entry.items() if value is not None}
    settings = parse_settings({"cluster": "c1.example.com", "providers": [entry]}, Path("/"))
    provider = Rfc2136Provider(settings.providers[0])
    return provider, provider.zones()[0]


def create(name, *addresses):
    return Change(name, (), (rrset(name, "A", *addresses or ["10.0.0.1"]), marker(name)))


def bind_with_access(lab, access, zones=("example.com",), **options):
    """A BIND whose zones have these statements in the place of allow-update and allow-transfer."""
    bind = Bind(lab.path("bind"), zones, **options)
    config = bind.directory / "named.conf"
    config.write_text(re.sub(r"allow-update .*allow-transfer {.*?};", access, config.read_text()))
    return lab.start(bind)
