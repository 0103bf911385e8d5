"""The records that objects would give, with no zone to compare them with."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from protodns.config.settings import Settings
from protodns.engine.admission import Admission
from protodns.engine.merge import arbitrate, merge
from protodns.model.problems import Problem
from protodns.model.records import View
from protodns.model.wants import Outcome, Want

_VIEWS: tuple[View, ...] = ("external", "internal")


class Rendered(Struct, frozen=True, gc=False):
    name: str
    type: str
    ttl: int
    values: tuple[str, ...]
    view: View
    sources: tuple[str, ...]


def preview(
    settings: Settings, outcomes: Iterable[Outcome]
) -> tuple[list[Rendered], list[Problem]]:
    admission = Admission(settings)
    by_name: dict[str, list[Want]] = defaultdict(list)
    problems: set[Problem] = set()
    for outcome in outcomes:
        problems.update(outcome.problems)
        for want in outcome.wants:
            if refusal := admission.refusal(want):
                problems.add(refusal)
            else:
                by_name[want.name].append(want)
    rendered = []
    for name in sorted(by_name):
        wants: Sequence[Want] = by_name[name]
        if not settings.controller.merge_namespaces:
            wants, lost = arbitrate(wants, "")
            problems.update(lost)
        for view in _VIEWS:
            if in_view := [want for want in wants if want.view == view]:
                records, used, clashes = merge(in_view)
                problems.update(clashes)
                for record in records:
                    sources = tuple(sorted({str(w.source) for w in used if w.type == record.type}))
                    rendered.append(
                        Rendered(name, record.type, record.ttl, record.values, view, sources)
                    )
    return rendered, sorted(problems)
