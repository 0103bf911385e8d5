"""The names of a control plane."""

from collections.abc import Iterable

from protodns.config.bootstrap import EtcdCluster
from protodns.model.names import parse_name


class ControlPlaneNames:
    def __init__(self, cluster: str) -> None:
        self.domain = f"internal.{cluster}"
        self.api_internal = f"api.{self.domain}"
        self.api_external = f"api.{cluster}"
        self.kops_controller = f"kops-controller.{self.domain}"
        # It has no records. Its marker lists the members and their epochs.
        self.roster = f"_roster.{self.domain}"

    def member(self, etcd: EtcdCluster, member: str) -> str:
        return parse_name(f"etcd{_suffix(etcd)}-{member}.{self.domain}")

    def services(self, etcd: EtcdCluster) -> dict[str, tuple[str, ...]]:
        """Both SRV names of an etcd cluster, each with its values."""
        client, peer = etcd.ports
        tail = f"{'-ssl' if etcd.tls else ''}{_suffix(etcd)}._tcp.{self.domain}"
        return {
            f"_etcd-server{tail}": self._targets(etcd, peer),
            f"_etcd-client{tail}": self._targets(etcd, client),
        }

    def etcd_names(self, clusters: Iterable[EtcdCluster]) -> list[str]:
        return [
            name
            for etcd in clusters
            for name in (*self.services(etcd), *(self.member(etcd, m) for m in etcd.members))
        ]

    def is_reserved(self, name: str) -> bool:
        """Whether the name is the control plane's, whichever members a config declares."""
        if name == self.api_external:
            return True
        if not name.endswith("." + self.domain):
            return False
        head = name.removesuffix("." + self.domain)
        if head.endswith("._tcp"):
            return head.startswith(("_etcd-server", "_etcd-client")) and head.count(".") == 1
        return head in ("api", "kops-controller", "_roster") or (
            head.startswith("etcd-") and "." not in head
        )

    def _targets(self, etcd: EtcdCluster, port: int) -> tuple[str, ...]:
        return tuple(sorted(f"0 0 {port} {self.member(etcd, m)}" for m in etcd.members))


def _suffix(etcd: EtcdCluster) -> str:
    return "" if etcd.name == "main" else f"-{etcd.name}"
