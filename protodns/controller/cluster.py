"""Our cache of the cluster: which one it is, a reflector for each kind, and the index they fill."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

from msgspec import Struct, field
from msgspec.structs import replace

from protodns.config.settings import DnsControllerSettings, Settings
from protodns.controller.kube.client import Client, Resource
from protodns.controller.kube.kubeconfig import ClusterError, MissingCrd, tolerating
from protodns.controller.kube.reflector import Reflector, Update
from protodns.controller.resolver import Resolver
from protodns.model.desired import Candidate, ObjectRef, SourceResult
from protodns.registry.marker import short_hash
from protodns.sources.catalog import SOURCE_OF_KIND, namespaces_of, starting_kinds
from protodns.sources.hostspec import Resolved
from protodns.sources.kinds.dnsendpoint import DnsEndpoint, DnsEndpointStatus
from protodns.sources.objects import KubeObject
from protodns.sources.skip_reasons import why_unread
from protodns.sources.source_index import SourceIndex

log = logging.getLogger(__name__)

_SERVICES = Resource("", "v1", "services", "default")
_ACCOUNTS = Resource("", "v1", "serviceaccounts")
_REVIEWS = Resource("authentication.k8s.io", "v1", "selfsubjectreviews")
# Called under the lock with a kind's key, an object and whether it was deleted.
Observer = Callable[[SourceIndex, str, KubeObject, bool], None]


class _User(Struct):
    username: str = ""
    uid: str = ""


class _Status(Struct, rename="camel"):
    user_info: _User = field(default_factory=_User)


class _Review(Struct):
    status: _Status = field(default_factory=_Status)


class _Accounts(Struct):
    items: list[KubeObject] | None = None


def read_identity(client: Client, *, of_any_account: bool = False) -> tuple[str, ...]:
    """Hashes of the UIDs of the Service `default/kubernetes`, and of our own service account.

    An install that is bound to one namespace knows only the second. So an operator's command,
    which must recognise what such an install has recorded, takes those `of_any_account`.
    """
    uids, user = [], _User()
    with tolerating(403, 404):
        uids.append(_api_service(client).metadata.uid)
    with tolerating(403, 404):
        user = client.call("create", _REVIEWS, into=_Review, body={}).status.user_info
    if user.username.startswith("system:serviceaccount:"):
        uids.append(user.uid)
    elif of_any_account and uids:
        with tolerating(403, 404):
            accounts = client.call("list", _ACCOUNTS, into=_Accounts).items or ()
            uids += (account.metadata.uid for account in accounts)
    return tuple(short_hash(uid) for uid in uids if uid)


def cluster_owner(client: Client) -> str:
    return f"k8s-uid-{_api_service(client).metadata.uid}"


def _api_service(client: Client) -> KubeObject:
    return client.call("get", _SERVICES, "kubernetes", into=KubeObject, deadline=3)


class Endpoint(Struct, frozen=True, gc=False):
    generation: int
    resource_version: str
    status: DnsEndpointStatus


class Sightings:
    """What the index does not keep of the objects. The cluster's lock guards it."""

    def __init__(self) -> None:
        # Each object's uid, and why an annotation of it is not read.
        self.unread: dict[ObjectRef, tuple[str, str]] = {}
        self.endpoints: dict[ObjectRef, Endpoint] = {}
        self.changed: set[ObjectRef] = set()

    def observe(self, index: SourceIndex, key: str, obj: KubeObject, deleted: bool) -> None:
        metadata = obj.metadata
        source = ObjectRef(key, metadata.namespace, metadata.name)
        self.unread.pop(source, None)
        self.endpoints.pop(source, None)
        if deleted:
            self.changed.discard(source)
            return
        if why := why_unread(index, source, obj):
            self.unread[source] = metadata.uid, why
            self.changed.add(source)
        if isinstance(obj, DnsEndpoint):
            version = metadata.resource_version
            self.endpoints[source] = Endpoint(metadata.generation, version, obj.status)
            self.changed.add(source)


class Delta(Struct, frozen=True):
    # Only those of the objects that changed.
    results: list[SourceResult]
    # Those that dropped a name unseen, as a new listing has shown.
    revealed: list[SourceResult]
    candidates: list[Candidate]
    # The kinds that cannot be read, as `Kind` or `Kind/namespace`, and why.
    unavailable: dict[str, str]
    # The unavailable kinds whose absence is no error: CRDs that no source depends on.
    optional: frozenset[str]


class Cluster:
    """Reflectors write from their threads and set `changed`. One reader then calls `delta`."""

    def __init__(
        self, client: Client, settings: Settings, *, once: bool, observer: Observer | None = None
    ) -> None:
        """With `once` it serves a command, and lists each kind with no watch."""
        self.settings = settings
        self.index = SourceIndex(settings)
        self.sightings = Sightings()
        self.changed = threading.Event()
        # Once it is set, each reflector ends with its current watch request.
        self.stop = threading.Event()
        self._client = client
        self._once = once
        self._observer = observer or self.sightings.observe
        self._lock = threading.RLock()
        self._kinds: set[str] = set()
        self._reflectors: list[Reflector] = []
        self._pending: set[Reflector] = set()
        self._errors: dict[Reflector, ClusterError] = {}
        # For each kind's key, a reflector that knows how the server names it.
        self._located: dict[str, Reflector] = {}
        self._any_listed = False
        # Known before any kind is listed.
        self.identity: tuple[str, ...] | None = None
        self._identity_lock = threading.Lock()
        self._events: dict[ObjectRef, SourceResult] = {}
        # What new listings reveal waits until all have ended, so that it is counted together.
        self._revealed: dict[ObjectRef, SourceResult] = {}
        self._listing: set[Reflector] = set()
        self._recovered: dict[Reflector, ClusterError] = {}
        self._has_recalled = False
        self._resolver = Resolver(self._take_answer)
        # Every kind needed at the start was listed, or has failed while another was listed.
        self.has_synced = False

    def start(self) -> None:
        with self._lock:
            self._start_needed_reflectors()
        self.changed.set()

    def delta(self) -> Delta | None:
        """What changed since the last call, or nothing before the first sync."""
        with self._lock:
            # Flush before the first sync too, to use the time spent waiting for the next page.
            self._flush(is_listing=False)
            results, self._events = list(self._events.values()), {}
            hosts = self.index.cluster.hosts.needed()
            self._resolver.start_due(hosts)
            is_down = self._pending or (self._errors and not self._any_listed)
            if not self.has_synced and is_down:
                return None
            self._start_needed_reflectors()
            if not self.has_synced:
                # A command has one pass, so it waits for the look-ups. A daemon does not.
                if self._pending or (self._once and None in hosts.values()):
                    return None
                self.has_synced = True
                results = self.index.results()
            revealed: list[SourceResult] = []
            if not self._listing:
                revealed, self._revealed = list(self._revealed.values()), {}
                self._recovered, self._has_recalled = {}, False
            candidates = self.index.candidates()
            return Delta(results, revealed, candidates, self.unavailable(), self.optional())

    def wait_for_listing(self) -> None:
        """Raises if every reflector has tried, and nothing at all could be listed."""
        while self.delta() is None:
            with self._lock:
                if not (self._pending or self._any_listed) and (errors := [*self._errors.values()]):
                    raise ClusterError("; ".join(sorted(set(map(str, errors)))), errors[0].status)
            self.changed.wait()
            self.changed.clear()

    def unavailable(self) -> dict[str, str]:
        """The kinds that cannot be read, and why."""
        with self._lock:
            errors = (self._recovered | self._errors).items()
            return {_scope(reflector): str(error) for reflector, error in errors}

    def optional(self) -> frozenset[str]:
        """The missing CRDs that are no error: their source has other kinds, or none needs them."""
        with self._lock:
            errors = (self._recovered | self._errors).items()
            absent = [reflector for reflector, error in errors if isinstance(error, MissingCrd)]
        if not (missing := {reflector.kind.key for reflector in absent}):
            return frozenset()
        starting = starting_kinds(self.settings)
        # Each custom resource was asked for by name, so none stands in for another.
        served = {SOURCE_OF_KIND.get(kind) for kind in starting - missing} - {None, "custom"}
        needed = {kind for kind in starting if SOURCE_OF_KIND.get(kind) not in served}
        return frozenset(_scope(r) for r in absent if r.kind.key not in needed)

    def results(self) -> list[SourceResult]:
        with self._lock:
            return self.index.results()

    @contextmanager
    def current(self) -> Iterator[SourceIndex]:
        """The index, with results that reflect every object. No reflector writes meanwhile."""
        with self._lock:
            self._flush(is_listing=False)
            yield self.index

    def locate(self, source: ObjectRef) -> tuple[Resource, str]:
        """The collection that holds a known object, and the API's name for its kind."""
        reflector = self._located[source.kind]
        return replace(reflector.resource, namespace=source.namespace), reflector.kind.kind

    def mark_stale(self) -> None:
        """Treat every kind as unavailable, so that its records stay, until it is listed again."""
        error = ClusterError("the API server was out of reach; it is being read again")
        for reflector in self._reflectors.copy():
            if reflector not in self._errors:
                self.fail(reflector, error)
            reflector.list_again()

    def begin_listing(self, reflector: Reflector) -> None:
        with self._identity_lock:
            if self.identity is None:
                self.identity = read_identity(self._client, of_any_account=self._once)
        with self._lock:
            self._listing.add(reflector)
            self._located[reflector.kind.key] = reflector
            self.index.begin_listing(reflector.kind.key, reflector.namespace)

    def apply(self, reflector: Reflector, updates: Sequence[Update]) -> None:
        key = reflector.kind.key
        with self._lock, self._as_listing() if reflector.is_listing else nullcontext():
            for obj, deleted in updates:
                if deleted:
                    self.index.remove(key, obj.metadata.namespace, obj.metadata.name)
                else:
                    self.index.put(key, obj)
                self._observer(self.index, key, obj, deleted)
        self.changed.set()

    def finish_listing(self, reflector: Reflector) -> None:
        with self._lock:
            with self._as_listing():
                self.index.finish_listing(reflector.kind.key, reflector.namespace)
            self._listing.discard(reflector)
            self._pending.discard(reflector)
            self._any_listed = True
            if error := self._errors.pop(reflector, None):
                self._recovered[reflector] = error
                log.info("%s can be read again", reflector.resource)
            if self._revealed and not self._has_recalled:
                self._recall(reflector)
        self.changed.set()

    def fail(self, reflector: Reflector, error: ClusterError) -> None:
        with self._lock:
            self.index.fail(reflector.kind.key, str(error), reflector.namespace)
            self._pending.discard(reflector)
            self._listing.discard(reflector)
            self._errors[reflector] = error
        self.changed.set()

    def _take_answer(self, host: str, answer: Resolved) -> None:
        with self._lock:
            self.index.cluster.hosts.set_answer(host, answer)
        self.changed.set()

    @contextmanager
    def _as_listing(self) -> Iterator[None]:
        self._flush(is_listing=False)
        yield
        if self.has_synced:  # Until then `delta` reads the objects, while the next page is fetched.
            self._flush(is_listing=True)

    def _flush(self, *, is_listing: bool) -> None:
        for before, result in self.index.changes():
            source = result.source
            was_revealed = self._revealed.pop(source, None) is not None
            if is_listing and (was_revealed or _drops_a_name(before, result)):
                self._revealed[source] = result
            else:
                self._events[source] = result

    def _recall(self, first: Reflector) -> None:
        """If one kind has lost objects unseen, as after a restore, the others may have too."""
        self._has_recalled = True
        for reflector in set(self._reflectors).difference([first], self._errors, self._listing):
            self._listing.add(reflector)
            reflector.list_again()

    def _start_needed_reflectors(self) -> None:
        for needed in self.index.needed_kinds() - self._kinds:
            self._kinds.add(needed)
            # kops' ClusterRole allows Endpoints, but no EndpointSlices.
            is_kops = isinstance(self.settings, DnsControllerSettings)
            key = "ApiEndpoints" if is_kops and needed == "ApiEndpointSlice" else needed
            for namespace in namespaces_of(key, self.settings):
                reflector = Reflector(self._client, self.index.kinds[key], namespace, self)
                self._reflectors.append(reflector)
                self._pending.add(reflector)
                run = reflector.list_once if self._once else partial(reflector.follow, self.stop)
                threading.Thread(target=run, name=key, daemon=True).start()


def _scope(reflector: Reflector) -> str:
    return f"{reflector.kind.key}/{reflector.namespace}".removesuffix("/")


def _drops_a_name(before: SourceResult | None, after: SourceResult) -> bool:
    if before is None:
        return False
    names = {item.name for item in after.wants}
    return bool(before.faults) or any(item.name not in names for item in before.wants)
