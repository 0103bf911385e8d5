"""The control-plane transactions for one zone, while they are being planned."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from protodns.config.settings import Settings
from protodns.model.desired import AliasMode
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, RecordSet, Transaction, View
from protodns.model.values import ADDRESS_TYPES, IP_TYPES, PLACEHOLDERS
from protodns.planner.controlplane.roster import Roster
from protodns.planner.diff import DesiredState, Diff, ZoneFacts, diff, is_served_elsewhere
from protodns.registry.marker import Marker
from protodns.registry.matcher import ZoneMatcher
from protodns.registry.ownership import Adoption, Refusal, claimants
from protodns.registry.state import NameState

# The marker key that says which revision of the roster a name outside the home zone follows.
_REVISION = "v"


class ChangeSet:
    def __init__(
        self,
        settings: Settings,
        facts: ZoneFacts,
        matcher: ZoneMatcher,
        roster: Roster,
        *,
        is_home: bool,
    ) -> None:
        self.settings, self.names = settings, settings.names
        self.cache = facts.cache
        self.zone = facts.cache.zone
        self.roster = roster
        self._facts = facts
        self._matcher = matcher
        self._is_home = is_home
        self._owners = claimants(settings)
        # In the home zone: stores the roster that all else here is planned on, if it is new.
        self.amendment: Transaction | None = None
        # What a host needs in order to boot goes in the first batch, and the rest in a second.
        self.first: list[Transaction] = []
        self.second: list[Transaction] = []
        self.problems: list[Problem] = []
        # A name that should be written cannot be.
        self.blocked = False
        # The highest revision of the roster that any marker here follows.
        self.followed = 0

    def is_here(self, name: str, view: View) -> bool:
        zones = self._matcher.match(name, view).zones
        return self.zone in zones and not is_served_elsewhere(self.cache, name, zones)

    def may_touch(self, name: str) -> bool:
        matcher = self._matcher
        return self.zone in matcher.zones_of(name) and matcher.may_touch(self.zone, name)

    def state(self, name: str) -> NameState:
        current = self.cache.state(name)
        marker = self.marker(current)
        if marker and marker.detail(_REVISION).isdigit() and not self._is_home:
            self.followed = max(self.followed, int(marker.detail(_REVISION)))
        return current

    def marker(self, current: NameState, role: str | None = None) -> Marker | None:
        """The name's marker, if it is ours and has this role."""
        marker = current.marker
        if marker and marker.owner in self._owners and role in (None, marker.role):
            return marker
        return None

    def unmarked_addresses(self, current: NameState) -> set[str]:
        """The addresses of a name that may be someone else's. A placeholder shows it is not."""
        found = addresses_of(current)
        is_marked = current.marker or any(
            not (m.is_ambiguous or m.types.isdisjoint(IP_TYPES)) for m in current.external
        )
        is_free = self.settings.registry.adopt == "always" or not found.isdisjoint(PLACEHOLDERS)
        return set() if is_marked or is_free else found

    def leave_unmarked(self, name: str, addresses: Collection[str]) -> None:
        message = (
            "has addresses with no owner that lead to no known host of this cluster "
            f"({' '.join(sorted(addresses)[:3])}), so it is left alone; delete them if they are "
            "obsolete"
        )
        self.block(name, Refusal(Reason.UNMARKED_RECORD, message))

    def publish(
        self,
        current: NameState,
        records: Sequence[RecordSet],
        role: str,
        details: dict[str, str] | None = None,
        *,
        adoption: Adoption = "addresses",
        alias: AliasMode = "never",
    ) -> Diff | None:
        """Ask the diff for these records. If it refuses them, note why and return None."""
        said = tuple((key, value) for key, value in (details or {}).items() if value)

        def following(revision: str) -> Diff:
            revised = (*said, (_REVISION, revision)) if revision else said
            marker = Marker(self.settings.owner, role=role, details=revised)
            desired = DesiredState(marker, records, self._owners, adoption, alias)
            return diff(current, replace(desired, keep_other_types=True), self._facts)

        # A newer roster is no reason to write a name. It is noted when the name changes anyway.
        stored = current.marker.detail(_REVISION) if current.marker else ""
        latest = "" if self._is_home else str(self.roster.revision)
        found = following(stored)
        if found.change and stored != latest:
            found = following(latest)
        refused = [r for r in found.refusals if r.reason is not Reason.TOO_MANY_VALUES]
        self.blocked |= bool(refused)
        for refusal in found.refusals:
            self.note(current.name, refusal.reason, refusal.message)
        return None if refused else found

    def removal(self, current: NameState, marker: Marker) -> Change | None:
        return diff(current, DesiredState(Marker(marker.owner)), self._facts).change

    def block(self, name: str, refusal: Refusal) -> None:
        self.blocked = True
        self.note(name, refusal.reason, refusal.message)

    def note(self, name: str, reason: Reason, message: str) -> None:
        self.problems.append(Problem(str(self.zone), reason, f"{name} {message}", name))


def addresses_of(current: NameState) -> set[str]:
    return {value for r in sets_of(current, IP_TYPES) if not r.alias for value in r.values}


def sets_of(current: NameState, types: Collection[str] = ADDRESS_TYPES) -> list[RecordSet]:
    return [record for record in current.records if record.type in types]
