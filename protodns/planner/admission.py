"""Which names an object may ask for at all. Pure."""

from protodns.config.reserved import ControlPlaneNames
from protodns.config.settings import Settings
from protodns.model.desired import DesiredRecord
from protodns.model.problems import Problem, Reason
from protodns.model.zonespec import within_any
from protodns.registry.externaldns import is_marker_value
from protodns.registry.marker import MARKER_LABEL

SYSTEM_NAMESPACE = "kube-system"
# The cluster of `dns-controller`, which is not told the real one.
NO_CLUSTER = "invalid."


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._names = ControlPlaneNames(settings.cluster)
        self._cluster_unknown = settings.cluster == NO_CLUSTER
        self._domains = settings.controller.namespace_domains
        bootstrap = settings.bootstrap
        self._fixed = {record.name for record in bootstrap.records} if bootstrap else set()
        # With a `bootstrap` section the protocol keeps these. Objects only nominate addresses.
        self.control_plane: set[str] = set()
        if bootstrap:
            self.control_plane = self._fixed | {
                self._names.api_internal,
                self._names.api_external,
                self._names.roster,
                *self._names.etcd_names(bootstrap.etcd or ()),
            }

    def is_reserved(self, name: str) -> bool:
        return name in self._fixed or self._names.is_reserved(name)

    def is_api_name(self, name: str) -> bool:
        if self._cluster_unknown:
            return name.startswith("api.internal.")
        return name in (self._names.api_internal, self._names.api_external)

    def refusal(self, item: DesiredRecord) -> Problem | None:
        name, namespace = item.name, item.source.namespace
        if name.startswith(MARKER_LABEL) or (
            item.type == "TXT" and any(map(is_marker_value, item.values))
        ):
            message = f"{name} would be an ownership marker; choose another name or value"
            return Problem(str(item.source), Reason.RESERVED_NAME, message, name)
        if self.is_reserved(name):
            if namespace == SYSTEM_NAMESPACE:
                return None
            message = (
                f"{name} is a control-plane name, which only objects in {SYSTEM_NAMESPACE} may "
                "ask for; choose another name"
            )
            return Problem(str(item.source), Reason.RESERVED_NAME, message, name)
        if self._domains and namespace:
            allowed = self._domains.get(namespace, self._domains.get("*"))
            if allowed is not None and not within_any(name, allowed):
                message = (
                    f"namespace {namespace} may claim names in {', '.join(allowed) or 'no domain'}"
                    f", not {name}; choose another name or extend controller.namespaceDomains"
                )
                return Problem(str(item.source), Reason.DOMAIN_NOT_ALLOWED, message, name)
        return None
