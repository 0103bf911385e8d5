"""What the Route 53 test files share."""

import pytest

from protodns.model.records import Change, RecordSet, Zone
from protodns.providers.route53 import Route53Provider, Route53Settings
from tests.standins.route53 import Route53StandIn

ZONE = Zone("route53", "Z1", "example.com.", "external")


class Route53Case:
    """`aws` is a stand-in, `hosted` its one zone, and `provider` an unpaced provider on it."""

    @pytest.fixture(autouse=True)
    def _start(self, monkeypatch):
        self._providers = []
        with Route53StandIn() as self.aws:
            for variable, value in self.aws.env().items():
                monkeypatch.setenv(variable, value)
            self.hosted = self.aws.add_zone(ZONE.name, zone_id=ZONE.id)
            self.provider = self.connect()
            yield
            for provider in self._providers:
                provider.close()

    def connect(self, **settings):
        self._providers.append(Route53Provider(Route53Settings(**{"rate_limit": 0} | settings)))
        return self._providers[-1]

    def read(self, label):
        return tuple(self.provider.read_names(ZONE, [named(label)]))


def named(label):
    return f"{label}.{ZONE.name}" if label else ZONE.name


def record(label, kind="A", *values):
    return RecordSet(named(label), kind, 60, values or ("192.0.2.1",))


def create(*records):
    return Change(records[0].name, (), records)


def delete(*records):
    return Change(records[0].name, records, ())


def marked(label, address="192.0.2.1"):
    return create(record(label, "A", address), record(f"_protodns.{label}", "TXT", '"ours"'))
