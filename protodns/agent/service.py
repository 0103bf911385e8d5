"""The agent as a daemon: its pages, what it tells systemd, and reloads."""

import logging
import threading
from collections.abc import Callable

from protodns.agent.agent import Agent
from protodns.config.settings import Settings
from protodns.daemon import monitor
from protodns.daemon.notify import Notifier
from protodns.daemon.reload import Reloader, require_same
from protodns.runtime.manager import STALL_LIMIT

log = logging.getLogger(__name__)

_TICK = 1.0
_TICK_WHILE_STARTING = 0.05
# Boot, and `systemctl reload`, wait for the agent's first pass, but never for longer than this.
_READY_AT_LATEST = 30.0


class AgentService:
    def __init__(self, agent: Agent, reloader: Reloader, load: Callable[[], Settings]) -> None:
        """`load` reads and checks the config again."""
        self._agent = agent
        self._reloader = reloader
        self._load = load
        self._pages = monitor.Endpoint(self._serve)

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
                notifier.ready()
                ready = True
            if notifier.watchdog_interval and agent.stalled_for() < STALL_LIMIT:
                notifier.watchdog()
        notifier.stopping()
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

    def _serve(self, listen: str) -> Callable[[], None]:
        return monitor.serve(
            listen,
            healthy=lambda: self._agent.stalled_for() < STALL_LIMIT,
            ready=lambda: self._agent.is_published(),
            stats=lambda: self._agent.context.stats,
            problems=lambda: self._agent.problems(),
            stalled_for=lambda: self._agent.stalled_for(),
            gauges=self._reloader.gauges(lambda: self._agent.context.settings),
        ).close


def _identity(settings: Settings) -> dict[str, object]:
    return {
        "cluster": settings.cluster,
        "ownerId": settings.owner,
        "the member": settings.agent.member,
        "agent.stateDir": settings.agent.state_dir,
    }
