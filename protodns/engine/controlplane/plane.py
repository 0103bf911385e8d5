"""The control plane as one zone's policy sees it. `coordinator.ControlPlane` explains each part."""

from collections.abc import Sequence
from typing import Protocol

from protodns.config.bootstrap import ControlPlaneNames
from protodns.engine.client import Context
from protodns.model.records import Zone
from protodns.planner.controlplane.roster import Claim, Roster
from protodns.planner.controlplane.writer import Writer
from protodns.service.health import HealthTracker


class Plane(Protocol):
    context: Context
    writer: Writer
    names: ControlPlaneNames
    tracker: HealthTracker
    home: Zone | None
    roster: Roster | None
    floor: int
    internal_unowned: Sequence[str] | None
    claims: Sequence[Claim] | None

    def managed_names(self, roster: Roster | None) -> set[str]: ...
    def set_roster(self, roster: Roster) -> None: ...
    def refresh_roster(self) -> bool: ...
    def raise_floor(self, revision: int) -> None: ...
    def set_internal_unowned(self, addresses: Sequence[str] | None) -> None: ...
    def set_claims(self, claims: Sequence[Claim], zone: Zone) -> None: ...
