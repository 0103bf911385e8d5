"""From an entry of `providers` to its provider."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from protodns.model.errors import ProtodnsError
from protodns.providers.base import Provider, ProviderSettings


def build_provider(settings: ProviderSettings) -> Provider:
    try:
        implementation = _implementation(type(settings))
    except (Exception, SystemExit) as error:
        cause = f"does not load ({type(error).__name__}: {error}); reinstall its package"
        if settings.extra and isinstance(error, ModuleNotFoundError):
            package, _, extra = settings.extra.removesuffix("]").partition("[")
            fix = f"run: pip install '{settings.extra}'"
            if package == "protodns":
                fix = f"in a clone, run: pip install '.[{extra}]', "
                fix += f"or build the bundle with --extra {extra}"
            cause = f"needs {settings.extra} ({error.name} is missing); {fix}"
        elif isinstance(error, ImportError) and settings.implementation.startswith("protodns."):
            cause = f"does not work with an installed library ({error}); "
            cause += "install the versions of requirements.lock"
        elif isinstance(error, AttributeError | ImportError):
            cause = cause.removesuffix("reinstall its package")
            cause += "its settings' `implementation` must be a plain class attribute that names "
            cause += "an installed `module:Class`"
        raise ProtodnsError(f"the {settings.type} provider {cause}") from None
    is_provider = isinstance(implementation, type) and issubclass(implementation, Provider)
    if is_provider and (missing := sorted(implementation.__abstractmethods__)):
        raise ProtodnsError(
            f"{settings.implementation} lacks {', '.join(missing)}; tell its author"
        )
    provider: Provider | None = implementation(settings) if is_provider else None
    # Some callers read the write level from the settings and others from the provider.
    actual = getattr(getattr(provider, "capabilities", None), "write_level", None)
    if provider is None or actual != settings.write_level:
        raise ProtodnsError(
            f"{settings.implementation} must be a subclass of Provider with the capabilities "
            f"that its settings declare; tell the author of the {settings.type} provider"
        )
    provider.name = getattr(provider, "name", settings.name or settings.type)
    return provider


def lazy_export(declared: type[ProviderSettings]) -> Callable[[str], Any]:
    """A package's `__getattr__`, which imports the provider class and its SDK on first use."""

    def get(name: str) -> Any:
        if name != declared.implementation.partition(":")[2]:
            raise AttributeError(f"module {declared.__module__!r} has no attribute {name!r}")
        return _implementation(declared)

    return get


def _implementation(declared: type[ProviderSettings]) -> Any:
    module, _, name = declared.implementation.partition(":")
    return getattr(import_module(module), name)
