"""`protodns schema`."""

import sys
from contextlib import redirect_stdout

import click

from protodns.cli.common import print_json
from protodns.config.schema import config_schema


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of the config file, for editors and CI."""
    with redirect_stdout(sys.stderr):  # A plug-in may print as it is imported.
        schema = config_schema(lambda message: click.echo(f"warning: {message}", err=True))
    print_json(schema)
