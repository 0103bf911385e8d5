"""An agent's part in the control plane's names."""

from msgspec.structs import replace

from protodns.agent.identity import Host
from protodns.agent.slots import slot_for, was_ours
from protodns.agent.state import State, StateUnusable, Tenure
from protodns.config.bootstrap import BootstrapSettings
from protodns.config.reserved import ControlPlaneNames
from protodns.config.settings import Settings
from protodns.controlplane.declarations import (
    declare_etcd,
    declare_fixed,
    etcd_declaration,
    etcd_difference,
    fixed_declaration,
    fixed_difference,
)
from protodns.controlplane.roster import Roster, Slot
from protodns.controlplane.writer import Writer, WriterView
from protodns.model.problems import Problem, Reason

_LONGEST_POLL = 20.0


class AgentWriter(Writer):
    keeps_etcd = True

    def __init__(self, settings: Settings, state: State, *, reclaim: bool) -> None:
        bootstrap = settings.bootstrap or BootstrapSettings()
        self._member = settings.agent.member
        self.label = f"member {self._member}"
        self._names = ControlPlaneNames(settings.cluster)
        self._etcd = etcd_declaration(bootstrap)
        self._fixed = fixed_declaration(bootstrap, self._names)
        self._poll = min(bootstrap.api.takeback_after / 3, _LONGEST_POLL)
        self._state = state
        self._reclaiming = reclaim
        self._tenure: Tenure | None = None
        # Why the saved state cannot be read, and why the present one is not saved.
        self._unreadable = self.unsaved = ""
        self.host: Host | None = None
        try:
            self._tenure = None if reclaim else state.load()
        except StateUnusable as error:
            self._unreadable = str(error)
        # It started with no tenure, and has not yet been seen to hold the slot.
        self._newcomer = self._tenure is None

    def is_active(self) -> bool:
        return self.host is not None

    def amend(self, roster: Roster) -> Roster:
        if self.host is None or self._is_removed(roster):
            return roster
        addresses, held = self.host.internal, roster.slot(self._member)
        if self._unreadable and held and not held.has_any(addresses):
            return roster
        # `--reclaim` holds until it has worked, and not against the next host to come.
        if self._holds(held):
            self._reclaiming = self._newcomer = False
        tenure = None if self._reclaiming else self._tenure
        if self._newcomer and tenure and held and held.epoch == tenure.epoch:
            # Another host's write took the epoch that ours aimed at, so we are still to come.
            tenure = tenure if was_ours(held, tenure) else None
        remembers = self._state.path is not None and not self._unreadable and not self._reclaiming
        slot = slot_for(roster, self._member, addresses, tenure, remembers=remembers)
        if slot is None:
            if tenure:
                self._remember(replace(tenure, stood_down=True))
            return roster
        goes_on = tenure if tenure and tenure.epoch == slot.epoch else None
        self._remember(goes_on.moved_to(addresses) if goes_on else Tenure(slot.epoch, addresses))
        if self.unsaved and tenure is None and held and held.has_any(addresses):
            # It could not have remembered the slot either, so it is no new host: a drain stands.
            slot = replace(held, addresses=addresses)
            self._remember(Tenure(slot.epoch, addresses))
        roster = declare_fixed(declare_etcd(roster, self._etcd, self._names), self._fixed)
        return roster.with_slot(slot)

    def view(self, roster: Roster) -> WriterView | None:
        slot = roster.slot(self._member)
        if self.host is None or not self._holds(slot):
            return None
        return WriterView("agent", slot, self.host.external)

    def problems(self, roster: Roster) -> list[Problem]:
        problems = []
        if self.unsaved:
            risk = "if this host is replaced and returns, it would take its names back"
            message = f"{self.unsaved}; {risk}, so free some space or correct --state-dir"
            problems.append(Problem(self.label, Reason.STATE_UNUSABLE, message))
        if self.view(roster) is None:
            return [*problems, self._why_idle(roster)]
        problems += etcd_difference(roster, self._etcd, self.label)
        return problems + fixed_difference(roster, self._fixed, self.label)

    def is_published(self, roster: Roster) -> bool:
        """Whether this host has all the names that its config gives it."""
        declared = roster.etcd.members if roster.etcd else set()
        has_etcd_names = self._member in declared or not self._etcd.clusters
        return self.view(roster) is not None and has_etcd_names

    def poll_interval(self, *, handed_over: bool) -> float:
        return self._poll

    def _holds(self, slot: Slot | None) -> bool:
        tenure = self._tenure
        if slot is None or tenure is None or tenure.stood_down:
            return False
        return (slot.epoch, slot.addresses) == (tenure.epoch, tenure.addresses)

    def _is_removed(self, roster: Roster) -> bool:
        declared = roster.etcd
        if declared is None or not declared.clusters or self._member in declared.members:
            return False
        removed_once = roster.slot(self._member) is None and roster.is_superseded(self._member, 0)
        return declared.generation > self._etcd.generation or (
            declared.generation == self._etcd.generation and removed_once
        )

    def _remember(self, tenure: Tenure) -> None:
        if tenure == self._tenure and not self.unsaved:
            return
        self._tenure, self._unreadable, self.unsaved = tenure, "", ""
        try:
            self._state.save(tenure)
        except StateUnusable as error:
            # etcd needs its names more than this host needs its memory.
            self.unsaved = str(error)

    def _why_idle(self, roster: Roster) -> Problem:
        held = roster.slot(self._member)
        holder = f"{' '.join(held.addresses)} at epoch {held.epoch}" if held else "another host"
        if roster.etcd and self._is_removed(roster):
            message = (
                f"generation {roster.etcd.generation} of the config does not declare this member, "
                "so it writes nothing; stop this agent, or declare it in a higher generation"
            )
            return Problem(self.label, Reason.CONFIG_DIFFERS, message)
        if self._unreadable:
            message = (
                f"{self._unreadable}, and the slot is held by {holder}, which may have replaced "
                "this host; if this one is the right host, start it once with --reclaim"
            )
            return Problem(self.label, Reason.STATE_UNUSABLE, message)
        message = (
            f"this host was replaced by {holder}, so it stands down and writes nothing; "
            "to take the slot back, start it once with --reclaim"
        )
        return Problem(self.label, Reason.REPLACED, message)
