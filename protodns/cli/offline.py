"""`protodns check`, `generate`, `schema` and `completion`, which need no zone and no cluster."""

import sys
from contextlib import redirect_stdout
from typing import Any

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from protodns.agent.identity import host_option, label_of
from protodns.cli.common import read_settings
from protodns.cli.host_options import host_options, is_members_host, read_host_settings
from protodns.cli.terminal import print_json, say, warn
from protodns.config.loader import check_templates
from protodns.config.schema import config_schema
from protodns.model.errors import InvalidInput
from protodns.operations.check import check_agent, check_controller, check_shared

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command("check")
@host_options
@click.option(
    "--for",
    "daemon",
    type=click.Choice(["agent", "controller"]),
    help="The daemon that is to run here. Default: the agent, if this host has a member.",
)
def check_command(daemon: str | None, **host: Any) -> int:
    """Check a config and the files that it names, offline.

    It makes no request and writes nothing. Exits with 1 if the config cannot work.
    """
    if daemon == "controller":
        findings, verdict = check_controller(read_settings(host["config"])), " for the controller"
    elif daemon == "agent" or is_members_host(host):
        settings = read_host_settings(**host)
        check_templates(settings.controller)
        findings, verdict = check_agent(settings), f" for {label_of(settings)}"
    else:
        findings = check_shared(settings := read_settings(host["config"]))
        verdict = f"; to check it for an agent too, give {host_option(settings)}"
    for level, messages in (("warning", findings.warnings), ("error", findings.errors)):
        for message in messages:
            warn(level, message)
    if not findings.errors:
        say(f"The config is valid{verdict}.")
    return int(bool(findings.errors))


@click.command("generate")
@click.argument(
    "distribution", type=click.Choice(["kubeadm", "k3s", "rke2", "cluster-api", "kops"])
)
@click.option("--config", metavar="FILE", help="The config file. For all but kops.")
@click.option("-f", "--filename", metavar="FILE", help="For kops: `kops get -o yaml`, or -.")
@click.option("--bundle", metavar="URL", required=True, help="Where the hosts fetch the bundle.")
@click.option("--sha256", metavar="SUM", required=True, help="The bundle's SHA-256.")
def generate_command(
    distribution: str, config: str | None, filename: str | None, bundle: str, sha256: str
) -> None:
    """Print the one file that all control-plane hosts boot from.

    That is user data for kubeadm, k3s and rke2, a patch for cluster-api, and for kops the
    manifest with all that protodns needs. Its first lines say what else the hosts need.
    """
    from protodns.operations.generate import Bundle, generate

    is_kops = distribution == "kops"
    path, other = (filename, config) if is_kops else (config, filename)
    if not path or other:
        options = "-f FILE, and no --config" if is_kops else "--config FILE, and no -f"
        raise InvalidInput(f"for {distribution}, give {options}")
    click.echo(generate(distribution, path, Bundle(bundle, sha256)), nl=False)


@click.command("schema")
def schema_command() -> None:
    """Print the JSON Schema of the config file, for editors and CI."""
    with redirect_stdout(sys.stderr):  # A plug-in may print as it is imported.
        schema = config_schema(lambda message: warn("warning", message))
    print_json(schema)


@click.command("completion")
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion_command(context: click.Context, shell: str) -> None:
    """Print the script that completes commands and options in a shell.

    \b
    bash, in ~/.bashrc:   eval "$(protodns completion bash)"
    zsh, after compinit:  eval "$(protodns completion zsh)"
    fish, in config.fish: protodns completion fish | source
    """
    completer = _SHELLS[shell](context.find_root().command, {}, "protodns", "_PROTODNS_COMPLETE")
    click.echo(completer.source())
