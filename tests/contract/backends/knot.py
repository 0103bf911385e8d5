"""A real Knot, through the rfc2136 provider."""

from tests.contract.backends.rfc2136 import BindBackend
from tests.lab import Lab


class KnotBackend(BindBackend):
    launch = staticmethod(Lab.knot)


BACKEND = KnotBackend
