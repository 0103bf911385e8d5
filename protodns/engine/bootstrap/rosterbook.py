"""Finds the roster in the home zone."""

from protodns.config.settings import Settings
from protodns.engine.bootstrap.names import ControlPlaneNames
from protodns.engine.bootstrap.roster import Roster, parse_roster
from protodns.engine.ownership import UNREADABLE, Obstacle, claimants, other_owner
from protodns.engine.registry import Holding
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.problems import Problem
from protodns.model.records import Zone


class RosterUnusable(ProtodnsError):
    """Without the roster no control-plane name can be written safely."""

    def __init__(self, zone: Zone, name: str, obstacle: Obstacle) -> None:
        message = f"the control plane's roster, _protodns.{name}, {obstacle.message}"
        super().__init__(message)
        self.problem = Problem(str(zone), obstacle.reason, message, name)


def roster_in(holding: Holding, zone: Zone, settings: Settings) -> Roster:
    """The roster that a name's marker holds. An empty one if there is no marker."""
    if holding.marker_set is None:
        return Roster()
    obstacle = UNREADABLE
    if holding.marker and holding.marker.owner not in claimants(settings):
        obstacle = other_owner(holding.marker.owner)
    elif holding.marker:
        try:
            return parse_roster(holding.marker, ControlPlaneNames(settings.cluster).domain)
        except (ValueError, InvalidInput):
            pass
    raise RosterUnusable(zone, holding.name, obstacle)
