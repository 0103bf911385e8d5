"""Which names an object may ask for at all, and how many a namespace may have."""

from collections import OrderedDict
from collections.abc import Collection, Iterable

from protodns.config.bootstrap import cluster_of
from protodns.config.settings import DnsControllerSettings, Settings
from protodns.model.desired import DesiredRecord, ObjectRef, SourceResult, may_probe
from protodns.model.names import is_within, lineage, parent
from protodns.model.problems import Problem, Reason
from protodns.model.values import ADDRESS_TYPES
from protodns.model.zonespec import within_any
from protodns.registry.externaldns import is_marker_value
from protodns.registry.marker import CLUSTER_PREFIX, CONFLICT_PREFIX, GROUP_PREFIX, MARKER_LABEL
from protodns.service.telemetry import ProblemBoard

SYSTEM_NAMESPACE = "kube-system"
# Nodes have no namespace.
TRUSTED_NAMESPACES = frozenset({SYSTEM_NAMESPACE, ""})
# The cluster of `dns-controller`, which is not told the real one.
NO_CLUSTER = "invalid."
# So many of a namespace's names over its quota are planned, and each is reported.
MOST_WAITING = 100
_ONLY_SYSTEM = f"which only objects in {SYSTEM_NAMESPACE} may ask for; choose another name"


def problem_of(item: DesiredRecord, reason: Reason, why: str) -> Problem:
    """`why` follows the name in a sentence."""
    return Problem(str(item.source), reason, f"{item.name} {why}", item.name)


class Admission:
    def __init__(self, settings: Settings, *, adopting: Collection[str] = ()) -> None:
        # A drop-in keeps its original's answers, where our own defaults would differ.
        is_kops = isinstance(settings, DnsControllerSettings)
        self.is_drop_in = is_kops or settings.controller.read_as != "protodns"
        self.adopting = adopting
        self.names = settings.names
        self._is_unnamed_kops = settings.cluster == NO_CLUSTER
        self.is_cluster_unknown = self.is_drop_in and is_within(settings.cluster, NO_CLUSTER)
        self._domains = settings.controller.namespace_domains
        self._sharing = settings.controller.sharing
        self.quotas = settings.controller.namespace_quota
        self._fixed = {record.name for record, _ in self.names.fixed}
        # With a `bootstrap` section the protocol keeps these. Objects only nominate addresses.
        self.control_plane = set(self.names.declared() if settings.bootstrap else ())
        known = {self.names.api_internal, self.names.api_external, *self._fixed}
        self._reserved_ends = (f".{settings.cluster}", *known)
        known.add(f"_tcp.{self.names.domain}")
        self._above_control_plane = {above for name in known for above in lineage(name)}
        # Ordinary names lie below a static record at or above the cluster's own name.
        self._open_above = set(lineage(self.names.domain))
        self._protected = tuple(f".{n}" for n in (settings.cluster, *known - self._open_above))

    def is_reserved(self, name: str) -> bool:
        return name in self._fixed or (
            name.endswith(self._reserved_ends) and self.names.is_reserved(name)
        )

    def is_api_name(self, name: str) -> bool:
        if self._is_unnamed_kops:
            return name.startswith("api.internal.")
        return name in (self.names.api_internal, self.names.api_external)

    def is_control_plane(self, name: str) -> bool:
        return self.is_reserved(name) or self.is_api_name(name)

    def refusal(self, item: DesiredRecord) -> Problem | None:
        namespace = item.source.namespace
        if item.sharing and item.type in ADDRESS_TYPES and (why := self._why_unshareable(item)):
            return problem_of(item, Reason.CANNOT_SHARE, why)
        if why := self._why_reserved(item):
            return problem_of(item, Reason.RESERVED_NAME, why)
        if self._domains and self.is_outside_domains(item.name, namespace):
            allowed = ", ".join(self._domains_of(namespace) or ["none"])
            why = (
                f"is outside the domains of namespace {namespace} ({allowed}); "
                "choose another name, or extend controller.namespaceDomains"
            )
            return problem_of(item, Reason.DOMAIN_NOT_ALLOWED, why)
        return None

    def is_outside_domains(self, name: str, namespace: str) -> bool:
        allowed = self._domains_of(namespace)
        return allowed is not None and not within_any(name, allowed) and not self.is_reserved(name)

    def _domains_of(self, namespace: str) -> tuple[str, ...] | None:
        return self._domains.get(namespace, self._domains.get("*")) if namespace else None

    def _why_unshareable(self, item: DesiredRecord) -> str:
        fix = "or remove protodns.io/shared"
        if self._sharing is None:
            return f"cannot be shared, as the config has no controller.sharing; add that, {fix}"
        if not within_any(item.name, self._sharing.domains):
            return f"is outside controller.sharing.domains; extend those, {fix}"
        if self.is_reserved(item.name):
            return f"is a control-plane name, which cannot be shared; choose another, {fix}"
        if item.set_identifier:
            return f"cannot be shared and have a routing policy too; remove the policy, {fix}"
        is_probed = item.sharing and item.sharing.check and item.type != "CNAME"
        if is_probed and (forbidden := [v for v in item.values if not may_probe(v)]):
            return (
                f"has the target {forbidden[0]}, but no probe goes to a loopback, link-local or "
                "metadata address; give it another, or remove protodns.io/health-check"
            )
        return ""

    def _why_reserved(self, item: DesiredRecord) -> str:
        name, namespace = item.name, item.source.namespace
        if name.startswith((MARKER_LABEL, GROUP_PREFIX, CLUSTER_PREFIX, CONFLICT_PREFIX)) or (
            item.type == "TXT" and any(map(is_marker_value, item.values))
        ):
            return "would be an ownership marker; choose another name or value"
        is_reserved = self.is_reserved(name)
        if item.type in ("NS", "DNAME") and (is_reserved or name in self._above_control_plane):
            return (
                f"cannot have {item.type} records, which would hide the control plane's "
                "names; choose a name that is not above them"
            )
        if item.set_identifier and self.is_control_plane(name):
            return "is a control-plane name, and takes no routing policy; remove it"
        if namespace == SYSTEM_NAMESPACE:
            return ""
        # Whatever a kops cluster is called, its internal names have this form.
        may_be_kops = self._is_unnamed_kops and namespace not in TRUSTED_NAMESPACES
        if is_reserved or (may_be_kops and ".internal." in name and cluster_of(name)):
            return f"is a control-plane name, {_ONLY_SYSTEM}"
        if not name.endswith(self._protected):
            return ""
        if name in (f"*.{self.names.domain}", f"*._tcp.{self.names.domain}"):
            return f"is a wildcard over the control plane's names, {_ONLY_SYSTEM}"
        above = (n for n in lineage(parent(name)) if n not in self._open_above)
        reserved = next(filter(self.is_reserved, above), "")
        return reserved and f"lies below the control-plane name {reserved}, {_ONLY_SYSTEM}"


def oldest_first(results: Iterable[SourceResult]) -> list[SourceResult]:
    """An order that is the same after every restart."""
    return sorted(results, key=lambda r: (r.wants[0].created if r.wants else "", r.source.name))


class _Places:
    """One namespace's names. The published and the admitted ones together fill its quota."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.published: set[str] = set()
        self.admitted: dict[str, None] = {}
        self.waiting: OrderedDict[str, None] = OrderedDict()
        # Each object's names behind those, the next one last. They are not even planned.
        self.ignored: dict[ObjectRef, list[str]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.published or name in self.admitted or name in self.waiting

    @property
    def room(self) -> int:
        return self.limit - len(self.published) - len(self.admitted)

    def take(self, name: str) -> bool:
        """Whether the name has a place now, within the quota or among those that wait."""
        if name not in self and (self.room > 0 or len(self.waiting) < MOST_WAITING):
            (self.admitted if self.room > 0 else self.waiting)[name] = None
        return name in self

    def free(self, name: str) -> None:
        self.published.discard(name)
        self.admitted.pop(name, None)
        self.waiting.pop(name, None)

    def publish(self, name: str) -> None:
        """After a restart it may have come later than a new name, which now has to wait."""
        self.free(name)
        self.published.add(name)
        if self.admitted and self.room < 0:
            displaced, _ = self.admitted.popitem()
            self.waiting[displaced] = None
            self.waiting.move_to_end(displaced, last=False)


class NamespaceQuota:
    """Names that are published count first, and then the others in the order of their asking."""

    def __init__(self, admission: Admission, board: ProblemBoard | None = None) -> None:
        self._limits = admission.quotas
        self._is_exempt = admission.is_reserved
        self._board = board
        self._spaces: dict[str, _Places] = {}

    def ignores(self, item: DesiredRecord) -> bool:
        places = self._spaces.get(item.source.namespace)
        return places is not None and item.name not in places and not self._is_exempt(item.name)

    def objects_with_ignored_names(self) -> list[ObjectRef]:
        return [source for places in self._spaces.values() for source in places.ignored]

    def ask(self, source: ObjectRef, desired: Iterable[DesiredRecord]) -> None:
        """`desired` is all that the object asks for now. Nodes have no namespace, and no quota."""
        limit = self._limits.get(source.namespace, self._limits.get("*"))
        if source.namespace and limit is not None:
            places = self._spaces.setdefault(source.namespace, _Places(limit))
            names = (item.name for item in desired if not self._is_exempt(item.name))
            # Those keep their turn: only `refill` moves them up, and has them planned.
            behind = set(places.ignored.get(source, ()))
            self._ignore(source, [n for n in names if n in behind or not places.take(n)][::-1])

    def remove(self, namespace: str, name: str) -> None:
        """Its place stays free until `refill`, so that an object can rename itself into it."""
        if places := self._spaces.get(namespace):
            places.free(name)

    def refill(self, namespace: str) -> list[str]:
        """Move names up to the places that are free, and return them."""
        places, moved = self._spaces.get(namespace) or _Places(0), []
        while places.waiting and places.room > 0:
            moved.append(places.waiting.popitem(last=False)[0])
            places.take(moved[-1])
        while places.ignored:
            source, names = next(iter(places.ignored.items()))
            if not places.take(names[-1]):
                break
            moved.append(names[-1])
            self._ignore(source, names)
        if not (places.published or places.admitted or places.waiting):
            self._spaces.pop(namespace, None)
        return moved

    def refusal(self, item: DesiredRecord, *, is_published: bool = False) -> Problem | None:
        source, places = item.source, self._spaces.get(item.source.namespace)
        if places is None or self._is_exempt(item.name):
            return None
        if is_published:
            places.publish(item.name)
        elif item.name not in places:
            places.waiting[item.name] = None  # What is reported must be planned when it changes.
        if source in places.ignored:
            self._ignore(source, places.ignored[source])
        if item.name not in places.waiting:
            return None
        return problem_of(item, Reason.LIMIT_EXCEEDED, f"is {self._over(source.namespace)}")

    def _ignore(self, source: ObjectRef, names: list[str]) -> None:
        """An object has one problem for all of these names, until each has got a place."""
        places, problems = self._spaces[source.namespace], []
        while names and names[-1] in places:
            names.pop()
        if names:
            places.ignored[source] = names
            message = f"many of its names are {self._over(source.namespace)}"
            problems.append(Problem(str(source), Reason.LIMIT_EXCEEDED, message))
        elif places.ignored.pop(source, None) is None:
            return
        if self._board:
            self._board.post((self, source), problems)

    def _over(self, namespace: str) -> str:
        return (
            f"over the quota of {self._spaces[namespace].limit:,} names for namespace "
            f"{namespace}; remove other names there, or raise controller.namespaceQuota"
        )
