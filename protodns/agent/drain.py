"""Withdraws a member from the API names, or lets it back in."""

from msgspec.structs import replace

from protodns.config.settings import Settings
from protodns.engine.bootstrap.plane import ControlPlane
from protodns.engine.bootstrap.roster import Roster
from protodns.engine.bootstrap.standpoint import Role, Standpoint
from protodns.engine.context import Context
from protodns.engine.crew import Crew
from protodns.engine.options import Options
from protodns.engine.zones import Zones
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.problems import Problem, Reason
from protodns.model.text import quoted


class DrainRole(Role):
    label = "drain"
    reads_back = True

    def __init__(self, member: str, *, drained: bool) -> None:
        self._member = member
        self.drained = drained
        # The host that is meant. One that replaces it meanwhile is not.
        self._epoch: int | None = None

    def is_active(self) -> bool:
        return True

    def amend(self, roster: Roster) -> Roster:
        slot = roster.slot(self._member)
        if slot is None or self._epoch not in (None, slot.epoch):
            return roster
        self._epoch = slot.epoch
        return roster.with_slot(replace(slot, drained=self.drained))

    def standpoint(self, roster: Roster) -> Standpoint | None:
        return Standpoint(None) if roster.slot(self._member) else None

    def problems(self, roster: Roster) -> list[Problem]:
        return []

    def poll_interval(self, *, handed_over: bool) -> float:
        return 60.0


def drain(settings: Settings, member: str, *, undo: bool) -> int:
    """Returns the seconds for which caches may still give the member's address."""
    role = DrainRole(member, drained=not undo)
    zones = Zones(settings)
    if not undo:
        # Rehearse it, so that a drain which cannot be done leaves no order behind.
        _run(Context(zones, Options(dry_run=True)), role, member)
    plane = _run(Context(zones), role, member)
    return plane.roster.etcd.ttl if plane.roster and plane.roster.etcd else plane.bootstrap.ttl


def _run(context: Context, role: DrainRole, member: str) -> ControlPlane:
    crew = Crew(context)
    plane = ControlPlane(context, crew, role, None)
    crew.start(plane.survey)
    try:
        crew.settle()
    finally:
        crew.stop()
    # An API name that points at a load balancer holds no member, so it is no obstacle.
    hands_off = any(problem.reason is Reason.OTHER_OWNER for problem in context.board.problems())
    if hands_off or crew.has_failed() or plane.roster is None:
        raise ProtodnsError(
            "; ".join(map(str, context.board.problems())) or "no zone could be read"
        )
    for api in (api for keeper in plane.keepers.values() for api in keeper.plan.api_names):
        if role.drained and any(c.member == member and c.state == "in" for c in api.claims or ()):
            raise ProtodnsError(
                f"member {member} is the last one that serves {api.name}, which is never emptied; "
                "bring another API server up first"
            )
    if plane.roster.slot(member) is None:
        members = ", ".join(slot.member for slot in plane.roster.slots)
        cure = f"give one of {members}" if members else "no agent has published here yet"
        raise InvalidInput(f"member {quoted(member)} has no slot; {cure}")
    return plane
