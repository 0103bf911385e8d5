"""The control-plane changes for one zone, as they are being planned."""

from collections.abc import Collection, Iterable, Sequence

from protodns.config.settings import Settings
from protodns.controlplane.roster import Roster
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, RecordSet, View
from protodns.model.values import ADDRESS_TYPES
from protodns.planner.limits import shape
from protodns.providers.errors import Unsupported
from protodns.registry.cache import NameState, same_sets
from protodns.registry.coexistence import external_marker_edits
from protodns.registry.marker import Marker, marker_record
from protodns.registry.ownership import (
    ROUTED,
    UNREADABLE,
    Refusal,
    claimants,
    foreign_claim,
    overlaps,
    unmarked,
)
from protodns.runtime.client import ZoneClient
from protodns.zones.matcher import ZoneMatcher

ROLES = frozenset({"api", "member", "srv", "fixed"})


def condition(name: str, sets: tuple[RecordSet, ...]) -> Change:
    """It changes nothing, and fails its batch unless the sets are still there."""
    return Change(name, sets, sets)


class ChangeSet:
    def __init__(
        self,
        settings: Settings,
        client: ZoneClient,
        matcher: ZoneMatcher,
        roster: Roster,
        *,
        is_home: bool,
    ) -> None:
        self.settings = settings
        self.cache = client.cache
        self.provider = client.provider
        self.zone = client.zone
        self.roster = roster
        self._matcher = matcher
        self._is_home = is_home
        self._owners = claimants(settings)
        # In the home zone: stores the amended roster, or else makes sure that it still stands.
        self.roster_change: Change | None = None
        # Each group is written whole or not at all. Those in `together` share one batch.
        self.together: list[list[Change]] = []
        self.apart: list[list[Change]] = []
        self.problems: list[Problem] = []
        # A name that should be written cannot be.
        self.blocked = False
        # The highest roster revision that a marker here follows.
        self.followed = 0

    @property
    def amends_roster(self) -> bool:
        return self.roster_change is not None and self.roster_change.old != self.roster_change.new

    def shape(self, records: Iterable[RecordSet]) -> list[RecordSet]:
        """Raises `Unsupported`."""
        return [shape(self.provider, self.cache, record) for record in records]

    def unsupported(self, name: str, error: Unsupported) -> None:
        self.block(name, Refusal(Reason.UNSUPPORTED_RECORD, f"cannot be published: {error}"))

    def is_here(self, name: str, view: View) -> bool:
        return self.zone in self._matcher.match(name, view).zones

    def may_touch(self, name: str) -> bool:
        return self.zone in self._matcher.zones_of(name) and self._matcher.may_touch(
            self.zone, name
        )

    def state(self, name: str) -> NameState:
        current = self.cache.state(name)
        marker = self.marker(current)
        if marker and marker.detail("v").isdigit() and not self._is_home:
            self.followed = max(self.followed, int(marker.detail("v")))
        return current

    def marker(self, current: NameState, role: str | None = None) -> Marker | None:
        """The name's marker, if it is ours and has this role."""
        marker = current.marker
        if marker and marker.owner in self._owners and role in (None, marker.role):
            return marker
        return None

    def rivals(self, current: NameState, types: Collection[str] = ADDRESS_TYPES) -> list[RecordSet]:
        return [record for record in current.records if record.type in types]

    def is_free(
        self, current: NameState, wanted: Sequence[RecordSet], types: Collection[str]
    ) -> bool:
        """Whether these types of the name may be written. If not, a problem says why."""
        refusal = self._refusal(current, wanted, types)
        if refusal:
            self.block(current.name, refusal)
        return refusal is None

    def block(self, name: str, refusal: Refusal) -> None:
        self.blocked = True
        self.note(name, refusal.reason, refusal.message)

    def note(self, name: str, reason: Reason, message: str) -> None:
        self.problems.append(Problem(str(self.zone), reason, f"{name} {message}", name))

    def change(
        self,
        current: NameState,
        old: Sequence[RecordSet],
        new: Sequence[RecordSet],
        role: str,
        details: dict[str, str] | None = None,
    ) -> Change | None:
        """The change from `old` to `new` with its marker, or None if the name is so already."""
        name, owner = current.name, self.settings.owner
        types = tuple(sorted(record.type for record in new))
        said = tuple((key, value) for key, value in (details or {}).items() if value)
        now = current.marker
        if now and same_sets(old, new):
            stored = tuple(item for item in now.details if item[0] != "v")
            if (now.owner, now.role, now.types, stored) == (owner, role, types, said):
                return None
        if not self._is_home:
            said += (("v", str(self.roster.revision)),)
        marker = marker_record(name, self.zone.name, Marker(owner, types, role=role, details=said))
        layout = self.settings.registry.external_dns
        dropped, added = external_marker_edits(self.cache, current, old, new, (), owner, layout)
        markers = (marker,) if marker and new else ()
        return Change(name, (*old, *current.marker_sets, *dropped), (*new, *markers, *added))

    def _refusal(
        self, current: NameState, wanted: Sequence[RecordSet], types: Collection[str]
    ) -> Refusal | None:
        if claim := foreign_claim(current, self._owners, types):
            return claim
        marker = self.marker(current)
        if marker and marker.role and marker.role not in ROLES:
            return UNREADABLE
        if any(record.routed for record in self.rivals(current, types)):
            return ROUTED
        ours = set(marker.types) if marker and marker.role else set()
        pointers = [
            record
            for record in current.records
            if (record.alias or record.type == "CNAME")
            and not (record.type in ours and marker and marker.role == "fixed")
        ]
        if pointers and not overlaps(pointers, wanted):
            return unmarked(pointers, "delete them, or declare that target in bootstrap.records")
        others = [r for r in current.records if r.type not in (*types, "RRSIG", "NSEC")]
        if others and any(record.type == "CNAME" for record in wanted):
            return Refusal(
                Reason.TYPE_CONFLICT,
                f"has a {others[0].type} record, and a CNAME cannot stand beside it; delete it",
            )
        return None
