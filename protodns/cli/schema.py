"""`protodns schema`."""

import click

from protodns.cli.common import print_json
from protodns.config.schema import config_schema


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of the config file, for editors and CI."""
    print_json(config_schema())
