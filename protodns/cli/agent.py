"""`protodns agent`."""

import logging
from pathlib import Path
from typing import Any

import click

from protodns.agent.agent import Agent
from protodns.agent.state import State, state_directory
from protodns.agent.suitability import check_providers
from protodns.cli.common import listen_option, log_options, stop_on_signals
from protodns.cli.host_options import host_options, read_host_settings
from protodns.runtime.manager import STALL_LIMIT

log = logging.getLogger(__name__)

_TICK = 1.0
_TICK_WHILE_STARTING = 0.05
# Boot waits for the agent's first pass, but never for longer than this.
_READY_AT_LATEST = 30.0


@click.command("agent")
@host_options
@click.option(
    "--state-dir",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Where this host remembers its slot. Default: agent.stateDir, else systemd's.",
)
@click.option("--once", is_flag=True, help="Publish, read back through the provider, and exit.")
@click.option("--reclaim", is_flag=True, help="Take the slot although this host was replaced.")
@listen_option("agent")
@log_options
def command(
    state_dir: Path | None, once: bool, reclaim: bool, listen: str | None, **host: Any
) -> int:
    """Publish this control-plane host's etcd and API names."""
    settings = read_host_settings(**host)
    check_providers(settings)
    directory = state_dir or state_directory(settings.agent.state_dir)
    agent = Agent(
        settings, State(directory, settings.cluster, settings.agent.member), reclaim=reclaim
    )
    if once:
        published = agent.run_once()
        if published:
            click.echo(agent.describe())
        elif not log.isEnabledFor(logging.WARNING):  # Otherwise the cause has just been logged.
            log.error("%s", agent.describe())
        return 0 if published else 1
    if directory is None:
        log.info("no state directory: once restarted, this host cannot tell that it was replaced")
    _serve(agent, listen or settings.agent.listen)
    return 0


def _serve(agent: Agent, listen: str) -> None:
    from protodns.daemon import monitor
    from protodns.daemon.notify import Notifier

    stop, notifier, clock = stop_on_signals(), Notifier(), agent.context.clock
    if listen:
        monitor.serve(
            listen,
            healthy=lambda: agent.stalled_for() < STALL_LIMIT,
            ready=agent.is_published,
            stats=lambda: agent.context.stats,
            problems=agent.problems,
            stalled_for=agent.stalled_for,
        )
    agent.start()
    started, ready, last_status = clock.now(), False, ""
    tick = min(_TICK, notifier.watchdog_interval or _TICK)
    while not stop.wait(tick if ready else min(tick, _TICK_WHILE_STARTING)):
        idle = agent.is_idle()
        if idle and (status := agent.describe()) != last_status:
            notifier.status(last_status := status)
            if not agent.problems():
                log.info("%s", status)
        if not ready and (idle or clock.now() - started > _READY_AT_LATEST):
            notifier.ready()
            ready = True
        if notifier.watchdog_interval and agent.stalled_for() < STALL_LIMIT:
            notifier.watchdog()
    notifier.stopping()
    agent.stop()
