"""The entries of `providers`. A provider declares itself in a subclass of `ProviderSettings`."""

from collections import Counter
from collections.abc import Collection
from itertools import product
from typing import ClassVar, Literal

from msgspec.structs import replace

from protodns.config.scalars import Domain, Duration, Rate, ZonePattern
from protodns.config.section import Section, refuse_repeats
from protodns.model.capabilities import Capabilities, WriteLevel
from protodns.model.errors import InvalidInput, about
from protodns.model.records import View
from protodns.model.zonespec import parse_zone_spec


class ProviderSettings(Section, frozen=True, kw_only=True, tag_field="type"):
    # The `Provider` subclass as `module:Class`. It is imported only when a provider is built.
    implementation: ClassVar[str]
    capabilities: ClassVar[Capabilities]
    # The pip requirement that installs its SDK, if that is optional: `package[extra]`.
    extra: ClassVar[str] = ""
    # If false, `zones` must name each zone.
    lists_zones: ClassVar[bool] = True

    name: str = ""
    """What messages and metrics call this provider. Default: its type, numbered if repeated."""
    zones: tuple[ZonePattern, ...] = ()
    """The zones to use, each as `NAME`, `NAME/ID`, `*/ID`, `*/*END-OF-ID` or `*`. Default: all
    that it lists. `rfc2136`, `coredns` and `zonefile` list none, so they need each `NAME`."""
    view: View = "external"
    """The view of its zones. A private cloud zone is always internal."""
    include_domains: tuple[Domain, ...] = ()
    """Touch only names in these domains. Default: all."""
    exclude_domains: tuple[Domain, ...] = ()
    """Never touch names in these domains."""
    parent_zones: bool = True
    """If false, a zone is used only if the domain filters and patterns allow its own name."""
    timeout: Duration = 8.0
    """The deadline of one request."""

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def uses_all_internal_zones(self) -> bool:
        """Whether a name goes to each internal zone that covers it, not only the nearest."""
        return False

    @property
    def has_txt(self) -> bool:
        return True

    @property
    def write_level(self) -> WriteLevel:
        """That of `capabilities`, unless a setting lowers it."""
        return self.capabilities.write_level

    def check(self) -> None:
        """Raise `InvalidInput` if the settings contradict each other. It does no I/O."""

    def zone_stores(self) -> tuple[str, list[str]]:
        """The key that chooses where zones are stored, and an id for each store that is used.

        Two entries may not write different views of a zone into the same store.
        """
        return "", []

    def storage_urls(self) -> tuple[str, ...]:
        """The database that holds the records. An agent refuses the etcd that it bootstraps."""
        return ()

    def storage_directory(self) -> str:
        """The local directory that holds the records. `doctor` checks that it is writable."""
        return ""

    def least_permissions(self, zone_ids: Collection[str]) -> dict[str, object] | None:
        """The policy that `doctor` prints: for these zones, or for all if none is given."""
        return None


class CloudSettings(ProviderSettings, frozen=True, kw_only=True):
    visibility: Literal["public", "private", "any"] = "any"
    """Use only zones of this visibility."""
    rate_limit: Rate = 5.0
    """Requests a second. `none` switches all pacing off."""


def checked_providers(providers: tuple[ProviderSettings, ...]) -> tuple[ProviderSettings, ...]:
    """Each with a name, if they agree with each other."""
    named, seen = [], Counter[str]()
    users: dict[tuple[str, ...], tuple[int, str]] = {}
    for index, provider in enumerate(providers):
        with about(f"providers[{index}]"):
            _check_provider(provider)
        # Two views in one copy of a zone would publish internal addresses, and undo each other.
        setting, stores = provider.zone_stores()
        for zone, store in product(provider.zones, stores):
            other, view = users.setdefault((provider.type, zone, store), (index, provider.view))
            if view != provider.view:
                raise InvalidInput(
                    f"providers[{other}] and providers[{index}] would write both views of {zone} "
                    f"into one copy of it; give each its own '{setting}'"
                )
        seen[provider.type] += 1
        number = f"-{seen[provider.type]}" if seen[provider.type] > 1 else ""
        named.append(replace(provider, name=provider.name or provider.type + number))
    refuse_repeats((provider.name for provider in named), "the names of providers")
    return tuple(named)


def _check_provider(provider: ProviderSettings) -> None:
    if provider.timeout <= 0:
        raise InvalidInput("'timeout' must be above zero; raise it")
    specs = [parse_zone_spec(zone) for zone in provider.zones]
    if not provider.lists_zones and (not specs or any(spec.id or not spec.name for spec in specs)):
        fix = "name them, as in 'zones: [example.com]'"
        raise InvalidInput(f"{provider.type} cannot list its zones; {fix}")
    provider.check()
