"""All control-plane names of one zone, planned together."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from protodns.engine.bootstrap.apiplan import ApiName
from protodns.engine.bootstrap.claims import STRAY, published
from protodns.engine.bootstrap.draft import Draft, condition
from protodns.engine.bootstrap.drift import Drift
from protodns.engine.bootstrap.etcdplan import plan_etcd
from protodns.engine.bootstrap.evidence import Sight
from protodns.engine.bootstrap.fixedplan import fixed_names_here, plan_fixed, plan_retired
from protodns.engine.bootstrap.reader import NameReader
from protodns.engine.bootstrap.roster import Roster, roster_marker
from protodns.engine.bootstrap.rosterbook import roster_in
from protodns.engine.bootstrap.standpoint import Standpoint
from protodns.engine.client import ZoneClient
from protodns.engine.marker import marker_record
from protodns.engine.routing import Router
from protodns.model.records import Change

if TYPE_CHECKING:
    from protodns.engine.bootstrap.plane import ControlPlane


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
        self._names_are_for: tuple[Roster | None, Router] | None = None
        # Most plans come of a probe, which etcd's names do not depend on.
        self._etcd_right_for: tuple[Roster, Router] | None = None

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

    def draft(self) -> Draft | None:
        """None while this writer has no roster, too old a one, or no right to write under it."""
        plane = self._plane
        roster, guard = self._amended() if plane.home == self._zone else (plane.roster, None)
        standpoint = plane.role.standpoint(roster) if roster else None
        if roster is None or standpoint is None:
            for api in self.api_names:
                api.skip()
            plane.evidence.watch(self, ())
            return None
        self._reader.read_new(self._names(roster))
        while True:
            sight = plane.evidence.sight()
            draft = self._draft(roster, standpoint, sight)
            plane.evidence.watch(self, sight.consulted)
            if draft.followed > roster.revision:
                plane.catch_up(draft.followed)
                return None
            if not sight.missing:
                draft.roster_change = guard
                return draft
            plane.evidence.probe(sight.missing)

    def _amended(self) -> tuple[Roster, Change | None]:
        """The roster to plan by, and the change that stores it or makes sure that it stands."""
        plane, settings = self._plane, self._plane.context.settings
        holding = self._client.registry.holding(plane.names.roster)
        stored = roster_in(holding, self._zone, settings)
        amended = plane.role.amend(stored)
        inherited = holding.marker is not None and holding.marker.owner != settings.owner
        sets = holding.marker_sets
        if amended == stored and stored.revision >= self._floor and not inherited:
            plane.adopt(stored)
            return stored, condition(holding.name, sets) if sets else None
        amended = replace(amended, revision=max(stored.revision, self._floor) + 1)
        marker = roster_marker(amended, settings.owner, plane.names.domain)
        record = marker_record(holding.name, self._zone.name, marker)
        return amended, Change(holding.name, sets, (record,) if record else ())

    def _draft(self, roster: Roster, standpoint: Standpoint, sight: Sight) -> Draft:
        plane, context = self._plane, self._plane.context
        is_home, router = plane.home == self._zone, context.zones.router
        draft = Draft(context.settings, self._client, router, roster, is_home=is_home)
        fixed, may_take_back = fixed_names_here(draft), self._may_take_back
        if plane.role.keeps_etcd and self._etcd_right_for != (roster, router):
            plan_etcd(draft, plane.names)
            is_right = not (draft.together or draft.problems or draft.followed > roster.revision)
            self._etcd_right_for = (roster, router) if is_right else None
        for api in self.api_names:
            if api.name in fixed or not draft.is_here(api.name, api.view):
                api.skip()
            else:
                api.plan(draft, standpoint, sight, plane.internal_strays, may_take_back)
            self._tell_of(api, is_home)
        if standpoint.holder:
            plan_fixed(draft, plane.bootstrap, plane.names, standpoint.holder, may_take_back)
        if standpoint.holder and roster.retired:
            staying = fixed | {api.name for api in self.api_names}
            staying.update(plane.names.etcd_names(roster.etcd.clusters if roster.etcd else ()))
            roles = ("fixed", "member", "srv") if plane.role.keeps_etcd else ("fixed",)
            plan_retired(draft, staying, roles)
        self.drift.end_plan()
        return draft

    def _may_take_back(self, name: str) -> bool:
        """A writer that runs once cannot wait, and must not call a wrong name published."""
        return self._plane.role.reads_back or self.drift.may_take_back(name)

    def _tell_of(self, api: ApiName, is_home: bool) -> None:
        plane, claims = self._plane, api.claims
        if claims is not None:
            labels = self._zone.provider, self._zone.id, api.name
            plane.context.stats.set("api_addresses", *labels, to=len(published(claims)))
        if is_home and api.view == "internal":
            strays = [claim.values[0] for claim in claims or () if claim.member == STRAY]
            plane.note_internal_strays(None if claims is None else strays)

    def _names(self, roster: Roster | None) -> set[str]:
        router = self._plane.context.zones.router
        if self._names_are_for != (roster, router):
            names = self._plane.names_of_interest(roster)
            self._names_here = {name for name in names if self._zone in router.zones_of(name)}
            self._names_are_for = roster, router
        return self._names_here
