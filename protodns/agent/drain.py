"""Withdraws a member from the API names, or lets it back in."""

from collections.abc import Sequence

from msgspec.structs import replace

from protodns.agent.state import SavedSlot, State
from protodns.config.settings import Settings
from protodns.engine.client import Context, Options
from protodns.engine.controlplane.coordinator import ControlPlane
from protodns.engine.manager import Manager
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.problems import Reason
from protodns.model.text import quoted
from protodns.planner.controlplane.roster import Claim, Roster, Slot
from protodns.planner.controlplane.writer import Writer, WriterView
from protodns.registry.zones import ZoneCatalog
from protodns.service.health import HealthSnapshot


class DrainWriter(Writer):
    label = "drain"
    runs_once = True
    poll = 60.0

    def __init__(self, host: str, *, drained: bool) -> None:
        """`host` is a member, or an internal address."""
        self.host = host
        self.drained = drained
        # The slot as first seen. A host that takes it while this runs must not be drained.
        self.first: Slot | None = None

    def slot(self, roster: Roster) -> Slot | None:
        return roster.slot(self.host) or roster.slot_at([self.host])

    def amend(
        self, roster: Roster, probes: HealthSnapshot, claims: Sequence[Claim] | None
    ) -> Roster:
        slot = self.slot(roster)
        self.first = first = self.first or slot
        if not (slot and first and slot.is_that_of(first)):
            return roster
        return roster.with_slot(replace(slot, drained=self.drained))

    def view(self, roster: Roster) -> WriterView | None:
        return WriterView(None) if self.slot(roster) else None


def drain(settings: Settings, host: str, *, undo: bool, note: State | None = None) -> int:
    """Returns the seconds for which caches may still give the host's address.

    A `note` tells the host's agent to end the drain when it next starts.
    """
    writer = DrainWriter(host, drained=not undo)
    zones = ZoneCatalog(settings)
    if not undo:
        # Dry run first, so that a drain which cannot be done is not recorded in the roster.
        _run(Context(zones, Options(dry_run=True)), writer)
    if note and writer.first and not writer.first.drained:
        note.save(SavedSlot(writer.first.epoch, writer.first.addresses))
    plane = _run(Context(zones), writer)
    asked = plane.roster.etcd.ttl if plane.roster and plane.roster.etcd else plane.bootstrap.ttl
    return max([asked, *(policy.api_ttl for policy in plane.policies.values())])


def _run(context: Context, writer: DrainWriter) -> ControlPlane:
    manager = Manager(context)
    plane = ControlPlane(context, manager, writer, None)
    manager.start(plane.assign_zones)
    manager.stop_when_idle()
    # Of the names that cannot be written, only another owner's fail the drain. An API name
    # that points at a load balancer holds no member's address anyway.
    problems = context.board.problems()
    other_owner = any(problem.reason is Reason.OTHER_OWNER for problem in problems)
    if other_owner or manager.has_failed() or plane.roster is None:
        raise ProtodnsError("; ".join(map(str, problems)) or "no zone could be read")
    slot = writer.slot(plane.roster)
    if slot is None:
        members = ", ".join(slot.member for slot in plane.roster.slots)
        fix = f"give one of {members}" if members else "no agent has published here yet"
        raise InvalidInput(f"member {quoted(writer.host)} has no slot; {fix}")
    member = slot.member
    for api in (api for r in plane.policies.values() for api in r.api_names):
        if writer.drained and any(c.member == member and c.state == "in" for c in api.claims or ()):
            if unknown := api.unknown_health:
                raise ProtodnsError(
                    f"member {member} may be the last one that serves {api.name}, and {unknown}; "
                    "check the route and bootstrap.api, or run this on a control-plane host"
                )
            raise ProtodnsError(
                f"member {member} is the last one that serves {api.name}, which is never emptied; "
                "bring another API server up first"
            )
    return plane
