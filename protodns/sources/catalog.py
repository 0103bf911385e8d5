"""All the kinds that the modules of `kinds` declare, and which of them a config needs."""

import re
from collections.abc import Collection
from importlib import import_module

from protodns.config.controller import SOURCE_NAMES
from protodns.config.settings import Settings
from protodns.model.desired import KIND_OF_CODE, STORED_KINDS, Dialect, StoredKind
from protodns.model.errors import ProtodnsError
from protodns.sources.declaration import Kind

# The one-letter codes of marker version 1. No more can be added.
_RELEASED_CODES = "DGHILNPRSTUV"

_DECLARED: list[tuple[str, Kind]] = [
    (source, kind)
    for source in SOURCE_NAMES
    for kind in import_module(f"protodns.sources.kinds.{source}").KINDS
]
KINDS = {kind.key: kind for _, kind in _DECLARED}
# Each kind that can publish a name, and the entry of `controller.sources` that switches it on.
SOURCE_OF_KIND = {kind.key: source for source, kind in _DECLARED if kind.read}


def _check_declaration(kind: Kind) -> None:
    """Zones store a kind's code for good, so a wrong one must never get as far as a write."""
    cause = ""
    if not re.fullmatch(f"[{_RELEASED_CODES}]|[A-Za-z0-9.]{{2,63}}:", kind.code):
        cause = f"its code must be a word and a colon, such as '{kind.kind}:'"
    elif kind.code in KIND_OF_CODE:
        cause = f"its code is already that of {KIND_OF_CODE[kind.code]}; choose another"
    elif unknown := sorted(set(kind.needs) - KINDS.keys()):
        cause = f"it needs {unknown[0]}, which no source declares"
    if cause:
        raise ProtodnsError(f"the kind {kind.key} is declared wrongly: {cause}")


for _kind in (KINDS[key] for key in SOURCE_OF_KIND):
    _check_declaration(_kind)
    _dialect: Dialect = "external-dns" if _kind.annotated_only else "spec"
    STORED_KINDS[_kind.key] = StoredKind(_kind.code, _kind.resource, _dialect)
    KIND_OF_CODE[_kind.code] = _kind.key


def publishing_kinds(sources: Collection[str]) -> list[Kind]:
    return [KINDS[key] for key, source in SOURCE_OF_KIND.items() if source in sources]


def starting_kinds(settings: Settings) -> set[str]:
    """The kinds to watch from the start.

    Where EndpointSlices may not be read, `ApiEndpoints` can replace `ApiEndpointSlice`.
    """
    publishing = publishing_kinds(settings.controller.sources)
    kinds = {key for kind in publishing for key in (kind.key, *kind.needs)}
    return kinds | {"Pod", "Node", "ApiEndpointSlice"} if settings.bootstrap else kinds


def namespaces_of(kind: str, settings: Settings) -> tuple[str, ...]:
    """The namespaces in which to list a kind. The empty one stands for the whole cluster."""
    chosen = settings.controller.namespaces
    if KINDS[kind].namespace or not KINDS[kind].namespaced or not chosen:
        return (KINDS[kind].namespace,)
    if kind == "Pod" and settings.bootstrap:
        chosen = (*chosen, "kube-system")
    return tuple(dict.fromkeys(chosen))
