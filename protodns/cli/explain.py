"""`protodns explain`."""

from collections.abc import Iterator
from pathlib import Path

import click

from protodns.cli.changes import diff_lines, dry_run_options
from protodns.cli.terminal import Line, print_json, progress, say, say_all
from protodns.config.settings import Settings
from protodns.model.names import parse_name
from protodns.model.records import shown_properties
from protodns.operations.explain import explain
from protodns.operations.explain.facts import Explanation

_MAX_OBJECTS = 20
_FOLLOWS = "has a problem; if it has the name already, that gives"
_GOOD = ("Served", "Retained")


@click.command("explain")
@click.argument("name")
@dry_run_options
def explain_command(name: str, settings: Settings, kubeconfig: Path | None, output: str) -> None:
    """Tell why a name is or is not there. Writes nothing.

    With no cluster at hand it tells what the zones and DNS show, and what it could not check.
    """
    name = parse_name(name)
    with progress("Asking the cluster, the zones and DNS"):
        facts = explain(name, settings, kubeconfig)
    if output == "json":
        print_json(facts)
        return
    style = "bold green" if facts.cause in _GOOD else "bold yellow"
    say(f"{facts.name} [{facts.cause}] {facts.message}", style)
    sections = {
        "Objects": _objects(facts),
        "Zones": _zones(facts),
        "Changes": _changes(facts),
        "Problems": ((f"{problem} [{problem.reason}]", "yellow") for problem in facts.problems),
        "DNS answers": _answers(facts),
        "Not checked": ((text, "dim") for text in facts.unchecked),
    }
    for title, lines in sections.items():
        if body := [(f"  {text}", style) for text, style in lines]:
            say_all([("", ""), (f"{title}:", "bold"), *body])


def _objects(facts: Explanation) -> Iterator[Line]:
    for obj in facts.objects[:_MAX_OBJECTS]:
        verb = "asks for" if obj.targets else _FOLLOWS
        for target in obj.targets or obj.follows:
            asked = f"{target.ttl} {target.type} {', '.join(target.values)} ({target.view})"
            asked += shown_properties(target.properties, target.set_identifier)
            yield f"{obj.source} {verb} {asked}", ""
        if not (obj.targets or obj.follows):
            yield f"{obj.source} gives no record: {obj.silence or 'see its problem'}", ""
    if len(facts.objects) > _MAX_OBJECTS:
        yield f"and {len(facts.objects) - _MAX_OBJECTS} more, which -o json lists", "dim"


def _zones(facts: Explanation) -> Iterator[Line]:
    for entry in facts.zones:
        state = f"owned by {', '.join(entry.owners)}" if entry.owners else "no owner"
        state += f", kept by the {entry.held_by}" if entry.held_by else ""
        state += ", retained" if entry.retained else ""
        yield f"{entry.place}: {state if entry.records or entry.owners else 'no records'}", ""
        yield from ((f"  {line}", "") for values in entry.records for line in values.lines())
        yield from ((f"  {claim}", "yellow") for claim in entry.absent)
        yield from ((f"  {claim}", "yellow" if claim.down else "") for claim in entry.shared)


def _changes(facts: Explanation) -> Iterator[Line]:
    for state, changes in (("pending", facts.pending), ("held", facts.held)):
        for change in changes:
            yield f"{state} in {change.place}", ""
            yield from ((f"  {text}", style) for text, style in diff_lines(change))


def _answers(facts: Explanation) -> Iterator[Line]:
    for reply in facts.answers:
        text = f"{reply.server}: {reply.type} {', '.join(reply.values) or 'none'}"
        yield text, "" if reply.current else "yellow"
