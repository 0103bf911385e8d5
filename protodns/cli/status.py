"""`protodns status`."""

from pathlib import Path

import click

from protodns.cli.common import config_option, output_option, print_json
from protodns.cli.owner import owner_option, read_settings_as
from protodns.cli.terminal import counted, progress, say, say_problems, table
from protodns.operations.snapshot import read_zones
from protodns.operations.status import OwnedSet, Status, status_of


@click.command("status")
@config_option
@owner_option
@output_option
def command(config: Path | None, owner_id: str | None, output: str) -> int:
    """Show the owned names and the control plane's members, from the zones alone.

    Exits with 1 if a zone cannot be read.
    """
    settings = read_settings_as(config, owner_id)
    with progress("Reading the zones"):
        found = read_zones(settings)
        status = status_of(found)
    if output == "json":
        print_json(status)
    else:
        _print_names(status, whole=not found.failed)
        _print_control_plane(status)
        say_problems(status.problems)
    return int(found.failed)


def _print_names(status: Status, *, whole: bool) -> None:
    if status.names:
        several = len({owned.provider for owned in status.names}) > 1
        table(
            ("NAME", "TYPE", "TTL", "ZONE", "VIEW", "HELD BY", "VALUES"),
            (_row(owned, with_provider=several) for owned in status.names),
        )
        say()
    names = counted(len({owned.name for owned in status.names}), "name")
    say(f"{status.owner} owns {names}{'' if whole else ' in the zones that could be read'}.")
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
