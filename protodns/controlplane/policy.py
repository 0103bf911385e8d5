"""All control-plane names of one zone, planned together."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from protodns.controlplane.api import ApiName
from protodns.controlplane.changeset import ChangeSet, condition
from protodns.controlplane.claims import UNOWNED, published
from protodns.controlplane.drift import Drift
from protodns.controlplane.etcd import plan_etcd
from protodns.controlplane.reader import NameReader
from protodns.controlplane.roster import Roster, roster_marker
from protodns.controlplane.rosterbook import roster_in
from protodns.controlplane.static import fixed_names_here, plan_fixed, plan_retired
from protodns.controlplane.tracker import HealthSnapshot
from protodns.controlplane.writer import WriterView
from protodns.model.records import Change
from protodns.registry.marker import marker_record
from protodns.runtime.client import ZoneClient
from protodns.zones.matcher import ZoneMatcher

if TYPE_CHECKING:
    from protodns.controlplane.coordinator import ControlPlane


class ZonePlan:
    def __init__(self, plane: "ControlPlane", client: ZoneClient) -> None:
        self._plane = plane
        self._client = client
        self._zone = client.zone
        clock, bootstrap, names = plane.context.clock, plane.bootstrap, plane.names
        self.api_names = (
            ApiName(names.api_internal, "internal", bootstrap, clock),
            ApiName(names.api_external, "external", bootstrap, clock),
        )
        self.drift = Drift(clock, bootstrap.api.takeback_after)
        self._reader = NameReader(client, self.drift, names.roster)
        # The revision that other zones followed before the last read began.
        self._floor = 0
        self._names_here: set[str] = set()
        self._names_are_for: tuple[Roster | None, ZoneMatcher] | None = None
        # Most plans come of a probe, which etcd's names do not depend on.
        self._etcd_right_for: tuple[Roster, ZoneMatcher] | None = None

    @property
    def waiting(self) -> bool:
        """Whether time alone may bring a change."""
        return self.drift.waiting or any(api.waiting for api in self.api_names)

    def read(self) -> bool:
        """Read all names again, and return whether a plan could now differ."""
        floor_before, self._floor = self._floor, self._plane.floor
        right_for, self._etcd_right_for = self._etcd_right_for, None
        moved = self._reader.read_all(self._names(self._plane.roster))
        if not moved:
            self._etcd_right_for = right_for
        return bool(moved) or floor_before != self._floor

    def draft(self) -> ChangeSet | None:
        """None while this writer has no roster, too old a one, or no right to write under it."""
        plane = self._plane
        roster, guard = self._amended() if plane.home == self._zone else (plane.roster, None)
        writer_view = plane.writer.writer_view(roster) if roster else None
        if roster is None or writer_view is None:
            for api in self.api_names:
                api.skip()
            plane.tracker.watch(self, ())
            return None
        self._reader.read_new(self._names(roster))
        while True:
            probes = plane.tracker.probes()
            draft = self._draft(roster, writer_view, probes)
            plane.tracker.watch(self, probes.consulted)
            if draft.followed > roster.revision:
                plane.catch_up(draft.followed)
                return None
            if not probes.missing:
                draft.roster_change = guard
                return draft
            plane.tracker.probe(probes.missing)

    def _amended(self) -> tuple[Roster, Change | None]:
        """The roster to plan by, and the change that stores it or makes sure that it stands."""
        plane, settings = self._plane, self._plane.context.settings
        current = self._client.cache.state(plane.names.roster)
        stored = roster_in(current, self._zone, settings)
        amended = plane.writer.amend(stored)
        inherited = current.marker is not None and current.marker.owner != settings.owner
        sets = current.marker_sets
        if amended == stored and stored.revision >= self._floor and not inherited:
            plane.adopt(stored)
            return stored, condition(current.name, sets) if sets else None
        amended = replace(amended, revision=max(stored.revision, self._floor) + 1)
        marker = roster_marker(amended, settings.owner, plane.names.domain)
        record = marker_record(current.name, self._zone.name, marker)
        return amended, Change(current.name, sets, (record,) if record else ())

    def _draft(self, roster: Roster, writer_view: WriterView, probes: HealthSnapshot) -> ChangeSet:
        plane, context = self._plane, self._plane.context
        is_home, matcher = plane.home == self._zone, context.zones.matcher
        draft = ChangeSet(context.settings, self._client, matcher, roster, is_home=is_home)
        fixed, may_take_back = fixed_names_here(draft), self._may_take_back
        if plane.writer.keeps_etcd and self._etcd_right_for != (roster, matcher):
            plan_etcd(draft, plane.names)
            is_right = not (draft.together or draft.problems or draft.followed > roster.revision)
            self._etcd_right_for = (roster, matcher) if is_right else None
        for api in self.api_names:
            if api.name in fixed or not draft.is_here(api.name, api.view):
                api.skip()
            else:
                api.plan(draft, writer_view, probes, plane.internal_unowned, may_take_back)
            self._tell_of(api, is_home)
        if writer_view.holder:
            plan_fixed(draft, plane.bootstrap, plane.names, writer_view.holder, may_take_back)
        if writer_view.holder and roster.retired:
            staying = fixed | {api.name for api in self.api_names}
            staying.update(plane.names.etcd_names(roster.etcd.clusters if roster.etcd else ()))
            roles = ("fixed", "member", "srv") if plane.writer.keeps_etcd else ("fixed",)
            plan_retired(draft, staying, roles)
        self.drift.end_plan()
        return draft

    def _may_take_back(self, name: str) -> bool:
        """A writer that runs once cannot wait, and must not call a wrong name published."""
        return self._plane.writer.reads_back or self.drift.may_take_back(name)

    def _tell_of(self, api: ApiName, is_home: bool) -> None:
        plane, claims = self._plane, api.claims
        if claims is not None:
            labels = self._zone.provider, self._zone.id, api.name
            plane.context.stats.set("api_addresses", *labels, to=len(published(claims)))
        if is_home and api.view == "internal":
            adopted = [claim.values[0] for claim in claims or () if claim.member == UNOWNED]
            plane.note_internal_unowned(None if claims is None else adopted)

    def _names(self, roster: Roster | None) -> set[str]:
        matcher = self._plane.context.zones.matcher
        if self._names_are_for != (roster, matcher):
            names = self._plane.names_of_interest(roster)
            self._names_here = {name for name in names if self._zone in matcher.zones_of(name)}
            self._names_are_for = roster, matcher
        return self._names_here
