"""The providers of a config, and the zones that it chooses of those that they offer."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from operator import attrgetter
from typing import TypeVar

from protodns.config.providers import ProviderSettings
from protodns.config.settings import Settings
from protodns.model.clock import Clock
from protodns.model.names import is_within, lineage
from protodns.model.problems import Problem, Reason
from protodns.model.records import RecordSet, View, Zone, grouped
from protodns.model.zonespec import ZoneSpec, parse_zone_spec
from protodns.providers.base import Provider
from protodns.providers.errors import ProviderError, Throttled, Unavailable
from protodns.providers.factory import build_provider
from protodns.providers.limiter import counted, retrying
from protodns.registry.matcher import Listing, ZoneMatcher
from protodns.service.lifecycle import in_background
from protodns.service.telemetry import Stats

ReadNames = Callable[[Zone, Collection[str]], Iterable[RecordSet]]
T = TypeVar("T")
log = logging.getLogger(__name__)
_VANISHED = (
    "this zone is no longer listed, and its internal names go nowhere else; "
    "bring it back, or restart to go on without it"
)


def select_zones(
    provider: ProviderSettings,
    cluster: str,
    offered: list[Zone],
    before: Listing,
    read_names: ReadNames,
) -> Listing:
    specs = [parse_zone_spec(text) for text in provider.zones] or [ZoneSpec()]
    specs = [one for spec in specs for one in _with_whole_ids(spec, offered)]
    pins = {spec for spec in specs if spec.pins}
    # Sets, so that many pins and many zones cost no product.
    pinned = [zone for zone in offered if not pins.isdisjoint(_pins_of(zone))]
    missing = sorted(map(str, pins.difference(*map(_pins_of, pinned))))
    fix = "create it, or correct 'zones' or the credentials' account"
    problems = [
        Problem(provider.name, Reason.MISSING_ZONE, f"no zone matches {pin}; {fix}")
        for pin in missing
    ]

    pinned_names = {zone.name for zone in pinned}
    others = [zone for zone in offered if zone.name not in pinned_names]
    takes_all = ZoneSpec() in specs
    # Of the zones that are not asked for, only one at the cluster's name is worth a warning.
    children = others if takes_all else [z for z in others if is_within(cluster, z.name)]
    undelegated = _undelegated(pinned, children, read_names)
    for child, parent in undelegated.items():
        message = (
            f"the pinned zone {parent.name} does not delegate to it, so its names are written "
            f"there; add NS records for {child.name} or delete this zone"
        )
        problems.append(Problem(str(child), Reason.UNDELEGATED_ZONE, message))
    chosen = pinned + [zone for zone in others if takes_all and zone not in undelegated]

    twins = grouped(chosen, lambda zone: (zone.name, zone.view))
    usable: list[Zone] = []
    ambiguous: list[Zone] = []
    for (name, view), group in twins.items():
        group.sort(key=attrgetter("id"))
        if len(group) == 1 or (view == "internal" and provider.uses_all_internal_zones):
            usable += group
            continue
        ambiguous += group
        message = (
            f"{len(group)} {view} zones are named {name} ({', '.join(z.id for z in group)}), so "
            f"none is used; pin one, as in 'zones: [\"*/{group[0].id}\"]'"
        )
        problems.append(Problem(provider.name, Reason.AMBIGUOUS_ZONE, message))

    # An internal zone that vanishes still covers its names. If they fell back to the public zone,
    # a glitch or a lost permission would publish them.
    known = (zone for zone in before.zones + before.unusable if zone.view == "internal")
    still_offered = set(offered)
    vanished = [z for z in known if z not in still_offered and (z.name, z.view) not in twins]
    problems += [Problem(str(zone), Reason.MISSING_ZONE, _VANISHED) for zone in vanished]
    return Listing(
        zones=tuple(usable),
        unusable=(*ambiguous, *vanished),
        complete=not missing,
        problems=tuple(problems),
        left_out=frozenset(zone.name for zone in still_offered.difference(chosen)),
    )


def _pins_of(zone: Zone) -> list[ZoneSpec]:
    return [ZoneSpec(zone.name, zone.id), ZoneSpec(zone.name), ZoneSpec("", zone.id)]


def _with_whole_ids(spec: ZoneSpec, offered: list[Zone]) -> list[ZoneSpec]:
    matching = filter(spec.matches, offered) if spec.id.startswith("*") else ()
    return [ZoneSpec(spec.name, zone.id) for zone in matching] or [spec]


def _undelegated(pinned: list[Zone], others: list[Zone], read: ReadNames) -> dict[Zone, Zone]:
    """Each zone that lies below a pinned one with no NS records leading to it, with that one."""
    by_name = {(zone.name, zone.view): zone for zone in pinned}
    below: dict[Zone, list[Zone]] = defaultdict(list)
    for zone in others:
        keys = ((name, zone.view) for name in lineage(zone.name))
        if parent := next((by_name[key] for key in keys if key in by_name), None):
            below[parent].append(zone)
    found: dict[Zone, Zone] = {}
    for parent, children in below.items():
        between = {n for z in children for n in lineage(z.name) if not is_within(parent.name, n)}
        cuts = {record.name for record in read(parent, between) if record.type == "NS"}
        found |= {child: parent for child in children if cuts.isdisjoint(lineage(child.name))}
    return found


class ZoneCatalog:
    def __init__(
        self,
        settings: Settings,
        providers: Sequence[Provider] | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.settings = settings
        self.clock = clock or Clock()
        self.stats = Stats()
        built = providers or [build_provider(entry) for entry in settings.providers]
        self.entries = {entry.name: entry for entry in settings.providers}
        self.providers = dict(zip(self.entries, built, strict=True))
        self._listings = dict.fromkeys(self.providers, Listing())
        # Why each provider's last listing failed. None if it worked, and absent before the first.
        self._failures: dict[str, str | None] = {}
        self._lock = threading.Lock()
        # Replaced whole whenever a listing changes.
        self.matcher = ZoneMatcher(settings, list(self._listings.values()))

    def refresh(self) -> None:
        """List every provider's zones, all at once. Failures become problems."""
        listings = {name: in_background(self.refresh_provider, name) for name in self.providers}
        for name, listing in listings.items():
            if error := listing.exception():
                # Otherwise the provider would seem to have no zones.
                log.error("a bug in protodns stopped the listing of %s", name, exc_info=error)
                self._failures[name] = "this is a bug; report it with the log"

    def refresh_provider(self, name: str) -> None:
        """List one provider's zones. If that fails, those already known stay."""
        provider, entry = self.providers[name], self.entries[name]
        try:
            offered, before = self.read(name, "zones", provider.zones), self._listings[name]
            listing = select_zones(entry, self.settings.cluster, offered, before, self.read_names)
        except ProviderError as error:
            self._failures[name] = str(error)
            return
        with self._lock:
            if listing != self._listings[name]:
                self._listings[name] = listing
                self.matcher = ZoneMatcher(self.settings, list(self._listings.values()))
            self._failures[name] = None

    def match(self, name: str, view: View) -> tuple[Zone, ...]:
        return self.matcher.match(name, view).zones

    def provider(self, zone: Zone) -> Provider:
        return self.providers[zone.provider]

    def problems(self) -> list[Problem]:
        return [problem for name in self.providers for problem in self.problems_of(name)]

    def problems_of(self, provider: str) -> list[Problem]:
        problems = list(self._listings[provider].problems)
        if (cause := self._failures.get(provider)) is not None:
            message = f"cannot list its zones: {cause}"
            problems.append(Problem(provider, Reason.PROVIDER_ERROR, message))
        return problems

    def was_listed(self, provider: str) -> bool:
        """Whether a listing has come or has failed."""
        return provider in self._failures

    def is_whole(self, provider: str) -> bool:
        """Whether its last listing worked and every zone that the config means is usable."""
        listing = self._listings[provider]
        return listing.complete and not listing.unusable and self._failures.get(provider) is None

    def read(self, provider: str, call_name: str, call: Callable[[], T]) -> T:
        """Make a call that changes nothing, and so is safe to repeat."""
        attempt = partial(counted, self.stats, provider, call_name, call)
        return retrying(attempt, (Throttled, Unavailable), self.clock)

    def read_names(self, zone: Zone, names: Collection[str]) -> list[RecordSet]:
        read = self.provider(zone).read_names
        return self.read(zone.provider, "read_names", lambda: list(read(zone, names)))

    def close(self) -> None:
        for provider in self.providers.values():
            provider.close()


def is_required(zones: ZoneCatalog, zone: Zone) -> bool:
    """Whether the config names a zone, or has a name in it. Objects may need others too."""
    settings, entry = zones.settings, zones.entries[zone.provider]
    if any(spec.pins and spec.matches(zone) for spec in map(parse_zone_spec, entry.zones)):
        return True
    names = settings.names
    wanted: list[tuple[str, View]] = [(names.api_internal, "internal")]
    if settings.bootstrap:
        wanted.append((names.api_external, "external"))
        wanted += [(record.name, view) for record, view in names.fixed]
    return any(zone in zones.match(name, view) for name, view in wanted)
