"""What a DNS provider declares that it can do."""

from typing import Literal

from msgspec import Struct

from protodns.model.desired import is_webhook_property
from protodns.model.records import Properties
from protodns.model.values import COMMON_TYPES

# What a provider makes conditional: a whole batch, each record set alone, or nothing.
WriteLevel = Literal["batch", "set", "none"]


class Capabilities(Struct, frozen=True, kw_only=True):
    # A batch is applied whole, and only if the zone is as its changes expect.
    compare_and_swap: bool = True
    # Without that: each set has a version, and `apply` is `providers.setwise.write_sets`.
    set_conditions: bool = False
    record_types: frozenset[str] = COMMON_TYPES
    # The most values in one record set. A larger set is cut to a stable subset.
    max_values: int = 100
    # The limits of one batch, in the units and the order of `Provider.cost`.
    batch_limits: tuple[int, ...] = (1000,)
    # The default quota of record sets in a zone; 0 if there is none.
    zone_quota: int = 0
    # Whether it writes sets that have a set identifier, and which properties it writes.
    set_identifiers: bool = False
    properties: frozenset[str] = frozenset()
    # Whether it also writes those that objects give for a webhook, whatever their names.
    webhook_properties: bool = False
    # The properties of an external name's addresses, where no object gives another value.
    default_properties: Properties = ()

    def has_property(self, key: str) -> bool:
        return key in self.properties or (self.webhook_properties and is_webhook_property(key))

    @property
    def write_level(self) -> WriteLevel:
        if self.compare_and_swap:
            return "batch"
        return "set" if self.set_conditions else "none"
