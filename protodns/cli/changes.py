"""`protodns plan`, `release`, `adopt` and `cleanup`, and changes as a coloured diff."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import click
from msgspec import Struct

from protodns.cli.common import kubeconfig_option, options, settings_options
from protodns.cli.terminal import (
    Line,
    counted,
    output_option,
    print_json,
    progress,
    say,
    say_all,
    say_problems,
    warn,
)
from protodns.config.settings import Settings
from protodns.controller.kube.client import Client
from protodns.controller.once import read_cluster
from protodns.model.errors import InvalidInput
from protodns.model.names import parse_name
from protodns.model.problems import Problem, Reason
from protodns.model.zonespec import parse_zone_spec
from protodns.operations.cleanup import Cleanup, Removal
from protodns.operations.pending import Difference, DryRun, Pending
from protodns.operations.snapshot import read_zones
from protodns.registry.marker import CLUSTER_PREFIX, GROUP_PREFIX
from protodns.registry.ownership import ENCRYPTED_MARKER

# For each action its sign, its style, and its words in the summary.
_ACTIONS = {
    "create": ("+", "green", "to create"),
    "update": ("~", "yellow", "to update"),
    "delete": ("-", "red", "to delete"),
    "adopt": ("=", "cyan", "to adopt"),
    "marker": ("=", "cyan", "to mark anew"),
}
_REMARKS = {"adopt": " (adopted; no answer changes)", "marker": " (marker only; no answer changes)"}
_PENDING = 2
dry_run_options = options(settings_options, kubeconfig_option, output_option)
_review_options = options(
    dry_run_options,
    click.option("--yes", is_flag=True, help="Write the changes. Without it they are only shown."),
)


class _Review(Struct, rename="camel"):
    """The JSON of `release` and `adopt`."""

    written: bool
    changes: list[Difference]
    unwritten: list[Difference]
    problems: list[Problem]
    after_takeover: list[Difference]
    incomplete: bool


def _say_differences(differences: Iterable[Difference], heading: str) -> None:
    """One block for each zone and cause, under `heading`."""
    ordered = sorted(differences, key=lambda d: (str(d.place), d.why))
    for (zone, why), block in groupby(ordered, key=lambda d: (d.place, d.why)):
        title = f"{heading} in {zone}{f', because {why}' if why else ''}:"
        lines = (line for difference in block for line in diff_lines(difference))
        say_all([(title, "bold"), *lines, ("", "")])


def diff_lines(difference: Difference) -> Iterator[Line]:
    sign, style, _ = _ACTIONS[difference.action]
    remark = _REMARKS.get(difference.action, "")
    if difference.name.startswith(CLUSTER_PREFIX):
        remark = " (the record of which cluster the owner id is)"
    old = [line for values in difference.old for line in values.lines()]
    new = [line for values in difference.new for line in values.lines()]
    if difference.action in ("create", "delete"):
        yield from ((f"{sign} {difference.name} {line}", style) for line in old + new)
        return
    yield f"{sign} {difference.name}{remark}", style
    if difference.action == "update":
        yield from ((f"      {line}", "dim") for line in old if line in new)
        yield from ((f"    - {line}", "red") for line in old if line not in new)
        yield from ((f"    + {line}", "green") for line in new if line not in old)


@click.command("plan")
@dry_run_options
def plan_command(settings: Settings, kubeconfig: Path | None, output: str) -> int:
    """Show the changes that the controller would make. Writes nothing.

    Exits with 0 if there are none, 2 if some are pending or held, and 1 on an error.
    """
    pending = _run_dry(settings, kubeconfig).pending()
    if output == "json":
        print_json(pending)
    else:
        _say_differences(pending.changes, "Pending")
        _say_differences(pending.held, "Held")
        say_problems(pending.problems)
        if names := {problem.name for problem in pending.problems if _is_ownerless(problem)}:
            say(f"To review what has no owner: protodns adopt {shlex.join(sorted(names))}")
        say(_summary(pending), "bold")
    if pending.incomplete:
        return 1
    return _PENDING if pending.changes or pending.held else 0


def _is_ownerless(problem: Problem) -> bool:
    return problem.reason is Reason.UNMARKED_RECORD or ENCRYPTED_MARKER.message in problem.message


def _run_dry(
    settings: Settings, kubeconfig: Path | None, adopting: frozenset[str] = frozenset()
) -> DryRun:
    with progress("Reading the cluster"):
        cluster = read_cluster(Client(kubeconfig), settings)
    unavailable = cluster.unavailable()
    for kind in sorted(cluster.optional()):
        warn("note", f"going on without {kind} objects: {unavailable[kind]}")
    with progress("Reading the zones"):
        return DryRun(cluster, settings, adopting)


def _summary(pending: Pending) -> str:
    counts = Counter[str](change.action for change in pending.changes)
    parts = [f"{counts[key]} {words}" for key, (*_, words) in _ACTIONS.items() if counts[key]]
    if pending.held:
        parts.append(f"{len(pending.held)} held until 'protodns release'")
    if pending.problems:
        parts.append(counted(len(pending.problems), "problem"))
    if pending.incomplete:
        return f"The plan is incomplete: {', '.join(parts) or 'something could not be read'}."
    return f"Plan: {', '.join(parts)}." if parts else "Up to date."


@click.command("release")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@_review_options
def release_command(
    names: tuple[str, ...], settings: Settings, kubeconfig: Path | None, output: str, yes: bool
) -> int:
    """Write the changes that are held, or only those of the NAMEs.

    It is safe beside a running controller. Exits with 1 if one could not be written.
    """
    wanted = set(map(parse_name, names))
    dry_run = _run_dry(settings, kubeconfig)
    review = _review(dry_run, dry_run.releasable(wanted), [], yes)
    count, due = counted(len(review.changes), "change"), len(dry_run.pending().changes)
    if review.unwritten:
        summary = f"Released {count}, but not {len(review.unwritten)}; run it again."
    elif review.changes and yes:
        summary = f"Released {count}."
    elif review.changes:
        summary = f"Nothing was written. Add --yes to release {count}."
    elif due:
        summary = (
            f"Found nothing to hold, but {counted(due, 'change')} pending ('protodns plan'). "
            "If a running controller still holds one, give its name."
        )
    else:
        summary = "Found nothing that is held."
    return _show(review, output, "Released what was held" if yes else "Held", summary)


@click.command("adopt")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@_review_options
def adopt_command(
    names: tuple[str, ...], settings: Settings, kubeconfig: Path | None, output: str, yes: bool
) -> int:
    """Take NAMEs that objects ask for, and that have no owner or another one.

    Each is replaced in one write, so it never stops answering. It is safe beside a running
    controller. Exits with 1 if one cannot be taken.
    """
    wanted = frozenset(map(parse_name, names))
    dry_run = _run_dry(settings, kubeconfig, adopting=wanted)
    review = _review(dry_run, *dry_run.adoptable(wanted), yes)
    count = counted(len({change.name for change in review.changes}), "name")
    if review.changes and not yes:
        summary = f"Nothing was written. Add --yes to adopt {count}."
    elif review.changes or review.unwritten or review.problems:
        summary = f"Adopted {count}."
    else:
        summary = "Nothing to adopt: the objects that ask have these names already."
    return _show(review, output, "Adopted" if yes else "To adopt", summary)


def _review(
    dry_run: DryRun, changes: list[Difference], problems: list[Problem], yes: bool
) -> _Review:
    pending, unwritten = dry_run.pending(), list[Difference]()
    with progress("Writing" if yes else "Planning", len(changes)) as advance:
        then = dry_run.after_takeover(changes)
        if yes:
            changes, unwritten = dry_run.release(changes, advance)
    problems = pending.problems if pending.incomplete else problems
    return _Review(yes, changes, unwritten, problems, then, pending.incomplete)


def _show(review: _Review, output: str, heading: str, summary: str) -> int:
    if output == "json":
        print_json(review)
    else:
        _say_differences(review.changes, heading)
        _say_differences(review.unwritten, "Not written")
        _say_differences(review.after_takeover, "To follow the takeover")
        say_problems(review.problems)
        say(summary, "bold")
    return int(review.incomplete or bool(review.unwritten or review.problems))


@click.command("cleanup")
@settings_options
@output_option
@click.option("--yes", is_flag=True, help="Remove them. Without it they are only shown.")
@click.option(
    "--keep-records",
    is_flag=True,
    help="For a rollback: remove only protodns's markers. Records and external-dns's markers stay.",
)
@click.option(
    "--zone",
    "zones",
    metavar="ZONE",
    multiple=True,
    help="Only this zone, as NAME, NAME/ID or */ID; repeatable. Default: all of the config's.",
)
@click.option(
    "--claims-of",
    metavar="OWNER",
    help="Remove only this owner's claims on shared names, for a cluster that is gone for good.",
)
def cleanup_command(
    settings: Settings,
    output: str,
    yes: bool,
    keep_records: bool,
    zones: tuple[str, ...],
    claims_of: str | None,
) -> int:
    """Remove all that this owner wrote or adopted. Needs no cluster.

    Stop the agents and the controller first. Exits with 1 if anything of it may be left.
    """
    # An unset shell variable must not turn this into the removal of all our own names.
    if claims_of == "":
        raise InvalidInput("--claims-of is empty; give the owner id that 'protodns status' shows")
    only = [parse_zone_spec(zone) for zone in zones]
    with progress("Reading the zones"):
        snapshot = read_zones(settings, only)
        cleanup = Cleanup(snapshot, keep_records=keep_records, claims_of=claims_of or "")
        removal = cleanup.preview()
    if yes:
        with progress("Removing", len(removal.changes)) as advance:
            removal = cleanup.run(advance)
    if output == "json":
        print_json(removal)
    else:
        _say_differences(removal.changes, "Removed" if yes else "To remove")
        for note in removal.notes:
            say(f"note: {note}", "dim")
        say_problems(removal.problems)
        say(_removal_summary(removal, keep_records, bool(claims_of)), "bold")
    return int(bool(removal.problems))


def _removal_summary(removal: Removal, keep_records: bool, claims: bool) -> str:
    owner, yes, own_records = removal.owner, removal.written, (GROUP_PREFIX, CLUSTER_PREFIX)
    changed = {c.name for c in removal.changes if not c.name.startswith(own_records)}
    names = counted(len(changed), "claim" if claims else "name")
    what = f"{'the markers of ' if keep_records else ''}{names} of {owner}"
    if removal.problems:
        return f"{'Removed' if yes else 'Found'} {what}, but the cleanup is incomplete."
    if claims and not removal.changes:
        return (
            f"Found no claim of {owner} in this group. Give the whole owner id, as in the "
            "CLUSTER column of 'protodns status'."
        )
    if not removal.changes:
        return f"Found nothing of {owner} to remove. 'protodns status' lists the other owners."
    if yes:
        return f"Removed {what}. An agent or controller that still runs will write them again."
    first = "" if claims else " Stop the agents and the controller;"
    return f"Nothing was written.{first} {'add' if first else 'Add'} --yes to remove {what}."
