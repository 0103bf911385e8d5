"""The objects of one kind in one namespace: a paged list, then a watch."""

import logging
import threading
from collections.abc import Sequence
from typing import Protocol

import msgspec
from msgspec import Raw, Struct, field

from protodns.kube.client import Client, Resource, Status
from protodns.kube.discovery import is_custom, is_served, locate
from protodns.kube.errors import ClusterError
from protodns.model.clock import Clock
from protodns.sources.declaration import Kind
from protodns.sources.objects import KubeObject

log = logging.getLogger(__name__)

# An object, and whether it is gone.
Update = tuple[KubeObject, bool]

_PAGE_SIZE = 500
_PAGE_DEADLINE = 20.0
_LIST_ATTEMPTS = 3
# The server is asked to end each watch this soon, so a longer silence is a dead connection.
_WATCH_SPAN = 16.0
_WATCH_SLACK = 4.0
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 4.0
# After attempts that each cost the server a whole list.
_LONGEST_RELIST_PAUSE = 30.0
# How long discovery may lag behind the deletion of a CRD.
_DISCOVERY_LAG = 0.25
_GONE = 410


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
        # Set from any thread, to get a new list once the current watch ends.
        self.list_due = False
        self._lag_waited_at = float("-inf")

    def list_once(self) -> None:
        try:
            self._list()
            self._sink.finish_listing(self)
        except Exception as error:
            self._sink.fail(self, self._explained(error))

    def follow(self, stop: threading.Event) -> None:
        """Every break leads to a new list: the server may be back with an older database."""
        failed_lists = short_watches = 0
        while not stop.is_set():
            try:
                self._list()
            except Exception as error:
                self._sink.fail(self, self._explained(error))
                failed_lists += 1
                stop.wait(self._clock.backoff(failed_lists, _FIRST_PAUSE, _LONGEST_PAUSE))
                continue
            failed_lists, began = 0, self._clock.now()
            try:
                self._watch(stop)
            except Exception as error:
                self._sink.fail(self, self._explained(error))
            short_watches = short_watches + 1 if self._clock.now() - began < _LONGEST_PAUSE else 1
            stop.wait(self._clock.backoff(short_watches, _FIRST_PAUSE, _LONGEST_RELIST_PAUSE))

    def _explained(self, error: Exception) -> ClusterError:
        if isinstance(error, ClusterError):
            return error
        log.error("unexpected failure while reading %s", self.resource, exc_info=error)
        return ClusterError(f"cannot read {self.resource}: {error!r}; report this as a bug", 500)

    def _list(self) -> None:
        self.list_due = False
        self.resource = locate(self._client, self.kind, self.namespace)
        for attempt in range(1, _LIST_ATTEMPTS + 1):
            try:
                self._read_pages()
                break
            except ClusterError as error:
                if error.status != _GONE or attempt == _LIST_ATTEMPTS:
                    raise
        if is_custom(self.kind):
            self._require_crd()

    def _read_pages(self) -> None:
        query = {**self._selectors, "limit": str(_PAGE_SIZE)}
        while True:
            page = self._client.call(
                "list", self.resource, into=_Page, query=query, deadline=_PAGE_DEADLINE
            )
            if "continue" not in query:
                self._sink.begin_listing(self)
            self._sink.apply(self, [(self.kind.decode(item), False) for item in page.items or ()])
            if not page.metadata.next_page:
                self._version = page.metadata.resource_version
                return
            query["continue"] = page.metadata.next_page

    def _watch(self, stop: threading.Event) -> None:
        """Returns when a new list is due. The list counts only once it can be kept current."""
        opened = False
        while not (stop.is_set() or self.list_due):
            began = self._clock.now()
            span = round(self._clock.jitter(_WATCH_SPAN))
            query = {
                **self._selectors,
                "resourceVersion": self._version,
                "allowWatchBookmarks": "true",
                "timeoutSeconds": str(span),
            }
            try:
                with self._client.watch(self.resource, query, span + _WATCH_SLACK) as stream:
                    if not opened:
                        opened = True
                        self._sink.finish_listing(self)
                    for lines in stream:
                        self._take(lines)
            except ClusterError as error:
                if not opened or error.status not in (0, _GONE):
                    raise
                log.info("listing %s again: %s", self.resource, error)
                return
            # A server that ends each watch at once must not be asked in a tight loop.
            stop.wait(began + _FIRST_PAUSE - self._clock.now())

    def _take(self, lines: list[bytes]) -> None:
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
            self._wait_for_discovery()
            self._require_crd()
        if updates:
            self._sink.apply(self, updates)

    def _wait_for_discovery(self) -> None:
        """At most once a second, so that many deletions are not much slower than one."""
        if self._clock.now() - self._lag_waited_at > 1:
            self._clock.sleep(_DISCOVERY_LAG)
            self._lag_waited_at = self._clock.now()

    def _require_crd(self) -> None:
        """Deleting a CRD deletes all its objects, though nobody asked for their names to go."""
        if not is_served(self._client, self.resource):
            raise ClusterError(
                f"the CRD {self.kind.plural}.{self.kind.group} was deleted; install it again, "
                "or take its source out of controller.sources",
                404,
            )
