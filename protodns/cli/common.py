"""What all commands share: options, the config, and how they end."""

import errno
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn

import click
import msgspec
from msgspec.structs import replace

from protodns.cli.logs import configure_logging
from protodns.cli.unit_environment import load_unit_environment
from protodns.config.checks import check_owner_id
from protodns.config.loader import load_settings
from protodns.config.settings import Settings
from protodns.model.durations import parse_duration
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.text import printable

Command = Callable[..., Any]

DEFAULT_CONFIG = Path("/etc/protodns/config.yaml")
_UNWRITABLE = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT)


def _use_unit_environment(ctx: click.Context, _: object, config: Path | None) -> Path | None:
    if not ctx.resilient_parsing and (path := find_config(config)):
        load_unit_environment(path)
    return config


config_option = click.option(
    "--config",
    metavar="FILE",
    envvar="PROTODNS_CONFIG",
    type=click.Path(path_type=Path),
    # Eager, so that options which default to a variable see those of agent.env.
    is_eager=True,
    callback=_use_unit_environment,
    help=f"The config file. Default: $PROTODNS_CONFIG, else {DEFAULT_CONFIG}.",
)
output_option = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Output format."
)
kubeconfig_option = click.option(
    "--kubeconfig",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Cluster credentials. Default: $KUBECONFIG or ~/.kube/config, else the pod's own.",
)


def listen_option(section: str) -> Callable[[Command], Command]:
    text = f"Serve /healthz, /readyz and /metrics here. Default: {section}.listen."
    return click.option("--listen", metavar="[HOST]:PORT", help=text)


def log_options(command: Command) -> Command:
    """Adds `--log-level` and `--log-format`, and sets logging up before the command runs."""

    @click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"]),
        default="info",
        help="The least severe messages to log.",
    )
    @click.option(
        "--log-format", type=click.Choice(["text", "json"]), default="text", help="Log format."
    )
    @wraps(command)
    def with_logging(log_level: str, log_format: str, **options: Any) -> Any:
        configure_logging(log_level, log_format)
        return command(**options)

    return with_logging


def settings_options(command: Command) -> Command:
    """Adds `--config` and `--owner-id`, and passes the command their result as `settings`."""

    @config_option
    @click.option(
        "--owner-id",
        metavar="ID",
        help="Act as this owner, such as the one in dns-controller's log. Default: the config's.",
    )
    @wraps(command)
    def with_settings(config: Path | None, owner_id: str | None, **options: Any) -> Any:
        settings = read_settings(config)
        # An unset shell variable must not silently select the config's own owner.
        if owner_id == "":
            raise InvalidInput("--owner-id is empty; give an id, or leave the option out")
        if owner_id:
            check_owner_id(owner_id, "--owner-id")
            settings = replace(settings, owner_id=owner_id)
        return command(settings=settings, **options)

    return with_settings


def parse_timeout(text: str) -> float:
    try:
        return parse_duration(text)
    except InvalidInput as error:
        raise InvalidInput(f"--timeout: {error}") from None


def find_config(config: Path | None) -> Path | None:
    return config or (DEFAULT_CONFIG if os.path.exists(DEFAULT_CONFIG) else None)


def read_settings(config: Path | None, *, templates: bool = True) -> Settings:
    """The config of a command that touches a zone."""
    path = find_config(config)
    if path is None:
        raise InvalidInput(f"there is no {DEFAULT_CONFIG}; name a config file with --config")
    settings = load_settings(path, templates=templates)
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
        # Discard the output, or Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    gc.freeze()  # Skips the garbage collection at exit, which is slow on a large heap.
    sys.exit(status if isinstance(status, int) else 0)


def _fill_closed_streams() -> None:
    """Python has None for a standard stream that the caller closed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
