"""Reads the roster from the home zone: the first zone that the internal names belong in."""

from protodns.config.reserved import ControlPlaneNames
from protodns.config.settings import Settings
from protodns.controlplane.roster import Roster, parse_roster
from protodns.model.errors import InvalidInput
from protodns.model.problems import Problem, Reason
from protodns.model.records import Zone
from protodns.providers.errors import ProviderError
from protodns.registry.cache import ZoneCache
from protodns.registry.ownership import UNREADABLE, Refusal, claimants, other_owner
from protodns.registry.state import NameState
from protodns.runtime.backoff import ZoneUnusable
from protodns.zones.catalog import ZoneCatalog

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
        records = zones.counted(
            home.provider, "read_names", lambda: list(provider.read_names(home, markers))
        )
        cache.load_names(markers, records)
        roster = roster_in(cache.state(name), home, settings)
    except (ProviderError, RosterUnusable):
        return None  # The home zone's own reconciler reports it.
    return None if roster.is_cut_off else roster
