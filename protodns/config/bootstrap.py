"""The `bootstrap` and `agent` sections, and the control plane's names that follow from them."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta

from protodns.config.scalars import Address, Duration, FilePath, Label, Port, RecordName, Target
from protodns.config.section import Section, refuse_repeats
from protodns.model.errors import InvalidInput
from protodns.model.names import is_within, lineage, parse_name
from protodns.model.records import View
from protodns.model.values import parse_ip

# Client and peer ports, as kops assigns them.
KOPS_ETCD_PORTS = {
    "main": (4001, 2380),
    "events": (4002, 2381),
    "cilium": (4003, 2382),
    "leases": (4004, 2383),
}
# The roster, which lists them, must fit into one TXT value.
MAX_MEMBERS = 15
MAX_FIXED_RECORDS = 20

Family = Literal["ipv4", "ipv6"]


class EtcdCluster(Section, frozen=True, kw_only=True):
    name: Label = "main"
    """The etcd cluster's name. Any but `main` is part of its DNS names."""
    members: tuple[Label, ...] = ()
    """All of its members. Default: those that `--member a/a,b,c` lists."""
    client_port: Port | None = None
    """Default: kops' port for this name."""
    peer_port: Port | None = None
    """Default: kops' port for this name."""
    tls: bool = True
    """Whether etcd speaks TLS. If not, the SRV names have no `-ssl`."""
    endpoints: tuple[str, ...] = ()
    """Client URLs. With them the real member list is compared with the SRV set."""
    ca_file: FilePath = ""
    """The CA that signed etcd's certificate."""
    cert_file: FilePath = ""
    """A client certificate for `endpoints`."""
    key_file: FilePath = ""
    """The client certificate's key."""

    @property
    def ports(self) -> tuple[int, int]:
        """The client and the peer port; 0 where neither the config nor kops has one."""
        client, peer = KOPS_ETCD_PORTS.get(self.name, (0, 0))
        return self.client_port or client, self.peer_port or peer


class ApiSettings(Section, frozen=True, kw_only=True):
    internal_name: RecordName | None = None
    """The name of the hosts' internal addresses. Default: `api.internal.<cluster>`."""
    public_name: RecordName | None = None
    """The name of their external addresses. Default: `api.<cluster>`."""
    port: Port = 443
    """The port of the API servers."""
    health_check: Literal["readyz", "tcp", "none"] = "readyz"
    """How an API server is probed."""
    ca_file: FilePath = ""
    """The cluster's CA. Without it the probe checks only the certificate's name."""
    cert_file: FilePath = ""
    """A client certificate for the probe."""
    key_file: FilePath = ""
    """The client certificate's key."""
    token_file: FilePath = ""
    """A bearer token for the probe, sent only with `caFile`. Default in a pod: its own."""
    local_health_url: str = ""
    """Where an agent asks about its own API server instead, such as kops' health check sidecar."""
    takeback_after: Duration = 60.0
    """How long an API name must be wrong before an agent corrects it."""
    publish: bool = True
    """Keep the API names. If false they are left alone, as for a load balancer's aliases."""
    kops_controller: bool = False
    """Also keep `kops-controller.internal.<cluster>`, by the rules of the internal API name."""


class FixedRecord(Section, frozen=True, kw_only=True):
    name: RecordName
    """The name. An API name given here is no round robin."""
    targets: tuple[Target, ...]
    """Addresses, or one host name."""
    view: View | None = None
    """Default: internal for names under `internal.<cluster>`, else external."""
    alias: bool = False
    """Publish the host name as a Route 53 alias where that is possible."""


class BootstrapSettings(Section, frozen=True, kw_only=True):
    generation: Annotated[int, Meta(ge=0, le=2**31)] = 0
    """Raise it with every change to the members or the fixed records. The highest wins."""
    ttl: Annotated[int, Meta(ge=1, le=86400)] = 60
    """The TTL of control-plane records, in seconds."""
    families: tuple[Family, ...] = ("ipv4", "ipv6")
    """The address families that control-plane names hold."""
    takeover: Literal["always", "unlessServing"] = "unlessServing"
    """Whether a new host takes a member's slot from an undrained host whose API server answers."""
    etcd: tuple[EtcdCluster, ...] | None = None
    """The etcd clusters. Default: `main`, with `--member`'s members. With `[]`, hosts need none."""
    api: ApiSettings = ApiSettings()
    """The API names and their probe."""
    records: tuple[FixedRecord, ...] = ()
    """Names with fixed targets, such as an API load balancer or a bastion."""


class AgentSettings(Section, frozen=True, kw_only=True):
    member: str = ""
    """This host's member, as `a` or `a/a,b,c`. `--member` and `PROTODNS_MEMBER` come first."""
    member_file: FilePath = ""
    """A file that holds the member."""
    internal_ips: tuple[Address, ...] = ()
    """This host's internal addresses. Default: those of `interface` or of the default route."""
    external_ips: tuple[Address, ...] = ()
    """This host's external addresses."""
    interface: str = ""
    """The interface that has the internal addresses."""
    metadata: Literal["none", "ec2", "gce"] = "none"
    """The metadata service to ask for addresses that are not given."""
    metadata_url: str = ""
    """The metadata service's address, if not the cloud's usual one."""
    state_dir: FilePath = ""
    """Where the agent remembers its slot. Default: systemd's, else any `/var/lib/protodns`."""
    listen: str = ""
    """`[HOST]:PORT` for `/healthz`, `/readyz` and `/metrics`. Default: none."""


class ControlPlaneNames:
    def __init__(self, cluster: str, bootstrap: BootstrapSettings | None = None) -> None:
        self._bootstrap = bootstrap = bootstrap or BootstrapSettings()
        api = bootstrap.api
        self.domain = f"internal.{cluster}"
        self._usual_external = f"api.{cluster}"
        self.api_internal = api.internal_name or f"api.{self.domain}"
        # If `internalName` is this name, the cluster has no public one.
        self.api_external = api.public_name or self._usual_external
        self.kops_controller = f"kops-controller.{self.domain}"
        # This name has only a marker, which lists the members and their epochs.
        self.roster = f"_roster.{self.domain}"
        # The names that list the hosts whose API servers answer, each with its view.
        self.round_robins: dict[str, View] = {}
        if api.publish:
            self.round_robins[self.api_internal] = "internal"
            self.round_robins.setdefault(self.api_external, "external")
        if api.kops_controller:
            self.round_robins[self.kops_controller] = "internal"
        self.fixed: list[tuple[FixedRecord, View]] = [
            (one, one.view or ("internal" if is_within(one.name, self.domain) else "external"))
            for one in bootstrap.records
        ]

    def declared(self) -> list[str]:
        """All that the config gives the control plane."""
        names = [self.api_internal, self.api_external, self.roster]
        names += self.etcd_names(self._bootstrap.etcd or ())
        return [*names, *self.round_robins, *(record.name for record, _ in self.fixed)]

    def member(self, etcd: EtcdCluster, member: str) -> str:
        return parse_name(f"etcd{_suffix(etcd.name)}-{member}.{self.domain}")

    def member_of(self, etcd: EtcdCluster, name: str) -> str:
        """The member that has this name. Empty if it is no member's name in this etcd cluster."""
        label, _, domain = name.partition(".")
        prefix = f"etcd{_suffix(etcd.name)}-"
        is_member = domain == self.domain and re.fullmatch(f"{prefix}[a-z0-9-]*[a-z0-9]", label)
        return label.removeprefix(prefix) if is_member else ""

    def services(self, etcd: EtcdCluster) -> dict[str, tuple[str, ...]]:
        """Both SRV names of an etcd cluster, the peers' first, each with its values."""
        client, peer = etcd.ports
        tail = f"{'-ssl' if etcd.tls else ''}{_suffix(etcd.name)}._tcp.{self.domain}"
        targets = [self.member(etcd, member) for member in etcd.members]
        return {
            f"_etcd-{side}{tail}": tuple(sorted(f"0 0 {port} {target}" for target in targets))
            for side, port in (("server", peer), ("client", client))
        }

    def etcd_names(self, clusters: Iterable[EtcdCluster]) -> list[str]:
        return [
            name
            for etcd in clusters
            for name in (*self.services(etcd), *(self.member(etcd, m) for m in etcd.members))
        ]

    def is_reserved(self, name: str) -> bool:
        """Whether the name is the control plane's, whichever members a config declares."""
        if name in (self.api_internal, self.api_external, self._usual_external):
            return True
        if not name.endswith("." + self.domain):
            return False
        head = name.removesuffix("." + self.domain)
        if head.endswith("._tcp"):
            return head.startswith(("_etcd-server", "_etcd-client")) and head.count(".") == 1
        return head in ("api", "kops-controller", "_roster") or (
            head.startswith("etcd-") and "." not in head
        )


def cluster_of(name: str) -> str:
    """The cluster, if there is one, whose control plane would have this name or one above it."""
    head, found, cluster = name.partition(".internal.")
    if not (found and cluster):
        return name.removeprefix("api.") if name.startswith("api.") else ""
    names = ControlPlaneNames(cluster)
    inside = (above for above in lineage(name) if above != names.api_external)
    return cluster if head in ("*", "*._tcp") or any(map(names.is_reserved, inside)) else ""


def _suffix(etcd: str) -> str:
    return "" if etcd == "main" else f"-{etcd}"


def check_bootstrap(bootstrap: BootstrapSettings) -> None:
    clusters = bootstrap.etcd or ()
    refuse_repeats((cluster.name for cluster in clusters), "bootstrap.etcd")
    for index, cluster in enumerate(clusters):
        where = f"bootstrap.etcd[{index}]"
        refuse_repeats(cluster.members, f"{where}.members")
        _check_pair(cluster.cert_file, cluster.key_file, where)
        if not all(cluster.ports):
            raise InvalidInput(
                f"{where}: kops has no ports for '{cluster.name}'; set clientPort and peerPort"
            )
    refuse_repeats((str(port) for c in clusters for port in c.ports), "bootstrap.etcd's ports")
    if len({member for cluster in clusters for member in cluster.members}) > MAX_MEMBERS:
        raise InvalidInput(f"bootstrap.etcd has over {MAX_MEMBERS} members; declare fewer")
    if len(bootstrap.records) > MAX_FIXED_RECORDS:
        raise InvalidInput(
            f"bootstrap.records has over {MAX_FIXED_RECORDS} entries; use DNSEndpoints for the rest"
        )
    fixed = (f"{record.name} {record.view or ''}".strip() for record in bootstrap.records)
    refuse_repeats(fixed, "bootstrap.records")
    for index, record in enumerate(bootstrap.records):
        if len(record.targets) != 1 and not (record.targets and all(map(parse_ip, record.targets))):
            fix = "give addresses, or exactly one host name"
            raise InvalidInput(f"bootstrap.records[{index}].targets: {fix}")
    if not bootstrap.families:
        raise InvalidInput("bootstrap.families is empty; list ipv4, ipv6 or both")
    api = bootstrap.api
    _check_pair(api.cert_file, api.key_file, "bootstrap.api")
    if (api.cert_file or api.token_file) and not api.ca_file:
        raise InvalidInput(
            "bootstrap.api: credentials are sent only to a verified server; set caFile too"
        )
    if api.local_health_url and not re.match("https?://[^/]", api.local_health_url):
        fix = "write it like http://127.0.0.1:3990/readyz"  # The URL may hold a password.
        raise InvalidInput(f"bootstrap.api.localHealthUrl: {fix}")
    if api.takeback_after < 1:
        raise InvalidInput("bootstrap.api.takebackAfter is under a second; raise it")


def check_api_names(cluster: str, bootstrap: BootstrapSettings) -> None:
    usual, api = ControlPlaneNames(cluster), bootstrap.api
    for key, name in (("internalName", api.internal_name), ("publicName", api.public_name)):
        is_usual = name in (usual.api_internal, usual.api_external)
        if name and (name[0] in "*_" or (usual.is_reserved(name) and not is_usual)):
            raise InvalidInput(
                f"bootstrap.api.{key}: {name} cannot be an API server's name; give a host name "
                "that is not etcd's or kops-controller's, like k8s.example.com"
            )
    if api.public_name == (api.internal_name or usual.api_internal):
        raise InvalidInput(
            "bootstrap.api.publicName is also the internal name; give another, or leave it out"
        )


def _check_pair(cert_file: str, key_file: str, where: str) -> None:
    if bool(cert_file) != bool(key_file):
        raise InvalidInput(f"{where}: certFile and keyFile go together; set both")
