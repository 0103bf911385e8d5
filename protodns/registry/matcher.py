"""Which zones a record belongs in."""

from collections.abc import Sequence
from functools import cache
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from protodns.config.providers import ProviderSettings
from protodns.config.settings import Settings
from protodns.model.desired import DesiredRecord
from protodns.model.names import is_within, lineage
from protodns.model.problems import Problem, Reason
from protodns.model.records import View, Zone
from protodns.model.routing import ONLY_ZONE
from protodns.model.values import is_private
from protodns.model.zonespec import compile_pattern, within_any

_VIEWS: tuple[View, ...] = ("external", "internal")


class Listing(Struct, frozen=True):
    """The zones that one provider offers, after its patterns and pins."""

    zones: tuple[Zone, ...] = ()
    # Zones that cannot be written, being ambiguous or gone, but that still cover their names.
    unusable: tuple[Zone, ...] = ()
    # False while a zone that might be internal is unknown: before a listing, or a pin is missing.
    complete: bool = False
    problems: tuple[Problem, ...] = ()
    # The names of the provider's zones that the config does not choose.
    left_out: frozenset[str] = frozenset()


class ZoneMatch(Struct, frozen=True):
    zones: tuple[Zone, ...]
    # Zones that the record may yet turn out to belong in. What they hold stays as it is.
    undecided: tuple[Zone, ...] = ()
    # Whether an unknown or unusable zone may be the right one.
    uncertain: bool = False


class ZoneMatcher:
    def __init__(self, settings: Settings, listings: Sequence[Listing]) -> None:
        self._settings = settings
        patterns = ((settings.include_pattern, True), (settings.exclude_pattern, False))
        # Each search, and whether a name must be found by it.
        self._patterns = [(compile_pattern(text), wanted) for text, wanted in patterns if text]
        self._providers = {provider.name: provider for provider in settings.providers}
        listings = list(map(self._without_parents, settings.providers, listings))
        self._listings = dict(zip(self._providers, listings, strict=True))
        self.complete = all(listing.complete for listing in listings)
        self.zones = tuple(zone for listing in listings for zone in listing.zones)
        # The zones of each provider, name and view. Where one is unusable, there are none.
        self._twins: dict[tuple[str, str, View], tuple[Zone, ...]] = {}
        for zone in self.zones:
            self._twins[_place(zone)] = (*self._twins.get(_place(zone), ()), zone)
        self._twins |= {_place(zone): () for listing in listings for zone in listing.unusable}
        scopes: list[Settings | ProviderSettings] = [settings, *settings.providers]
        self._filters = {d for s in scopes for d in (*s.include_domains, *s.exclude_domains)}
        # All names below the same one of these domains match the same zones.
        self._borders = {".", *self._filters, *(name for _, name, _ in self._twins)}
        self._match_at, self._zones_at = cache(self._find_match), cache(self._find_zones)

    def match(self, name: str, view: View, *, strict: bool = False) -> ZoneMatch:
        """The zones for a record. In a zone that gets both views of a name, the zone's own wins.

        With `strict`, an internal record never falls back to an external zone.
        """
        if self._patterns and not self._fits_patterns(name):
            return ZoneMatch(())
        return self._match_at(self._border(name), view, strict or self._settings.strict_views)

    def zones_of(self, name: str) -> tuple[Zone, ...]:
        """Every zone that can hold the name, whether or not it belongs there."""
        return self._zones_at(self._border(name))

    def may_touch(self, zone: Zone, name: str) -> bool:
        """Whether the domain filters let us write this name in this zone."""
        return self._allows(zone.provider, name) and self._fits_patterns(name)

    def has_room(self, zone: Zone) -> bool:
        """Whether the domain filters leave any name of the zone."""
        return bool(self.domains_in(zone))

    def domains_in(self, zone: Zone) -> list[str]:
        """The domains of a zone that the domain filters let us write, the widest first."""
        inside = sorted(domain for domain in self._filters if is_within(domain, zone.name))
        return [d for d in (zone.name, *sorted(inside, key=len)) if self._allows(zone.provider, d)]

    def changed_domains(self, earlier: "ZoneMatcher") -> set[str]:
        """The domains within which a name may match other zones than it did."""
        if earlier.complete != self.complete or not (earlier.zones and self.zones):
            return {"."}
        return {name for (_, name, _), _ in earlier._twins.items() ^ self._twins.items()}

    def is_filtered_out(self, name: str) -> bool:
        is_allowed = any(self._allows(provider, name) for provider in self._providers)
        return not (is_allowed and self._fits_patterns(name))

    def is_left_out(self, name: str) -> bool:
        """Whether it lies in a zone that a provider has, and that the config does not choose."""
        return any(not one.left_out.isdisjoint(lineage(name)) for one in self._listings.values())

    def first_zone(self, name: str) -> Zone | None:
        """The first zone of an internal name, once no earlier provider can come up with one."""
        zones = self.match(name, "internal").zones
        for provider, listing in self._listings.items():
            if zones and zones[0].provider == provider:
                return zones[0]
            is_open = not listing.complete or within_any(name, (z.name for z in listing.unusable))
            if is_open and self._allows(provider, name):
                break
        return None

    def _border(self, name: str) -> str:
        while name not in self._borders:
            name = name.partition(".")[2] or "."
        return name

    def _find_zones(self, name: str) -> tuple[Zone, ...]:
        places = product(self._providers, lineage(name), _VIEWS)
        return tuple(zone for place in places for zone in self._twins.get(place, ()))

    def _find_match(self, name: str, view: View, strict: bool) -> ZoneMatch:
        internal, external = self._covering(name, "internal"), self._covering(name, "external")
        unknown = not self.complete
        if view == "external":
            return ZoneMatch(
                external.zones + internal.zones,
                external.undecided + internal.undecided,
                unknown or internal.uncertain or external.uncertain,
            )
        if internal.zones or internal.uncertain or strict:
            return ZoneMatch(internal.zones, internal.undecided, unknown or internal.uncertain)
        if unknown:
            return ZoneMatch((), external.zones, True)
        return external

    def _covering(self, name: str, view: View) -> ZoneMatch:
        """Each provider's most specific zone of a view. Above an unusable one, all is undecided."""
        found: list[Zone] = []
        undecided, broken = [], False
        for provider in self._providers.values():
            if not self._allows(provider.name, name):
                continue
            places = ((provider.name, domain, view) for domain in lineage(name))
            covering = [self._twins[place] for place in places if place in self._twins]
            zones = [zone for twins in covering for zone in twins]
            if covering and not covering[0]:
                broken = True
                undecided += zones
            elif view == "internal" and provider.uses_all_internal_zones:
                found += zones
            else:
                found += zones[:1]
        return ZoneMatch(tuple(found), tuple(undecided), broken)

    def _without_parents(self, provider: ProviderSettings, listing: Listing) -> Listing:
        if provider.parent_zones:
            return listing

        def allowed(zones: tuple[Zone, ...]) -> tuple[Zone, ...]:
            return tuple(zone for zone in zones if self.may_touch(zone, zone.name))

        return replace(listing, zones=allowed(listing.zones), unusable=allowed(listing.unusable))

    def _fits_patterns(self, name: str) -> bool:
        return all(bool(search(name[:-1])) == wanted for search, wanted in self._patterns)

    def _allows(self, provider: str, name: str) -> bool:
        scopes: list[Settings | ProviderSettings] = [self._settings, self._providers[provider]]
        return all(
            (not scope.include_domains or within_any(name, scope.include_domains))
            and not within_any(name, scope.exclude_domains)
            for scope in scopes
        )


def _place(zone: Zone) -> tuple[str, str, View]:
    return zone.provider, zone.name, zone.view


def match_record(item: DesiredRecord, matcher: ZoneMatcher) -> ZoneMatch:
    """The zones for a record. If it asks for a zone that is none of them, nothing is decided."""
    match = matcher.match(item.name, item.view, strict=bool(item.view_stated_by))
    if not (item.properties and (zone_id := dict(item.properties).get(ONLY_ZONE))):
        return match
    zones = tuple(zone for zone in match.zones if zone.id == zone_id)
    return ZoneMatch(zones, uncertain=not zones)


def public_part(item: DesiredRecord) -> DesiredRecord:
    """What an external zone gets, if anything, of a record whose name an internal zone covers."""
    if item.view_stated_by or (item.properties and ONLY_ZONE in dict(item.properties)):
        return item
    values = () if item.leads_to_private else tuple(v for v in item.values if not is_private(v))
    return item if values == item.values else replace(item, values=values)


def wrong_zone(item: DesiredRecord, matcher: ZoneMatcher) -> Problem | None:
    """For a record that has zones, and asks for another."""
    if not (item.properties and (zone_id := dict(item.properties).get(ONLY_ZONE))):
        return None
    zones = match_record(replace(item, properties=()), matcher).zones
    if not zones or any(zone.id == zone_id for zone in zones):
        return None
    message = f"{item.name} does not belong in the zone {zone_id}; correct {ONLY_ZONE}"
    return Problem(str(item.source), Reason.INVALID_ANNOTATION, message, item.name)
