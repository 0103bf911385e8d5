"""The limits that depend on a zone's plan."""

from msgspec import Struct

from protodns.model.desired import PROXIED
from protodns.providers.base import Capabilities

# Every batch deletes the zone's guard record and creates it again.
_GUARD_OPERATIONS = 2
# The longest comment that every plan takes.
MAX_COMMENT = 100


class Plan(Struct, frozen=True):
    batch_size: int
    # Few enough that one batch can replace all of a name's A and AAAA records, and its markers.
    max_values: int
    min_ttl: int


FREE = Plan(200, 45, 60)
_PAID = {
    "pro": Plan(3500, 100, 60),
    "business": Plan(3500, 100, 60),
    "enterprise": Plan(3500, 100, 30),
}


def plan_named(name: str) -> Plan:
    """An unknown plan gets the Free plan's limits, which every zone accepts."""
    return _PAID.get(name, FREE)


def capabilities_of(plan: Plan, *, proxied: bool = False) -> Capabilities:
    return Capabilities(
        max_values=plan.max_values,
        batch_limits=(plan.batch_size - _GUARD_OPERATIONS,),
        properties=frozenset({PROXIED}),
        default_properties=((PROXIED, "true"),) if proxied else (),
    )
