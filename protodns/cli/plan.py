"""`protodns plan`."""

from collections import Counter
from pathlib import Path

import click

from protodns.cli.common import config_option, kubeconfig_option, output_option, print_json
from protodns.cli.diff import say_differences
from protodns.cli.owner import owner_option, read_settings_as
from protodns.cli.terminal import counted, progress, say, say_problems
from protodns.controller.once import read_cluster
from protodns.kube.client import Client
from protodns.operations.pending import DryRun, Pending

_PENDING = 2
_ACTIONS = {
    "create": "to create",
    "update": "to update",
    "delete": "to delete",
    "adopt": "to adopt",
    "marker": "to mark anew",
}


@click.command("plan")
@config_option
@kubeconfig_option
@owner_option
@output_option
def command(config: Path | None, kubeconfig: Path | None, owner_id: str | None, output: str) -> int:
    """Show the changes that the controller would make. Writes nothing.

    Exits with 0 if there are none, 2 if some are pending or held, and 1 on an error.
    """
    pending = rehearse(config, kubeconfig, owner_id).pending()
    if output == "json":
        print_json(pending)
    else:
        say_differences(pending.changes, "Pending")
        say_differences(pending.held, "Held")
        say_problems(pending.problems)
        say(_summary(pending), "bold")
    if pending.incomplete:
        return 1
    return _PENDING if pending.changes or pending.held else 0


def rehearse(config: Path | None, kubeconfig: Path | None, owner_id: str | None) -> DryRun:
    settings = read_settings_as(config, owner_id)
    with progress("Reading the cluster"):
        snapshot = read_cluster(Client(kubeconfig), settings)
    for kind in sorted(snapshot.optional):
        click.echo(f"note: going on without {kind} objects: {snapshot.unavailable[kind]}", err=True)
    with progress("Reading the zones"):
        return DryRun(snapshot, settings)


def _summary(pending: Pending) -> str:
    counts = Counter[str](change.action for change in pending.changes)
    parts = [f"{counts[action]} {words}" for action, words in _ACTIONS.items() if counts[action]]
    if pending.held:
        parts.append(f"{len(pending.held)} held until 'protodns release'")
    if pending.problems:
        parts.append(counted(len(pending.problems), "problem"))
    if pending.incomplete:
        return f"The plan is incomplete: {', '.join(parts) or 'something could not be read'}."
    return f"Plan: {', '.join(parts)}." if parts else "Up to date."
