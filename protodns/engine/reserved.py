"""Reserved names that objects in kube-system ask for, as under kops' dns-controller."""

from collections.abc import Collection

from protodns.engine.reconciler import ObjectReconciler
from protodns.model.records import Zone
from protodns.planner.index import DesiredStateIndex
from protodns.planner.objects import Plan
from protodns.runtime.context import Context


class ReservedReconciler(ObjectReconciler):
    """It reads only its own names, so neither a large zone nor a long queue delays it."""

    urgent = True

    def __init__(self, context: Context, zone: Zone, index: DesiredStateIndex) -> None:
        super().__init__(context, zone, index)
        # Replaced whole, since `begin` reads it from another thread.
        self._known: frozenset[str] = frozenset()

    def begin(self) -> None:
        super().begin()
        self.enqueue(self._known)

    def read(self) -> bool:
        self._read_states(self._known)
        self.enqueue(self._known)
        return True

    def prepare(self, names: Collection[str]) -> None:
        self._read_states(set(names) - self._known)
        self._known = self._known.union(names)

    def plan_name(self, name: str) -> Plan:
        return self.planner.plan(name, self.context.zones.matcher)

    def _read_states(self, names: Collection[str]) -> None:
        self.client.read_states(names, writes_external=self.client.cache.layout.write)
