"""`protodns render`: the records that manifests would give."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from pathlib import Path

import click
import msgspec

from protodns.cli.common import config_option, find_config
from protodns.cli.terminal import output_option, progress, warn
from protodns.config.files import STDIN
from protodns.config.loader import load_settings
from protodns.config.settings import Settings
from protodns.model.desired import ObjectRef
from protodns.model.errors import InvalidInput
from protodns.model.problems import Problem, Reason
from protodns.model.records import shown_properties
from protodns.model.text import printable
from protodns.model.zonespec import within_any
from protodns.operations import stated_zones
from protodns.planner.objects.render import Rendered, render
from protodns.registry.matcher import Listing, ZoneMatcher
from protodns.sources.manifests import Manifests
from protodns.sources.objects import KubeObject
from protodns.sources.skip_reasons import mentioned_names, skip_reason
from protodns.sources.source_index import SourceIndex

_MAX_NOTES = 20
_MAX_COLUMN = 50
_NO_OBJECTS = (
    "the input holds no object that can ask for a name, such as a Service; "
    "give manifests with -f, and a config with --config"
)
# With no config there is no cluster, and so no name is reserved.
_DEFAULTS = Settings(cluster="cluster.invalid.")


@click.command("render")
@click.option(
    "-f",
    "--filename",
    "files",
    metavar="FILE",
    multiple=True,
    help="YAML or JSON manifests: a file, a folder, or - for standard input.",
)
@click.argument("more_files", metavar="[FILE]...", nargs=-1)
@config_option
@output_option
@click.option("--strict", is_flag=True, help="Exit with 1 if there is any problem.")
def render_command(
    files: tuple[str, ...],
    more_files: tuple[str, ...],
    config: Path | None,
    output: str,
    strict: bool,
) -> int:
    """Show the records that manifests would give, with no cluster and no provider."""
    if not files and not more_files:
        raise InvalidInput("there is nothing to read; name manifests with -f FILE, or use -f -")
    gc.set_threshold(200_000, 20, 20)  # Nearly all that is allocated stays until the exit.
    path = find_config(config)
    settings = load_settings(path) if path else _DEFAULTS
    index = SourceIndex(settings)
    manifests = Manifests(index.kinds)
    mentioning: dict[ObjectRef, KubeObject] = {}
    found_any = False
    # A bar would draw over what someone types.
    with nullcontext() if STDIN in files + more_files else progress("Reading the manifests"):
        for kind, obj in manifests.read(files + more_files):
            found_any = True
            index.put(kind, obj)
            if output == "text" and kind != "Node" and mentioned_names(obj):
                mentioning[ObjectRef(kind, obj.metadata.namespace, obj.metadata.name)] = obj
    if manifests.problems and not manifests.documents:
        first = manifests.problems[0]
        raise InvalidInput(first.message if first.source in first.message else str(first))
    with progress("Finding the records"):
        for kind in index.kinds:
            index.finish_listing(kind)
        results = index.flush()
        records, problems = render(settings, results)
    problems = [*manifests.problems, *problems, *_outside_zones(records, settings)]
    # Names share their values in memory, so the output can be far larger than the records.
    sys.stdout.writelines(_json_pieces(records, problems) if output == "json" else _lines(records))
    sys.stdout.flush()
    if output == "text":
        for problem in problems:
            warn("problem", f"{problem} [{problem.reason}]")
        for result in results:
            mentioning.pop(result.source, None)
        notes = _skip_notes(index, mentioning) if found_any or problems else [_NO_OBJECTS]
        for note in islice(notes, _MAX_NOTES):
            warn("note", note)
    return int(manifests.incomplete or (strict and bool(problems)))


def _outside_zones(records: Sequence[Rendered], settings: Settings) -> list[Problem]:
    """A name that the domain filters leave to another install is no problem."""
    zones = stated_zones(settings) or ["."]
    matcher = ZoneMatcher(settings, [Listing() for _ in settings.providers])
    cause = "lies in none of the zones; correct the name, or add its zone to a provider"
    problems = {
        Problem(source, Reason.NO_ZONE, f"{record.name} {cause}", record.name)
        for record in records
        if not (within_any(record.name, zones) or matcher.is_filtered_out(record.name))
        for source in record.sources
    }
    return sorted(problems)


def _json_pieces(records: Sequence[Rendered], problems: Sequence[Problem]) -> Iterator[str]:
    def indented(value: object, margin: str) -> str:
        return msgspec.json.format(msgspec.json.encode(value)).decode().replace("\n", margin)

    yield '{\n  "records": ['
    for position, record in enumerate(records):
        yield (",\n    " if position else "\n    ") + indented(record, "\n    ")
    yield "\n  ]" if records else "]"
    shown = [{"source": p.source, "reason": p.reason, "message": p.message} for p in problems]
    yield ',\n  "problems": ' + indented(shown, "\n  ") + "\n}\n"


def _skip_notes(index: SourceIndex, objects: dict[ObjectRef, KubeObject]) -> Iterator[str]:
    for source, obj in objects.items():
        if why := skip_reason(index, source.kind, obj, mentioned_names(obj)[0]):
            yield f"{source} gives no record: {why}"


def _lines(records: Sequence[Rendered]) -> Iterator[str]:
    """As in a zone file."""
    if not records:
        yield "; no records\n"
    width = min(_MAX_COLUMN, max((len(record.name) for record in records), default=0))
    for record in records:
        start = f"{record.name:<{width}} {record.ttl:>5} IN {record.type:<5}"
        more = f" and {len(record.sources) - 3} more" if len(record.sources) > 3 else ""
        properties = shown_properties(record.properties, record.set_identifier)
        comment = f"; {record.view}, {printable(' '.join(record.sources[:3]))}{more}{properties}"
        yield "".join([f"{start} {value:<15} {comment}\n" for value in record.values])
