"""Which of several identical hosts founds the cluster: the first to record itself in the roster."""

import os
from collections.abc import Sequence

from msgspec import UNSET
from msgspec.structs import replace

from protodns.agent.slots import NO_MEMBER, Takeover, was_ours
from protodns.agent.state import SavedSlot, State
from protodns.config.bootstrap import BootstrapSettings, ControlPlaneNames
from protodns.config.settings import Settings
from protodns.engine.client import Context
from protodns.engine.controlplane.coordinator import ControlPlane
from protodns.engine.manager import Manager
from protodns.engine.workers import Scheduler
from protodns.model.clock import Clock
from protodns.model.problems import Problem, Reason
from protodns.planner.controlplane.claims import UNOWNED, Claim, published
from protodns.planner.controlplane.roster import (
    MAX_GONE,
    Roster,
    etcd_declaration,
    fixed_declaration,
)
from protodns.planner.controlplane.writer import Writer, WriterView
from protodns.service.health import HealthSnapshot, Prober
from protodns.service.probes import ApiProber

FOUNDING_TIME = 600.0
FENCED = (
    "this host was told to found the cluster, and did not serve in time at its address, so it is "
    "kept out of the API names; replace it, or wipe what it founded, join it, and start its agent "
    "once with --reclaim"
)
_POLL = 3.0


class RoleWriter(Writer):
    label = "role"
    keeps_etcd = True

    def __init__(
        self, settings: Settings, addresses: tuple[str, ...], state: State, clock: Clock
    ) -> None:
        bootstrap = settings.bootstrap or BootstrapSettings()
        names = ControlPlaneNames(settings.cluster, bootstrap)
        self._etcd = etcd_declaration(bootstrap)
        self._fixed = fixed_declaration(bootstrap, names)
        self._addresses = addresses
        self._is_nameless = not settings.agent.member
        self._clock = clock
        self.founded, self._watched = state.note("founded"), state.note("watched")
        self._founding = self.founded.load()
        self._is_new = self.founded.path is not None and self._founding is None
        self.takeover = Takeover(bootstrap)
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
            decided = replace(
                decided, etcd=roster.etcd or self._etcd, fixed=roster.fixed or self._fixed
            )
        self.verdict = answer, decided
        return decided

    def view(self, roster: Roster) -> WriterView:
        return WriterView(None)

    def problems(self, roster: Roster) -> list[Problem]:
        return [Problem(self.label, Reason.REPLACED, FENCED)] if self._is_fenced(roster) else []

    def poll_interval(self, *, handed_over: bool) -> float:
        return _POLL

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
        # Members record no service, and a firewall makes them look dead to a new kind of host.
        is_later = self._is_nameless and any(
            not slot.member.startswith(NO_MEMBER) for slot in roster.slots
        )
        if roster.has_served or (founder is None and (is_later or _shows_service(roster, claims))):
            self.waits_for += (
                "; the cluster has served, so only 'protodns cleanup' allows a new one"
            )
            return "", roster.having_served()
        if founder and founder.has_any(self._addresses):
            return "init", roster
        if self._is_fenced(roster) or (hosts and not seen.dead):
            return "", roster
        if (
            founder
            and self._watched_for(SavedSlot(founder.epoch, founder.addresses)) < FOUNDING_TIME
        ):
            return "", roster
        if len(roster.fenced) >= MAX_GONE:
            self.waits_for += f"; {MAX_GONE} founders have failed, so fix that and run 'cleanup'"
            return "", roster
        # The time only tells this founding from one before a cleanup, which a note may recall.
        return "init", roster.founded_by(self._addresses, int(self._clock.wall()))

    def _is_fenced(self, roster: Roster) -> bool:
        return self.takeover.is_fenced(roster, self._addresses, self._founding)

    def _watched_for(self, founder: SavedSlot) -> float:
        """The seconds since this host first saw this founder, over all runs of the command.

        The monotonic clock starts again with the host, so a reboot can only make it too few.
        """
        now, watching = self._clock.now(), self._watching
        if (
            watching
            and was_ours(founder, watching)
            and watching.since is not UNSET
            and watching.since <= now
        ):
            return now - watching.since
        self._watching = replace(founder, since=now)
        self._watched.save(self._watching)
        return 0.0


def _shows_service(roster: Roster, claims: Sequence[Claim]) -> bool:
    """Of a cluster that was founded by other means. No host is evicted unless another serves."""
    is_rebuilt = roster.etcd is None and any(claim.member != UNOWNED for claim in claims)
    return is_rebuilt or any(c.holder == "controller" or c.state == "out" for c in claims)


class Election:
    """One run of `protodns role`. It asks the zone and the API servers until it is stopped."""

    def __init__(
        self,
        context: Context,
        addresses: tuple[str, ...],
        state: State,
        prober: Prober | None = None,
        scheduler: Scheduler | None = None,
    ) -> None:
        self.writer = RoleWriter(context.settings, addresses, state, context.clock)
        self._manager = Manager(context, scheduler)
        prober = prober or _prober(context.settings)
        self._plane = ControlPlane(context, self._manager, self.writer, prober)
        self._manager.start(self._plane.assign_zones, lambda: bool(self._plane.zoneless))
        self._plane.start()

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


def _prober(settings: Settings) -> Prober:
    """A host gets the cluster's CA and credentials only when it joins, so it may have none yet."""
    api = (settings.bootstrap or BootstrapSettings()).api
    if not all(map(os.path.exists, filter(None, (api.cert_file, api.key_file, api.token_file)))):
        api = replace(api, cert_file="", key_file="", token_file="")
    if not os.path.exists(api.ca_file):
        api = replace(api, ca_file="")
    return ApiProber(api, ControlPlaneNames(settings.cluster, settings.bootstrap).api_internal)
