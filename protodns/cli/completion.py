"""`protodns completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that completes commands and options in a shell.

    \b
    bash, in ~/.bashrc:   eval "$(protodns completion bash)"
    zsh, after compinit:  eval "$(protodns completion zsh)"
    fish, in config.fish: protodns completion fish | source
    """
    completer = _SHELLS[shell](context.find_root().command, {}, "protodns", "_PROTODNS_COMPLETE")
    click.echo(completer.source())
