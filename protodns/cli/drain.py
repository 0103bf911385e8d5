"""`protodns drain`."""

import time
from pathlib import Path

import click

from protodns.agent.drain import drain
from protodns.agent.identity import parse_member
from protodns.cli.common import config_option, parse_timeout, read_settings
from protodns.config.settings import Settings
from protodns.model.durations import format_duration
from protodns.model.errors import ProtodnsError

_POLL = 1.0


@click.command("drain")
@config_option
@click.option("--member", metavar="M", required=True, help="The member to withdraw.")
@click.option("--undo", is_flag=True, help="Let the member back in, once it passes a probe.")
@click.option("--no-wait", is_flag=True, help="Return at once instead of waiting out the TTL.")
@click.option(
    "--timeout",
    metavar="DURATION",
    default="5m",
    show_default=True,
    help="Exit with status 1 if a name server still gives the address after this long.",
)
def command(config: Path | None, member: str, undo: bool, no_wait: bool, timeout: str) -> int:
    """Withdraw a member from the API names, until undone or replaced.

    Its etcd names stay. The command waits until those of the zones' name servers that it can
    reach have dropped the address, and then for one TTL, so that no cache gives it either.
    """
    member, _ = parse_member(member)
    limit = parse_timeout(timeout)
    settings = read_settings(config)
    ttl = drain(settings, member, undo=undo)
    if undo:
        click.echo(f"member {member} is not drained now; it is in the API names while it answers")
    elif no_wait:
        click.echo(f"member {member} is out of the API names; caches may hold it for {ttl} s more")
    else:
        _await_name_servers(settings, member, limit)
        click.echo(f"member {member} is out of the API names; waiting {ttl} s for caches", err=True)
        time.sleep(ttl)
        click.echo(f"member {member} is drained, and its host can be stopped")
    return 0


def _await_name_servers(settings: Settings, member: str, limit: float) -> None:
    from protodns.agent.propagation import Propagation

    propagation, deadline, last_lag = Propagation(settings), time.monotonic() + limit, ""
    while lag := propagation.lag():
        if time.monotonic() >= deadline:
            raise ProtodnsError(
                f"member {member} is out of the zone, but after {format_duration(limit)} {lag}; "
                "keep its host running, fix that server, and run this command again"
            )
        if lag != last_lag:
            click.echo(f"waiting: {(last_lag := lag)}", err=True)
        time.sleep(_POLL)
