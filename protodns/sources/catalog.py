"""All the kinds that the modules of `kinds` declare, and which of them a config needs."""

import re
from collections.abc import Collection
from importlib import import_module

from msgspec.structs import replace

from protodns.config.controller import SOURCE_NAMES
from protodns.config.settings import Settings
from protodns.model.desired import KIND_OF_CODE, STORED_KINDS, Dialect, StoredKind
from protodns.sources.declaration import Kind
from protodns.sources.kinds import custom
from protodns.sources.rules import namespaces_read
from protodns.sources.templated import with_templates

KINDS: dict[str, Kind] = {}
# Each kind that can publish a name, and the entry of `controller.sources` that switches it on.
SOURCE_OF_KIND: dict[str, str] = {}


def _declare(kind: Kind, source: str) -> None:
    KINDS[kind.key] = kind
    if kind.read:
        SOURCE_OF_KIND[kind.key] = source
        dialect: Dialect = "external-dns" if kind.annotated_only else "spec"
        STORED_KINDS[kind.key] = StoredKind(kind.code, kind.resource, dialect)
        KIND_OF_CODE[kind.code] = kind.key


for _source in SOURCE_NAMES:
    for _kind in import_module(f"protodns.sources.kinds.{_source}").KINDS:
        _declare(_kind, _source)


def _declare_custom_resources(settings: Settings) -> None:
    """None is ever taken out: after a reload, `why_off` holds the names of one that has gone.

    Other threads may be reading these tables, so whoever iterates over one copies it first.
    """
    for entry in settings.controller.custom_resources:
        _declare(custom.kind_of(entry), "custom")


def configured_kinds(settings: Settings) -> dict[str, Kind]:
    """All kinds, with the config's custom resources, and decoding with its templates."""
    _declare_custom_resources(settings)
    controller = settings.controller
    kinds = {
        k: v for k, v in KINDS.copy().items() if not (v.own_templates and v.why_off(controller))
    }
    name, api = controller.dns_endpoint_kind, controller.dns_endpoint_api_version
    kinds["DNSEndpoint"] = replace(KINDS["DNSEndpoint"], kind=name, api=api, plural=_plural(name))
    for kind in publishing_kinds(controller.sources):
        if kind.key in kinds:
            kinds[kind.key] = with_templates(kinds[kind.key], controller)
    return kinds


def _plural(kind: str) -> str:
    """As Kubernetes' own clients guess it."""
    name = kind.lower()
    return re.sub("y$", "ie", name) + ("es" if name.endswith("s") else "s")


def publishing_kinds(sources: Collection[str]) -> list[Kind]:
    return [KINDS[key] for key, source in SOURCE_OF_KIND.copy().items() if source in sources]


def starting_kinds(settings: Settings) -> set[str]:
    """The kinds to watch from the start.

    Where EndpointSlices may not be read, `ApiEndpoints` can replace `ApiEndpointSlice`.
    """
    _declare_custom_resources(settings)
    controller = settings.controller
    publishing = [k for k in publishing_kinds(controller.sources) if not k.why_off(controller)]
    if controller.service_types and "NodePort" not in controller.service_types:
        # An install that is bound to one namespace may not list Nodes.
        publishing = [replace(k, needs=()) if k.key == "Service" else k for k in publishing]
    kinds = {key for kind in publishing for key in (kind.key, *kind.needs)}
    return kinds | {"Pod", "Node", "ApiEndpointSlice"} if settings.bootstrap else kinds


def namespaces_of(kind: str, settings: Settings) -> tuple[str, ...]:
    """The namespaces in which to list a kind. The empty one stands for the whole cluster."""
    chosen = namespaces_read(kind, settings.controller)
    if KINDS[kind].namespace or not KINDS[kind].namespaced or not chosen:
        return (KINDS[kind].namespace,)
    if kind == "Pod" and settings.bootstrap:
        chosen = (*chosen, "kube-system")
    return tuple(dict.fromkeys(chosen))
