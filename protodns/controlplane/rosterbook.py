"""Finds the roster in the home zone."""

from protodns.config.reserved import ControlPlaneNames
from protodns.config.settings import Settings
from protodns.controlplane.roster import Roster, parse_roster
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.problems import Problem
from protodns.model.records import Zone
from protodns.registry.cache import NameState
from protodns.registry.ownership import UNREADABLE, Refusal, claimants, other_owner


class RosterUnusable(ProtodnsError):
    """Without the roster no control-plane name can be written safely."""

    def __init__(self, zone: Zone, name: str, refusal: Refusal) -> None:
        message = f"the control plane's roster, _protodns.{name}, {refusal.message}"
        super().__init__(message)
        self.problem = Problem(str(zone), refusal.reason, message, name)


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
