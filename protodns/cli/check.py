"""`protodns check`."""

from typing import Any

import click

from protodns.cli.common import read_settings
from protodns.cli.host_options import host_options, is_members_host, read_host_settings
from protodns.cli.terminal import say
from protodns.config.checks import check_templates
from protodns.model.text import printable
from protodns.operations.check import check_agent, check_controller, check_shared


@click.command("check")
@host_options
@click.option(
    "--for",
    "daemon",
    type=click.Choice(["agent", "controller"]),
    help="The daemon that is to run here. Default: the agent, if this host has a member.",
)
def command(daemon: str | None, **host: Any) -> int:
    """Check a config and the files that it names, offline.

    It makes no request and writes nothing. Exits with 1 if the config cannot work.
    """
    if daemon == "controller":
        findings, verdict = check_controller(read_settings(host["config"])), " for the controller"
    elif daemon == "agent" or is_members_host(host):
        settings = read_host_settings(**host)
        check_templates(settings.controller)
        findings, verdict = check_agent(settings), f" for member {settings.agent.member}"
    else:
        findings = check_shared(read_settings(host["config"]))
        verdict = "; to check it for an agent too, give --member"
    for level, messages in (("warning", findings.warnings), ("error", findings.errors)):
        for message in messages:
            click.echo(f"{level}: {printable(message)}", err=True)
    if not findings.errors:
        say(f"The config is valid{verdict}.")
    return int(bool(findings.errors))
