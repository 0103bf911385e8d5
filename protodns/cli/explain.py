"""`protodns explain`."""

from collections.abc import Iterator
from pathlib import Path

import click

from protodns.cli.common import config_option, kubeconfig_option, output_option, print_json
from protodns.cli.diff import diff_lines
from protodns.cli.owner import owner_option, read_settings_as
from protodns.cli.terminal import Line, progress, say, say_all
from protodns.model.names import parse_name
from protodns.operations.explain import Explanation, explain

_MAX_OBJECTS = 20
_GOOD = ("Served", "Retained")


@click.command("explain")
@click.argument("name")
@config_option
@kubeconfig_option
@owner_option
@output_option
def command(
    name: str, config: Path | None, kubeconfig: Path | None, owner_id: str | None, output: str
) -> None:
    """Tell why a name is or is not there. Writes nothing.

    With no cluster at hand it tells what the zones and DNS show, and what it could not check.
    """
    name = parse_name(name)
    settings = read_settings_as(config, owner_id)
    with progress("Asking the cluster, the zones and DNS"):
        found = explain(name, settings, kubeconfig)
    if output == "json":
        print_json(found)
        return
    style = "bold green" if found.cause in _GOOD else "bold yellow"
    say(f"{found.name} [{found.cause}] {found.message}", style)
    sections = {
        "Objects": _objects(found),
        "Zones": _zones(found),
        "Changes": _changes(found),
        "Problems": ((f"{problem} [{problem.reason}]", "yellow") for problem in found.problems),
        "DNS answers": _answers(found),
        "Not checked": ((text, "dim") for text in found.unchecked),
    }
    for title, lines in sections.items():
        if body := [(f"  {text}", style) for text, style in lines]:
            say_all([("", ""), (f"{title}:", "bold"), *body])


def _objects(found: Explanation) -> Iterator[Line]:
    for asker in found.objects[:_MAX_OBJECTS]:
        for target in asker.targets:
            asked = f"{target.ttl} {target.type} {', '.join(target.values)} ({target.view})"
            yield f"{asker.source} asks for {asked}", ""
        if not asker.targets:
            yield f"{asker.source} gives no record: {asker.silence or 'see its problem'}", ""
    if len(found.objects) > _MAX_OBJECTS:
        yield f"and {len(found.objects) - _MAX_OBJECTS} more, which -o json lists", "dim"


def _zones(found: Explanation) -> Iterator[Line]:
    for place in found.zones:
        state = f"owned by {', '.join(place.owners)}" if place.owners else "no owner"
        state += f", kept by the {place.held_by}" if place.held_by else ""
        state += ", retained" if place.retained else ""
        yield f"{place.place}: {state if place.records or place.owners else 'no records'}", ""
        yield from ((f"  {line}", "") for values in place.records for line in values.lines())
        yield from ((f"  {claim}", "yellow") for claim in place.absent)


def _changes(found: Explanation) -> Iterator[Line]:
    for state, changes in (("pending", found.pending), ("held", found.held)):
        for change in changes:
            yield f"{state} in {change.place}", ""
            yield from ((f"  {text}", style) for text, style in diff_lines(change))


def _answers(found: Explanation) -> Iterator[Line]:
    for reply in found.answers:
        text = f"{reply.server}: {reply.type} {', '.join(reply.values) or 'none'}"
        yield text, "" if reply.current else "yellow"
