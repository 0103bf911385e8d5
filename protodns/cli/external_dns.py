"""`external-dns`: the controller with the flags, defaults and permissions of that program."""

import logging
import os
import sys
from contextlib import closing

import click
from msgspec.structs import replace

from protodns import __version__
from protodns.cli.common import (
    LogrusFormatter,
    configure_logging,
    refuse_blank,
    run,
    stop_on_signals,
)
from protodns.cli.dropin.external_dns import drop_in_settings, read_flags, releases_of
from protodns.cli.dropin.flags import Flags
from protodns.cli.dropin.flagtable import FLAGS, RELEASE_VARIABLE, Releases
from protodns.config.settings import Settings
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.problems import FAILURES
from protodns.model.text import quoted
from protodns.service.lifecycle import Reloader, exit_on_signals, outlast_outage
from protodns.service.monitor import Monitor

log = logging.getLogger(__name__)

# A variable and not a flag, since external-dns ignores those that it does not know.
RELEASE_HELD_VARIABLE = "PROTODNS_RELEASE_HELD"

_LOG_LEVELS = {
    **dict.fromkeys(("panic", "fatal", "error"), logging.ERROR),
    **dict.fromkeys(("warn", "warning"), logging.WARNING),
    "info": logging.INFO,
    **dict.fromkeys(("debug", "trace"), logging.DEBUG),
}
_USAGE = f"""\
usage: external-dns --source=SOURCE --provider=PROVIDER [FLAG...]

protodns in external-dns's place. A flag may be a variable too: --dry-run is EXTERNAL_DNS_DRY_RUN=1.

  {RELEASE_VARIABLE}=0.14   The release of external-dns to answer as. Default: inferred.
  {RELEASE_HELD_VARIABLE}=1  Also make the mass changes that a start would hold.
"""


def main() -> None:
    run(lambda: _main(sys.argv[1:]))


def _main(words: list[str]) -> int:
    if {"-h", "--help", "--version"}.intersection(words):
        click.echo(f"external-dns (protodns) {__version__}" if "--version" in words else _usage())
        return 0
    flags = read_flags(words)
    _configure_logging(flags)
    try:
        return _run(flags)
    except ProtodnsError as error:
        log.critical("%s", error)
        return 1


def _run(flags: Flags) -> int:
    if not (once := flags.switch("once")):
        reloader = Reloader()
        exit_on_signals()
    releases = releases_of(flags)
    settings, _ = drop_in_settings(flags, releases)

    from protodns.cli.controller import one_pass
    from protodns.cli.dropin.evidence import infer
    from protodns.controller.external_metrics import ExternalDnsMetrics
    from protodns.controller.kube.client import Client
    from protodns.controller.service import Controller, Mode

    refuse_blank(RELEASE_HELD_VARIABLE)
    held = Flags({RELEASE_HELD_VARIABLE: [os.environ.get(RELEASE_HELD_VARIABLE, "")]})
    mode = Mode(
        dry_run=flags.switch("dry-run"),
        release_held=held.switch(RELEASE_HELD_VARIABLE),
        zones_cache=max(flags.seconds(f"{name}-zones-cache-duration") for name in ("aws", "azure")),
    )
    client = Client(flags.path("kubeconfig"), server=flags.text("server"))
    if once:
        report = one_pass(client, _settle(flags, infer(releases, client, flags)), mode)
        has_failure = any(problem.reason in FAILURES for problem in report.problems)
        return int(report.failed or bool(report.held) or has_failure)
    # The chart's liveness probe would kill a pod that is silent while it lists large zones.
    with closing(Monitor(more=lambda: ExternalDnsMetrics(settings).collect(None))) as pages:
        pages.move_to(settings.controller.listen)
        inferred = outlast_outage(lambda: infer(releases, client, flags), "cannot start yet", 60)
    settings = _settle(flags, inferred)
    mode = replace(mode, more_metrics=ExternalDnsMetrics(settings).collect)
    Controller(client, settings, mode, stop_on_signals(), reloader, lambda: settings).run()
    return 0


def _settle(flags: Flags, releases: Releases) -> Settings:
    settings, notes = drop_in_settings(flags, releases)
    fix = "" if releases.is_stated else f"; {RELEASE_VARIABLE} names another"
    log.info(
        "protodns %s runs as owner %s, in place of external-dns %s%s",
        *(__version__, settings.owner, releases, fix),
    )
    for note in notes:
        log.warning("%s", note)
    return settings


def _configure_logging(flags: Flags) -> None:
    level, form = flags.text("log-level", "info").lower(), flags.text("log-format", "text")
    if level not in _LOG_LEVELS:
        raise InvalidInput(f"--log-level: {quoted(level)} is unknown; use {', '.join(_LOG_LEVELS)}")
    if form not in ("text", "json"):
        raise InvalidInput(f"--log-format: {quoted(form)} is unknown; use text or json")

    def is_shown(record: logging.LogRecord) -> bool:
        """What would fail a pass of external-dns is an error, as it is there."""
        reason = getattr(record, "fields", {}).get("reason")
        if reason in FAILURES and record.levelno == logging.WARNING:
            record.levelno, record.levelname = logging.ERROR, "error"
        return record.levelno >= _LOG_LEVELS[level]

    handler = configure_logging(
        logging.getLevelName(min(_LOG_LEVELS[level], logging.WARNING)), form
    )
    handler.setFormatter(LogrusFormatter(form))
    handler.addFilter(is_shown)


def _usage() -> str:
    lines = [
        f"  --{name}\n      {flag.support.capitalize()}: {flag.note.replace('`', '')}"
        for name, flag in FLAGS.items()
    ]
    return "\n".join([_USAGE, *lines])
