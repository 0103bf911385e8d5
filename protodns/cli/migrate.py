"""`protodns migrate`."""

import sys

import click
from msgspec.structs import replace

from protodns.cli.translate.external_dns import translate_external_dns
from protodns.cli.translate.kingpin import parse_arguments
from protodns.cli.translate.manifest import MAX_MANIFEST_BYTES, Installation, read_installation
from protodns.cli.translate.output import Translation, config_text
from protodns.config.files import read_stream, read_text
from protodns.model.text import printable

_cluster_option = click.option(
    "--cluster", metavar="NAME", help="The cluster's DNS name, such as c1.example.com."
)
_flags_argument = click.argument("words", metavar="-- FLAGS...", nargs=-1, type=click.UNPROCESSED)


@click.group("migrate")
def command() -> None:
    """Print a config that does what another DNS controller's flags do."""


@command.command("external-dns")
@click.option(
    "-f",
    "--filename",
    metavar="FILE",
    help="A manifest with external-dns's container, or - for standard input. FLAGS override it.",
)
@_cluster_option
@_flags_argument
def external_dns(filename: str | None, cluster: str | None, words: tuple[str, ...]) -> None:
    """Translate external-dns's flags.

    The config goes to standard output. Each flag that cannot be carried over is named in a
    comment there and on standard error. No secret is printed.
    """
    installation = Installation()
    if filename == "-":
        text = read_stream(sys.stdin.buffer, "standard input", MAX_MANIFEST_BYTES)
        installation = read_installation(text, "standard input")
    elif filename:
        installation = read_installation(read_text(filename, MAX_MANIFEST_BYTES), filename)
    flags = parse_arguments(_without_program(words, "external-dns"))
    installation = replace(installation, flags=installation.flags | flags)
    _print(translate_external_dns(installation, cluster), "external-dns")


@command.command("dns-controller")
@_cluster_option
@_flags_argument
def dns_controller(cluster: str | None, words: tuple[str, ...]) -> None:
    """Translate the flags of kops' dns-controller, for 'protodns controller'."""
    from protodns.cli.translate.kops import translate_dns_controller

    flags = _without_program(words, "dns-controller")
    _print(translate_dns_controller(flags, cluster), "dns-controller")


def _without_program(words: tuple[str, ...], program: str) -> tuple[str, ...]:
    return words[1:] if words and words[0].rpartition("/")[2] == program else words


def _print(translation: Translation, origin: str) -> None:
    click.echo(config_text(translation, origin), nl=False)
    for note in translation.notes:
        click.echo(f"note: {printable(note)}", err=True)
