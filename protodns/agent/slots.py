"""Whether this host may have its member's slot, and at which epoch. Pure."""

from msgspec.structs import replace

from protodns.agent.state import Tenure
from protodns.controlplane.roster import Roster, Slot


def slot_for(
    roster: Roster,
    member: str,
    addresses: tuple[str, ...],
    tenure: Tenure | None,
    *,
    remembers: bool,
) -> Slot | None:
    """The slot as it should be, or None if another host has replaced this one.

    `remembers` says that a host which had held the slot would have a tenure.
    """
    held = roster.slot(member)
    if tenure and tenure.stood_down:
        return None
    if held is None:
        used = max((old.epoch for old in roster.gone if old.member == member), default=0)
        if tenure and used > tenure.epoch:
            return None  # It was replaced before the member was removed and declared again.
        return Slot(member, max(used + 1, tenure.epoch if tenure else 0), addresses)
    if tenure and tenure.epoch > held.epoch:
        # The write that was to take it has not landed, or the zone was restored from a backup.
        return Slot(member, tenure.epoch, addresses)
    if held.has_any(addresses):
        if held.drained and tenure is None and remembers:
            return Slot(member, held.epoch + 1, addresses)  # A new host at the old address.
        return replace(held, addresses=addresses)
    if tenure is None or was_ours(held, tenure):
        return Slot(member, held.epoch + 1, addresses)  # A new host, or this one has moved.
    return None


def was_ours(slot: Slot, tenure: Tenure) -> bool:
    return slot.epoch == tenure.epoch and slot.has_any(tenure.addresses + tenure.earlier)
