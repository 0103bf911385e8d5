"""What one process knows of the control plane, shared by its keepers in all zones."""

from collections.abc import Sequence

from protodns.config.bootstrap import BootstrapSettings
from protodns.engine.bootstrap.declarations import view_of
from protodns.engine.bootstrap.evidence import PROBE_PERIOD, Evidence
from protodns.engine.bootstrap.keeper import Keeper
from protodns.engine.bootstrap.names import ControlPlaneNames
from protodns.engine.bootstrap.probe import ApiProber
from protodns.engine.bootstrap.roster import Roster
from protodns.engine.bootstrap.rosterbook import RosterUnusable, roster_in
from protodns.engine.bootstrap.standpoint import Role
from protodns.engine.bootstrap.verdict import Prober
from protodns.engine.context import Context
from protodns.engine.crew import Crew
from protodns.engine.registry import Registry
from protodns.engine.workers import Worker
from protodns.model.problems import Problem, Reason
from protodns.model.records import View, Zone
from protodns.providers.errors import ProviderError


class ControlPlane:
    def __init__(self, context: Context, crew: Crew, role: Role, prober: Prober | None) -> None:
        self.context = context
        self.role = role
        self.bootstrap = context.settings.bootstrap or BootstrapSettings()
        self.names = ControlPlaneNames(context.settings.cluster)
        prober = prober or ApiProber(self.bootstrap.api, self.names.api_internal)
        self.evidence = Evidence(prober, context.clock)
        self._crew = crew
        self.keepers: dict[Zone, Keeper] = {}
        # The zone that holds the roster, and the newest roster seen there.
        self.home: Zone | None = None
        self.roster: Roster | None = None
        # The highest revision that a marker in another zone follows.
        self.floor = 0
        self.internal_strays: Sequence[str] | None = None
        # Names that must be published and that no zone can hold.
        self.homeless: list[Problem] = []

    def start(self) -> None:
        self._crew.hire(_Watch(self))

    def poke(self, *, reread: bool) -> None:
        for keeper in self.keepers.values():
            keeper.poke(reread=reread)

    def is_busy(self, zone: Zone) -> bool:
        keeper = self.keepers.get(zone)
        return keeper is not None and not keeper.settled

    def names_of_interest(self, roster: Roster | None) -> set[str]:
        names = {self.names.api_internal, self.names.api_external, self.names.roster}
        names.update(record.name for record in self.bootstrap.records)
        if self.role.keeps_etcd:
            declared = roster.etcd.clusters if roster and roster.etcd else self.bootstrap.etcd
            names.update(self.names.etcd_names(declared or ()))
        return names.union(roster.retired if roster else ())

    def survey(self) -> None:
        """Give each zone that holds one of our names a keeper."""
        with self._crew.lock:
            router = self.context.zones.router
            home = router.first_zone(self.names.roster)
            moved, self.home = home != self.home, home
            self._note_homeless()
            no_home = not router.route(self.names.roster, "internal").in_doubt and home is None
            if no_home and not self.role.keeps_etcd:
                self.roster = self.role.amend(Roster())
            zones = {
                zone
                for name in self.names_of_interest(self.roster)
                for view in self._views(name)
                for zone in router.route(name, view).zones
            }
            for zone in self.keepers.keys() - zones:
                self.keepers[zone].retire()
                self.evidence.watch(self.keepers[zone].plan, ())
            before = self.keepers
            self.keepers = {z: before.get(z) or Keeper(self, z) for z in router.zones if z in zones}
            for zone, keeper in self.keepers.items():
                if zone not in before:
                    self._crew.hire(keeper)
                else:
                    keeper.poke(reread=moved)

    def adopt(self, roster: Roster) -> None:
        """Take a roster that the home zone is known to hold."""
        self.context.board.post(self.role, self.role.problems(roster) + self._unplaced(roster))
        if roster != self.roster:
            self.roster = roster
            self.survey()

    def note_internal_strays(self, strays: Sequence[str] | None) -> None:
        if strays != self.internal_strays:
            self.internal_strays = strays
            for zone, keeper in self.keepers.items():
                if zone != self.home:
                    keeper.poke()

    def catch_up(self, revision: int) -> None:
        """Another zone follows a newer roster than ours, or one that the home zone has lost."""
        if revision > self.floor:
            self.floor = revision
            if keeper := self.keepers.get(self.home) if self.home else None:
                keeper.poke(reread=True)

    def refresh_roster(self) -> bool:
        """Look at the home zone's roster if that zone answers. Returns whether it was newer."""
        home, zones, name = self.home, self.context.zones, self.names.roster
        keeper = self.keepers.get(home) if home else None
        if home is None or keeper is None or keeper.unreachable:
            return False
        registry = Registry(home, self.context.settings.registry.external_dns)
        markers, provider = registry.marker_names(name), zones.provider(home)
        try:
            records = zones.counted(
                home.provider, "read_names", lambda: list(provider.read_names(home, markers))
            )
            registry.load_names(markers, records)
            roster = roster_in(registry.holding(name), home, self.context.settings)
        except (ProviderError, RosterUnusable):
            return False  # The home zone's keeper reports it.
        if self.roster and roster.revision <= self.roster.revision:
            return False
        self.adopt(roster)
        keeper.poke(reread=True)
        return True

    def _unplaced(self, roster: Roster) -> list[Problem]:
        name, standpoint = self.names.api_external, self.role.standpoint(roster)
        route = self.context.zones.router.route(name, "external")
        if route.zones or route.in_doubt or not (standpoint and standpoint.external):
            return []
        message = f"{name} lies in none of the zones; add one for it, or give no external address"
        return [Problem(self.role.label, Reason.NO_ZONE, message, name)]

    def _views(self, name: str) -> set[View]:
        if self.roster and name in self.roster.retired:
            return {"internal", "external"}
        fixed = {view_of(r, self.names) for r in self.bootstrap.records if r.name == name}
        if name == self.names.api_external:
            return fixed | {"external"}
        return fixed | {"internal"} if self.names.is_reserved(name) else fixed

    def _note_homeless(self) -> None:
        wanted = [(record.name, view_of(record, self.names)) for record in self.bootstrap.records]
        router = self.context.zones.router
        self.homeless = []
        for name, view in [(self.names.api_internal, "internal"), *wanted]:
            route = router.route(name, view)
            if not route.zones and not route.in_doubt:
                strict = view == "internal" and self.context.settings.strict_views
                zone = "an internal zone, as strictViews demands," if strict else "a zone"
                message = f"{name} lies in none of the zones; add {zone} for it to a provider"
                self.homeless.append(Problem(self.role.label, Reason.NO_ZONE, message, name))
        self.context.board.post(self, self.homeless)


class _Watch(Worker):
    """Probes the addresses that plans depend on, and wakes the keepers when that matters."""

    def __init__(self, plane: ControlPlane) -> None:
        super().__init__(plane.context, "probes")
        self._plane = plane
        self.settled = True

    def step(self) -> float:
        started = self.context.clock.now()
        changed = self._plane.evidence.probe_watched()
        for keeper in self._plane.keepers.values():
            if changed or keeper.plan.waiting:
                keeper.poke(reread=changed)
        return max(PROBE_PERIOD - (self.context.clock.now() - started), 0.1)
