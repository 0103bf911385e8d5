"""Decides which destructive changes in a zone may go: the guard's rules, and the shared id's."""

from collections.abc import Iterable

from msgspec.structs import replace

from protodns.engine.guard import DeletionGuard, ZoneGuard
from protodns.engine.sharedowner import SharedOwnerId
from protodns.model.desired import DesiredRecord
from protodns.model.problems import Reason
from protodns.model.records import RecordSet
from protodns.planner.diff import ZoneFacts
from protodns.planner.holds import HoldReason
from protodns.planner.objects import Plan
from protodns.registry.hashes import identity_hash, identity_of
from protodns.registry.ownership import overlaps


class DeletionCheck:
    def __init__(self, guard: DeletionGuard, owner: str, facts: ZoneFacts) -> None:
        self._cache = facts.cache
        self.guard = ZoneGuard(guard, facts.cache.zone)
        self.shared_id = SharedOwnerId(owner, facts)
        # What was desired of a name before its events. Kept only while it can matter.
        self._before: dict[str, list[RecordSet]] = {}

    def note_event(self, name: str, before: Iterable[DesiredRecord]) -> None:
        """Another thread may call this."""
        if self.guard.needs_count or self.shared_id.is_detected:
            sets = [
                RecordSet(name, i.type, i.ttl, i.values, set_identifier=i.set_identifier)
                for i in before
            ]
            self._before[name] = [*self._before.get(name, ())[-20:], *sets]

    def is_explained(self, name: str, plan: Plan) -> bool:
        """Whether the change removes what our own objects asked for until an event that we saw."""
        before = self._before.get(name)
        return bool(before and plan.change and overlaps(before, plan.change.old))

    def must_keep(self, name: str, set_identifier: str) -> bool:
        """Whether a set that no object asks for may be the other cluster's share of a name."""
        return self.shared_id.is_detected and all(
            record.set_identifier != set_identifier for record in self._before.get(name, ())
        )

    def apply(self, name: str, plan: Plan) -> Plan:
        if not plan.change and self._before:
            self._before.pop(name, None)
        if not plan.destructive:
            self.guard.release(name)
            # Asking for one of its values does not make the other cluster's name ours.
            if self._takes_over(name, plan):
                return replace(plan, change=None, hold=None)
            return plan
        explained = self.is_explained(name, plan)
        if not explained and self._may_be_another_clusters(name, plan):
            source = str(plan.used[0].source) if plan.used else ""
            cause = "they may be those of the other cluster that has this owner id"
            return replace(
                plan, change=None, hold=HoldReason(Reason.SHARED_OWNER_ID, cause, source)
            )
        return self.guard.apply(name, plan, explained=explained)

    def is_counted(self, name: str, plan: Plan) -> bool:
        if not plan.destructive:
            return True
        return not (self.is_explained(name, plan) or self._may_be_another_clusters(name, plan))

    def note_written(self, name: str, *, deleted: bool) -> None:
        if not self._before.pop(name, None) and deleted:
            self.shared_id.note_deleted(name)

    def _takes_over(self, name: str, plan: Plan) -> bool:
        if not (self.shared_id.is_detected and plan.owned and plan.change and plan.used):
            return False
        return self._may_be_another_clusters(name, plan) and not self.is_explained(name, plan)

    def _may_be_another_clusters(self, name: str, plan: Plan) -> bool:
        if not self.shared_id.is_detected:
            return False
        identifiers = {item.set_identifier for item in plan.used} or {""}
        markers = [marker for i in identifiers if (marker := self._cache.state(name, i).marker)]
        if not markers and identifiers != {""}:
            return False  # It adds a set of its own, and `must_keep` guards the others.
        named = {identity_of(hashed) for marker in markers for hashed in marker.sources}
        return named.isdisjoint(identity_hash(item.source) for item in plan.used)
