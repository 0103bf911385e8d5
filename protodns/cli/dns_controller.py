"""`dns-controller`: the controller with the flags, defaults and permissions of kops' program."""

import logging
import sys

import click
from msgspec.structs import replace

from protodns import __version__
from protodns.cli.common import configure_logging, run, stop_on_signals
from protodns.cli.dropin.flags import Flags
from protodns.cli.dropin.kops import USAGE, drop_in_settings, parse_flags
from protodns.config.settings import Settings
from protodns.model.text import quoted
from protodns.service.lifecycle import Reloader, exit_on_signals, outlast_outage

log = logging.getLogger(__name__)

_DEBUG_VERBOSITY = 4


def main() -> None:
    run(lambda: _main(*parse_flags(sys.argv[1:])))


def _main(flags: Flags, stray: list[str]) -> None:
    if flags.switch("help") or flags.switch("version"):
        click.echo(USAGE if flags.switch("help") else f"dns-controller (protodns) {__version__}")
        return
    exit_on_signals()
    reloader = Reloader()
    configure_logging("debug" if int(flags.text("v", "0")) >= _DEBUG_VERBOSITY else "info", "text")
    for word in stray:
        log.warning("ignoring the argument %s; write a switch as --flag=false", quoted(word))
    settings = drop_in_settings(flags)

    from protodns.cli.controller import usable
    from protodns.controller.cluster import cluster_owner
    from protodns.controller.kube.client import Client
    from protodns.controller.service import Controller, Mode

    client = Client(flags.path("kubeconfig"))
    if settings.is_owner_derived:
        why = "cannot derive an owner id yet (--owner-id gives one)"
        settings = replace(settings, owner_id=outlast_outage(lambda: cluster_owner(client), why, 4))

    def reread() -> Settings:
        return usable(drop_in_settings(flags)) if flags.text("config") else settings

    log.info("dns-controller (protodns %s) runs as owner %s", __version__, settings.owner)
    Controller(client, settings, Mode(), stop_on_signals(), reloader, reread).run()
