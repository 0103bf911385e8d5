"""The `protodns` command. A subcommand's module is imported only when it is used."""

import sys
from importlib import import_module

import click

from protodns import __version__
from protodns.cli.common import run
from protodns.model.text import quoted

# The commands of each module, in the order of the help.
_MODULES = {
    "agent": ("agent", "role", "wait", "drain"),
    "controller": ("controller",),
    "render": ("render",),
    "changes": ("plan", "release", "adopt", "cleanup"),
    "status": ("status",),
    "explain": ("explain",),
    "doctor": ("doctor",),
    "migrate": ("migrate",),
    "offline": ("check", "generate", "schema", "completion"),
}
_COMMANDS = {command: module for module, commands in _MODULES.items() for command in commands}


def _load(name: str) -> click.Command:
    module = import_module(f"protodns.cli.{_COMMANDS[name]}")
    command: click.Command = getattr(module, f"{name}_command")
    return command


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _COMMANDS else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            ctx.fail(
                f"{quoted(error.option_name)} is no option of protodns itself; give the command "
                "first, as in 'protodns status --config FILE'"
            )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            near = get_close_matches(args[0], _COMMANDS, n=1)
            fix = f"did you mean '{near[0]}'?" if near else f"give one of {', '.join(_COMMANDS)}"
            ctx.fail(f"there is no command {quoted(args[0])}; {fix}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wraps the summaries, where click would cut them short."""
        rows = [(name, _load(name).get_short_help_str(sys.maxsize)) for name in _COMMANDS]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="protodns", message="%(prog)s %(version)s")
def protodns() -> None:
    """DNS for a Kubernetes cluster, from before etcd exists to the last Service."""


def main() -> None:
    run(lambda: protodns.main(prog_name="protodns", standalone_mode=False))
