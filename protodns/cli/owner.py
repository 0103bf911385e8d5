"""`--owner-id`, for an owner that is not the config's, such as one that dns-controller derived."""

from pathlib import Path

import click
from msgspec.structs import replace

from protodns.cli.common import read_settings
from protodns.config.checks import check_owner_id
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput

owner_option = click.option(
    "--owner-id",
    metavar="ID",
    help="Act as this owner, such as the one in dns-controller's log. Default: the config's.",
)


def read_settings_as(config: Path | None, owner_id: str | None) -> Settings:
    settings = read_settings(config)
    if owner_id is None:
        return settings
    # An unset shell variable must not quietly come to mean the config's own owner.
    if not owner_id:
        raise InvalidInput("--owner-id is empty; give an id, or leave the option out")
    check_owner_id(owner_id, "--owner-id")
    return replace(settings, owner_id=owner_id)
