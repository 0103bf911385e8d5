"""What a source declares about each of its kinds, and how it sees the other objects."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr, replace

from protodns.config.controller import ControllerSettings
from protodns.model.desired import ObjectRef
from protodns.model.problems import Reason
from protodns.model.text import printable
from protodns.sources.annotations import RESOLVE, TARGET, TARGET_REF, VIEW, Annotations
from protodns.sources.hostspec import Reference, SourceProblem, Specs, Targets, broken_reference
from protodns.sources.objects import KubeObject, Metadata, Templated, Undecodable, convert
from protodns.sources.rules import Rules, namespaces_read
from protodns.sources.store import Dependencies, HostAnswers, Store

T = TypeVar("T")
K = TypeVar("K", bound=KubeObject)
Reader = Callable[[Any, Annotations, "Cluster"], Specs]

MAX_REFERENCES = 8  # in a row
# Their view is that of whatever they serve. Any other kind's is only that of its own names.
_GATEWAYS = ("Gateway", "ListenerSet", "IstioGateway")


class TemplateRules(Struct, frozen=True):
    """How the controller's templates apply to a kind. See docs/dev/source-declarations.md."""

    source: str = ""
    pairs: bool = False
    own_targets: bool = True
    read: Reader | None = None
    has_names: Callable[[Any], bool] | None = None
    annotations: tuple[str, ...] | None = ()
    # Whether `targetTemplates` also serve the object's own names.
    lends_targets: Callable[[ControllerSettings], bool] = lambda _: False


class Kind(Struct, frozen=True):
    """docs/dev/source-declarations.md explains the fields."""

    # Our name for it, as in `Kind/namespace/name`.
    key: str
    # As `apiVersion`, with any further versions after it in order of preference.
    api: str
    plural: str
    struct: type[KubeObject]
    # The API's name for it. Default: the key.
    kind: str = ""
    namespaced: bool = True
    # Set where only one well-known object is read.
    namespace: str = ""
    label_selector: str = ""
    field_selector: str = ""

    # A kind publishes names if it has `read`, which follows external-dns's rules.
    read: Reader | None = None
    read_kops: Reader | None = None
    annotated_only: bool = False
    # Its names in our markers and in external-dns's. Zones store them, so they never change.
    code: str = ""
    resource: str = ""
    # What a reference to it gives.
    targets: Callable[[Any, Annotations, "Cluster", str], Targets | Reference] | None = None
    # What is stored of it. Default: no labels, and all other fields of the struct.
    labels: Callable[[dict[str, str], Rules], dict[str, str]] | None = None
    transform: Callable[[Any, Metadata, Rules], KubeObject | None] | None = None

    # Other kinds, for watches and RBAC: from the start, and from the first look-up.
    needs: tuple[str, ...] = ()
    looks_up: tuple[str, ...] = ()
    looks_up_for_external_dns: tuple[str, ...] = ()
    patches_status: bool = False

    # A setting that switches this kind of its source off, if there is one.
    why_off: Callable[[ControllerSettings], str] = lambda _: ""
    templates: TemplateRules | None = TemplateRules()
    # A custom resource's templates for its hosts and for its targets.
    own_templates: tuple[tuple[str, ...], tuple[str, ...]] | None = None
    # Runs the templates on an object's JSON. Only a `SourceIndex`'s copy of the kind has it.
    expand: Callable[["Kind", Any], Templated | None] | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "kind", self.kind or self.key)
        force_setattr(self, "resource", self.resource or self.key.lower())

    @property
    def group(self) -> str:
        return self.api.rpartition("/")[0]

    @property
    def versions(self) -> tuple[str, ...]:
        return tuple(self.api.rpartition("/")[2].split())

    def decode(self, body: bytes | msgspec.Raw) -> KubeObject:
        """One object from well-formed JSON. One of the wrong shape gives an `Undecodable`."""
        try:
            obj = msgspec.json.decode(body, type=self.struct)
        except msgspec.ValidationError:
            return self.convert(msgspec.json.decode(body))
        try:
            return self._expanded(obj, msgspec.json.decode(body)) if self.expand else obj
        except (ValueError, RecursionError) as error:  # In a part that the struct skips.
            return Undecodable(obj.metadata, f"its templates cannot read it: {error}")

    def convert(self, document: Any) -> KubeObject:
        """As `decode`, from dicts and lists."""
        obj = convert(document, self.struct)
        return obj if isinstance(obj, Undecodable) else self._expanded(obj, document)

    def _expanded(self, obj: KubeObject, document: Any) -> KubeObject:
        if self.expand is None:
            return obj
        return replace(obj, metadata=replace(obj.metadata, templated=self.expand(self, document)))


def label(kind: str, namespace: str, name: str) -> str:
    return printable(str(ObjectRef(kind, namespace, name)))


def label_of(obj: KubeObject) -> str:
    """An object that a look-up gave, as `Kind/namespace/name`."""
    return label(type(obj).__name__, obj.metadata.namespace, obj.metadata.name)


class Cluster:
    """An object is read again when anything that it looked up here changes.

    A look-up in a kind that cannot be listed raises `SourceProblem`, and never seems empty.
    """

    def __init__(self, kinds: Mapping[str, Kind], rules: Rules) -> None:
        self.kinds = kinds
        self.rules = rules
        self.store = Store()
        self.dependencies = Dependencies()
        # The kinds that a source has looked up, which must be watched from now on.
        self.demanded: set[str] = set()
        self.hosts = HostAnswers(self.dependencies)
        # Per kind and listed namespace, why it is unavailable; empty if it is not.
        self._states: dict[str, dict[str, str]] = {}

    def set_state(self, kind: str, namespace: str, why_unavailable: str) -> None:
        states = self._states.setdefault(kind, {})
        if states.get(namespace) != why_unavailable:
            states[namespace] = why_unavailable
            self.dependencies.kind_changed(kind)

    def why_unavailable(self, kind: str, namespace: str) -> str:
        states = self._states.get(kind) or {}
        if "" in states or namespace:
            return states.get(namespace, states.get("", "they have not been listed yet"))
        spaces = namespaces_read(kind, self.rules.settings) or ("",)
        return max(states.get(space, "they have not been listed yet") for space in spaces)

    def find(self, struct: type[K], namespace: str, name: str) -> K | None:
        kind = self._open(struct, namespace, name)
        obj = self.store.get(ObjectRef(kind, namespace, name))
        return None if obj is None else _readable(struct, obj)

    def get(self, struct: type[K], namespace: str, name: str) -> K:
        """An object that must exist."""
        if (obj := self.find(struct, namespace, name)) is None:
            cause = f"it refers to {label(struct.__name__, namespace, name)}, which does not exist"
            raise broken_reference(f"{cause}; create it or correct the reference", is_gone=True)
        return obj

    def all(self, struct: type[K], namespace: str = "") -> list[K]:
        kind = self._open(struct, namespace)
        objects = sorted(self.store.all(kind, namespace), key=lambda obj: obj.metadata.name)
        return [_readable(struct, obj) for obj in objects]

    def tagged(self, struct: type[K], namespace: str, tags: dict[str, str]) -> list[K]:
        """The objects that have all of these tags. The empty namespace stands for all."""
        key = min(tags)
        kind = self._open(struct, namespace, key, tags[key])
        return [
            _readable(struct, obj)
            for obj in self.store.tagged(kind, namespace, key, tags[key])
            if tags.items() <= obj.tags.items()
        ]

    def follow(self, kind: str, namespace: str, name: str) -> Targets:
        """The targets that the object's own names would get."""
        return self.shared(_follow, kind, namespace, name)

    def shared(self, compute: Callable[..., T], *args: Hashable) -> T:
        """`compute(self, *args)`, worked out once for all the objects that need it."""
        return self.dependencies.share((compute, args), compute, self, *args)

    def _open(self, struct: type[KubeObject], namespace: str, *terms: str) -> str:
        kind = struct.__name__
        if not self.rules.reads_namespace(kind, namespace):
            fix = "add it to controller.namespaces"
            if kind == "Gateway" and self.rules.settings.gateway_namespace:
                fix = "change controller.gatewayNamespace"
            cause = f"it refers to the namespace {printable(namespace)}, which is not read"
            raise broken_reference(f"{cause}; {fix}")
        self.dependencies.note((kind, namespace, *terms))
        self.demanded.add(kind)
        if why := self.why_unavailable(kind, namespace):
            message = f"it depends on {kind} objects, but {why}"
            raise SourceProblem(Reason.SOURCE_UNAVAILABLE, message)
        return kind


def _follow(cluster: Cluster, kind: str, namespace: str, name: str) -> Targets:
    trail: list[str] = []
    view: str | SourceProblem = ""
    resolves = None
    while len(trail) < MAX_REFERENCES:
        obj = cluster.get(cluster.kinds[kind].struct, namespace, name)
        if (owner := label_of(obj)) in trail:
            circle = " -> ".join([*trail, owner])
            raise broken_reference(f"its references run in a circle ({circle}); break it")
        trail.append(owner)
        annotations = cluster.rules.annotations(obj)
        if kind in _GATEWAYS and not view:
            try:
                view = annotations.get_referred(VIEW, owner) or ""
            except SourceProblem as problem:
                view = problem.fresh()
        if resolves is None:
            resolves = annotations.get_referred(RESOLVE, owner)
        found: Targets | Reference | None = annotations.get_referred(TARGET_REF, owner)
        if found is None and (targets := annotations.get_referred(TARGET, owner)):
            found = cluster.rules.found(targets)
        elif found is None:
            own_targets = cluster.kinds[kind].targets
            assert own_targets, f"{kind} declares no targets"
            found = own_targets(obj, annotations, cluster, owner)
        if isinstance(found, Targets):
            why = found.skip_reason and f"{owner}: {found.skip_reason}"
            port = found.port or obj.tcp_port
            return replace(
                found, members=(), skip_reason=why, port=port, view=view, resolves=bool(resolves)
            )
        kind, namespace, name = found[0], found[1] or namespace, found[2]
    raise SourceProblem(
        Reason.LIMIT_EXCEEDED,
        f"its references pass through over {MAX_REFERENCES} objects; refer to the last directly",
    )


def _readable(struct: type[K], obj: KubeObject) -> K:
    if isinstance(obj, struct):
        return obj
    shown = label(struct.__name__, obj.metadata.namespace, obj.metadata.name)
    raise broken_reference(f"it depends on {shown}, which is invalid; fix that")
