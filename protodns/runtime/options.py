"""How one run of the engine behaves, apart from what the config says."""

from collections.abc import Callable

from msgspec import Struct


class Options(Struct, frozen=True, kw_only=True):
    dry_run: bool = False
    # Write the changes that would otherwise be held for an operator.
    release_held: bool = False
    # The owner id derives from the cluster, so it may take wanted names from other such owners.
    derived_owner: bool = False
    # Asked just before each request that writes.
    may_write: Callable[[], bool] = lambda: True
