"""Which version of a kind the API server serves, if any."""

from msgspec import Struct

from protodns.kube.client import Client, Resource
from protodns.kube.errors import ClusterError, MissingCrd
from protodns.sources.declaration import Kind

_BUILT_IN_GROUPS = ("", "discovery.k8s.io", "networking.k8s.io")


class _ApiResource(Struct):
    name: str
    verbs: tuple[str, ...] = ()


class _ApiResourceList(Struct):
    resources: tuple[_ApiResource, ...] | None = None


def is_custom(kind: Kind) -> bool:
    return kind.group not in _BUILT_IN_GROUPS


def locate(client: Client, kind: Kind, namespace: str) -> Resource:
    """The resource in the most preferred version that the server serves."""
    for version in kind.versions:
        resource = Resource(kind.group, version, kind.plural, namespace)
        if not is_custom(kind) or is_served(client, resource):
            return resource
    raise MissingCrd(
        f"the CRD {kind.plural}.{kind.group} is not served as {' or '.join(kind.versions)}; "
        "install it, and it is picked up without a restart",
        404,
    )


def is_served(client: Client, resource: Resource) -> bool:
    """False for a CRD that is being deleted, which discovery shows by dropping `create`."""
    try:
        listed = client.discover(f"/apis/{resource.api_version}", _ApiResourceList)
    except ClusterError as error:
        if error.status == 404:
            return False
        raise
    return any(s.name == resource.plural and "create" in s.verbs for s in listed.resources or ())
