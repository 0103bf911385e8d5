"""Whether this host may have its member's slot, at which epoch, and whom it may displace."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from protodns.agent.addresses import is_on_this_host
from protodns.agent.state import SavedSlot
from protodns.config.bootstrap import MAX_MEMBERS, BootstrapSettings
from protodns.model.problems import Reason
from protodns.planner.controlplane.claims import Claim
from protodns.planner.controlplane.roster import Roster, Slot
from protodns.service.health import EVICT_AFTER, HealthSnapshot, Observation

FORGET_AFTER = 3600.0
NO_MEMBER = "ip-"  # How the slots of hosts with no member begin.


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
    if saved is None or was_ours(current, saved):
        return Slot(member, current.epoch + 1, addresses)  # A new host, or this one has moved.
    return None


def was_ours(slot: Slot | SavedSlot, saved: SavedSlot) -> bool:
    known = {*saved.addresses, *saved.earlier}
    return slot.epoch == saved.epoch and not known.isdisjoint(slot.addresses)


def member_at(roster: Roster, addresses: tuple[str, ...]) -> str:
    """A host with no member is known by its address, the one thing that its clones lack."""
    if slot := roster.slot_at(addresses):
        return slot.member
    member = NO_MEMBER + re.sub("[.:]", "-", re.sub(":$", ":0", addresses[0]))
    while roster.slot(member):  # Its host has given this address up, and kept another.
        member += "x"
    return member


def without_departed(
    roster: Roster, own: Slot, probes: HealthSnapshot, claims: Sequence[Claim], *, is_new: bool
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
        at_once = is_new and (state != "wait" or is_crowded)
        seen = probes.host(slot.addresses, needed=at_once)
        return seen.dead and (at_once or seen.span >= FORGET_AFTER)

    return replace(roster, slots=tuple(slot for slot in roster.slots if not has_left(slot)))


class Wait(Struct, frozen=True):
    """Why this host takes no slot yet."""

    reason: Reason
    message: str
    # It ends by itself if the probe results stay as they are.
    is_ending: bool


class Takeover:
    """A host counts as dead after three failed probes, or with `at_once` after one."""

    def __init__(self, bootstrap: BootstrapSettings) -> None:
        self._unless_serving = bootstrap.takeover == "unlessServing"
        self._has_probe = bootstrap.api.health_check != "none"
        self.is_on_this_host = is_on_this_host

    def is_fenced(
        self, roster: Roster, addresses: tuple[str, ...], founded: SavedSlot | None
    ) -> bool:
        """The roster knows a founder by its address, so one that has moved stays out by itself."""
        has_moved = (
            founded is not None
            and any(was_ours(founder, founded) for founder in roster.founding)
            and not any(a in addresses or self.is_on_this_host(a) for a in founded.addresses)
        )
        return has_moved or roster.is_fenced(addresses)

    def wait_for_holder(
        self,
        holder: Slot,
        addresses: tuple[str, ...],
        probes: HealthSnapshot,
        *,
        has_state: bool,
        reclaim: bool,
        at_once: bool,
    ) -> Wait | None:
        """`has_state` says that this host is not new, so it may be the holder, moved."""
        if not self._has_probe:
            return None  # Nothing can be known of the holder, so the newest host wins.
        if foreign := [a for a in addresses if not self.is_on_this_host(a)]:
            fix = (
                f"no interface here has {foreign[0]}, so correct this host's address, or stop "
                "that API server"
            )
        elif not self._unless_serving or holder.drained or reclaim:
            return None
        elif has_state and any(map(self.is_on_this_host, holder.addresses)):
            return None  # The API server that answers there is this host's own.
        else:
            fix = (
                "check this host's member; to replace that host, stop it, drain it, or start "
                "this agent once with --reclaim"
            )
        seen = probes.host(holder.addresses)
        if _is_dead(seen, at_once):
            return None
        message = (
            f"the slot is held by {' '.join(holder.addresses)}, which {_describe(seen)}, so this "
            f"host waits and writes nothing; {fix}"
        )
        return Wait(Reason.SLOT_IN_USE, message, seen.dead)


def wait_for_old_hosts(roster: Roster, probes: HealthSnapshot, *, at_once: bool) -> Wait | None:
    """For a roster whose members' names are all gone. None once all its hosts are dead."""
    hosts = [(slot, probes.host(slot.addresses)) for slot in roster.slots]
    for slot, seen in sorted(hosts, key=lambda host: host[1].dead):
        if not _is_dead(seen, at_once):
            message = (
                "the members' names are gone, so the roster may be a deleted cluster's, but its "
                f"host {' '.join(slot.addresses)} {_describe(seen)}, so this host waits; if that "
                "lasts, check the route and bootstrap.api, or remove a deleted cluster's records "
                "with 'protodns cleanup'"
            )
            reason = Reason.SLOT_IN_USE if seen.dead else Reason.CANNOT_PROBE
            return Wait(reason, message, seen.dead)
    return None


def _is_dead(seen: Observation, at_once: bool) -> bool:
    return seen.dead and (at_once or seen.span >= EVICT_AFTER)


def _describe(seen: Observation) -> str:
    if seen.serves:
        return "passes the probe"
    if seen.dead:
        return "has not failed three probes yet"
    return f"cannot be probed from here ({seen.detail})"
