"""PTR records for the addresses that an object publishes."""

import ipaddress
from collections.abc import Iterator

from protodns.config.controller import ControllerSettings
from protodns.model.names import MAX_NAME
from protodns.model.values import IP_TYPES
from protodns.sources.annotations import RECORD_TYPE, Annotations
from protodns.sources.hostspec import HostSpec, Sets, Targets


def wants_ptr(spec: HostSpec, annotations: Annotations, settings: ControllerSettings) -> bool:
    asked = spec.record_type or annotations.get(RECORD_TYPE)
    return asked == "ptr" if asked else settings.create_ptr


def pointers(names: list[str], found: Targets) -> Iterator[tuple[str, str]]:
    """Each reverse name, with a name that has its address. Wildcards get none."""
    for name in names:
        if not name.startswith("*"):
            yield from _pointers(name, found.sets)
            for member in found.members:
                if member.hostname and len(own := f"{member.hostname}.{name}") <= MAX_NAME:
                    yield from _pointers(own, member.sets)


def _pointers(name: str, sets: Sets) -> Iterator[tuple[str, str]]:
    for kind, values in sets:
        for address in values if kind in IP_TYPES else ():
            yield f"{ipaddress.ip_address(address).reverse_pointer}.", name
