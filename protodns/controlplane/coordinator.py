"""What one process knows of the control plane, shared by its keepers in all zones."""

from collections.abc import Sequence

from protodns.config.bootstrap import BootstrapSettings
from protodns.config.reserved import ControlPlaneNames
from protodns.controlplane.declarations import view_of
from protodns.controlplane.health import Prober
from protodns.controlplane.probe import ApiProber
from protodns.controlplane.reconciler import ControlPlaneReconciler
from protodns.controlplane.roster import Roster
from protodns.controlplane.rosterbook import RosterUnusable, roster_in
from protodns.controlplane.tracker import PROBE_PERIOD, HealthTracker
from protodns.controlplane.writer import Writer
from protodns.model.problems import Problem, Reason
from protodns.model.records import View, Zone
from protodns.providers.errors import ProviderError
from protodns.registry.cache import ZoneCache
from protodns.runtime.context import Context
from protodns.runtime.manager import Manager
from protodns.runtime.workers import Worker


class ControlPlane:
    def __init__(
        self, context: Context, manager: Manager, writer: Writer, prober: Prober | None
    ) -> None:
        self.context = context
        self.writer = writer
        self.bootstrap = context.settings.bootstrap or BootstrapSettings()
        self.names = ControlPlaneNames(context.settings.cluster)
        prober = prober or ApiProber(self.bootstrap.api, self.names.api_internal)
        self.tracker = HealthTracker(prober, context.clock)
        self._manager = manager
        self.reconcilers: dict[Zone, ControlPlaneReconciler] = {}
        # The zone that holds the roster, and the newest roster seen there.
        self.home: Zone | None = None
        self.roster: Roster | None = None
        # The highest revision that a marker in another zone follows.
        self.floor = 0
        self.internal_unowned: Sequence[str] | None = None
        # Names that must be published and that no zone can hold.
        self.zoneless: list[Problem] = []

    def start(self) -> None:
        self._manager.add(_Watch(self))

    def enqueue(self, *, reread: bool) -> None:
        for reconciler in self.reconcilers.values():
            reconciler.enqueue(reread=reread)

    def is_busy(self, zone: Zone) -> bool:
        reconciler = self.reconcilers.get(zone)
        return reconciler is not None and not reconciler.idle

    def names_of_interest(self, roster: Roster | None) -> set[str]:
        names = {self.names.api_internal, self.names.api_external, self.names.roster}
        names.update(record.name for record in self.bootstrap.records)
        if self.writer.keeps_etcd:
            declared = roster.etcd.clusters if roster and roster.etcd else self.bootstrap.etcd
            names.update(self.names.etcd_names(declared or ()))
        return names.union(roster.retired if roster else ())

    def assign_zones(self) -> None:
        """Give each zone that holds one of our names a keeper."""
        with self._manager.lock:
            matcher = self.context.zones.matcher
            home = matcher.first_zone(self.names.roster)
            moved, self.home = home != self.home, home
            self._note_zoneless()
            no_home = not matcher.match(self.names.roster, "internal").uncertain and home is None
            if no_home and not self.writer.keeps_etcd:
                self.roster = self.writer.amend(Roster())
            zones = {
                zone
                for name in self.names_of_interest(self.roster)
                for view in self._views(name)
                for zone in matcher.match(name, view).zones
            }
            for zone in self.reconcilers.keys() - zones:
                self.reconcilers[zone].retire()
                self.tracker.watch(self.reconcilers[zone].plan, ())
            before = self.reconcilers
            self.reconcilers = {
                z: before.get(z) or ControlPlaneReconciler(self, z)
                for z in matcher.zones
                if z in zones
            }
            for zone, reconciler in self.reconcilers.items():
                if zone not in before:
                    self._manager.add(reconciler)
                else:
                    reconciler.enqueue(reread=moved)

    def adopt(self, roster: Roster) -> None:
        """Take a roster that the home zone is known to hold."""
        self.context.board.post(self.writer, self.writer.problems(roster) + self._unplaced(roster))
        if roster != self.roster:
            self.roster = roster
            self.assign_zones()

    def note_internal_unowned(self, adopted: Sequence[str] | None) -> None:
        if adopted != self.internal_unowned:
            self.internal_unowned = adopted
            for zone, reconciler in self.reconcilers.items():
                if zone != self.home:
                    reconciler.enqueue()

    def catch_up(self, revision: int) -> None:
        """Another zone follows a newer roster than ours, or one that the home zone has lost."""
        if revision > self.floor:
            self.floor = revision
            if reconciler := self.reconcilers.get(self.home) if self.home else None:
                reconciler.enqueue(reread=True)

    def refresh_roster(self) -> bool:
        """Look at the home zone's roster if that zone answers. Returns whether it was newer."""
        home, zones, name = self.home, self.context.zones, self.names.roster
        reconciler = self.reconcilers.get(home) if home else None
        if home is None or reconciler is None or reconciler.unreachable:
            return False
        cache = ZoneCache(home, self.context.settings.registry.external_dns)
        markers, provider = cache.marker_names(name), zones.provider(home)
        try:
            records = zones.counted(
                home.provider, "read_names", lambda: list(provider.read_names(home, markers))
            )
            cache.load_names(markers, records)
            roster = roster_in(cache.state(name), home, self.context.settings)
        except (ProviderError, RosterUnusable):
            return False  # The home zone's keeper reports it.
        if self.roster and roster.revision <= self.roster.revision:
            return False
        self.adopt(roster)
        reconciler.enqueue(reread=True)
        return True

    def _unplaced(self, roster: Roster) -> list[Problem]:
        name, writer_view = self.names.api_external, self.writer.writer_view(roster)
        match = self.context.zones.matcher.match(name, "external")
        if match.zones or match.uncertain or not (writer_view and writer_view.external):
            return []
        message = f"{name} lies in none of the zones; add one for it, or give no external address"
        return [Problem(self.writer.label, Reason.NO_ZONE, message, name)]

    def _views(self, name: str) -> set[View]:
        if self.roster and name in self.roster.retired:
            return {"internal", "external"}
        fixed = {view_of(r, self.names) for r in self.bootstrap.records if r.name == name}
        if name == self.names.api_external:
            return fixed | {"external"}
        return fixed | {"internal"} if self.names.is_reserved(name) else fixed

    def _note_zoneless(self) -> None:
        wanted = [(record.name, view_of(record, self.names)) for record in self.bootstrap.records]
        matcher = self.context.zones.matcher
        self.zoneless = []
        for name, view in [(self.names.api_internal, "internal"), *wanted]:
            match = matcher.match(name, view)
            if not match.zones and not match.uncertain:
                strict = view == "internal" and self.context.settings.strict_views
                zone = "an internal zone, as strictViews demands," if strict else "a zone"
                message = f"{name} lies in none of the zones; add {zone} for it to a provider"
                self.zoneless.append(Problem(self.writer.label, Reason.NO_ZONE, message, name))
        self.context.board.post(self, self.zoneless)


class _Watch(Worker):
    """Probes the addresses that plans depend on, and wakes the keepers when that matters."""

    def __init__(self, plane: ControlPlane) -> None:
        super().__init__(plane.context, "probes")
        self._plane = plane
        self.idle = True

    def step(self) -> float:
        started = self.context.clock.now()
        changed = self._plane.tracker.probe_watched()
        for reconciler in self._plane.reconcilers.values():
            if changed or reconciler.plan.waiting:
                reconciler.enqueue(reread=changed)
        return max(PROBE_PERIOD - (self.context.clock.now() - started), 0.1)
