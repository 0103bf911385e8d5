"""The `protodns` command. Each subcommand is a module, imported only when it is used."""

from importlib import import_module

import click

from protodns import __version__
from protodns.cli.common import run

_COMMANDS = (
    "agent",
    "wait",
    "drain",
    "controller",
    "render",
    "plan",
    "release",
    "status",
    "explain",
    "doctor",
    "cleanup",
    "migrate",
    "schema",
    "completion",
)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"protodns.cli.{cmd_name}").command
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="protodns", message="%(prog)s %(version)s")
def protodns() -> None:
    """DNS for a Kubernetes cluster, from before etcd exists to the last Service."""


def main() -> None:
    run(lambda: protodns.main(prog_name="protodns", standalone_mode=False))
