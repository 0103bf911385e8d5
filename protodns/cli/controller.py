"""`protodns controller`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from protodns.cli.common import (
    config_option,
    kubeconfig_option,
    log_options,
    read_settings,
    stop_on_signals,
)
from protodns.cli.logs import configure_logging
from protodns.cli.terminal import counted
from protodns.model.text import printable

if TYPE_CHECKING:
    from protodns.config.settings import Settings
    from protodns.engine.report import Report


@click.command("controller")
@config_option
@kubeconfig_option
@click.option("--once", is_flag=True, help="Make one pass and exit.")
@click.option("--dry-run", is_flag=True, help="Show changes; write to no zone and no cluster.")
@click.option(
    "--release-held", is_flag=True, help="Also make the mass changes that a start would hold."
)
@click.option(
    "--listen",
    metavar="[HOST]:PORT",
    help="Serve /healthz, /readyz and /metrics here. Default: controller.listen.",
)
@log_options
def command(
    config: Path | None,
    kubeconfig: Path | None,
    once: bool,
    dry_run: bool,
    release_held: bool,
    listen: str | None,
    log_level: str,
    log_format: str,
) -> int:
    """Publish the names that the cluster's objects ask for."""
    configure_logging(log_level, log_format)
    settings = read_settings(config)
    if once:
        return _once(settings, kubeconfig, dry_run, release_held)
    stop = stop_on_signals()
    if listen is not None:
        settings = replace(settings, controller=replace(settings.controller, listen=listen))

    from protodns.controller.service import Controller, Mode
    from protodns.kube.client import Client

    mode = Mode(dry_run=dry_run, release_held=release_held)
    Controller(Client(kubeconfig), settings, mode, stop).run()
    return 0


def _once(settings: "Settings", kubeconfig: Path | None, dry_run: bool, release_held: bool) -> int:
    import signal

    from protodns.controller.once import run_once
    from protodns.kube.client import Client

    # An interrupted pass is no success, and must still give the Lease back.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    report = run_once(Client(kubeconfig), settings, dry_run=dry_run, release_held=release_held)
    for problem in report.problems:
        click.echo(printable(f"{problem.reason} {problem}"))
    click.echo(summary(report, dry_run))
    return int(report.failed)


def summary(report: "Report", dry_run: bool) -> str:
    if not (report.changes or report.held or report.problems or report.failed):
        return "Up to date."
    parts = [f"{counted(len(report.changes), 'change')} {'to write' if dry_run else 'written'}"]
    if report.held:
        parts.append(f"{len(report.held)} held (see 'protodns plan'; --release-held makes them)")
    if report.problems:
        parts.append(counted(len(report.problems), "problem"))
    if report.failed:
        parts.append("the pass is incomplete")
    return ", ".join(parts) + "."
