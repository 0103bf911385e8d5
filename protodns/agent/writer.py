"""The agent as a writer of control-plane names: the slot that it takes, and from whom."""

import re
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from protodns.agent.addresses import is_on_this_host
from protodns.agent.identity import Host, label_of
from protodns.agent.state import SavedSlot, State, StateUnusable
from protodns.config.bootstrap import MAX_MEMBERS
from protodns.config.settings import Settings
from protodns.model.problems import Problem, Reason
from protodns.planner.controlplane.roster import (
    Claim,
    EtcdDeclaration,
    FixedDeclaration,
    Roster,
    Slot,
)
from protodns.planner.controlplane.writer import Writer, WriterView
from protodns.service.health import EVICT_AFTER, HealthSnapshot, Observation

FORGET_AFTER = 3600.0
NO_MEMBER = "ip-"  # How the slots of hosts with no member begin.
FENCED = (
    "this host was told to found the cluster, and did not serve in time at its address, so it is "
    "kept out of the API names; replace it, or wipe what it founded, join it, and start its agent "
    "once with --reclaim"
)
_FORGOTTEN = (
    "the other hosts have forgotten this one, whose API server does not answer; it returns once "
    "that does, so start it, or check bootstrap.api"
)
_LONGEST_POLL = 20.0


class Wait(Struct, frozen=True):
    """Why this host takes no slot yet."""

    reason: Reason
    message: str
    # It ends by itself if the probe results stay as they are.
    is_ending: bool = False


class HostWriter(Writer):
    """One that runs on a control-plane host, and so may write the first roster."""

    keeps_etcd = True

    def __init__(self, settings: Settings, state: State) -> None:
        self._bootstrap = settings.control_plane
        self._names = settings.names
        self._etcd = EtcdDeclaration.of(self._bootstrap)
        self._fixed = FixedDeclaration.of(settings)
        self._state = state
        self.is_on_this_host = is_on_this_host

    def _is_fenced(
        self, roster: Roster, addresses: tuple[str, ...], founded: SavedSlot | None
    ) -> bool:
        """The roster knows a founder by its address, so one that has moved stays out by itself."""
        has_moved = (
            founded is not None
            and any(map(founded.recalls, roster.founding))
            and not any(a in addresses or self.is_on_this_host(a) for a in founded.addresses)
        )
        return has_moved or roster.is_fenced(addresses)

    def _read_note(self, kind: str) -> SavedSlot | None:
        with suppress(StateUnusable):
            return self._state.note(kind).load()
        return None


class AgentWriter(HostWriter):
    def __init__(self, settings: Settings, state: State, *, reclaim: bool) -> None:
        super().__init__(settings, state)
        self._member = settings.agent.member
        self._is_nameless = not self._member
        self.label = label_of(settings)
        self.poll = min(self._bootstrap.api.takeback_after / 3, _LONGEST_POLL)
        self._wait: Wait | None = None
        self._reclaiming = reclaim
        self.saved: SavedSlot | None = None
        # Why the saved state cannot be read, and why the present one is not saved.
        self._load_error = self.save_error = ""
        self.host: Host | None = None
        try:
            self.saved = None if reclaim else state.load()
        except StateUnusable as error:
            self._load_error = str(error)
        # It started with no saved slot, and no roster has shown it in the slot yet.
        self._is_new = self.saved is None
        # The slot that this process last had, and whether it has yet to replace departed hosts.
        self._held: Slot | None = None
        self._is_arriving = self._is_new
        self._is_forgetting = self._has_noted_service = False
        self._unmet: Sequence[Slot] = ()
        # The slot that was drained for a shutdown, until this agent has ended that drain.
        self._withdrawn = self._read_note("withdrawn")

    def is_active(self) -> bool:
        return self.host is not None

    def is_waiting(self) -> bool:
        return self._wait.is_ending if self._wait else self._is_forgetting

    def slot(self, roster: Roster) -> Slot | None:
        return roster.slot(self._member)

    def is_stranger(self, roster: Roster) -> bool:
        saved = self.saved
        if saved is None:
            return True
        listed = (s for s in (*roster.slots, *roster.gone) if self._member in ("", s.member))
        return not saved.replaced and not any(map(saved.recalls, listed))

    def is_deleted(self, roster: Roster, probes: HealthSnapshot) -> bool | None:
        if any(probes.host(slot.addresses).serves for slot in roster.slots):
            return False
        hosts = [(slot, probes.host(slot.addresses)) for slot in roster.slots]
        for slot, seen in sorted(hosts, key=lambda host: host[1].dead):
            if doubt := self._why_not_dead(seen):
                message = (
                    "the members' names are gone, so the roster may be a deleted cluster's, but "
                    f"its host {' '.join(slot.addresses)} {doubt}, so this host waits; if that "
                    "lasts, check the route and bootstrap.api, or remove a deleted cluster's "
                    "records with 'protodns cleanup'"
                )
                reason = Reason.SLOT_IN_USE if seen.dead else Reason.CANNOT_PROBE
                self._wait = Wait(reason, message, seen.dead)
                return None
        return True

    def amend(
        self, roster: Roster, probes: HealthSnapshot, claims: Sequence[Claim] | None
    ) -> Roster:
        if self.host is None:
            return roster
        addresses = self.host.internal
        if self._reclaiming:
            roster = roster.unfencing(addresses)
        found = self._why_kept_out(roster, addresses, probes) or self._find_slot(
            roster, addresses, probes
        )
        self._wait = found if isinstance(found, Wait) else None
        if not isinstance(found, Slot):
            return roster
        roster = roster.with_etcd(self._etcd, self._names).with_fixed(self._fixed)
        found = self._back_from_shutdown(found)
        if self._holds(roster.slot(found.member)):
            self._held = found
        if self._is_nameless:
            earlier = self._unmet if roster.slot(found.member) else roster.slots
            self._unmet = [s for s in earlier if not probes.host(s.addresses, needed=False).serves]
        elif self._bootstrap.api.health_check != "none":
            self._note_service(roster, found, probes)
        roster = roster.with_slot(found)
        # Hosts with members record this only for `role`, so that an upgrade changes no record.
        first = roster.founder or (found if self._is_nameless and not roster.has_served else None)
        if first and probes.host(first.addresses).serves:
            roster = roster.having_served()
        if self._is_nameless and not roster.has_members and claims is not None:
            return self._without_departed(roster, found, probes, claims)
        return roster

    def view(self, roster: Roster) -> WriterView | None:
        slot = roster.slot(self._member)
        if self.host is None or self._wait or not self._holds(slot):
            return None
        return WriterView("agent", slot, self.host.external, self._unmet)

    def problems(self, roster: Roster) -> list[Problem]:
        problems = []
        if self.save_error:
            risk = "if this host is replaced and returns, it would take its names back"
            message = f"{self.save_error}; {risk}, so free some space or correct --state-dir"
            problems.append(Problem(self.label, Reason.STATE_UNUSABLE, message))
        if self.view(roster) is None:
            wait = self._wait or self._why_idle(roster)
            return [*problems, Problem(self.label, wait.reason, wait.message)]
        problems += self._etcd.difference(roster.etcd, self.label)
        return problems + self._fixed.difference(roster.fixed, self.label)

    def is_published(self, roster: Roster) -> bool:
        """Whether this host has all the names that its config gives it."""
        declared = roster.etcd.members if roster.etcd else set()
        has_etcd_names = self._member in declared or not self._etcd.clusters
        return self.view(roster) is not None and has_etcd_names

    def _why_kept_out(
        self, roster: Roster, addresses: tuple[str, ...], probes: HealthSnapshot
    ) -> Wait | None:
        founded = self._read_note("founded") if roster.founder or roster.fenced else None
        if not self._reclaiming and self._is_fenced(roster, addresses, founded):
            return Wait(Reason.REPLACED, FENCED)
        held = self._held
        is_forgotten = held and not (roster.has_members or roster.slot(held.member))
        if is_forgotten and roster.slots and probes.host(addresses).dead:
            return Wait(Reason.CANNOT_PROBE, _FORGOTTEN)
        return None

    def _note_service(self, roster: Roster, own: Slot, probes: HealthSnapshot) -> None:
        """Tell this host's `role` that the cluster has served, until a cleanup takes the slot."""
        if roster.slot(own.member) is None:
            self._state.note("served").clear()
            self._has_noted_service = False
        elif not self._has_noted_service:
            addresses = (address for slot in roster.slots for address in slot.addresses)
            if probes.host(addresses, needed=False).serves:
                with suppress(StateUnusable):  # Saving the slot reports that.
                    self._state.note("served").save(SavedSlot(own.epoch, own.addresses))
                    self._has_noted_service = True

    def _back_from_shutdown(self, slot: Slot) -> Slot:
        if self._withdrawn and slot.drained and self._withdrawn.recalls(slot):
            return replace(slot, drained=False)
        if self._withdrawn:
            self._withdrawn = None
            self._state.note("withdrawn").clear()
        return slot

    def _without_departed(
        self, roster: Roster, own: Slot, probes: HealthSnapshot, claims: Sequence[Claim]
    ) -> Roster:
        """Forget the hosts that are dead and out of the name. One that serves again comes back.

        A new host takes the place of those that have served. Others may still be booting.
        """
        states = {claim.member: claim.state for claim in claims}
        is_crowded = len(roster.slots) > MAX_MEMBERS

        def has_left(slot: Slot) -> bool:
            state = states.get(slot.member, "wait" if claims else "out")
            if slot == own or state == "in":
                return False
            at_once = self._is_arriving and (state != "wait" or is_crowded)
            seen = probes.host(slot.addresses, needed=at_once)
            return seen.dead and (at_once or seen.span >= FORGET_AFTER)

        slots = tuple(slot for slot in roster.slots if not has_left(slot))
        self._is_arriving &= slots != roster.slots or bool(probes.missing)
        others = (slot for slot in slots if slot != own)
        self._is_forgetting = any(probes.host(s.addresses, needed=False).dead for s in others)
        return replace(roster, slots=slots)

    def _find_slot(
        self, roster: Roster, addresses: tuple[str, ...], probes: HealthSnapshot
    ) -> Slot | Wait | None:
        """The slot that this host may have, which is saved by now. None if it may have none."""
        if self._is_nameless:
            self._member = _member_at(roster, addresses)
            if self.saved and set(self.saved.addresses).isdisjoint(addresses):
                self.saved = None  # It has moved, or has another host's disk, and so is a new one.
        if self._is_removed(roster):
            return None
        current = roster.slot(self._member)
        holder = current if current and not current.has_any(addresses) else None
        if self._load_error and holder:
            return None
        # `--reclaim` ends once this host has the slot, so that a later host can replace it.
        if self._holds(current):
            self._reclaiming = self._is_new = False
        saved = None if self._reclaiming else self.saved
        if self._is_new and saved and current and current.epoch == saved.epoch:
            # If another host won the race for this epoch, we never had the slot and were not
            # replaced. Forget the saved slot, and take the next epoch as a new host.
            saved = saved if saved.recalls(current) else None
        has_storage = self._state.path is not None and not self._load_error and not self._reclaiming
        slot = slot_for(roster, self._member, addresses, saved, has_storage=has_storage)
        if slot is None:
            if saved:
                self._save(replace(saved, replaced=True))
            return None
        # A saved epoch gives no right to the slot: its write may never have landed.
        has_state = saved is not None and not self._is_new
        if holder and (wait := self._wait_for(holder, addresses, probes, has_state=has_state)):
            return wait
        same_epoch = saved if saved and saved.epoch == slot.epoch else SavedSlot(slot.epoch, ())
        self._save(same_epoch.moved_to(addresses))
        if self.save_error and saved is None and current and not holder:
            # Saving fails here, so missing state does not prove that this is a new host.
            # Keep the slot's epoch, and any drain.
            slot = replace(current, addresses=addresses)
            self._save(SavedSlot(slot.epoch, addresses))
        return slot

    def _wait_for(
        self, holder: Slot, addresses: tuple[str, ...], probes: HealthSnapshot, *, has_state: bool
    ) -> Wait | None:
        """`has_state` says that this host is not new, so it may be the holder, moved."""
        if self._bootstrap.api.health_check == "none":
            return None  # Nothing can be known of the holder, so the newest host wins.
        if foreign := [a for a in addresses if not self.is_on_this_host(a)]:
            fix = (
                f"no interface here has {foreign[0]}, so correct this host's address, or stop "
                "that API server"
            )
        elif self._bootstrap.takeover != "unlessServing" or holder.drained or self._reclaiming:
            return None
        elif has_state and any(map(self.is_on_this_host, holder.addresses)):
            return None  # The API server that answers there is this host's own.
        else:
            fix = (
                "check this host's member; to replace that host, stop it, drain it, or start "
                "this agent once with --reclaim"
            )
        if not (doubt := self._why_not_dead(seen := probes.host(holder.addresses))):
            return None
        cause = f"the slot is held by {' '.join(holder.addresses)}, which {doubt}"
        message = f"{cause}, so this host waits and writes nothing; {fix}"
        return Wait(Reason.SLOT_IN_USE, message, seen.dead)

    def _why_not_dead(self, seen: Observation) -> str:
        """A host counts as dead after three failed probes, or after one in a single run."""
        if seen.dead:
            is_sure = self.runs_once or seen.span >= EVICT_AFTER
            return "" if is_sure else "has not failed three probes yet"
        return "passes the probe" if seen.serves else f"cannot be probed from here ({seen.detail})"

    def _holds(self, slot: Slot | None) -> bool:
        saved = self.saved
        if slot is None or saved is None or saved.replaced:
            return False
        return (slot.epoch, slot.addresses) == (saved.epoch, saved.addresses)

    def _is_removed(self, roster: Roster) -> bool:
        declared = roster.etcd
        if declared is None or not declared.clusters or self._member in declared.members:
            return False
        removed_once = roster.slot(self._member) is None and roster.is_superseded(self._member, 0)
        return declared.generation > self._etcd.generation or (
            declared.generation == self._etcd.generation and removed_once
        )

    def _save(self, saved: SavedSlot) -> None:
        if saved == self.saved and not self.save_error:
            return
        self.saved, self._load_error, self.save_error = saved, "", ""
        try:
            self._state.save(saved)
        except StateUnusable as error:
            # Publish anyway and report it: etcd cannot start without its names.
            self.save_error = str(error)

    def _why_idle(self, roster: Roster) -> Wait:
        held = roster.slot(self._member)
        holder = f"{' '.join(held.addresses)} at epoch {held.epoch}" if held else "another host"
        if roster.etcd and self._is_removed(roster):
            message = (
                f"generation {roster.etcd.generation} of the config does not declare this member, "
                "so it writes nothing; stop this agent, or declare it in a higher generation"
            )
            return Wait(Reason.CONFIG_DIFFERS, message)
        if self._load_error:
            message = (
                f"{self._load_error}, and the slot is held by {holder}, which may have replaced "
                "this host; if this one is the right host, start it once with --reclaim"
            )
            return Wait(Reason.STATE_UNUSABLE, message)
        message = (
            f"this host was replaced by {holder}, so it stands down and writes nothing; "
            "to take the slot back, start it once with --reclaim"
        )
        return Wait(Reason.REPLACED, message)


def slot_for(
    roster: Roster,
    member: str,
    addresses: tuple[str, ...],
    saved: SavedSlot | None,
    *,
    has_storage: bool,
) -> Slot | None:
    """The slot as it should be, or None if another host has replaced this one.

    `has_storage` says that state survives a restart, so that no `saved` slot means a new host.
    """
    current = roster.slot(member)
    if saved and saved.replaced:
        return None
    if current is None:
        last_epoch = max((old.epoch for old in roster.gone if old.member == member), default=0)
        if saved and last_epoch > saved.epoch:
            return None  # It was replaced before the member was removed and declared again.
        return Slot(member, max(last_epoch + 1, saved.epoch if saved else 0), addresses)
    if saved and saved.epoch > current.epoch:
        # Our write that takes the slot has not landed, or the zone was restored from a backup.
        return Slot(member, saved.epoch, addresses)
    if current.has_any(addresses):
        if current.drained and saved is None and has_storage:
            return Slot(member, current.epoch + 1, addresses)  # A new host at the old address.
        return replace(current, addresses=addresses)
    if saved is None or saved.recalls(current):
        return Slot(member, current.epoch + 1, addresses)  # A new host, or this one has moved.
    return None


def _member_at(roster: Roster, addresses: tuple[str, ...]) -> str:
    """A host with no member is known by its address, the one thing that its clones lack."""
    if slot := roster.slot_at(addresses):
        return slot.member
    member = NO_MEMBER + re.sub("[.:]", "-", re.sub(":$", ":0", addresses[0]))
    while roster.slot(member):  # Its host has given this address up, and kept another.
        member += "x"
    return member
