"""`protodns agent`, `role`, `wait` and `drain`, which run on a control-plane host."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import click

from protodns.agent.agent import Agent, AgentService
from protodns.agent.drain import drain
from protodns.agent.identity import check_providers, find_host, parse_member
from protodns.agent.role import Election
from protodns.agent.state import State, state_of
from protodns.cli.common import (
    Command,
    config_option,
    listen_option,
    log_options,
    read_settings,
    stop_on_signals,
)
from protodns.cli.host_options import host_options, read_host_settings
from protodns.cli.terminal import counted, progress, say, say_problems, warn
from protodns.config.settings import Settings
from protodns.engine.client import Context
from protodns.model.clock import Clock
from protodns.model.errors import ProtodnsError, about
from protodns.model.text import format_duration, parse_duration
from protodns.model.values import parse_ip
from protodns.registry.zones import ZoneCatalog
from protodns.service.lifecycle import Reloader, in_background, outlast_outage

log = logging.getLogger(__name__)

_FIRST_CHECK = 10.0  # However short a timeout, one check gets this long.
_FIRST_PAUSE = 0.2
_SERVERS_AT_SHUTDOWN = 60.0
_SILENCE = "no provider or DNS server has answered; check the network"
_state_dir_option = click.option(
    "--state-dir",
    metavar="DIR",
    type=click.Path(),
    help="Where this host remembers its slot. Default: agent.stateDir, else systemd's.",
)


def _timeout_option(text: str, **more: Any) -> Callable[[Command], Command]:
    def seconds(_context: object, _option: object, value: str | None) -> float:
        with about("--timeout"):
            return math.inf if value is None else parse_duration(value)

    return click.option("--timeout", metavar="DURATION", callback=seconds, help=text, **more)


@click.command("agent")
@host_options
@_state_dir_option
@click.option("--once", is_flag=True, help="Publish, read back through the provider, and exit.")
@click.option(
    "--dry-run", is_flag=True, help="Show what --once would change; write no zone and no state."
)
@click.option("--reclaim", is_flag=True, help="Take the slot although this host was replaced.")
# For protodns-withdraw.service, which runs it at shutdown.
@click.option("--withdraw", is_flag=True, hidden=True)
@listen_option("agent")
@log_options
def agent_command(once: bool, dry_run: bool, reclaim: bool, withdraw: bool, **host: Any) -> int:
    """Publish this control-plane host's etcd and API names.

    SIGHUP loads the config again.
    """

    def reread() -> Settings:
        from protodns.operations.check import check_agent

        check_agent(settings := read_host_settings(**host)).raise_errors()
        return settings

    reloader = None if once or dry_run or withdraw else Reloader()
    settings = read_host_settings(**host)
    check_providers(settings)
    state = state_of(settings)
    if withdraw:
        return _withdraw(settings, state)
    agent = Agent(settings, state, reclaim=reclaim, dry_run=dry_run)
    if reloader is None:
        return _once(agent, dry_run=dry_run)
    if state.path is None:
        log.info("no state directory: once restarted, this host cannot tell that it was replaced")
    AgentService(agent, reloader, reread).run(stop_on_signals())
    return 0


def _once(agent: Agent, *, dry_run: bool) -> int:
    agent.context.change_log = []
    published = agent.run_once()
    if published:
        say(agent.describe())
    elif not log.isEnabledFor(logging.WARNING):  # Otherwise the cause has just been logged.
        log.error("%s", agent.describe())
    if dry_run:
        names = {change.name for _, change in agent.context.change_log}
        say(f"Nothing was written; {counted(len(names), 'name')} would change.")
    return 0 if published else 1


def _withdraw(settings: Settings, state: State) -> int:
    """Drain this host until its agent next starts, and wait until no cache gives its address."""
    if state.path is None:
        raise ProtodnsError("this host could not return by itself; give the agent's --state-dir")
    address = find_host(settings).internal[0]
    ttl = drain(settings, address, undo=False, note=state.note("withdrawn"))
    click.echo(f"{address} is out of the API names; waiting {ttl} s for caches", err=True)
    try:
        _await_name_servers(settings, address, _SERVERS_AT_SHUTDOWN)
    finally:
        time.sleep(ttl + 1)  # Caches count whole seconds.
    return 0


@click.command("role")
@host_options
@_state_dir_option
@_timeout_option(
    "Exit with status 1 after this long, such as 20m; 0 checks once. Default: no limit."
)
@log_options
def role_command(timeout: float, **host: Any) -> None:
    """Print whether this host is to found the cluster (init) or to join it (join).

    One host of a new cluster gets init. The others wait until an API server serves under the
    name. If none does within ten minutes, one of them gets init, and the first is kept out.
    """
    settings, started, last = read_host_settings(**host), time.monotonic(), ""
    check_providers(settings)
    # At boot, the network or the metadata service may come later than this command.
    found = outlast_outage(lambda: find_host(settings), "waiting", 2.0, started + timeout)
    election = Election(Context(ZoneCatalog(settings)), found, state_of(settings))
    try:
        while True:
            has_checked = election.has_checked()
            if answer := election.answer():
                click.echo(answer)
                return
            obstacle = election.obstacle()
            if time.monotonic() - started >= max(timeout, 0 if has_checked else _FIRST_CHECK):
                raise ProtodnsError(f"no role after {format_duration(timeout)}: {obstacle}")
            if has_checked and obstacle != last:
                log.info("%s", last := obstacle)
            time.sleep(0.1)
    finally:
        election.stop()


@click.command("wait")
@host_options
@_timeout_option(
    "Exit with status 1 after this long, such as 5m; 0 checks once. Default: no limit."
)
@log_options
def wait_command(timeout: float, **host: Any) -> None:
    """Block until DNS is ready for this member's etcd to start.

    It is ready when each SRV set of the member's etcd clusters is whole, every target resolves,
    and the member's own names give this host's address. Peers may still be placeholders.
    """
    from protodns.agent.gate import Gate  # It loads dnspython, which is slow to import.

    gate = Gate(read_host_settings(**host), Clock())
    if cause := _await(gate.why_not_ready, timeout, 3.0, lambda why: log.info("waiting: %s", why)):
        raise ProtodnsError(f"DNS is not ready after {format_duration(timeout)}: {cause}")
    log.info("DNS is ready for %s", ", ".join(gate.own_names) or "a cluster with no etcd names")


def _await(
    obstacle: Callable[[], str], timeout: float, longest_pause: float, tell: Callable[[str], None]
) -> str:
    """Ask until there is no obstacle. Returns the one that is left at the timeout."""
    clock, failures = Clock(), count(1)
    # In another thread, so that a slow provider cannot stretch the timeout.
    started, last, check = clock.now(), "", in_background(obstacle)
    tell_once = cache(tell)  # Servers that lag alike are heard in any order.

    def check_again() -> str:
        clock.sleep(clock.backoff(next(failures), _FIRST_PAUSE, longest_pause))
        return obstacle()

    while True:
        left = started + max(timeout, 0 if last else _FIRST_CHECK) - clock.now()
        if not wait([check], min(max(0.0, left), threading.TIMEOUT_MAX)).done:
            return last or _SILENCE
        if not (last := check.result()):
            return ""
        tell_once(last)
        check = in_background(check_again)


@click.command("drain")
@config_option
@click.option("--member", metavar="M", help="The member to withdraw, or its internal address.")
@click.option("--shared", is_flag=True, help="Withdraw this cluster from all shared names instead.")
@click.option("--undo", is_flag=True, help="Let it back in, once it passes a probe.")
@click.option("--no-wait", is_flag=True, help="Return at once instead of waiting out the TTL.")
@_timeout_option(
    "Exit with status 1 if a name server still gives the address after this long.",
    default="5m",
    show_default=True,
)
def drain_command(
    config: Path | None, member: str | None, shared: bool, undo: bool, no_wait: bool, timeout: float
) -> int:
    """Withdraw a member from the API names, until undone or replaced.

    Its etcd names stay. The command waits until those of the zones' name servers that it can
    reach have dropped the address, and then for one TTL, so that no cache gives it either.

    With --shared it returns once the zones are written, and says how long caches may lag. It
    exits with 1 if a name still gives this cluster's targets, because no other cluster serves it.
    """
    if shared == (member is not None):
        raise click.UsageError("give either --member M or --shared")
    if member is None:
        return _drain_shared(read_settings(config), undo=undo)
    member = parse_ip(member) or parse_member(member)[0]
    settings = read_settings(config)
    with progress("Writing the zones"):
        ttl = drain(settings, member, undo=undo)
    if undo:
        say(f"member {member} is not drained now; it is in the API names while it answers")
    elif no_wait:
        say(f"member {member} is out of the API names; caches may hold it for {ttl} s more")
    else:
        _await_name_servers(settings, member, timeout)
        click.echo(f"member {member} is out of the API names; waiting {ttl} s for caches", err=True)
        with progress("Waiting for caches"):
            time.sleep(ttl)
        say(f"member {member} is drained, and its host can be stopped")
    return 0


def _drain_shared(settings: Settings, *, undo: bool) -> int:
    from protodns.operations.sharing import drain_shared, sharing_of
    from protodns.operations.snapshot import read_zones

    sharing_of(settings)
    with progress("Writing the shared names"):
        result, owner = drain_shared(read_zones(settings), undo=undo), settings.owner
    say_problems(result.problems)
    if result.problems:
        raise ProtodnsError("not all shared names were written; fix that, and run this again")
    if undo:
        names = counted(len(result.names), "shared name")
        say(f"{owner} is not drained now; it is in {names} by its health and priority")
        return 0
    if not result.names:
        # It may be drained before it joins. With a wrong owner id, though, no traffic has moved.
        say(f"{owner} is drained, but shares no name yet; if it should, check the config's ownerId")
        return 0
    names = counted(len(result.names - result.still_answering), "shared name")
    say(f"{owner} is drained, and out of {names}; caches may hold it for {result.ttl} s more")
    if staying := sorted(result.still_answering):
        more = f" and {len(staying) - 1} more" if len(staying) > 1 else ""
        raise ProtodnsError(
            f"no other cluster serves {staying[0]}{more}, and a name is never emptied; keep this "
            "cluster running, and it leaves as soon as another one serves"
        )
    return 0


def _await_name_servers(settings: Settings, member: str, limit: float) -> None:
    from protodns.agent.gate import Propagation

    with progress("Asking the name servers"):
        lag = _await(Propagation(settings).lag, limit, 1.0, lambda why: warn("waiting", why))
    if lag:
        raise ProtodnsError(
            f"member {member} is out of the zone, but after {format_duration(limit)} {lag}; "
            "keep its host running, fix that server, and run this command again"
        )
