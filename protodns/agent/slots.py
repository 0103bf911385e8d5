"""Whether this host may have its member's slot, and at which epoch. Pure."""

from msgspec.structs import replace

from protodns.agent.state import SavedSlot
from protodns.controlplane.roster import Roster, Slot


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


def was_ours(slot: Slot, saved: SavedSlot) -> bool:
    return slot.epoch == saved.epoch and slot.has_any(saved.addresses + saved.earlier)
