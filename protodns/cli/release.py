"""`protodns release`."""

from pathlib import Path

import click

from protodns.cli.common import kubeconfig_option, output_option, print_json, settings_options
from protodns.cli.diff import say_differences
from protodns.cli.plan import run_dry
from protodns.cli.terminal import counted, progress, say, say_problems
from protodns.config.settings import Settings
from protodns.model.names import parse_name
from protodns.operations.differences import Difference


@click.command("release")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@settings_options
@kubeconfig_option
@output_option
@click.option("--yes", is_flag=True, help="Write the changes. Without it they are only shown.")
def command(
    names: tuple[str, ...], settings: Settings, kubeconfig: Path | None, output: str, yes: bool
) -> int:
    """Write the changes that are held, or only those of the NAMEs.

    It is safe beside a running controller. Exits with 1 if one could not be written.
    """
    wanted = {parse_name(name) for name in names}
    dry_run = run_dry(settings, kubeconfig)
    pending = dry_run.pending()
    chosen = dry_run.releasable(wanted)
    changes = dry_run.as_differences(chosen)
    unwritten: list[Difference] = []
    if yes:
        with progress("Writing", len(chosen)) as advance:
            changes, unwritten = dry_run.release(chosen, advance)
    problems = pending.problems if pending.incomplete else []
    if output == "json":
        print_json(
            {"written": yes, "changes": changes, "unwritten": unwritten, "problems": problems}
        )
    else:
        say_differences(changes, "Released what was held" if yes else "Held")
        say_differences(unwritten, "Not written")
        say_problems(problems)
        say(_summary(len(changes), len(unwritten), len(pending.changes), yes), "bold")
    return int(pending.incomplete or bool(unwritten))


def _summary(changes: int, unwritten: int, pending: int, yes: bool) -> str:
    if unwritten:
        return f"Released {counted(changes, 'change')}, but not {unwritten}; run it again."
    if changes and yes:
        return f"Released {counted(changes, 'change')}."
    if changes:
        return f"Nothing was written. Add --yes to release {counted(changes, 'change')}."
    if pending:
        return (
            f"Found nothing to hold, but {counted(pending, 'change')} pending ('protodns plan'). "
            "If a running controller still holds one, give its name."
        )
    return "Found nothing that is held."
