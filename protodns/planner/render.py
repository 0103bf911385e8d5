"""The records that objects would give, with no zone to compare them with."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from protodns.config.settings import Settings
from protodns.model.desired import DesiredRecord, SourceResult
from protodns.model.problems import Problem
from protodns.model.records import View
from protodns.planner.admission import Admission
from protodns.planner.merge import arbitrate, merge

_VIEWS: tuple[View, ...] = ("external", "internal")


class Rendered(Struct, frozen=True, gc=False):
    name: str
    type: str
    ttl: int
    values: tuple[str, ...]
    view: View
    sources: tuple[str, ...]


def preview(
    settings: Settings, results: Iterable[SourceResult]
) -> tuple[list[Rendered], list[Problem]]:
    admission = Admission(settings)
    by_name: dict[str, list[DesiredRecord]] = defaultdict(list)
    problems: set[Problem] = set()
    for result in results:
        problems.update(result.problems)
        for item in result.wants:
            if refusal := admission.refusal(item):
                problems.add(refusal)
            else:
                by_name[item.name].append(item)
    rendered = []
    for name in sorted(by_name):
        desired: Sequence[DesiredRecord] = by_name[name]
        if not settings.controller.merge_namespaces:
            desired, lost = arbitrate(desired, "")
            problems.update(lost)
        for view in _VIEWS:
            if in_view := [item for item in desired if item.view == view]:
                records, used, clashes = merge(in_view)
                problems.update(clashes)
                for record in records:
                    sources = tuple(sorted({str(w.source) for w in used if w.type == record.type}))
                    rendered.append(
                        Rendered(name, record.type, record.ttl, record.values, view, sources)
                    )
    return rendered, sorted(problems)
