"""The objects of one kind in one namespace: its served version, a paged list, then a watch."""

import logging
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Protocol

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from protodns.controller.kube.client import Client, Resource, Status
from protodns.controller.kube.kubeconfig import ClusterError, MissingCrd, tolerating
from protodns.model.clock import Clock
from protodns.sources.declaration import Kind
from protodns.sources.objects import KubeObject

_BUILT_IN_GROUPS = ("", "discovery.k8s.io", "networking.k8s.io")
log = logging.getLogger(__name__)
# An object, and whether it was deleted.
Update = tuple[KubeObject, bool]
_PAGE_SIZE = 500
_PAGE_DEADLINE = 20.0
_LIST_ATTEMPTS = 3
# The server is asked to end each watch this soon, so a longer silence is a dead connection.
_WATCH_TIMEOUT = 16.0
_WATCH_SLACK = 4.0
_MIN_BACKOFF = 0.25
_MAX_BACKOFF = 4.0
# For watches that keep breaking at once: each retry costs the server a full list.
_MAX_RELIST_BACKOFF = 30.0
# How long discovery may lag behind the deletion of a CRD.
_DISCOVERY_LAG = 0.25
_GONE = 410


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
    with tolerating(404):
        listed = client.discover(f"/apis/{resource.api_version}", _ApiResourceList).resources
        return any(one.name == resource.plural and "create" in one.verbs for one in listed or ())
    return False


class Sink(Protocol):
    def begin_listing(self, reflector: "Reflector") -> None: ...
    def apply(self, reflector: "Reflector", updates: Sequence[Update]) -> None: ...
    def finish_listing(self, reflector: "Reflector") -> None: ...
    def fail(self, reflector: "Reflector", error: ClusterError) -> None: ...


class _ListMetadata(Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")


class _Page(Struct):
    # Both are required: some other JSON document must not pass for an empty list.
    metadata: _ListMetadata
    items: list[Raw] | None
    kind: str = ""


class _Event(Struct, gc=False):
    type: str
    object: Raw


_decode_event = msgspec.json.Decoder(_Event).decode


class Reflector:
    def __init__(self, client: Client, kind: Kind, namespace: str, sink: Sink) -> None:
        self.kind = kind
        self.namespace = namespace
        self.resource = Resource(kind.group, kind.versions[0], kind.plural, namespace)
        self._client = client
        self._sink = sink
        self._clock = Clock()
        selectors = {"labelSelector": kind.label_selector, "fieldSelector": kind.field_selector}
        self._selectors = {key: value for key, value in selectors.items() if value}
        self._version = ""
        # Whether the objects that the sink gets now come from a list, and not from a watch.
        self.is_listing = False
        self._list_due = False
        self._lag_waited_at = float("-inf")

    def list_again(self) -> None:
        """Any thread may call this."""
        self._list_due = True
        self._client.break_watch(self.resource)

    def list_once(self) -> None:
        try:
            self._list()
            self._sink.finish_listing(self)
        except Exception as error:
            self._report(error)

    def follow(self, stop: threading.Event) -> None:
        """A broken watch leads to a relist: the server may have been restored from a backup."""
        failed_lists = short_watches = 0
        while not stop.is_set():
            try:
                self._list()
            except Exception as error:
                self._report(error)
                failed_lists += 1
                stop.wait(self._clock.backoff(failed_lists, _MIN_BACKOFF, _MAX_BACKOFF))
                continue
            failed_lists, began = 0, self._clock.now()
            try:
                self._watch(stop)
            except Exception as error:
                self._report(error)
            short_watches = short_watches + 1 if self._clock.now() - began < _MAX_BACKOFF else 1
            stop.wait(self._clock.backoff(short_watches, _MIN_BACKOFF, _MAX_RELIST_BACKOFF))

    def _report(self, error: Exception) -> None:
        if not isinstance(error, ClusterError):
            log.error("unexpected failure while reading %s", self.resource, exc_info=error)
            message = f"cannot read {self.resource}: {error!r}; report this as a bug"
            error = ClusterError(message, 500)
        self._sink.fail(self, error)

    def _list(self) -> None:
        self._list_due, self.is_listing = False, True
        self.resource = locate(self._client, self.kind, self.namespace)
        for attempt in range(1, _LIST_ATTEMPTS + 1):
            with tolerating(_GONE) if attempt < _LIST_ATTEMPTS else nullcontext():
                self._read_pages()
                break
        if is_custom(self.kind):
            self._require_crd()

    def _read_pages(self) -> None:
        query = {**self._selectors, "limit": str(_PAGE_SIZE)}
        while True:
            page = self._client.call(
                "list", self.resource, into=_Page, query=query, deadline=_PAGE_DEADLINE
            )
            if "continue" not in query:
                if self.kind.own_templates and page.kind.endswith("List"):
                    # The config may name only the resource, and items may not state their kind.
                    self.kind = replace(self.kind, kind=page.kind.removesuffix("List"))
                self._sink.begin_listing(self)
            self._sink.apply(self, [(self.kind.decode(item), False) for item in page.items or ()])
            if not page.metadata.next_page:
                self._version = page.metadata.resource_version
                return
            query["continue"] = page.metadata.next_page

    def _watch(self, stop: threading.Event) -> None:
        """Returns when a relist is due. The list is reported as synced once the watch is open."""
        opened = False
        while not (stop.is_set() or self._list_due):
            began = self._clock.now()
            timeout = round(self._clock.jitter(_WATCH_TIMEOUT))
            query = {
                **self._selectors,
                "resourceVersion": self._version,
                "allowWatchBookmarks": "true",
                "timeoutSeconds": str(timeout),
            }
            try:
                with self._client.watch(self.resource, query, timeout + _WATCH_SLACK) as stream:
                    if not opened:
                        opened, self.is_listing = True, False
                        self._sink.finish_listing(self)
                    for lines in () if self._list_due else stream:
                        self._apply_events(lines)
            except ClusterError as error:
                if not opened or error.status not in (0, _GONE):
                    raise
                log.info("listing %s again: %s", self.resource, error)
                return
            # A server that ends each watch at once must not be asked in a tight loop.
            stop.wait(began + _MIN_BACKOFF - self._clock.now())

    def _apply_events(self, lines: list[bytes]) -> None:
        updates: list[Update] = []
        for line in lines:
            try:
                event = _decode_event(line)
            except msgspec.DecodeError:
                raise ClusterError("the watch sent something that is not an event") from None
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=Status)
                raise ClusterError(
                    f"the watch of {self.resource} ended with {status.code}, {status.message}",
                    status.code,
                )
            found = self.kind.decode(event.object)
            self._version = found.metadata.resource_version or self._version
            if event.type != "BOOKMARK":
                updates.append((found, event.type == "DELETED"))
        if is_custom(self.kind) and any(gone for _, gone in updates):
            # Wait at most once a second, so that many deletions are not much slower than one.
            if self._clock.now() - self._lag_waited_at > 1:
                self._clock.sleep(_DISCOVERY_LAG)
                self._lag_waited_at = self._clock.now()
            self._require_crd()
        if updates:
            self._sink.apply(self, updates)

    def _require_crd(self) -> None:
        """Deleting a CRD deletes all its objects, but their DNS records must stay."""
        if not is_served(self._client, self.resource):
            raise ClusterError(
                f"the CRD {self.kind.plural}.{self.kind.group} was deleted; install it again, "
                "or take its source out of controller.sources",
                404,
            )
