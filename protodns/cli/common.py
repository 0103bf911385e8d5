"""What all commands share: options, the config, logs, and how they end."""

import errno
import gc
import io
import json
import logging
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import reduce, wraps
from pathlib import Path
from typing import Any, NoReturn, TextIO

import click
from msgspec.structs import replace

from protodns.cli.terminal import warn
from protodns.config.files import read_text
from protodns.config.loader import load_settings
from protodns.config.settings import Settings, check_owner_id
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.text import printable

_ENVIRONMENT_FILE = "agent.env"
_MAX_BYTES = 1 << 20
# Together they are one identity, so the shell's are never mixed with the file's.
_AWS_IDENTITY = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE"}
_QUOTED = r"""'([^']*)'|"((?:[^"\\]|\\.)*)\""""
_ASSIGNMENT = re.compile(
    rf"^[ \t]*(?:export[ \t]+)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)[ \t]*=[ \t]*"
    rf"(?P<quoted>(?:(?:{_QUOTED})[ \t]*)*)(?P<bare>(?:[^\n\\]|\\.)*)",
    re.MULTILINE | re.DOTALL,
)
Command = Callable[..., Any]
_Fields = dict[str, object]
DEFAULT_CONFIG = Path("/etc/protodns/config.yaml")
_UNWRITABLE = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT)
kubeconfig_option = click.option(
    "--kubeconfig",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Cluster credentials. Default: $KUBECONFIG or ~/.kube/config, else the pod's own.",
)


class _Formatter(logging.Formatter):
    """JSON lines also get the keys of `extra={"fields": {...}}`.

    With `extra={"entries": [(message, fields), ...]}` one record gives many lines, cheaply.
    """

    def __init__(self, log_format: str) -> None:
        super().__init__()
        self.is_json = log_format == "json"

    def format(self, record: logging.LogRecord) -> str:
        whole = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        stamp, level = f"{whole}.{int(record.msecs):03d}Z", record.levelname.lower()
        trace = f"\n{self.formatException(record.exc_info)}" if record.exc_info else ""
        own = record.getMessage(), getattr(record, "fields", {})
        entries = getattr(record, "entries", None) or [own]
        return "\n".join([self.line(stamp, level, text, fields, trace) for text, fields in entries])

    def line(self, stamp: str, level: str, message: str, fields: _Fields, trace: str) -> str:
        if not self.is_json:
            return f"{stamp} {level} {printable(message)}{trace}"
        line = {"time": stamp, "level": level, "message": message, **fields}
        return json.dumps(line | {"traceback": trace[1:]} if trace else line, default=str)


class LogrusFormatter(_Formatter):
    """The keys and levels that log rules for external-dns look for."""

    def line(self, stamp: str, level: str, message: str, fields: _Fields, trace: str) -> str:
        level = "fatal" if level == "critical" else level
        if not self.is_json:
            return f'time="{stamp}" level={level} msg={json.dumps(message + trace)}'
        line = {"time": stamp, "level": level, "msg": message + trace, "message": message}
        return json.dumps(line | fields, default=str)


class _Handler(logging.StreamHandler[TextIO]):
    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr  # A progress bar replaces it, to keep lines above itself.
        super().emit(record)


def configure_logging(level: str, log_format: str) -> logging.Handler:
    handler = _Handler()
    handler.setFormatter(_Formatter(log_format))
    ours = logging.getLogger("protodns")
    ours.handlers = [handler]
    ours.setLevel(level.upper())
    ours.propagate = False
    # The SDKs log headers and credentials, so their logs are dropped at every level.
    logging.getLogger().handlers = [logging.NullHandler()]
    return handler


def load_unit_environment(config: Path) -> None:
    """Set the variables of the file beside the config. Those that are set already stay."""
    path = config.parent / _ENVIRONMENT_FILE
    if not os.path.exists(path):
        return
    try:
        variables = parse_environment(read_text(path, _MAX_BYTES))
    except InvalidInput as error:
        warn("warning", f"going on without {_ENVIRONMENT_FILE}: {error}")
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


def refuse_blank(variable: str) -> None:
    """A blank is often a value that a template did not fill in, so it never means the default."""
    if not os.environ.get(variable, "unset").strip():
        raise InvalidInput(f"the variable {variable} is blank; give it its value, or unset it")


def check_variable(ctx: click.Context, option: click.Parameter, value: object) -> object:
    """The callback of an option that defaults to a variable."""
    if not (ctx.resilient_parsing or str(value or "").strip()):
        refuse_blank(str(option.envvar))
    return value


def _use_unit_environment(
    ctx: click.Context, option: click.Parameter, config: Path | None
) -> Path | None:
    check_variable(ctx, option, config)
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


def options(*each: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several decorators as one."""
    return lambda command: reduce(lambda inner, add: add(inner), reversed(each), command)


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
    def with_logging(log_level: str, log_format: str, **others: Any) -> Any:
        configure_logging(log_level, log_format)
        return command(**others)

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
    def with_settings(config: Path | None, owner_id: str | None, **others: Any) -> Any:
        settings = None
        if not config and "KUBERNETES_SERVICE_HOST" in os.environ:
            from protodns.cli.dropin.pod import pod_settings

            settings = pod_settings()
        settings = settings or read_settings(config)
        # An unset shell variable must not silently select the config's own owner.
        if owner_id == "":
            raise InvalidInput("--owner-id is empty; give an id, or leave the option out")
        if owner_id:
            check_owner_id(owner_id, "--owner-id")
            settings = replace(settings, owner_id=owner_id)
        return command(settings=settings, **others)

    return with_settings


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


def stop_on_signals() -> threading.Event:
    """An event that SIGTERM and SIGINT set."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop


def run(command: Callable[[], object]) -> NoReturn:
    """Run a command and exit with the status that it returns. Our errors become one message."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The caller has closed it.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON and YAML are UTF-8 in any locale.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    configure_logging("error", "text")
    try:
        status = command()
    except ProtodnsError as error:
        warn("error", error)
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
            warn("error", f"cannot write the output: {error.strerror}; make room")
        # Discard the output, or Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    gc.freeze()  # Skips the garbage collection at exit, which is slow on a large heap.
    sys.exit(status if isinstance(status, int) else 0)
