"""`protodns drain`."""

import time
from pathlib import Path

import click

from protodns.agent.drain import drain
from protodns.agent.identity import parse_member
from protodns.cli.common import config_option, read_settings


@click.command("drain")
@config_option
@click.option("--member", metavar="M", required=True, help="The member to withdraw.")
@click.option("--undo", is_flag=True, help="Let the member back in, once it passes a probe.")
@click.option("--no-wait", is_flag=True, help="Return at once instead of waiting out the TTL.")
def command(config: Path | None, member: str, undo: bool, no_wait: bool) -> int:
    """Withdraw a member from the API names, until undone or replaced.

    Its etcd names stay. When the command returns, no cache gives its address for the API.
    """
    member, _ = parse_member(member)
    ttl = drain(read_settings(config), member, undo=undo)
    if undo:
        click.echo(f"member {member} is no longer drained; it returns once it passes a probe")
    elif no_wait:
        click.echo(f"member {member} is out of the API names; caches may hold it for {ttl} s more")
    else:
        click.echo(f"member {member} is out of the API names; waiting {ttl} s for caches", err=True)
        time.sleep(ttl)
        click.echo(f"member {member} is drained, and its host can be stopped")
    return 0
