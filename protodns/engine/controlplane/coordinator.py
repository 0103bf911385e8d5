"""What the control plane's zones share, above all the roster. Each zone has a reconciler."""

import threading
from collections.abc import Sequence
from itertools import combinations

from protodns.engine.client import Context
from protodns.engine.controlplane.amendment import RosterUnusable, roster_in
from protodns.engine.controlplane.policy import ControlPlanePolicy
from protodns.engine.manager import Manager
from protodns.engine.workers import Worker
from protodns.model.problems import Problem, Reason
from protodns.model.records import View, Zone
from protodns.planner.controlplane.roster import Claim, Roster
from protodns.planner.controlplane.writer import Writer
from protodns.providers.errors import ProviderError
from protodns.providers.limiter import counted
from protodns.registry.cache import ZoneCache
from protodns.service.health import PROBE_PERIOD, HealthSnapshot, HealthTracker, Prober
from protodns.service.probes import ApiCheck, NetworkProber
from protodns.service.telemetry import Series


class ControlPlane(Worker):
    """Only its own methods change it. Any thread may read its attributes."""

    def __init__(
        self, context: Context, manager: Manager, writer: Writer, prober: Prober | None
    ) -> None:
        super().__init__(context, "probes")
        self.idle = True
        self.writer = writer
        self.bootstrap = context.settings.control_plane
        self.names = context.settings.names
        # An agent's host, which may be asked at `localHealthUrl`.
        self.own_addresses: set[str] = set()
        check = ApiCheck(self.bootstrap.api, self.names.api_internal, self.own_addresses)
        self.tracker = HealthTracker(prober or NetworkProber(check, context.clock), context.clock)
        self._manager = manager
        # For the roster and the floor, which every zone's thread may raise.
        self._lock = threading.Lock()
        # The zone that holds the roster, and the newest roster seen there.
        self.home: Zone | None = None
        self.roster: Roster | None = None
        # The highest revision that a marker in another zone follows. The roster must reach it,
        # even after the home zone was restored from a backup.
        self.floor = 0
        # The internal API name's addresses that belong to no member. None if it is no round robin.
        self.internal_unowned: Sequence[str] | None = None
        # That name's claims as last read, in its first zone.
        self.claims: Sequence[Claim] | None = None
        # Replaced whole, under the manager's lock, so that other threads can walk it.
        self.policies: dict[Zone, ControlPlanePolicy] = {}
        context.stats.gauge("api_addresses", self._count_api_addresses)

    def step(self) -> float:
        """Probe the addresses that plans depend on, and wake the policies when that matters."""
        started = self.context.clock.now()
        changed = self.tracker.probe_watched()
        for policy in self.policies.values():
            if changed or policy.waiting:
                policy.enqueue(reread=changed)
        return max(PROBE_PERIOD - (self.context.clock.now() - started), 0.1)

    def enqueue(self, *, reread: bool) -> None:
        for policy in self.policies.values():
            policy.enqueue(reread=reread)

    def is_settled(self, name: str) -> bool:
        """Whether every zone has been written, and this name has no problem."""
        amiss = any(problem.name == name for problem in self.context.board.problems())
        return self._manager.is_idle() and not (amiss or self._manager.has_failed())

    def managed_names(self, roster: Roster | None) -> set[str]:
        names = {*self.names.round_robins, self.names.api_internal, self.names.roster}
        names.update(record.name for record in self.bootstrap.records)
        if self.writer.keeps_etcd:
            declared = roster.etcd.clusters if roster and roster.etcd else self.bootstrap.etcd
            names.update(self.names.etcd_names(declared or ()))
        return names.union(roster.retired if roster else ())

    def assign_zones(self) -> None:
        """Called whenever the zones or the roster have changed."""
        with self._manager.lock:
            matcher, name = self.context.zones.matcher, self.names.roster
            home = matcher.first_zone(name)
            # A controller can keep the public names although no zone can hold a roster.
            no_home = home is None and not matcher.match(name, "internal").uncertain
            if no_home and not self.writer.keeps_etcd:
                self.roster = self.writer.amend(Roster(), HealthSnapshot({}), None)
            moved, self.home = home != self.home, home
            self._note_zoneless()
            zones = dict.fromkeys(
                zone
                for name in sorted(self.managed_names(self.roster))
                for view in self._views(name)
                for zone in matcher.match(name, view).zones
            )
            before = self.policies
            for zone in before.keys() - zones.keys():
                before[zone].retire()
            self.policies = {
                zone: before.get(zone) or ControlPlanePolicy(self, zone) for zone in zones
            }
            for zone, policy in self.policies.items():
                if zone in before:
                    policy.enqueue(reread=moved)
                else:
                    self._manager.add(policy.reconciler)

    def set_roster(self, roster: Roster, *, if_newer: bool = False) -> None:
        """Take a roster that the home zone is known to hold."""
        with self._lock:
            if if_newer and self.roster and roster.revision <= self.roster.revision:
                return
            changed, self.roster = roster != self.roster, roster
        problems = self.writer.problems(roster) + self._unplaced(roster)
        self.context.board.post(self.writer, problems + _duplicate_addresses(roster))
        if changed:
            self.assign_zones()

    def refresh_roster(self) -> bool:
        """Look at the home zone's roster, if that zone answers. Returns whether ours was stale."""
        home = self.home
        if home is None or ((policy := self.policies.get(home)) and policy.is_unreachable):
            return False
        try:
            roster = self._peek_roster(home)
        except (ProviderError, RosterUnusable):
            return False  # The home zone's own reconciler reports it.
        if roster.is_cut_off or roster == self.roster:
            return False
        # An older one shows that ours was lost, and a newer config may have been lost with it.
        self.set_roster(roster, if_newer=True)
        self._reread_home()
        return True

    def raise_floor(self, revision: int) -> None:
        """Another zone follows a newer roster than ours, or one that the home zone has lost."""
        with self._lock:
            raised, self.floor = revision > self.floor, max(revision, self.floor)
        if raised:
            self._reread_home()

    def set_internal_unowned(self, addresses: Sequence[str] | None) -> None:
        changed, self.internal_unowned = addresses != self.internal_unowned, addresses
        for zone, policy in self.policies.items():
            if changed and zone != self.home:
                policy.enqueue()

    def set_claims(self, claims: Sequence[Claim], zone: Zone) -> None:
        changed, self.claims = claims != self.claims, claims
        if changed and zone != self.home:
            self._reread_home()

    def _peek_roster(self, home: Zone) -> Roster:
        """With no retry, since a write to another zone waits for this."""
        context, provider = self.context, self.context.zones.provider(home)
        cache = ZoneCache(home, context.settings.registry.external_dns)
        markers = cache.marker_names(self.names.roster)

        def read() -> set[str]:
            return cache.load_names(markers, provider.read_names(home, markers))

        counted(context.stats, home.provider, "read_names", read)
        return roster_in(cache, context.settings)

    def _reread_home(self) -> None:
        if (home := self.home) and (policy := self.policies.get(home)):
            policy.enqueue(reread=True)

    def _count_api_addresses(self) -> Series:
        return {
            (zone.provider, zone.id, name): count
            for zone, policy in self.policies.items()
            for name, count in policy.address_counts.items()
        }

    def _unplaced(self, roster: Roster) -> list[Problem]:
        name, writer = self.names.api_external, self.writer.view(roster)
        match = self.context.zones.matcher.match(name, "external")
        is_wanted = self.names.round_robins.get(name) == "external" and writer and writer.external
        if match.zones or match.uncertain or not is_wanted:
            return []
        message = f"{name} lies in none of the zones; add one for it, or give no external address"
        return [Problem(self.writer.label, Reason.NO_ZONE, message, name)]

    def _views(self, name: str) -> list[View]:
        """The views in which a name is published, or may have been."""
        if self.roster and name in self.roster.retired:
            return ["internal", "external"]
        fixed = [view for record, view in self.names.fixed if record.name == name]
        if name == self.names.api_external != self.names.api_internal:
            return [*fixed, "external"]
        return [*fixed, "internal"] if self.names.is_reserved(name) else fixed

    def _note_zoneless(self) -> None:
        desired = [(record.name, view) for record, view in self.names.fixed]
        matcher, problems = self.context.zones.matcher, []
        for name, view in [(self.names.api_internal, "internal"), *desired]:
            match = matcher.match(name, view)
            if not match.zones and not match.uncertain:
                strict = view == "internal" and self.context.settings.strict_views
                zone = "an internal zone, as strictViews demands," if strict else "a zone"
                message = f"{name} lies in none of the zones; add {zone} for it to a provider"
                problems.append(Problem(self.writer.label, Reason.NO_ZONE, message, name))
        self.context.lacks_zone = bool(problems)
        self.context.board.post(self, problems)


def _duplicate_addresses(roster: Roster) -> list[Problem]:
    return [
        Problem(
            f"member {second.member}",
            Reason.DUPLICATE_ADDRESS,
            f"members {first.member} and {second.member} are both published at {min(shared)}, "
            "where only one of them can run; correct the member or the address of one agent, or "
            "replace the member whose host is gone",
        )
        for first, second in combinations(roster.slots, 2)
        if (shared := set(first.addresses) & set(second.addresses))
    ]
