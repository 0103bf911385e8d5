"""The node agent: publishes this host, then keeps the names correct as a daemon."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from protodns.agent.identity import find_host
from protodns.agent.state import State
from protodns.agent.writer import AgentWriter
from protodns.config.settings import Settings
from protodns.engine.client import Context, Options
from protodns.engine.controlplane.coordinator import ControlPlane
from protodns.engine.manager import STALL_LIMIT, Manager
from protodns.engine.workers import Scheduler, Worker
from protodns.model.clock import Clock
from protodns.model.errors import ProtodnsError
from protodns.model.problems import Problem, Reason
from protodns.planner.controlplane.roster import Slot
from protodns.providers.base import Provider
from protodns.registry.zones import ZoneCatalog
from protodns.service.health import PROBE_PERIOD, Prober
from protodns.service.lifecycle import Notifier, Reloader, require_same
from protodns.service.monitor import Monitor

_ADDRESS_POLL = 10.0
_ADDRESS_RETRY = 1.0
_MEMBERSHIP_POLL = 60.0
_ROSTER_WATCH = 30.0
_TICK = 1.0
_TICK_WHILE_STARTING = 0.05
# Boot, and `systemctl reload`, wait for the agent's first pass, but never for longer than this.
_READY_AT_LATEST = 30.0
log = logging.getLogger(__name__)
# What a check finds wrong, and the seconds until the next one.
_Found = tuple[list[Problem], float]


class Agent:
    """`settings` must have gone through `identity.with_member`."""

    def __init__(
        self,
        settings: Settings,
        state: State,
        *,
        reclaim: bool = False,
        dry_run: bool = False,
        providers: Sequence[Provider] | None = None,
        clock: Clock | None = None,
        prober: Prober | None = None,
        scheduler: Scheduler | None = None,
    ) -> None:
        zones = ZoneCatalog(settings, providers, clock)
        self.context = context = Context(zones, Options(dry_run=dry_run))
        self._reclaim = reclaim
        self._state = state
        if dry_run:
            state.freeze()
        self._manager = Manager(context, scheduler)
        self._writer = AgentWriter(settings, state, reclaim=reclaim)
        self.plane = ControlPlane(context, self._manager, self._writer, prober)
        self._watched_roster, self._watched_until = self.plane.roster, 0.0

    def start(self) -> None:
        self._start_publishing()
        self._manager.add(self.plane)
        self._manager.add(_Check(self.context, "the roster", self._watch_roster))
        if any(etcd.endpoints for etcd in self.plane.bootstrap.etcd or ()):
            self._manager.add(_Check(self.context, "etcd membership", self._check_membership))

    def run_once(self) -> bool:
        """Publish and read back. Returns whether all of this host's names are in every zone."""
        self._writer.runs_once = True
        self._start_publishing()
        self._manager.stop_when_idle()
        return self.is_published()

    def stop(self) -> None:
        self._manager.stop()

    def successor(self, settings: Settings) -> "Agent":
        """An agent for a new config, with this one's slot. `retire` this one before it starts."""
        saved = self._writer.saved
        # `--reclaim` holds for one slot, or a reload would undo this host's later replacement.
        agent = Agent(settings, self._state.handing_on(saved), reclaim=self._reclaim and not saved)
        agent._writer.save_error = self._writer.save_error
        return agent

    def retire(self) -> None:
        self.stop()
        self._state.freeze()
        threading.Thread(target=self._manager.close, daemon=True).start()

    def is_idle(self) -> bool:
        return self._manager.is_idle()

    def is_published(self) -> bool:
        roster = self.plane.roster
        blocked = any(policy.blocked for policy in self.plane.policies.values())
        healthy = not (blocked or self._manager.has_failed() or self.context.lacks_zone)
        return healthy and roster is not None and self._writer.is_published(roster)

    def problems(self) -> list[Problem]:
        return self.context.board.problems()

    def stalled_for(self) -> float:
        return self._manager.stalled_for()

    def describe(self) -> str:
        """This host's status in one line, for systemd and the log."""
        slot = self._writer.slot(self.plane.roster) if self.plane.roster else None
        problems = self.problems()
        if slot is None or not self.is_published():
            return f"not published: {problems[0]}" if problems else "starting"
        verb = "would be" if self.context.options.dry_run else "is"
        addresses = " ".join(slot.addresses)
        line = f"member {slot.member} {verb} published at {addresses}, epoch {slot.epoch}"
        if slot.drained:
            line += ", drained from the API names"
        elif lacking := self._api_names_without(slot):
            line += f", and not in {' or '.join(lacking)} until its API server answers"
        return f"{line}; but {problems[0]}" if problems else line

    def _api_names_without(self, slot: Slot) -> list[str]:
        names = (api for policy in self.plane.policies.values() for api in policy.api_names)
        claims = ((api.name, claim) for api in names for claim in api.claims or ())
        return sorted({name for name, c in claims if slot.is_that_of(c) and c.state != "in"})

    def _start_publishing(self) -> None:
        watch = _Check(self.context, "this host's addresses", self._check_addresses, is_vital=True)
        self._manager.add(watch)
        self._manager.start(self.plane.assign_zones)

    def _check_addresses(self) -> _Found:
        """After a failed look-up the last ones stay published."""
        try:
            host = find_host(self.context.settings)
        except ProtodnsError as error:
            return [Problem(self._writer.label, Reason.NO_ADDRESS, str(error))], _ADDRESS_RETRY
        if moved := host != self._writer.host:
            self.plane.own_addresses.update(host.internal)
            self.plane.own_addresses.intersection_update(host.internal)
            self._writer.host = host
        if moved or self._writer.save_error:
            with self._manager.lock:
                self.plane.enqueue(reread=moved)
        return [], _ADDRESS_POLL

    def _watch_roster(self) -> _Found:
        """Hosts arrive together, and one must be known to be evicted. So after each change of the
        roster, look at it often for a while.
        """
        now = self.context.clock.now()
        if self.plane.roster != self._watched_roster:
            self._watched_roster, self._watched_until = self.plane.roster, now + _ROSTER_WATCH
        if now < self._watched_until:
            self.plane.refresh_roster()
        return [], PROBE_PERIOD

    def _check_membership(self) -> _Found:
        """Compare etcd's real members with the SRV set. It only reports: etcd is never changed."""
        from protodns.agent.membership import membership_problems, read_members

        plane, problems, pause = self.plane, [], _MEMBERSHIP_POLL
        if plane.roster is None:
            return [], _ADDRESS_RETRY
        declared = plane.roster.etcd
        published = {etcd.name: etcd for etcd in declared.clusters} if declared else {}
        for etcd in (etcd for etcd in plane.bootstrap.etcd or () if etcd.endpoints):
            members = None
            with suppress(ProtodnsError):  # It may not run yet, which is no fault of DNS.
                members = read_members(etcd) if etcd.name in published else None
            if members is None:
                pause = _ADDRESS_POLL
            else:
                peers = next(iter(plane.names.services(published[etcd.name]).values()))
                problems += membership_problems(etcd, members, peers)
        return problems, pause


class _Check(Worker):
    def __init__(
        self, context: Context, label: str, check: Callable[[], _Found], *, is_vital: bool = False
    ) -> None:
        """The host is not published until a vital one has passed."""
        super().__init__(context, label)
        self._check, self._is_vital = check, is_vital
        self.idle = not is_vital

    def step(self) -> float:
        problems, pause = self._check()
        self.context.board.post(self, problems)
        self.failed, self.idle = self._is_vital and bool(problems), True
        return pause


class AgentService:
    def __init__(self, agent: Agent, reloader: Reloader, load: Callable[[], Settings]) -> None:
        """`load` reads and checks the config again."""
        self._agent = agent
        self._reloader = reloader
        self._load = load
        self._pages = Monitor(
            healthy=lambda: self._agent.stalled_for() < STALL_LIMIT,
            ready=lambda: self._agent.is_published(),
            stats=lambda: self._agent.context.stats,
            problems=lambda: self._agent.problems(),
            stalled_for=lambda: self._agent.stalled_for(),
            gauges=self._reloader.gauges(lambda: self._agent.context.settings),
        )

    def run(self, stop: threading.Event) -> None:
        notifier, clock = Notifier(), self._agent.context.clock
        self._pages.move_to(self._agent.context.settings.agent.listen)
        self._agent.start()
        started, ready, last_status = clock.now(), False, ""
        tick = min(_TICK, notifier.watchdog_interval or _TICK)
        while not stop.wait(tick if ready else min(tick, _TICK_WHILE_STARTING)):
            if ready and self._reloader.is_requested:
                notifier.reloading()
                self._reloader.attempt(self._reload)
                started, ready = clock.now(), False
            agent, error = self._agent, self._reloader.error
            idle = agent.is_idle()
            status = "; ".join(filter(None, (error, agent.describe()))) if idle else last_status
            if status != last_status:
                notifier.status(last_status := status)
                if not (error or agent.problems()):
                    log.info("%s", status)
            if not ready and (idle or clock.now() - started > _READY_AT_LATEST):
                notifier.send("READY=1")
                ready = True
            if notifier.watchdog_interval and agent.stalled_for() < STALL_LIMIT:
                notifier.send("WATCHDOG=1")
        notifier.send("STOPPING=1")
        self._agent.stop()

    def _reload(self) -> None:
        old, settings = self._agent, self._load()
        if settings == old.context.settings:
            log.info("the config is unchanged")
            return
        require_same(_identity, old.context.settings, settings)
        new = old.successor(settings)
        self._pages.move_to(settings.agent.listen)
        old.retire()
        self._agent = new
        new.start()
        log.info("the config was reloaded")


def _identity(settings: Settings) -> dict[str, object]:
    return {
        "cluster": settings.cluster,
        "ownerId": settings.owner,
        "the member": settings.agent.member,
        "agent.stateDir": settings.agent.state_dir,
    }
