"""What all Kubernetes objects share. Decoding skips every field that no struct declares."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, field

from protodns.config.controller import ControllerSettings

# Stands for all empty labels and annotations of stored objects, to save memory. Never change it.
EMPTY: dict[str, str] = {}


class Part(Struct, frozen=True, gc=False, rename="camel"):
    """A part of an object."""


# What a setting's templates print for one object: its entries, or else why they failed.
Output = tuple[str, ...] | str


class Templated(Part, frozen=True):
    names: Output = ()
    targets: Output = ()
    pairs: Output = ()
    # From the templates of a custom resource.
    hosts: Output = ()
    addresses: Output = ()


class Metadata(Part, frozen=True):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    creation_timestamp: str = ""
    deletion_timestamp: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    # No part of the JSON: `Kind.decode` adds it, if the templates give anything.
    templated: Templated | None = field(default=None, name="<templated>")


class KubeObject(Part, frozen=True):
    metadata: Metadata

    @property
    def tags(self) -> dict[str, str]:
        """The pairs by which `Cluster.tagged` finds this object."""
        return self.metadata.labels

    @property
    def hosts(self) -> list[str]:
        """The host names in its spec, as they are written, whether or not they are published."""
        return []

    @property
    def tcp_port(self) -> int:
        """The first TCP port at its addresses, or 0 if it names none."""
        return 0

    def parent_names(self, name: str) -> list[str]:
        """The names below which it could derive `name`, as a Service does its SRV names."""
        return []

    def why_filtered(self, settings: ControllerSettings) -> str:
        """A setting for its kind alone that excludes it, if there is one."""
        return ""


class Undecodable(KubeObject, frozen=True):
    """Stands in for an object with a field of the wrong shape."""

    error: str = ""


class Condition(Part, frozen=True):
    type: str = ""
    status: str = ""


def status_of(conditions: tuple[Condition, ...], wanted: str) -> str:
    """`true`, `false` or `unknown`; empty if there is no such condition."""
    for condition in conditions:
        if condition.type == wanted:
            return condition.status.lower()
    return ""


def only_ready(conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
    return tuple([condition for condition in conditions if condition.type == "Ready"])


class Address(Part, frozen=True):
    ip: str = ""
    hostname: str = ""


class LoadBalancer(Part, frozen=True):
    ingress: tuple[Address, ...] = ()


class BalancerStatus(Part, frozen=True):
    load_balancer: LoadBalancer = LoadBalancer()


class Port(Part, frozen=True):
    name: str = ""
    protocol: str = "TCP"
    port: int = 0
    node_port: int = 0
    target_port: int | str = 0


class HostList(Part, frozen=True):
    hosts: tuple[str, ...] = ()


def convert(document: Any, struct: type[KubeObject]) -> KubeObject:
    """Any scalar may be text, and null means absent."""
    try:
        return msgspec.convert(document, struct, strict=False)
    except msgspec.ValidationError:
        try:
            return msgspec.convert(as_text := _as_text(document), struct, strict=False)
        except msgspec.ValidationError as error:
            return Undecodable(_salvage(as_text), str(error))


def _as_text(value: Any, depth: int = 12) -> Any:
    """Without nulls, and with every scalar as text. No field that is read lies below `depth`."""
    if isinstance(value, dict) and depth:
        return {key: _as_text(item, depth - 1) for key, item in value.items() if item is not None}
    if isinstance(value, list) and depth:
        return [_as_text(item, depth - 1) for item in value if item is not None]
    return str(value).lower() if isinstance(value, int | float) else value


def _salvage(document: Any) -> Metadata:
    """The fields of the metadata that can be read."""
    metadata = document.get("metadata") if isinstance(document, dict) else None
    good = {}
    for key, value in metadata.items() if isinstance(metadata, dict) else ():
        with suppress(msgspec.ValidationError):
            msgspec.convert({key: value}, Metadata, strict=False)
            good[key] = value
    return msgspec.convert(good, Metadata, strict=False)
