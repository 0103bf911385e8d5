"""What the controller may do in the cluster, and what the cluster's namespaces may claim."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from protodns.config.controller import unmatchable_namespaces
from protodns.config.settings import Settings
from protodns.controller.cluster import read_identity
from protodns.controller.kube.client import Client, Resource
from protodns.controller.kube.election import lease_of
from protodns.controller.kube.kubeconfig import MissingCrd
from protodns.controller.kube.reflector import locate
from protodns.engine.objects.identity import ClusterRecord
from protodns.model.errors import InvalidInput, ProtodnsError
from protodns.model.names import is_within
from protodns.model.text import quoted
from protodns.operations.doctor import Check, Result
from protodns.operations.snapshot import ZoneSnapshot
from protodns.sources.catalog import (
    configured_kinds,
    namespaces_of,
    publishing_kinds,
    starting_kinds,
)

_AUTHORIZATION = ("authorization.k8s.io", "v1")
_NO_IDENTITY = (
    "cannot tell which cluster this is, so it only adds names where a cluster is recorded; "
    "let it get the Service default/kubernetes"
)


class _Need(Struct, frozen=True):
    resource: Resource
    verbs: tuple[str, ...]
    # The result of the check if it is not granted.
    lack: Result = "failed"
    subresource: str = ""
    # RBAC may grant the verbs that name an object for that object alone.
    name: str = ""


class _Review(Struct):
    status: dict[str, object]


def parse_account(text: str) -> tuple[str, str]:
    namespace, _, name = text.partition("/")
    if not namespace or not name:
        raise InvalidInput(f"--service-account: write NAMESPACE/NAME, not {quoted(text)}")
    return namespace, name


def check_rbac(
    settings: Settings, kubeconfig: Path | None, account: tuple[str, str] | None
) -> list[Check]:
    """For a service account, or else for the kubeconfig's own user."""
    subject = "/".join(account) if account else "this user"
    # An agent's host has no cluster, or none yet.
    unreachable: Result = "failed" if kubeconfig or account else "skipped"
    try:
        return list(_checks(Client(kubeconfig), settings, subject, account))
    except ProtodnsError as error:
        return [Check("rbac", "the cluster", unreachable, str(error))]


def may_list(client: Client, resource: Resource) -> bool:
    return _is_allowed(client, _Need(resource, ()), "list", None)


def _checks(
    client: Client, settings: Settings, subject: str, account: tuple[str, str] | None
) -> Iterator[Check]:
    needs = list(_other_needs(settings, account))
    if not account and not read_identity(client):  # A service account has its own UID.
        yield Check("rbac", subject, "warning", _NO_IDENTITY)
    kinds = configured_kinds(settings)
    for key in sorted(starting_kinds(settings)):
        try:
            places = [locate(client, kinds[key], name) for name in namespaces_of(key, settings)]
        except MissingCrd as error:
            yield Check("rbac", key, "warning", str(error))
        else:
            needs += [_Need(resource, ("list", "watch")) for resource in places]
    denied = {
        need: verbs
        for need in dict.fromkeys(needs)
        if (verbs := [verb for verb in need.verbs if not _is_allowed(client, need, verb, account)])
    }
    for need, verbs in denied.items():
        what = f"the {need.subresource} of {need.resource}" if need.subresource else need.resource
        yield Check("rbac", subject, need.lack, f"may not {', '.join(verbs)} {what}; grant that")
    if not denied:
        yield Check("rbac", subject, "ok", "may do all that the controller needs")


def _other_needs(settings: Settings, account: tuple[str, str] | None) -> Iterator[_Need]:
    controller = settings.controller
    if controller.leader_election:
        namespace, name = lease_of(settings)
        if account and not controller.lease_namespace:
            namespace = account[0]  # Its pods run there, wherever this command does.
        leases = Resource("coordination.k8s.io", "v1", "leases", namespace)
        yield _Need(leases, ("get", "update"), name=name)
        yield _Need(leases, ("create",))
    # Without the rest, only some objects fail, or have no Event or no status.
    for namespace in (controller.namespaces or ("",)) if controller.events else ():
        yield _Need(Resource("", "v1", "events", namespace), ("create",), "warning")
    for kind in publishing_kinds(settings.controller.sources):
        if kind.why_off(settings.controller):
            continue
        if kind.patches_status:
            yield from _optional(kind.key, settings, ("patch",), "status")
        looked_up = kind.looks_up if controller.name_templates or not kind.annotated_only else ()
        if controller.reads_external_dns:
            looked_up = kind.looks_up + kind.looks_up_for_external_dns
        unused = {"EndpointSlice" if controller.read_as == "external-dns-0.14" else "Endpoints"}
        for key in sorted(set(looked_up) - starting_kinds(settings) - unused):
            yield from _optional(key, settings, ("list", "watch"))


def _optional(key: str, settings: Settings, verbs: tuple[str, ...], sub: str = "") -> list[_Need]:
    kind = configured_kinds(settings)[key]
    api = kind.group, kind.versions[0], kind.plural
    return [_Need(Resource(*api, ns), verbs, "warning", sub) for ns in namespaces_of(key, settings)]


def _is_allowed(client: Client, need: _Need, verb: str, account: tuple[str, str] | None) -> bool:
    resource = need.resource
    spec: dict[str, object] = {
        "resourceAttributes": {
            "verb": verb,
            "group": resource.group,
            "resource": resource.plural,
            "subresource": need.subresource,
            "namespace": resource.namespace,
            "name": need.name,
        }
    }
    if account:
        spec["user"] = f"system:serviceaccount:{':'.join(account)}"
        groups = ("authenticated", "serviceaccounts", f"serviceaccounts:{account[0]}")
        spec["groups"] = [f"system:{group}" for group in groups]
    reviews = Resource(*_AUTHORIZATION, f"{'' if account else 'self'}subjectaccessreviews")
    review = client.call("create", reviews, into=_Review, body={"spec": spec})
    return review.status.get("allowed") is True


def check_tenants(snapshot: ZoneSnapshot) -> Iterator[Check]:
    settings = snapshot.settings
    for client in snapshot.clients:
        if problem := ClusterRecord(client, snapshot.zones.matcher).problem():
            yield Check("owner", problem.source, "failed", problem.message)
    controller = settings.controller
    warnings = unmatchable_namespaces(controller.namespace_domains)
    domains = controller.namespace_domains
    what = "any name" if controller.merge_namespaces else "any name that is still free"
    trust = "unless you trust all who can create objects"
    if not (controller.namespaces and domains.keys() >= set(controller.namespaces)):
        zones = [zone.name for zone in snapshot.zones.matcher.zones]
        open_zones = [z for z in zones if any(is_within(z, one) for one in domains.get("*", ()))]
        if "*" not in domains:
            who = "a namespace that is not listed" if domains else "any namespace"
            warnings.append(f"{who} may claim {what}; {trust}, add a '*' entry")
        elif open_zones:
            warnings.append(
                f"any namespace may claim {what} in {open_zones[0]}; {trust}, narrow '*'"
            )
    subject = "controller.namespaceDomains"
    yield from (Check("tenants", subject, "warning", warning) for warning in warnings)
    if not warnings:
        yield Check("tenants", subject, "ok", "each namespace has its own domains")
