"""The entries of `providers`. A provider declares itself in a subclass of `ProviderSettings`.

Providers are in a layer above the config, so they are imported by name. A built-in one is a
package of `protodns.providers`; any other is an entry point in the group of the same name.
"""

from collections import Counter
from collections.abc import Callable, Collection
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pkgutil import iter_modules
from typing import Any, ClassVar, Literal

from msgspec import inspect
from msgspec.structs import replace

from protodns.config.scalars import Domain, Duration, Rate, ZonePattern
from protodns.config.section import Section, refuse_repeats
from protodns.model.capabilities import Capabilities, WriteLevel
from protodns.model.errors import InvalidInput, about
from protodns.model.records import View
from protodns.model.text import printable
from protodns.model.zonespec import parse_zone_spec

GROUP = "protodns.providers"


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


def find_provider(name: str) -> type[ProviderSettings] | None:
    """Reading entry points is slow, so it is done only if no built-in provider has this type."""
    return _built_in(name) or _plug_in(name)


def provider_types() -> list[str]:
    """Every type that is installed. No plug-in is imported."""
    packages = [found.name for found in iter_modules(import_module(GROUP).__path__) if found.ispkg]
    return sorted({*(name for package in packages for name in _declared(package)), *_entries()})


def provider_sections(warn: Callable[[str], object]) -> list[inspect.StructType]:
    """The providers that load. `warn` is told of each plug-in that does not."""
    found = []
    for name in provider_types():
        plug_in = None
        try:
            plug_in = _plug_in(name)
        except InvalidInput as error:
            warn(str(error))
        if declared := _built_in(name) or plug_in:
            found.append(declared)
    return [kind for kind in inspect.multi_type_info(found) if isinstance(kind, inspect.StructType)]


def _built_in(name: str) -> type[ProviderSettings] | None:
    """The package is named after the type's last word: `clouddns` for `google-clouddns`."""
    package = name.rpartition("-")[2]
    spec = find_spec(f"{GROUP}.{package}") if package.isidentifier() else None
    return _declared(package).get(name) if spec and spec.submodule_search_locations else None


def _declared(package: str) -> dict[str, type[ProviderSettings]]:
    values = vars(import_module(f"{GROUP}.{package}")).values()
    return {str(value.__struct_config__.tag): value for value in values if _is_provider(value)}


def _is_provider(value: object) -> bool:
    is_settings = isinstance(value, type) and issubclass(value, ProviderSettings)
    return is_settings and hasattr(value, "implementation") and hasattr(value, "capabilities")


@cache
def _entries() -> dict[str, list[Any]]:
    from importlib.metadata import entry_points

    try:
        entries = entry_points(group=GROUP)
    except (TypeError, ValueError) as error:
        raise InvalidInput(
            f"an installed package has a damaged entry_points.txt ({error}); reinstall it"
        ) from None
    return {name: list(entries.select(name=name)) for name in entries.names}


def _plug_in(name: str) -> type[ProviderSettings] | None:
    if not (entries := _entries().get(name)):
        return None
    packages = " and ".join(sorted(str(entry.dist.name) for entry in entries))

    def unusable(cause: str) -> InvalidInput:
        return InvalidInput(printable(f"the provider plug-in '{name}' of {packages} {cause}"))

    if _built_in(name):
        raise unusable("is ignored, as a built-in provider has that type; rename or uninstall it")
    if len(entries) > 1:
        raise unusable("is registered more than once; keep one and uninstall the rest")
    try:
        declared: type[ProviderSettings] = entries[0].load()
        fields = inspect.type_info(declared) if _is_provider(declared) else None
    except (Exception, SystemExit) as error:
        raise unusable(f"does not load ({type(error).__name__}: {error}); reinstall it") from None
    if not isinstance(fields, inspect.StructType):
        raise unusable(
            f"names {entries[0].value}; it must name a subclass of ProviderSettings "
            "that sets 'implementation' and 'capabilities'"
        )
    if fields.tag != name or name != name.lower():
        raise unusable(f"has the tag '{fields.tag}'; give both the same name, in lower case")
    for field in fields.fields:
        if not _is_readable(field.type):
            raise unusable(
                f"gives '{field.encode_name}' a type that a config cannot hold; "
                "use one of those in docs/adding-a-provider.md"
            )
    return declared


def _is_readable(kind: inspect.Type, within: tuple[type, ...] = ()) -> bool:
    """Whether the loader can read and check a value of this type."""
    match kind:
        case inspect.StructType(cls=cls, fields=fields):
            return cls not in within and all(_is_readable(f.type, (*within, cls)) for f in fields)
        case (
            inspect.VarTupleType(item_type=inner)
            | inspect.DictType(key_type=inspect.StrType(), value_type=inner)
            | inspect.UnionType(types=(inner, inspect.NoneType()))
        ):
            return _is_readable(inner, within)
        case inspect.LiteralType(values=values):
            return all(value == str(value).lower() for value in values)
        case inspect.Metadata(extra=extra):
            return "scalar" in (extra or {})
        case inspect.IntType():
            return kind == inspect.IntType(ge=kind.ge, le=kind.le)
    return kind in (inspect.StrType(), inspect.BoolType())
