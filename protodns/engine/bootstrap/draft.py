"""The control-plane changes for one zone, as they are being planned."""

from collections.abc import Collection, Iterable, Sequence

from protodns.config.settings import Settings
from protodns.engine.bootstrap.roster import Roster
from protodns.engine.client import ZoneClient
from protodns.engine.coexistence import external_marker_edits
from protodns.engine.fitting import shape
from protodns.engine.marker import Marker, marker_record
from protodns.engine.ownership import (
    ROUTED,
    UNREADABLE,
    Obstacle,
    claimants,
    foreign_claim,
    overlaps,
    unmarked,
)
from protodns.engine.registry import Holding, same_sets
from protodns.engine.routing import Router
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, RecordSet, View
from protodns.model.values import ADDRESS_TYPES
from protodns.providers.errors import Unsupported

ROLES = frozenset({"api", "member", "srv", "fixed"})


def condition(name: str, sets: tuple[RecordSet, ...]) -> Change:
    """It changes nothing, and fails its batch unless the sets are still there."""
    return Change(name, sets, sets)


class Draft:
    def __init__(
        self,
        settings: Settings,
        client: ZoneClient,
        router: Router,
        roster: Roster,
        *,
        is_home: bool,
    ) -> None:
        self.settings = settings
        self.registry = client.registry
        self.provider = client.provider
        self.zone = client.zone
        self.roster = roster
        self._router = router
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
        return [shape(self.provider, self.registry, record) for record in records]

    def unsupported(self, name: str, error: Unsupported) -> None:
        self.block(name, Obstacle(Reason.UNSUPPORTED_RECORD, f"cannot be published: {error}"))

    def is_here(self, name: str, view: View) -> bool:
        return self.zone in self._router.route(name, view).zones

    def may_touch(self, name: str) -> bool:
        return self.zone in self._router.zones_of(name) and self._router.may_touch(self.zone, name)

    def holding(self, name: str) -> Holding:
        holding = self.registry.holding(name)
        marker = self.marker(holding)
        if marker and marker.detail("v").isdigit() and not self._is_home:
            self.followed = max(self.followed, int(marker.detail("v")))
        return holding

    def marker(self, holding: Holding, role: str | None = None) -> Marker | None:
        """The name's marker, if it is ours and has this role."""
        marker = holding.marker
        if marker and marker.owner in self._owners and role in (None, marker.role):
            return marker
        return None

    def rivals(self, holding: Holding, types: Collection[str] = ADDRESS_TYPES) -> list[RecordSet]:
        return [record for record in holding.records if record.type in types]

    def is_free(
        self, holding: Holding, wanted: Sequence[RecordSet], types: Collection[str]
    ) -> bool:
        """Whether these types of the name may be written. If not, a problem says why."""
        obstacle = self._obstacle(holding, wanted, types)
        if obstacle:
            self.block(holding.name, obstacle)
        return obstacle is None

    def block(self, name: str, obstacle: Obstacle) -> None:
        self.blocked = True
        self.note(name, obstacle.reason, obstacle.message)

    def note(self, name: str, reason: Reason, message: str) -> None:
        self.problems.append(Problem(str(self.zone), reason, f"{name} {message}", name))

    def change(
        self,
        holding: Holding,
        old: Sequence[RecordSet],
        new: Sequence[RecordSet],
        role: str,
        details: dict[str, str] | None = None,
    ) -> Change | None:
        """The change from `old` to `new` with its marker, or None if the name is so already."""
        name, owner = holding.name, self.settings.owner
        types = tuple(sorted(record.type for record in new))
        said = tuple((key, value) for key, value in (details or {}).items() if value)
        now = holding.marker
        if now and same_sets(old, new):
            stored = tuple(item for item in now.details if item[0] != "v")
            if (now.owner, now.role, now.types, stored) == (owner, role, types, said):
                return None
        if not self._is_home:
            said += (("v", str(self.roster.revision)),)
        marker = marker_record(name, self.zone.name, Marker(owner, types, role=role, details=said))
        layout = self.settings.registry.external_dns
        dropped, added = external_marker_edits(self.registry, holding, old, new, (), owner, layout)
        markers = (marker,) if marker and new else ()
        return Change(name, (*old, *holding.marker_sets, *dropped), (*new, *markers, *added))

    def _obstacle(
        self, holding: Holding, wanted: Sequence[RecordSet], types: Collection[str]
    ) -> Obstacle | None:
        if claim := foreign_claim(holding, self._owners, types):
            return claim
        marker = self.marker(holding)
        if marker and marker.role and marker.role not in ROLES:
            return UNREADABLE
        if any(record.routed for record in self.rivals(holding, types)):
            return ROUTED
        ours = set(marker.types) if marker and marker.role else set()
        pointers = [
            record
            for record in holding.records
            if (record.alias or record.type == "CNAME")
            and not (record.type in ours and marker and marker.role == "fixed")
        ]
        if pointers and not overlaps(pointers, wanted):
            return unmarked(pointers, "delete them, or declare that target in bootstrap.records")
        others = [r for r in holding.records if r.type not in (*types, "RRSIG", "NSEC")]
        if others and any(record.type == "CNAME" for record in wanted):
            return Obstacle(
                Reason.TYPE_CONFLICT,
                f"has a {others[0].type} record, and a CNAME cannot stand beside it; delete it",
            )
        return None
