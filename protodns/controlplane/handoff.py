"""The controller's part in the control plane's names."""

from collections.abc import Iterable

from protodns.config.bootstrap import BootstrapSettings
from protodns.config.reserved import ControlPlaneNames
from protodns.config.settings import Settings
from protodns.controlplane.declarations import (
    declare_fixed,
    fixed_declaration,
    fixed_difference,
)
from protodns.controlplane.roster import Roster
from protodns.controlplane.writer import Writer, WriterView
from protodns.health.tracker import HealthSnapshot
from protodns.model.desired import Candidate
from protodns.model.problems import Problem
from protodns.model.values import PLACEHOLDERS, family_of

# Agents may still be taking their slots, and no Kubernetes event says when they have.
_POLL_DURING_HANDOFF = 10.0


class ControllerWriter(Writer):
    label = "controller"

    def __init__(self, settings: Settings) -> None:
        self._bootstrap = settings.bootstrap or BootstrapSettings()
        self._interval = settings.controller.interval
        self._fixed = fixed_declaration(self._bootstrap, ControlPlaneNames(settings.cluster))
        self._candidates: tuple[Candidate, ...] = ()
        self.caches_full = False

    def set_candidates(self, candidates: Iterable[Candidate]) -> bool:
        """Take the cluster's hosts, and return whether they changed."""
        usable = (Candidate(self._usable(n.internal), self._usable(n.external)) for n in candidates)
        before, self._candidates = (
            self._candidates,
            tuple(sorted({n for n in usable if n.internal})),
        )
        return self._candidates != before

    def is_active(self) -> bool:
        return self.caches_full

    def amend(self, roster: Roster, probes: HealthSnapshot) -> Roster:
        if roster.fixed is None and not self._fixed.names:
            return roster
        return declare_fixed(roster, self._fixed)

    def view(self, roster: Roster) -> WriterView:
        return WriterView("controller", candidates=self._candidates)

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
