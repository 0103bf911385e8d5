"""Plans the control plane's names in one zone: it reads and probes for the rules, and runs them."""

import logging
from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec.structs import replace

from protodns.engine.client import ZoneClient, cluster_record_names
from protodns.engine.controlplane.amendment import RosterUnusable, amended_roster, roster_in
from protodns.model.clock import Clock
from protodns.model.problems import Problem, Reason
from protodns.model.records import Precondition, Transaction
from protodns.planner.controlplane.api import ApiName, stored_claims
from protodns.planner.controlplane.changeset import ChangeSet
from protodns.planner.controlplane.claims import UNOWNED, published
from protodns.planner.controlplane.roster import Roster, roster_marker
from protodns.planner.controlplane.static import (
    fixed_names_here,
    plan_etcd,
    plan_fixed,
    plan_retired,
)
from protodns.planner.controlplane.writer import WriterView, known_addresses
from protodns.planner.diff import DesiredState, diff, is_served_elsewhere, misplacement
from protodns.registry.ownership import claimants
from protodns.registry.state import parse_clusters
from protodns.service.health import HealthSnapshot

if TYPE_CHECKING:
    from protodns.engine.controlplane.coordinator import ControlPlane

_REMEMBERED_FOR = 3600.0
log = logging.getLogger(__name__)


class Drift:
    def __init__(self, clock: Clock, takeback_after: float) -> None:
        self._clock = clock
        self._takeback_after = takeback_after
        self._wrong_since: dict[str, float] = {}
        self._asked: set[str] = set()
        self._suspects: set[str] = set()
        self._written_at: dict[str, list[float]] = {}

    @property
    def waiting(self) -> bool:
        return bool(self._wrong_since)

    def may_take_back(self, name: str) -> bool:
        """Say that a name is wrong, and learn whether it has been so for long enough."""
        self._asked.add(name)
        now = self._clock.now()
        return now - self._wrong_since.setdefault(name, now) >= self._takeback_after

    def end_plan(self, corrected: Collection[str]) -> None:
        """A change that left a name right was another agent's: an SRV set or a TTL can change
        while its marker does not. Only one that left it wrong is an outsider's.
        """
        for name in self._suspects & {*corrected, *self._asked}:
            self._written_at[name] = [*self._written_at.get(name, ())[-1:], self._clock.now()]
        self._suspects = set()
        self._wrong_since = {n: t for n, t in self._wrong_since.items() if n in self._asked}
        self._asked = set()

    def note_unmarked_changes(self, names: Collection[str]) -> None:
        """These names changed while their markers did not."""
        self._suspects.update(names)

    def problems(self, zone: str) -> list[Problem]:
        oldest = self._clock.now() - _REMEMBERED_FOR
        return [
            Problem(
                zone,
                Reason.INTERFERENCE,
                f"{name} keeps being changed by a writer that ignores its marker; find and stop "
                "it (an old protokube or dns-controller, Terraform, or 'kops update')",
                name,
            )
            for name, times in self._written_at.items()
            if len(times) > 1 and times[0] > oldest
        ]


class ControlPlanePlanner:
    """Gathers what the rules need, from the zone and from probes, and runs them."""

    def __init__(self, plane: "ControlPlane", client: ZoneClient) -> None:
        self._plane = plane
        self._client = client
        self._zone = client.zone
        clock, bootstrap = plane.context.clock, plane.bootstrap
        self.api_names = tuple(
            ApiName(name, view, bootstrap, clock) for name, view in plane.round_robins.items()
        )
        self.drift = Drift(clock, bootstrap.api.takeback_after)
        # The number of addresses in each API name that is a round robin.
        self.address_counts: dict[str, int] = {}
        # The plane's floor when the last read began. A later one may describe a newer zone.
        self._floor = 0
        self._names_read: set[str] = set()
        # The addresses whose probes decide whether the roster is amended.
        self._deciding: set[str] = set()

    @property
    def waiting(self) -> bool:
        """Whether time alone may bring a change."""
        for_slot = self._plane.writer.is_waiting() and self._plane.home == self._zone
        return for_slot or self.drift.waiting or any(api.waiting for api in self.api_names)

    @property
    def is_behind_floor(self) -> bool:
        return self._floor != self._plane.floor

    def read(self) -> set[str]:
        """Read all names again, and return the record names that have changed."""
        self._floor, cache = self._plane.floor, self._client.cache
        names = self._in_zone(self._plane.managed_names(self._plane.roster))
        changed = self._client.read_states(names | self._cluster_record())
        self.drift.note_unmarked_changes(
            [
                name
                for name in changed & names & self._names_read
                if changed.isdisjoint(cache.marker_names(name)) and cache.state(name).marker
            ]
        )
        self._names_read = names
        return changed

    def plan(self) -> ChangeSet | None:
        """None while this writer has no roster, too old a one, or no right to write under it."""
        plane = self._plane
        self._deciding = set()
        name = plane.names.api_internal
        if plane.context.zones.matcher.first_zone(name) == self._zone:
            self._read_more([name])
            plane.set_claims(stored_claims(self._client.cache.state(name)), self._zone)
        if self._is_guest():
            roster, amendment = None, None
        else:
            roster, amendment = self._amend() if plane.home == self._zone else (plane.roster, None)
        writer = plane.writer.view(roster) if roster else None
        if roster is None or writer is None:
            for api in self.api_names:
                api.skip()
            self.address_counts = {}
            plane.tracker.watch(self, self._deciding)
            return None
        self._read_more(plane.managed_names(roster))
        while True:
            probes = plane.tracker.snapshot()
            changes = self._apply_rules(roster, writer, probes)
            plane.tracker.watch(self, probes.consulted | self._deciding)
            if changes.followed > roster.revision:
                plane.raise_floor(changes.followed)
                return None
            if not probes.missing:
                changes.amendment = amendment
                planned = (*changes.first, *changes.second)
                self.drift.end_plan({change.name for t in planned for change in t.changes})
                return changes
            plane.tracker.probe(probes.missing)

    def roster_precondition(self) -> tuple[Precondition, ...]:
        """Every write to the home zone depends on the roster that it was planned on."""
        current = self._client.cache.state(self._plane.names.roster)
        if self._plane.home != self._zone or not current.marker_set:
            return ()
        return (Precondition(current.name, current.marker_sets),)

    def _cluster_record(self) -> set[str]:
        """Where the zone says which cluster our owner id is. Agents have the roster instead."""
        context = self._plane.context
        if not context.identity:
            return set()
        return set(cluster_record_names(self._client, context.zones.matcher))

    def _is_guest(self) -> bool:
        """Whether the hosts in these names are another cluster's, whose owner id we share."""
        identity, cache = self._plane.context.identity, self._client.cache
        records = [parse_clusters(cache.state(name)) for name in self._cluster_record()]
        return any(one is None or (one and one[0].identity not in identity) for one in records)

    def _amend(self) -> tuple[Roster, Transaction | None]:
        """The roster to plan by, and the transaction that stores it if it is new."""
        plane, settings, cache = self._plane, self._plane.context.settings, self._client.cache
        name = plane.names.roster
        zones = plane.context.zones.match(name, "internal")
        refusal = misplacement(cache, name, "TXT")
        # Where another provider serves the child zone, the roster can stay here, unserved.
        if refusal and not is_served_elsewhere(cache, name, zones):
            raise RosterUnusable(self._zone, name, refusal)
        current = cache.state(name)
        stored = roster_in(current, self._zone, settings)
        home = ChangeSet(
            settings, self._client.facts, plane.context.zones.matcher, stored, is_home=True
        )
        while True:
            probes = plane.tracker.snapshot()
            amended = amended_roster(plane, home, probes, self._read_more)
            if not probes.missing:
                break
            plane.tracker.probe(probes.missing)
        self._deciding = probes.consulted
        if plane.writer.keeps_etcd and plane.writer.view(amended) is None:
            plane.set_roster(amended)  # An agent without a slot stores nothing, and says why.
            return amended, None
        inherited = current.marker is not None and current.marker.owner != settings.owner
        if amended == stored and stored.revision >= self._floor and not inherited:
            plane.set_roster(stored)
            return stored, None
        if stored.is_cut_off or (stored.etcd is None and len(amended.slots) > 1):
            log.warning("the roster in %s is lost or cut off; rebuilding it", self._zone)
        amended = replace(amended, revision=max(stored.revision, self._floor) + 1)
        marker = roster_marker(amended, settings.owner, plane.names.domain)
        found = diff(current, DesiredState(marker, (), claimants(settings)), self._client.facts)
        if found.change is None:
            raise RosterUnusable(self._zone, name, found.refusals[0])
        return amended, Transaction((found.change,))

    def _apply_rules(self, roster: Roster, writer: WriterView, probes: HealthSnapshot) -> ChangeSet:
        plane, context = self._plane, self._plane.context
        is_home, matcher = plane.home == self._zone, context.zones.matcher
        changes = ChangeSet(context.settings, self._client.facts, matcher, roster, is_home=is_home)
        fixed, may_take_back = fixed_names_here(changes), self._may_take_back
        if plane.writer.keeps_etcd:
            plan_etcd(changes, plane.names)
        for api in self.api_names:
            if api.name in fixed or not changes.is_here(api.name, api.view):
                api.skip()
            else:
                api.plan(changes, writer, probes, plane.internal_unowned, may_take_back)
            if is_home and api.name == plane.names.api_internal:
                unowned = [claim.values[0] for claim in api.claims or () if claim.member == UNOWNED]
                plane.set_internal_unowned(None if api.claims is None else unowned)
        self.address_counts = {
            api.name: len(published(api.claims)) for api in self.api_names if api.claims is not None
        }
        if writer.holder:
            hosts = known_addresses(roster, writer)
            plan_fixed(changes, plane.bootstrap, plane.names, writer.holder, hosts, may_take_back)
        if writer.holder and roster.retired:
            names = plane.names
            staying = {*fixed, *plane.round_robins, names.api_internal, names.api_external}
            staying.update(names.etcd_names(roster.etcd.clusters if roster.etcd else ()))
            roles = ("fixed", "member", "srv") if plane.writer.keeps_etcd else ("fixed",)
            plan_retired(changes, staying, roles)
        return changes

    def _read_more(self, names: Collection[str], again: bool = False) -> None:
        wanted = self._in_zone(names if again else set(names) - self._names_read)
        self._client.read_states(wanted)
        self._names_read = self._names_read | wanted

    def _may_take_back(self, name: str) -> bool:
        """A writer that runs once cannot wait, and must not call a wrong name published."""
        return self._plane.writer.runs_once or self.drift.may_take_back(name)

    def _in_zone(self, names: Collection[str]) -> set[str]:
        zones_of = self._plane.context.zones.matcher.zones_of
        return {name for name in names if self._zone in zones_of(name)}
