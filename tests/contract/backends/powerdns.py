"""A real PowerDNS, through the rfc2136 provider."""

from tests.contract.backends.rfc2136 import BindBackend
from tests.lab import Lab


class PowerDnsBackend(BindBackend):
    launch = staticmethod(Lab.powerdns)


BACKEND = PowerDnsBackend
