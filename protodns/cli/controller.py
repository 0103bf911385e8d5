"""`protodns controller`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from protodns.cli.common import (
    config_option,
    kubeconfig_option,
    listen_option,
    log_options,
    read_settings,
    stop_on_signals,
)
from protodns.cli.terminal import counted, progress
from protodns.config.settings import Settings
from protodns.engine.client import Options
from protodns.engine.objects.outcomes import Report
from protodns.model.text import printable
from protodns.service.lifecycle import Reloader

if TYPE_CHECKING:
    from protodns.controller.kube.client import Client


@click.command("controller")
@config_option
@kubeconfig_option
@click.option("--once", is_flag=True, help="Make one pass and exit.")
@click.option("--dry-run", is_flag=True, help="Show changes; write to no zone and no cluster.")
@click.option(
    "--release-held", is_flag=True, help="Also make the mass changes that a start would hold."
)
@listen_option("controller")
@log_options
def controller_command(
    config: Path | None,
    kubeconfig: Path | None,
    once: bool,
    dry_run: bool,
    release_held: bool,
    listen: str | None,
) -> int:
    """Publish the names that the cluster's objects ask for.

    SIGHUP loads the config again.
    """
    # Without --once, a signal must find its handler during the slow imports too.
    signals = None if once else (stop_on_signals(), Reloader())

    def read() -> Settings:
        settings = read_settings(config)
        if listen is None:
            return settings
        return replace(settings, controller=replace(settings.controller, listen=listen))

    settings = read()

    from protodns.controller.kube.client import Client
    from protodns.controller.service import Controller, Mode

    client, mode = Client(kubeconfig), Mode(dry_run=dry_run, release_held=release_held)
    if signals is None:
        return int(one_pass(client, settings, mode).failed)
    Controller(client, settings, mode, *signals, lambda: usable(read())).run()
    return 0


def usable(settings: Settings) -> Settings:
    """The settings, if a running controller may switch to them."""
    from protodns.operations.check import check_controller

    check_controller(settings).raise_errors()
    return settings


def one_pass(client: "Client", settings: Settings, options: Options) -> Report:
    from protodns.controller.once import run_once

    # Treat SIGTERM like Ctrl-C: release the Lease, and exit with a status other than 0.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with progress("Reconciling"):
        report = run_once(client, settings, options)
    for problem in report.problems:
        click.echo(printable(f"{problem.reason} {problem}"))
    click.echo(_summary(report, options.dry_run))
    return report


def _summary(report: Report, dry_run: bool) -> str:
    if not (report.changes or report.held or report.problems or report.failed):
        return "Up to date."
    parts = [f"{counted(len(report.changes), 'change')} {'to write' if dry_run else 'written'}"]
    if report.held:
        parts.append(f"{len(report.held)} held (see 'protodns plan' and 'protodns release')")
    if report.problems:
        parts.append(counted(len(report.problems), "problem"))
    if report.failed:
        parts.append("the pass is incomplete")
    return ", ".join(parts) + "."
