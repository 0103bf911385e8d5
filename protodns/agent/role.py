"""Which of several identical hosts founds the cluster: the first to record itself in the roster."""

import errno
import os
from collections.abc import Sequence

from msgspec import UNSET
from msgspec.structs import replace

from protodns.agent.identity import Host
from protodns.agent.state import SavedSlot, State
from protodns.agent.writer import FENCED, NO_MEMBER, HostWriter
from protodns.config.settings import Settings
from protodns.engine.client import Context
from protodns.engine.controlplane.coordinator import ControlPlane
from protodns.engine.manager import Manager
from protodns.engine.workers import Scheduler
from protodns.model.clock import Clock
from protodns.model.desired import Candidate
from protodns.model.problems import Problem, Reason
from protodns.planner.controlplane.roster import MAX_GONE, UNOWNED, Claim, Roster, Slot, published
from protodns.planner.controlplane.writer import WriterView
from protodns.service.health import HealthSnapshot, Prober
from protodns.service.probes import ApiCheck, NetworkProber

FOUNDING_TIME = 600.0
_MEMBERS_MAY_HAVE_SERVED = (
    "; its members may have served; if the cluster is new, run 'protodns cleanup', or, unless a "
    "host was replaced, start this host's agent and let it reach every member's API port"
)
_REFUSED = os.strerror(errno.ECONNREFUSED)


class RoleWriter(HostWriter):
    label = "role"
    poll = 3.0

    def __init__(self, settings: Settings, host: Host, state: State, clock: Clock) -> None:
        super().__init__(settings, state)
        self._addresses, self._external = host.internal, host.external
        self._clock = clock
        self.founded, self._watched = state.note("founded"), state.note("watched")
        self._founding = self.founded.load()
        self._is_new = self.founded.path is not None and self._founding is None
        self._watching = self._watched.load()
        # The answer, with the roster that the zone must hold before it is given.
        self.verdict: tuple[str, Roster] | None = None
        self.waits_for = "the zone"

    def is_waiting(self) -> bool:
        return True

    def amend(
        self, roster: Roster, probes: HealthSnapshot, claims: Sequence[Claim] | None
    ) -> Roster:
        answer, decided = ("", roster) if claims is None else self._decide(roster, probes, claims)
        if decided != roster or decided.is_cut_off:
            etcd, fixed = roster.etcd or self._etcd, roster.fixed or self._fixed
            decided = replace(decided, etcd=etcd, fixed=fixed)
        self.verdict = answer, decided
        return decided

    def view(self, roster: Roster) -> WriterView:
        # The public name must not keep a fenced founder until this host's agent writes it.
        own = (Candidate(self._addresses, self._external),) if roster.fenced else ()
        return WriterView(None, candidates=own)

    def problems(self, roster: Roster) -> list[Problem]:
        is_fenced = self._is_fenced(roster, self._addresses, self._founding)
        return [Problem(self.label, Reason.REPLACED, FENCED)] if is_fenced else []

    def _decide(
        self, roster: Roster, probes: HealthSnapshot, claims: Sequence[Claim]
    ) -> tuple[str, Roster]:
        founder = roster.founder
        # A name with no address may be a load balancer's alias, in front of the roster's hosts.
        hosts = published(claims) or {a for slot in roster.slots for a in slot.addresses}
        if founder:
            hosts = set(founder.addresses)
        seen = probes.host(a for a in sorted(hosts) if not roster.is_fenced([a]))
        self.waits_for = f"an API server at {' '.join(sorted(hosts)) or 'any address'}"
        self.waits_for += f" ({seen.detail})" if seen.detail else ""
        # A host with no memory of founding is a new one, which has a fenced founder's address.
        if roster.is_fenced(self._addresses) and self._is_new and probes.host(self._addresses).dead:
            roster = roster.unfencing(self._addresses)
        if seen.serves:
            return "join", roster.having_served()
        if roster.has_served or (founder is None and self._shows_service(roster, claims)):
            self.waits_for += (
                "; the cluster has served, so only 'protodns cleanup' allows a new one"
            )
            return "", roster.having_served()
        if founder is None and self._may_have_served(roster, probes):
            self.waits_for += _MEMBERS_MAY_HAVE_SERVED
            return "", roster
        if founder and founder.has_any(self._addresses):
            return "init", roster
        if self._is_fenced(roster, self._addresses, self._founding) or (hosts and not seen.dead):
            return "", roster
        if founder and self._watched_for(founder) < FOUNDING_TIME:
            return "", roster
        if (own := roster.slot_at(self._addresses)) and own.drained:
            self.waits_for += "; this host is drained, so start its agent, or run 'drain --undo'"
            return "", roster
        if len(roster.fenced) >= MAX_GONE:
            self.waits_for += f"; {MAX_GONE} founders have failed, so fix that and run 'cleanup'"
            return "", roster
        # The time only tells this founding from one before a cleanup, which a note may recall.
        return "init", roster.founded_by(self._addresses, int(self._clock.wall()))

    def _shows_service(self, roster: Roster, claims: Sequence[Claim]) -> bool:
        """Of a cluster founded by other means. No host is evicted unless another serves."""
        if (served := self._read_note("served")) and any(map(served.recalls, roster.slots)):
            return True
        is_rebuilt = roster.etcd is None and any(claim.member != UNOWNED for claim in claims)
        return is_rebuilt or any(c.holder == "controller" or c.state == "out" for c in claims)

    def _may_have_served(self, roster: Roster, probes: HealthSnapshot) -> bool:
        """Hosts with members record no service, and a firewall makes them look dead.

        So only one of them may found the cluster, and only if the others refuse the connection,
        which shows that it reaches them, and that they run no API server. A host that was
        replaced took its agent's note with it, so after a replacement none may.
        """
        members = [slot for slot in roster.slots if not slot.member.startswith(NO_MEMBER)]
        others = [slot for slot in members if not slot.has_any(self._addresses)]
        if roster.gone or len(others) == len(members):
            return bool(members)
        return any(probes.host(slot.addresses).detail != _REFUSED for slot in others)

    def _watched_for(self, founder: Slot) -> float:
        """The seconds since this host first saw this founder, over all runs of the command.

        The monotonic clock starts again with the host, so a reboot can only make it too few.
        """
        now, watching = self._clock.now(), self._watching
        since = watching.since if watching and watching.recalls(founder) else UNSET
        if since is not UNSET and since <= now:
            return now - since
        self._watching = SavedSlot(founder.epoch, founder.addresses, since=now)
        self._watched.save(self._watching)
        return 0.0


class Election:
    """One run of `protodns role`. It asks the zone and the API servers until it is stopped."""

    def __init__(
        self,
        context: Context,
        host: Host,
        state: State,
        prober: Prober | None = None,
        scheduler: Scheduler | None = None,
    ) -> None:
        self.writer = RoleWriter(context.settings, host, state, context.clock)
        self._manager = Manager(context, scheduler)
        prober = prober or NetworkProber(_check(context.settings), context.clock)
        self._plane = ControlPlane(context, self._manager, self.writer, prober)
        self._manager.start(self._plane.assign_zones)
        self._manager.add(self._plane)

    def has_checked(self) -> bool:
        return self._manager.is_idle()

    def answer(self) -> str:
        """`init` or `join`, once the zones hold what it rests on. Until then it is empty."""
        plane, verdict = self._plane, self.writer.verdict
        if verdict is None or verdict[1] != plane.roster or not self._manager.is_idle():
            return ""
        answer, roster = verdict
        if answer == "init" and roster.founder:
            if not plane.is_settled(plane.names.api_internal):
                return ""
            self.writer.founded.save(SavedSlot(roster.founder.epoch, roster.founder.addresses))
        return answer

    def obstacle(self) -> str:
        problems = self._plane.context.board.problems()
        return "; ".join(map(str, problems)) or f"waiting for {self.writer.waits_for}"

    def stop(self) -> None:
        self._manager.stop()


def _check(settings: Settings) -> ApiCheck:
    """A host gets the cluster's CA and credentials only when it joins, so it may have none yet."""
    api = settings.control_plane.api
    if not all(map(os.path.exists, filter(None, (api.cert_file, api.key_file, api.token_file)))):
        api = replace(api, cert_file="", key_file="", token_file="")
    if not os.path.exists(api.ca_file):
        api = replace(api, ca_file="")
    return ApiCheck(api, settings.names.api_internal)
