"""Keeps the control plane's names in one zone. It reads only those, however large the zone."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from protodns.engine.bootstrap.apiplan import ApiName
from protodns.engine.bootstrap.claims import STRAY, published
from protodns.engine.bootstrap.draft import Draft
from protodns.engine.bootstrap.drift import Drift
from protodns.engine.bootstrap.etcdplan import plan_etcd
from protodns.engine.bootstrap.evidence import Sight
from protodns.engine.bootstrap.fixedplan import fixed_names_here, plan_fixed, plan_retired
from protodns.engine.bootstrap.roster import Roster, roster_marker
from protodns.engine.bootstrap.rosterbook import RosterUnusable, roster_in
from protodns.engine.bootstrap.standpoint import Standpoint
from protodns.engine.client import NotLeading, ZoneClient
from protodns.engine.marker import marker_record
from protodns.engine.workers import Worker
from protodns.model.problems import Problem, Reason
from protodns.model.records import Change, View, Zone
from protodns.providers.errors import Conflict, ProviderError, RefusedChange

if TYPE_CHECKING:
    from protodns.engine.bootstrap.plane import ControlPlane

# Each lost race is another writer's success, and there are at most fifteen agents.
_MAX_ROUNDS = 40
_RETRY = (0.5, 10.0)
_AFTER_CONFLICT = (0.05, 2.0)
_LATE_WRITE = 60.0


class Keeper(Worker):
    def __init__(self, plane: "ControlPlane", zone: Zone) -> None:
        super().__init__(plane.context, f"control plane in {zone}")
        self._plane = plane
        self.zone = zone
        self._client = ZoneClient(plane.context, zone, whole=False)
        clock, bootstrap, names = plane.context.clock, plane.bootstrap, plane.names
        self.api_names = (
            ApiName(names.api_internal, bootstrap, clock, external=False),
            ApiName(names.api_external, bootstrap, clock, external=True),
        )
        self._drift = Drift(clock, bootstrap.api.takeback_after)
        self._known: set[str] = set()
        self._read_at = self._retry_at = -math.inf
        self._late_at = math.inf
        self._failures = 0
        self._pokes = 0
        # The revision that other zones followed before the last read began.
        self._floor = 0
        # Its last call to the provider failed.
        self.unreachable = False
        self.waiting = False

    def poke(self, *, reread: bool = False) -> None:
        if reread:
            self._read_at = -math.inf
        self._pokes += 1
        super().poke()

    def step(self) -> float:
        clock, board = self.context.clock, self.context.board
        if not self._plane.role.is_active():
            self.settled = True
            return math.inf
        if clock.now() < self._retry_at:
            self.settled = True
            return self._retry_at - clock.now()
        pokes = self._pokes
        try:
            problems, refused = self._work()
            self.unreachable = False
        except NotLeading:
            problems, refused = [], True
        except RosterUnusable as error:
            problems, refused = [error.problem], True
        except ProviderError as error:
            self.unreachable = True
            problems, refused = [Problem(str(self.zone), Reason.PROVIDER_ERROR, str(error))], True
        if self._client.unsure:
            self._client.unsure, self._late_at = [], clock.now() + _LATE_WRITE
        board.post(self, problems + self._drift.problems(str(self.zone)))
        if refused:
            self._failures += 1
            self._read_at = -math.inf
            self._retry_at = clock.now() + clock.backoff(self._failures, *_RETRY)
            self.settled = self.failed = True
            return self._retry_at - clock.now()
        self._failures = 0
        self.waiting = self._drift.waiting or any(api.waiting for api in self.api_names)
        self.settled = pokes == self._pokes and not any(api.soon for api in self.api_names)
        return min(self._next_read(), self._late_at) - clock.now()

    def _next_read(self) -> float:
        handed_over = all(api.handed_over for api in self.api_names)
        return self._read_at + self._plane.role.poll_interval(handed_over=handed_over)

    def _work(self) -> tuple[list[Problem], bool]:
        """Plan and write until nothing is left. Returns the problems, and whether to back off."""
        plane, clock = self._plane, self.context.clock
        if clock.now() >= self._late_at:
            self._read_at, self._late_at = -math.inf, math.inf
        asked_home = one_by_one = False
        refusals: dict[str, Problem] = {}
        for attempt in range(1, _MAX_ROUNDS + 1):
            self.progress()
            if clock.now() >= self._next_read():
                self._read_all()
            planned = self._plan()
            if planned is None:
                return [], False
            draft, guard = planned
            groups = [g for g in draft.together + draft.apart if g[0].name not in refusals]
            amends = guard is not None and guard.old is not guard.new
            if not groups and not amends:
                self.failed = draft.blocked
                return [*draft.problems, *refusals.values()], bool(refusals)
            if guard is None and not asked_home:
                # No condition in this zone can cover the roster, so look at it just before.
                asked_home = True
                if plane.refresh_roster():
                    continue
            if one_by_one:
                groups = [] if amends else groups[:1]
            elif amends or groups[0] in draft.together:
                groups = [group for group in groups if group in draft.together]
            batch = [*([guard] if guard else []), *(change for group in groups for change in group)]
            try:
                self._client.send(batch, urgent=True)
            except RefusedChange as error:
                asked_home = False
                if isinstance(error, Conflict):
                    clock.sleep(clock.backoff(attempt, *_AFTER_CONFLICT))
                if self._read_all():
                    continue
                # etcd's names must not wait for a refused API name, nor the other way round.
                if len(groups) + amends > 1:
                    one_by_one = True
                elif amends:
                    return [self._refusal(plane.names.roster, error)], True
                else:
                    refusals[groups[0][0].name] = self._refusal(groups[0][0].name, error)
                continue
            for api in self.api_names:
                if any(change.name == api.name for change in batch):
                    api.written()
            if plane.role.reads_back and not self.context.options.dry_run:
                self._read_at = -math.inf
        cause = "other writers keep changing the control plane's names; it is tried again"
        return [Problem(str(self.zone), Reason.DISAGREEMENT, cause)], True

    def _plan(self) -> tuple[Draft, Change | None] | None:
        """The changes, with the roster's in the home zone. None if it cannot plan for now."""
        plane = self._plane
        guard = None
        roster = plane.roster
        if plane.home == self.zone:
            roster, guard = self._amended_roster()
        standpoint = plane.role.standpoint(roster) if roster else None
        if roster is None or standpoint is None:
            for api in self.api_names:
                api.skip()
            plane.evidence.watch(self, ())
            return None
        self._read(self._names(roster) - self._known)
        while True:
            sight = plane.evidence.sight()
            draft = self._draft(roster, standpoint, sight)
            plane.evidence.watch(self, sight.consulted)
            if draft.followed > roster.revision:
                plane.catch_up(draft.followed)
                return None
            if not sight.missing:
                return draft, guard
            plane.evidence.probe(sight.missing)

    def _amended_roster(self) -> tuple[Roster, Change | None]:
        plane, registry = self._plane, self._client.registry
        holding = registry.holding(plane.names.roster)
        stored = roster_in(holding, self.zone, self.context.settings)
        amended = plane.role.amend(stored)
        owner = self.context.settings.owner
        inherited = holding.marker is not None and holding.marker.owner != owner
        sets = holding.marker_sets
        if amended == stored and stored.revision >= self._floor and not inherited:
            plane.adopt(stored)
            return stored, Change(holding.name, sets, sets) if sets else None
        amended = replace(amended, revision=max(stored.revision, self._floor) + 1)
        marker = roster_marker(amended, owner, plane.names.domain)
        record = marker_record(holding.name, self.zone.name, marker)
        return amended, Change(holding.name, sets, (record,) if record else ())

    def _draft(self, roster: Roster, standpoint: Standpoint, sight: Sight) -> Draft:
        plane, client, context = self._plane, self._client, self.context
        is_home = plane.home == self.zone
        router = context.zones.router
        draft = Draft(
            context.settings, client.registry, client.provider, router, roster, is_home=is_home
        )
        fixed = fixed_names_here(draft)
        if standpoint.holder == "agent":
            plan_etcd(draft, plane.names)
        for api in self.api_names:
            view: View = "external" if api.external else "internal"
            if api.name in fixed or not draft.is_here(api.name, view):
                api.skip()
            else:
                api.plan(draft, standpoint, sight, plane.internal_strays, self._drift.may_take_back)
            if api.claims is not None:
                labels = self.zone.provider, self.zone.id, api.name
                context.stats.set("api_addresses", *labels, to=len(published(api.claims)))
            if is_home and not api.external:
                strays = [c.values[0] for c in api.claims or () if c.member == STRAY]
                plane.internal_strays = None if api.claims is None else strays
        if standpoint.holder:
            plan_fixed(
                draft, plane.bootstrap, plane.names, standpoint.holder, self._drift.may_take_back
            )
            staying = {*fixed, *(api.name for api in self.api_names), *self._etcd_names(roster)}
            roles = ("fixed", "member", "srv") if standpoint.holder == "agent" else ("fixed",)
            plan_retired(draft, staying, roles)
        self._drift.end_plan()
        return draft

    def _etcd_names(self, roster: Roster) -> list[str]:
        return self._plane.names.etcd_names(roster.etcd.clusters) if roster.etcd else []

    def _names(self, roster: Roster | None) -> set[str]:
        router = self.context.zones.router
        names = self._plane.names_of_interest(roster)
        return {name for name in names if self.zone in router.zones_of(name)}

    def _read_all(self) -> set[str]:
        plane = self._plane
        self._floor = plane.floor
        self._read_at = self.context.clock.now()
        self._known &= self._names(plane.roster) | {plane.names.roster}
        return self._read(self._known | self._names(plane.roster))

    def _read(self, names: set[str]) -> set[str]:
        """Read names with their markers, and return the record names that had moved."""
        client, registry = self._client, self._client.registry
        roster_name = self._plane.names.roster
        markers = {name: registry.marker_names(name) for name in names}
        moved = client.read_names({*(names - {roster_name}), *_flat(markers.values())})
        known = names & self._known
        self._drift.note_meddling(
            [
                n
                for n in known & moved
                if moved.isdisjoint(markers[n]) and registry.holding(n).marker
            ]
        )
        # external-dns's markers matter only for records that have none of ours yet.
        unmarked = [name for name in names if not registry.holding(name).marker_set]
        elsewhere = (registry.external_names(n, {r.type for r in registry.at(n)}) for n in unmarked)
        moved |= client.read_names(set(_flat(elsewhere)) - names)
        self._known |= names
        return moved

    def _refusal(self, name: str, error: RefusedChange) -> Problem:
        message = f"{self.zone.provider} refused the change to {name}: {error}"
        return Problem(str(self.zone), Reason.REJECTED, message, name)


def _flat(lists: Iterable[list[str]]) -> list[str]:
    return [item for items in lists for item in items]
