"""What all commands share: options, the config, and how they end."""

import errno
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click
import msgspec

from protodns.cli.logs import configure_logging
from protodns.config.loader import load_settings
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.text import printable

F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_CONFIG = Path("/etc/protodns/config.yaml")
_UNWRITABLE = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT)

config_option = click.option(
    "--config",
    metavar="FILE",
    envvar="PROTODNS_CONFIG",
    type=click.Path(path_type=Path),
    help=f"The config file. Default: $PROTODNS_CONFIG, else {DEFAULT_CONFIG}.",
)
output_option = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Output format."
)
kubeconfig_option = click.option(
    "--kubeconfig",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Cluster credentials. Default: the pod's own, else $KUBECONFIG or ~/.kube/config.",
)


def log_options(command: F) -> F:
    """Adds `--log-level` and `--log-format`, whose values go to `configure_logging`."""
    level = click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"]),
        default="info",
        help="The least severe messages to log.",
    )
    form = click.option(
        "--log-format", type=click.Choice(["text", "json"]), default="text", help="Log format."
    )
    return level(form(command))


def find_config(config: Path | None) -> Path | None:
    return config or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)


def read_settings(config: Path | None) -> Settings:
    """The config of a command that touches a zone."""
    path = find_config(config)
    if path is None:
        raise InvalidInput(f"there is no {DEFAULT_CONFIG}; name a config file with --config")
    settings = load_settings(path)
    if not settings.providers:
        raise InvalidInput(
            f"{path} has no providers; add one, such as "
            "'providers: [{type: zonefile, directory: zones, zones: [example.com]}]'"
        )
    return settings


def print_json(document: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(document)).decode())


def stop_on_signals() -> threading.Event:
    """An event that SIGTERM and SIGINT set."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop


def run(command: Callable[[], object]) -> NoReturn:
    """Run a command and exit with the status that it returns. Our errors become one message."""
    _fill_closed_streams()
    configure_logging("error", "text")
    try:
        status = command()
    except ProtodnsError as error:
        click.echo(f"error: {printable(str(error))}", err=True)
        status = 1
    except click.ClickException as error:
        error.show()
        status = 1  # Not click's 2, which `plan` uses for pending changes.
    except (click.Abort, KeyboardInterrupt):
        status = 130
    except OSError as error:
        if error.errno not in _UNWRITABLE or error.filename:
            raise
        if error.errno != errno.EPIPE:
            click.echo(f"error: cannot write the output: {error.strerror}; make room", err=True)
        # Or the exit would try to flush it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    gc.freeze()  # Or the exit would first search the whole heap for garbage.
    sys.exit(status if isinstance(status, int) else 0)


def _fill_closed_streams() -> None:
    """Python has None for a standard stream that the caller closed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
