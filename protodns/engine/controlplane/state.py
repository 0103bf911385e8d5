"""What the control plane's zones share, above all the roster of the home zone."""

import threading
from collections.abc import Sequence
from typing import Protocol

from protodns.config.bootstrap import BootstrapSettings, ControlPlaneNames
from protodns.config.settings import Settings
from protodns.engine.client import Context
from protodns.engine.workers import ZoneUnusable
from protodns.model.errors import InvalidInput
from protodns.model.problems import Problem, Reason
from protodns.model.records import Zone
from protodns.planner.controlplane.claims import Claim
from protodns.planner.controlplane.roster import Roster, parse_roster
from protodns.planner.controlplane.writer import Writer
from protodns.providers.errors import ProviderError
from protodns.providers.limiter import counted
from protodns.registry.cache import ZoneCache
from protodns.registry.ownership import UNREADABLE, Refusal, claimants, other_owner
from protodns.registry.state import NameState
from protodns.registry.zones import ZoneCatalog
from protodns.service.health import HealthTracker, Prober
from protodns.service.probes import ApiProber

CUT_OFF = Refusal(
    Reason.STATE_UNUSABLE, "is cut off; start an agent, which rebuilds it from the members' markers"
)


class RosterUnusable(ZoneUnusable):
    """Without the roster, no control-plane name can be written safely."""

    def __init__(self, zone: Zone, name: str, refusal: Refusal) -> None:
        message = f"the control plane's roster, _protodns.{name}, {refusal.message}"
        super().__init__(Problem(str(zone), refusal.reason, message, name))


def roster_in(current: NameState, zone: Zone, settings: Settings) -> Roster:
    """The roster that a name's marker holds. An empty one if there is no marker."""
    if current.marker_set is None:
        return Roster()
    refusal = UNREADABLE
    if current.marker and current.marker.owner not in claimants(settings):
        refusal = other_owner(current.marker.owner)
    elif current.marker:
        try:
            return parse_roster(current.marker, ControlPlaneNames(settings.cluster).domain)
        except (ValueError, InvalidInput):
            pass
    raise RosterUnusable(zone, current.name, refusal)


def peek_roster(zones: ZoneCatalog, home: Zone) -> Roster | None:
    """Read the roster with no retry, since a write to another zone waits for this."""
    settings, provider = zones.settings, zones.provider(home)
    name = ControlPlaneNames(settings.cluster).roster
    cache = ZoneCache(home, settings.registry.external_dns)
    markers = cache.marker_names(name)
    try:
        records = counted(
            zones.stats,
            home.provider,
            "read_names",
            lambda: list(provider.read_names(home, markers)),
        )
        cache.load_names(markers, records)
        roster = roster_in(cache.state(name), home, settings)
    except (ProviderError, RosterUnusable):
        return None  # The home zone's own reconciler reports it.
    return None if roster.is_cut_off else roster


class Listener(Protocol):
    """It is never called under the state's lock."""

    def on_roster(self, roster: Roster, *, changed: bool) -> None: ...
    def reread_home(self) -> None: ...
    def replan_other_zones(self) -> None: ...


class ControlPlaneState:
    """Only its own methods change it, under its lock. Any thread may read its attributes."""

    def __init__(
        self, context: Context, writer: Writer, prober: Prober | None, listener: Listener
    ) -> None:
        self.context = context
        self.writer = writer
        self.bootstrap = context.settings.bootstrap or BootstrapSettings()
        self.names = ControlPlaneNames(context.settings.cluster, context.settings.bootstrap)
        self.round_robins = self.names.round_robins(self.bootstrap.api)
        prober = prober or ApiProber(self.bootstrap.api, self.names.api_internal)
        self.tracker = HealthTracker(prober, context.clock)
        self._listener = listener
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
        self._unreachable: set[Zone] = set()

    def managed_names(self, roster: Roster | None) -> set[str]:
        names = {*self.round_robins, self.names.api_internal, self.names.roster}
        names.update(record.name for record in self.bootstrap.records)
        if self.writer.keeps_etcd:
            declared = roster.etcd.clusters if roster and roster.etcd else self.bootstrap.etcd
            names.update(self.names.etcd_names(declared or ()))
        return names.union(roster.retired if roster else ())

    def set_home(self, home: Zone | None, roster: Roster | None = None) -> bool:
        """Returns whether it moved. `roster` serves where no zone can hold one."""
        with self._lock:
            moved, self.home = home != self.home, home
            self.roster = roster or self.roster
        return moved

    def set_roster(self, roster: Roster, *, if_newer: bool = False) -> bool:
        """Take a roster that the home zone is known to hold. Returns whether it was taken."""
        with self._lock:
            if if_newer and self.roster and roster.revision <= self.roster.revision:
                return False
            changed, self.roster = roster != self.roster, roster
        self._listener.on_roster(roster, changed=changed)
        return True

    def refresh_roster(self) -> bool:
        """Look at the home zone's roster, if that zone answers. Returns whether it was newer."""
        home = self.home
        if home is None or home in self._unreachable:
            return False
        roster = peek_roster(self.context.zones, home)
        if roster is None or not self.set_roster(roster, if_newer=True):
            return False
        self._listener.reread_home()
        return True

    def raise_floor(self, revision: int) -> None:
        """Another zone follows a newer roster than ours, or one that the home zone has lost."""
        with self._lock:
            raised, self.floor = revision > self.floor, max(revision, self.floor)
        if raised:
            self._listener.reread_home()

    def set_internal_unowned(self, addresses: Sequence[str] | None) -> None:
        with self._lock:
            changed, self.internal_unowned = addresses != self.internal_unowned, addresses
        if changed:
            self._listener.replan_other_zones()

    def set_claims(self, claims: Sequence[Claim], zone: Zone) -> None:
        with self._lock:
            changed, self.claims = claims != self.claims, claims
        if changed and zone != self.home:
            self._listener.reread_home()

    def set_reachable(self, zone: Zone, reachable: bool) -> None:
        with self._lock:
            self._unreachable = (
                self._unreachable - {zone} if reachable else {*self._unreachable, zone}
            )
