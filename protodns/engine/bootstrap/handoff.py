"""The controller's part in the control plane's names."""

from collections.abc import Iterable

from protodns.config.bootstrap import BootstrapSettings
from protodns.config.settings import Settings
from protodns.engine.bootstrap.declarations import (
    declare_fixed,
    fixed_declaration,
    fixed_difference,
)
from protodns.engine.bootstrap.names import ControlPlaneNames
from protodns.engine.bootstrap.roster import Roster
from protodns.engine.bootstrap.standpoint import Role, Standpoint
from protodns.model.problems import Problem
from protodns.model.values import PLACEHOLDERS, family_of
from protodns.model.wants import Nominee

# Agents may still be taking their slots, and nothing in the cluster tells when they have.
_POLL_DURING_HANDOFF = 10.0


class ControllerRole(Role):
    label = "controller"

    def __init__(self, settings: Settings) -> None:
        self._bootstrap = settings.bootstrap or BootstrapSettings()
        self._interval = settings.controller.interval
        self._fixed = fixed_declaration(self._bootstrap, ControlPlaneNames(settings.cluster))
        self._nominees: tuple[Nominee, ...] = ()
        self.caches_full = False

    def nominate(self, nominees: Iterable[Nominee]) -> bool:
        """Take the cluster's hosts, and return whether they changed."""
        usable = (Nominee(self._usable(n.internal), self._usable(n.external)) for n in nominees)
        before, self._nominees = self._nominees, tuple(sorted({n for n in usable if n.internal}))
        return self._nominees != before

    def is_active(self) -> bool:
        return self.caches_full

    def amend(self, roster: Roster) -> Roster:
        if roster.fixed is None and not self._fixed.names:
            return roster
        return declare_fixed(roster, self._fixed)

    def standpoint(self, roster: Roster) -> Standpoint:
        return Standpoint("controller", nominees=self._nominees)

    def problems(self, roster: Roster) -> list[Problem]:
        return fixed_difference(roster, self._fixed, self.label)

    def poll_interval(self, *, handed_over: bool) -> float:
        return self._interval if handed_over else min(self._interval, _POLL_DURING_HANDOFF)

    def _usable(self, addresses: Iterable[str]) -> tuple[str, ...]:
        families = self._bootstrap.families
        return tuple(
            address
            for address in sorted(set(addresses) - PLACEHOLDERS)
            if family_of(address) in families
        )
