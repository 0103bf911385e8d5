"""Notices a second cluster that writes to a zone under our owner id.

Each of the two takes the other's names for its own leftovers. Whichever notices first leaves a
marker that says so, which stops both from deleting, across restarts, until an operator releases it.
"""

from collections.abc import Collection

from protodns.model.problems import Problem, Reason
from protodns.model.records import Change
from protodns.model.text import quoted
from protodns.planner.combine import entries_in
from protodns.planner.diff import DesiredState, ZoneFacts, diff
from protodns.planner.holds import HoldReason
from protodns.planner.objects import Plan
from protodns.registry.hashes import short_hash
from protodns.registry.marker import CONFLICT_ROLE, Marker

SHARED_OWNER_PREFIX = "_shared-owner-"

# So many deleted names are remembered, to see whether one comes back.
_REMEMBERED = 1000
_KEEP = HoldReason(
    Reason.HELD,
    "it keeps two clusters with this owner id from deleting each other's names (release it by "
    "name, and only once their ids differ)",
)


class SharedOwnerId:
    def __init__(self, owner: str, facts: ZoneFacts) -> None:
        self._owner = owner
        self._facts = facts
        label = short_hash(owner).encode().hex()
        # It has no records, only a marker.
        self.name = f"{SHARED_OWNER_PREFIX}{label}.{facts.cache.zone.name}"
        # Seen by this process, and not yet recorded in the zone.
        self._noticed = False
        self._deleted: dict[str, None] = {}
        # For each name: the entry that we gave to other objects, or removed from among others.
        self._replaced: dict[str, Marker] = {}

    @property
    def is_detected(self) -> bool:
        return self._noticed or self._is_recorded()

    def weigh(self, appeared: Collection[str], vanished: Collection[str]) -> None:
        """Take what a listing shows of another writer with our id.

        It has `appeared` names that no object of ours asks for, and `vanished` ones that we had.
        A single name that appeared may be a former leader's late write, unless it comes back.
        """
        came_back = not self._deleted.keys().isdisjoint(appeared)
        for name, was in self._replaced.items():
            now = self._facts.cache.state(name, was.set_identifier).marker
            came_back |= now is not None and (now.owner, now.sources) == (self._owner, was.sources)
        if came_back or len(appeared) > 1 or (appeared and vanished):
            self._noticed = True

    def note_deleted(self, name: str) -> None:
        """A name that no event explained."""
        self._deleted[name] = None
        if len(self._deleted) > _REMEMBERED:
            del self._deleted[next(iter(self._deleted))]

    def problem(self) -> Problem | None:
        if not self.is_detected:
            return None
        message = (
            f"another cluster writes here under the same owner id, {quoted(self._owner)}, so names "
            "that no object here asks for are no longer deleted; first give each cluster an "
            f"ownerId of its own, and then run 'protodns release --yes {self.name}'"
        )
        return Problem(str(self._facts.cache.zone), Reason.SHARED_OWNER_ID, message)

    def note_marker(self, change: Change, *, is_still_asked: bool) -> None:
        """If a marker that we replaced comes back, the other cluster wants the same name.

        A name that is asked for can be replaced in two steps, of which the first deletes it.
        """
        was = self._replaced.pop(change.name, None)
        replaced = entries_in(change.old) if change.old else [was] if was else []
        if not (replaced and (change.new or is_still_asked)):
            return
        after = {(e.set_identifier, hashed) for e in entries_in(change.new) for hashed in e.sources}
        for entry in replaced if after or not change.new else ():
            if entry.sources and after.isdisjoint((entry.set_identifier, s) for s in entry.sources):
                self._replaced[change.name] = entry
        if len(self._replaced) > _REMEMBERED:
            del self._replaced[next(iter(self._replaced))]

    def plan(self, *, may_write: bool) -> Plan:
        """Record it in the zone. Once it is there, its removal is held for an operator."""
        if not (problem := self.problem()):
            return Plan()
        current, problems = self._facts.cache.state(self.name), (problem,)
        if self._is_recorded():
            self._noticed, self._deleted, self._replaced = False, {}, {}
            removal = diff(current, DesiredState(Marker(self._owner)), self._facts)
            return Plan(removal.change, problems, hold=_KEEP)
        record = diff(current, DesiredState(Marker(self._owner, role=CONFLICT_ROLE)), self._facts)
        return Plan(record.change if may_write else None, problems)

    def _is_recorded(self) -> bool:
        marker = self._facts.cache.state(self.name).marker
        return marker is not None and (marker.owner, marker.role) == (self._owner, CONFLICT_ROLE)
