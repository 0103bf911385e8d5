"""`protodns migrate`."""

import json
from hashlib import sha256
from typing import Any

import click
import yaml

from protodns.cli.common import options
from protodns.cli.dropin.external_dns import releases_of, translate_external_dns
from protodns.cli.dropin.flags import UNNAMED_CLUSTER, Flags, Translation, parse_arguments
from protodns.cli.dropin.flagtable import parse_release, stated
from protodns.cli.dropin.manifest import Installation, read_installation
from protodns.model.errors import InvalidInput
from protodns.model.text import printable
from protodns.service.monitor import parse_listen

_RUN_FLAGS = ("dry-run", "kubeconfig", "log-format", "log-level", "once")
_shared_options = options(
    click.option(
        "--cluster", metavar="NAME", help="The cluster's DNS name, such as c1.example.com."
    ),
    click.option(
        "-o",
        "--output",
        type=click.Choice(["config", "values"]),
        default="config",
        help="A config file, or values for the Helm chart.",
    ),
    click.argument("words", metavar="-- FLAGS...", nargs=-1, type=click.UNPROCESSED),
)


@click.group("migrate")
def migrate_command() -> None:
    """Print a config that does what another DNS controller's flags do."""


@migrate_command.command("external-dns")
@click.option(
    "-f",
    "--filename",
    metavar="FILE",
    help="A manifest with external-dns's container, or - for standard input. FLAGS override it.",
)
@click.option(
    "--release",
    metavar="VERSION",
    help="The external-dns to answer as, such as 0.14. Default: the manifest's image or "
    "PROTODNS_REPLACES, else the newest that takes these flags.",
)
@_shared_options
def external_dns(
    filename: str | None,
    release: str | None,
    cluster: str | None,
    output: str,
    words: tuple[str, ...],
) -> None:
    """Translate external-dns's flags.

    The config goes to standard output. A flag that would change an answer and cannot be carried
    over is an error. Notes go to standard error and into comments. A config shows no
    secret. Values also have the sidecars, variables and placement of the manifest's pod.
    """
    as_values = output == "values"
    if as_values and not filename:
        raise InvalidInput("-o values copies from external-dns's pod; give its manifest with -f")
    installation = read_installation(filename) if filename else Installation()
    given = installation.flags | parse_arguments(_without_program(words, "external-dns"))
    flags = Flags(given)
    if release:
        releases = parse_release(release, "--release")
    elif installation.version:
        releases = stated(*installation.version)
    else:
        releases = releases_of(flags, installation.env)
    # A key file serves if the key's name is as secret as the key.
    is_named = None not in given.get("rfc2136-tsig-keyname", [None])
    variable = installation.tsig_variable if as_values and is_named else ""
    translation = translate_external_dns(
        flags, installation.env, releases, in_place=False, tsig_variable=variable
    )
    document, notes = translation.document, translation.notes
    document["cluster"] = cluster or document["cluster"]
    if installation.hidden_env:
        notes.append("envFrom: its variables are not known; give any EXTERNAL_DNS_* as flags")
    document["controller"]["leaseName"] = _lease_name(document, flags)
    values = None
    if as_values:
        port = parse_listen(flags.text("metrics-address", ":7979"))[1]
        arguments = ["--dry-run"] * flags.switch("dry-run")
        arguments += ["--log-format=json"] * (flags.text("log-format") == "json")
        arguments += [f"--kubeconfig={path}" for path in flags.items("kubeconfig")]
        values = installation.values | {"port": port, "extraArgs": arguments}
        notes += installation.notes
    for name in ("log-level", "once") if as_values else _RUN_FLAGS:
        if flags.text(name) not in ("", "false", "info", "text"):
            notes.append(f"--{name}: give it to 'protodns controller'")
    if flags.text("server"):
        notes.append("--server: name that server in a kubeconfig")
    if releases.first < releases.last:
        notes.append(
            f"this config answers as external-dns 0.{releases.last}, and only that one can "
            "take the names back; if you run another, translate again with its release"
        )
    _print(translation, "external-dns", values)


def _lease_name(document: dict[str, Any], flags: Flags) -> str:
    """Installs that write to different places may share an owner id, but not its Lease."""
    place = {key: document[key] for key in document.keys() - {"cluster", "controller", "registry"}}
    # A TSIG key can select a view, but where its secret is kept depends on the kind of output.
    place["key"] = flags.given.get("rfc2136-tsig-keyname")
    place["providers"] = [
        {key: value for key, value in entry.items() if not key.startswith("tsig")}
        for entry in document["providers"]
    ]
    return f"protodns-{sha256(json.dumps(place, sort_keys=True).encode()).hexdigest()[:12]}"


@migrate_command.command("dns-controller")
@_shared_options
def dns_controller(cluster: str | None, output: str, words: tuple[str, ...]) -> None:
    """Translate the flags of kops' dns-controller, for 'protodns controller'."""
    from protodns.cli.dropin.kops import translate_dns_controller

    flags = _without_program(words, "dns-controller")
    # The chart's defaults are dns-controller's placement.
    values: dict[str, Any] | None = {} if output == "values" else None
    _print(translate_dns_controller(flags, cluster), "dns-controller", values)


def _without_program(words: tuple[str, ...], program: str) -> tuple[str, ...]:
    return words[1:] if words and words[0].rpartition("/")[2] == program else words


def _print(translation: Translation, origin: str, values: dict[str, Any] | None) -> None:
    """The config, alone or among the chart's `values`, once it is known to load."""
    translation.settings()
    document, notes = translation.config(), [*map(printable, translation.notes)]
    if document["cluster"] == UNNAMED_CLUSTER:
        notes.insert(0, "cluster: not known; give --cluster, or set it here before you run agents")
    click.echo(f"# Translated from {origin}. Review it with 'protodns plan' before you run it.")
    if notes:
        click.echo("#\n" + "\n".join(f"# {note}" for note in notes))
    output = document if values is None else {"config": document} | values
    click.echo(yaml.safe_dump(output, sort_keys=False, width=100), nl=False)
    for note in notes:
        click.echo(f"note: {note}", err=True)
