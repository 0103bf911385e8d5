"""`protodns status`."""

import click

from protodns.cli.common import output_option, print_json, settings_options
from protodns.cli.terminal import counted, progress, say, say_problems, table
from protodns.config.settings import Settings
from protodns.operations.snapshot import read_zones
from protodns.operations.status import OwnedSet, Status, status_of


@click.command("status")
@settings_options
@output_option
def command(settings: Settings, output: str) -> int:
    """Show the owned names and the control plane's members, from the zones alone.

    Exits with 1 if a zone cannot be read.
    """
    with progress("Reading the zones"):
        snapshot = read_zones(settings)
        status = status_of(snapshot)
    if output == "json":
        print_json(status)
    else:
        _print_names(status, complete=not snapshot.failed)
        _print_control_plane(status)
        say_problems(status.problems)
    return int(snapshot.failed)


def _print_names(status: Status, *, complete: bool) -> None:
    if status.names:
        several = len({owned.provider for owned in status.names}) > 1
        table(
            ("NAME", "TYPE", "TTL", "ZONE", "VIEW", "HELD BY", "VALUES"),
            (_row(owned, with_provider=several) for owned in status.names),
        )
        say()
    names = counted(len({owned.name for owned in status.names}), "name")
    say(f"{status.owner} owns {names}{'' if complete else ' in the zones that could be read'}.")
    if status.other_owners:
        others = (f"{owner} ({count})" for owner, count in status.other_owners.items())
        say(f"Other owners in these zones: {', '.join(others)}.", "dim")


def _row(owned: OwnedSet, *, with_provider: bool) -> tuple[str, ...]:
    zone = f"{owned.zone} ({owned.provider})" if with_provider else owned.zone
    return owned.name, owned.type, str(owned.ttl), zone, owned.view, owned.held_by, _values(owned)


def _values(owned: OwnedSet) -> str:
    flags = {
        "alias": owned.alias,
        "retained": owned.retained,
        "placeholder": owned.placeholder,
        "external-dns marker": owned.marker == "external-dns",
    }
    return ", ".join(owned.values) + "".join(f" ({flag})" for flag, on in flags.items() if on)


def _print_control_plane(status: Status) -> None:
    if status.members:
        say()
        table(
            ("MEMBER", "EPOCH", "STATE", "ADDRESSES"),
            (
                (slot.member, str(slot.epoch or "-"), slot.state, ", ".join(slot.addresses))
                for slot in status.members
            ),
        )
    if status.generation is not None:
        say(f"The member list is that of bootstrap.generation {status.generation}.", "dim")
    for claim in status.absent:
        say(f"{claim.name} in {claim.zone} ({claim.view}) {claim}", "yellow")
