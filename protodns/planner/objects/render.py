"""The records that objects would give: the planner, run on zones that are empty."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from protodns.config.settings import ExternalDnsSettings, Settings
from protodns.model.desired import PROXIED, DesiredRecord, SourceResult
from protodns.model.problems import Problem, Reason
from protodns.model.records import Properties, View, Zone
from protodns.model.routing import AWS_PROPERTIES
from protodns.model.values import RECORD_TYPES
from protodns.planner.diff import ZoneFacts
from protodns.planner.isolation import Surroundings
from protodns.planner.objects.admission import Admission, NamespaceQuota, oldest_first
from protodns.planner.objects.names import NamePlanner, Plan, Request
from protodns.planner.objects.placement import plan_name
from protodns.providers.base import Capabilities, ProviderLimits
from protodns.registry.cache import ZoneCache
from protodns.registry.state import NameState

_VIEWS: tuple[View, ...] = ("external", "internal")
# The provider, and so its limit, is unknown here. A set this large exceeds the usual ones.
_MANY_VALUES = 1_000


class Rendered(Struct, frozen=True, gc=False, omit_defaults=True):
    name: str
    type: str
    ttl: int
    values: tuple[str, ...]
    view: View
    sources: tuple[str, ...]
    properties: Properties = ()
    set_identifier: str = field(default="", name="setIdentifier")


class _NoLimits(ProviderLimits):
    name = "render"
    capabilities = Capabilities(
        record_types=RECORD_TYPES,
        max_values=sys.maxsize,
        batch_limits=(sys.maxsize,),
        set_identifiers=True,
        properties=AWS_PROPERTIES | {PROXIED},
        webhook_properties=True,
    )


class _Unseen(Surroundings):
    def is_published(self, name: str) -> bool:
        """Any name may exist in the real zone, so no wildcard is known to answer for it."""
        return True


def render(
    settings: Settings, results: Iterable[SourceResult]
) -> tuple[list[Rendered], list[Problem]]:
    admission = Admission(settings)
    by_name: dict[str, list[DesiredRecord]] = defaultdict(list)
    problems: set[Problem] = set()
    quota = NamespaceQuota(admission)
    for result in oldest_first(results) if admission.quotas else results:
        problems.update(result.problems)
        refusals = {item: admission.refusal(item) for item in result.wants}
        quota.ask(result.source, (item for item in result.wants if not refusals[item]))
        for item in result.wants:
            if refusal := refusals[item] or quota.refusal(item):
                problems.add(refusal)
            else:
                by_name[item.name].append(item)
    policies = {view: _policy(settings, view) for view in _VIEWS}
    rendered: list[Rendered] = []
    for name, desired in sorted(by_name.items()):
        for view in sorted({item.view for item in desired}):
            plan = plan_name(policies[view], Request(NameState(name), desired))
            problems.update(plan.problems)
            rendered += _rendered(name, view, plan)
    for big in (record for record in rendered if len(record.values) > _MANY_VALUES):
        message = (
            f"{big.name} has over {_MANY_VALUES:,} {big.type} values, so a provider will get a "
            "stable subset of them; spread them over several names"
        )
        problems.update(Problem(s, Reason.TOO_MANY_VALUES, message, big.name) for s in big.sources)
    rendered.sort(key=lambda r: (r.name, r.view, r.type, r.set_identifier))
    return rendered, sorted(problems)


def _rendered(name: str, view: View, plan: Plan) -> Iterator[Rendered]:
    for r in plan.change.new if plan.change else ():
        key = view, r.type, r.set_identifier
        used = {str(i.source) for i in plan.used if (i.view, i.type, i.set_identifier) == key}
        if r.name == name and (sources := tuple(sorted(used))):
            yield Rendered(
                name, r.type, r.ttl, r.values, view, sources, r.properties, r.set_identifier
            )


def _policy(settings: Settings, view: View) -> NamePlanner:
    cache = ZoneCache(Zone("", "", ".", view), ExternalDnsSettings())
    cache.replace({})
    return NamePlanner(settings, ZoneFacts(cache, _NoLimits(), _Unseen(cache)))
