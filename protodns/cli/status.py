"""`protodns status`."""

import click

from protodns.cli.common import settings_options
from protodns.cli.terminal import (
    counted,
    output_option,
    print_json,
    progress,
    say,
    say_problems,
    table,
)
from protodns.config.settings import Settings
from protodns.model.records import shown_properties
from protodns.operations.sharing import ClaimStatus
from protodns.operations.snapshot import read_zones
from protodns.operations.status import MemberSlot, OwnedSet, Status, add_live, agent_port, status_of

_NAME_COLUMNS = "NAME", "TYPE", "TTL", "ZONE", "VIEW", "HELD BY", "VALUES"
_CLAIM_COLUMNS = "SHARED NAME", "VIEW", "CLUSTER", "PRIORITY", "STATE", "CHANGED BY", "TARGETS"


@click.command("status")
@settings_options
@output_option
@click.option("--live", is_flag=True, help="Also ask each member's agent and API server.")
def status_command(settings: Settings, output: str, live: bool) -> int:
    """Show the owned names and the control plane's members, as the zones have them.

    Exits with 1 if a zone cannot be read, and with --live also if a member is not in order.
    """
    port = agent_port(settings) if live else 0
    with progress("Reading the zones"):
        snapshot = read_zones(settings)
        status = status_of(snapshot)
    with progress("Asking the members"):
        in_order = not live or add_live(status, snapshot, port)
    if output == "json":
        print_json(status)
    else:
        _print_names(status, complete=not snapshot.failed)
        if status.shared:
            say()
            table(_CLAIM_COLUMNS, map(_claim_row, status.shared))
        _print_control_plane(status, live=live)
        say_problems(status.problems)
    return int(snapshot.failed or not in_order)


def _print_names(status: Status, *, complete: bool) -> None:
    if status.names:
        several = len({owned.provider for owned in status.names}) > 1
        table(_NAME_COLUMNS, (_row(owned, with_provider=several) for owned in status.names))
        say()
    names = counted(len({owned.name for owned in status.names}), "name")
    say(f"{status.owner} owns {names}{'' if complete else ' in the zones that could be read'}.")
    if status.skipped_zones:
        say(f"Denied, and not needed by the config: {', '.join(status.skipped_zones)}.", "dim")
    if status.other_owners:
        others = (f"{owner} ({count})" for owner, count in status.other_owners.items())
        say(f"Other owners in these zones: {', '.join(others)}.", "dim")


def _row(owned: OwnedSet, *, with_provider: bool) -> tuple[str, ...]:
    flags = {
        "alias": owned.alias,
        "retained": owned.retained,
        "placeholder": owned.placeholder,
        "a second cluster's": bool(owned.cluster),
        "kept for now": bool(owned.lost_at),
        "external-dns marker": owned.marker == "external-dns",
    }
    remarks = "".join(f" ({flag})" for flag, on in flags.items() if on)
    properties = shown_properties(owned.properties, owned.set_identifier)
    values = ", ".join(owned.values) + properties + remarks
    zone = f"{owned.zone} ({owned.provider})" if with_provider else owned.zone
    return owned.name, owned.type, str(owned.ttl), zone, owned.view, owned.held_by, values


def _claim_row(claim: ClaimStatus) -> tuple[str, ...]:
    standing = str(claim.priority), claim.health, claim.changed_by or "-"
    return claim.name, claim.view, claim.owner, *standing, claim.shown_targets


def _print_control_plane(status: Status, *, live: bool) -> None:
    if status.members:
        asked = ("VERSION", "GENERATION", "API SERVER") if live else ()
        say()
        rows = (_member_row(slot, live=live) for slot in status.members)
        table(("MEMBER", "EPOCH", "STATE", *asked, "ADDRESSES"), rows)
        if not live:
            say("A slot stays taken when its agent is gone; --live asks the agents.", "dim")
    elif live:
        say("No agent has taken a slot.", "yellow")
    if status.generation is not None:
        say(f"The member list is that of bootstrap.generation {status.generation}.", "dim")
    for claim in status.absent:
        say(f"{claim.name} in {claim.zone} ({claim.view}) {claim}", "yellow")


def _member_row(slot: MemberSlot, *, live: bool) -> tuple[str, ...]:
    agent = slot.agent
    generation = str(agent.generation) if agent and agent.generation is not None else ""
    asked = (agent.version if agent else "", generation, slot.api_server) if live else ()
    cells = (slot.member, str(slot.epoch or ""), slot.state, *asked)
    return *(cell or "-" for cell in cells), ", ".join(slot.addresses)
