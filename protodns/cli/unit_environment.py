"""`agent.env`, the systemd units' environment file, which commands on a host share."""

import os
import re
from pathlib import Path

import click

from protodns.config.files import read_text
from protodns.model.errors import InvalidInput
from protodns.model.text import printable

FILE_NAME = "agent.env"

_MAX_BYTES = 1 << 20
# Together they are one identity, so the shell's are never mixed with the file's.
_AWS_IDENTITY = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE"}
_QUOTED = r"""'([^']*)'|"((?:[^"\\]|\\.)*)\""""
_ASSIGNMENT = re.compile(
    rf"^[ \t]*(?:export[ \t]+)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)[ \t]*=[ \t]*"
    rf"(?P<quoted>(?:(?:{_QUOTED})[ \t]*)*)(?P<bare>(?:[^\n\\]|\\.)*)",
    re.MULTILINE | re.DOTALL,
)


def load_unit_environment(config: Path) -> None:
    """Set the variables of the file beside the config. Those that are set already stay."""
    path = config.parent / FILE_NAME
    if not os.path.exists(path):
        return
    try:
        variables = parse_environment(read_text(path, _MAX_BYTES))
    except InvalidInput as error:
        click.echo(f"warning: going on without {FILE_NAME}: {printable(str(error))}", err=True)
        return
    given = {name for name, value in os.environ.items() if value}
    if given & _AWS_IDENTITY:
        given |= _AWS_IDENTITY
    os.environ.update({name: value for name, value in variables.items() if name not in given})


def parse_environment(text: str) -> dict[str, str]:
    """The syntax of systemd's EnvironmentFile: nothing is expanded, and other lines are skipped."""
    variables = {}
    for found in _ASSIGNMENT.finditer(text):
        parts = re.findall(_QUOTED, found["quoted"], re.DOTALL)
        value = "".join(single + _unescape(double, r'["\\`$\n]') for single, double in parts)
        variables[found["name"]] = value + _unescape(found["bare"].rstrip(" \t"), r"[\s\S]")
    return variables


def _unescape(text: str, escapable: str) -> str:
    return re.sub(rf"\\({escapable})", lambda found: found[1].replace("\n", ""), text)
