"""Plans the backlog's next names while a batch is on its way, which shortens a cold start."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from protodns.model.values import IP_TYPES
from protodns.planner.index import DesiredStateIndex
from protodns.planner.objects import Plan
from protodns.registry.cache import ZoneCache


class Lookahead:
    """It keeps only plans that give a vacant name addresses, and only while nothing has changed.

    So a batch is still what it would be if it were planned when it is sent.
    """

    def __init__(self, index: DesiredStateIndex, cache: ZoneCache) -> None:
        self._index = index
        self._cache = cache
        self._plans: dict[str, Plan] = {}
        self._valid_for: tuple[object, int] = None, 0

    def fill(self, names: Iterable[str], plan: Callable[[str], Plan]) -> None:
        self._plans, self._valid_for = {}, (self._index.revision, self._cache.version)
        with suppress(Exception):  # A bug shows when the name is planned in earnest.
            for name in names:
                types = {item.type for item in self._index.desired(name)}
                if types and types <= IP_TYPES and not self._cache.at(name):
                    self._plans[name] = plan(name)

    def take(self, name: str) -> Plan | None:
        plan = self._plans.pop(name, None)
        revision, version = self._valid_for
        if plan is None or revision is None or revision is not self._index.revision:
            return None
        is_vacant = plan.change and not plan.change.old and not self._cache.at(name)
        return plan if is_vacant and version == self._cache.version else None
