"""The results that a probe can have."""

from collections.abc import Collection
from enum import Enum
from typing import Protocol

from msgspec import Struct


class Health(Enum):
    # A 200, or a pass of the `tcp` or `none` check: it serves, on the quorum's side.
    READY = "ready"
    # A 401 or 403: it serves, but says nothing about its health.
    ALIVE = "alive"
    # Refused, timed out, not ready, or not this cluster's certificate.
    DEAD = "dead"
    # The probe could not be made from here: no route, an unreadable CA file, no descriptors.
    UNKNOWN = "unknown"

    @property
    def serves(self) -> bool:
        return self in (Health.READY, Health.ALIVE)


class ProbeResult(Struct, frozen=True):
    health: Health
    # What was seen, for a log line or a problem. It holds no secret.
    detail: str = ""


class Prober(Protocol):
    def probe(self, addresses: Collection[str]) -> dict[str, ProbeResult]:
        """Probe all addresses at once, within one deadline. Never raises."""
