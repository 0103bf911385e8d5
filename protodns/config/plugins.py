"""Finding the installed providers. They are in a layer above the config, so they are imported
by name. A built-in one is a package of `protodns.providers`; any other is an entry point in the
group of the same name.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules
from typing import Any

from msgspec import inspect

from protodns.config.providers import ProviderSettings
from protodns.model.errors import InvalidInput
from protodns.model.text import printable

GROUP = "protodns.providers"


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
