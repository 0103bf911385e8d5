"""kube-apiserver, and the controller manager that makes EndpointSlices."""

import base64
import secrets
from pathlib import Path

from tests.lab import network
from tests.lab.kube import Kube
from tests.lab.process import Process
from tests.lab.programs import program

_ADMIN_TOKEN, _POWERLESS_TOKEN = secrets.token_hex(16), secrets.token_hex(16)
# What an API server keeps up by itself, and may create at any time.
_OWN_KEYS = (
    b"/registry/apiregistration.k8s.io/",
    b"/registry/leases/kube-system/apiserver-",
    b"/registry/masterleases/",
    b"/registry/peerserverleases/",
    b"/registry/ranges/",
)
_SYSTEM_NAMESPACES = {"default", "kube-node-lease", "kube-public", "kube-system"}


def api_certificate(pki, cluster, address, **options):
    names = [f"api.internal.{cluster}", f"api.{cluster}", "kubernetes.default.svc", "localhost"]
    return pki.issue(*names, address, "127.0.0.1", **options)


class ApiServer(Process):
    """Servers that share `etcd`, `pki` and `signing_key` are one cluster.

    `kube` is an administrator's client. `token` authenticates a user who has been granted nothing.
    """

    def __init__(
        self,
        directory,
        *,
        etcd,
        pki,
        signing_key,
        cluster,
        address,
        port=443,
        anonymous=True,
        flags=(),
    ):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.etcd, self.address, self.port = etcd, address, port
        self.url = f"https://{network.host_port(address, port)}"
        self.ca_file, self.token = pki.ca_file, _POWERLESS_TOKEN
        self.kube = Kube(self.url, pki.ca_file, _ADMIN_TOKEN, self.directory)
        tokens = self.directory / "tokens.csv"
        tokens.write_text(f"{_ADMIN_TOKEN},admin,1,system:masters\n{self.token},powerless,2\n")
        serving = api_certificate(pki, cluster, address)
        services = ["100.64.0.0/16", "fd00:64::/112"]
        command = [
            program("kube-apiserver"),
            f"--etcd-servers={etcd.url}",
            f"--bind-address={address}",
            f"--advertise-address={address}",
            f"--secure-port={port}",
            f"--tls-cert-file={serving.cert}",
            f"--tls-private-key-file={serving.key}",
            f"--client-ca-file={pki.ca_file}",
            f"--token-auth-file={tokens}",
            f"--anonymous-auth={str(anonymous).lower()}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={signing_key}",
            f"--service-account-signing-key-file={signing_key}",
            f"--service-cluster-ip-range={','.join(services[:: -1 if ':' in address else 1])}",
            # These two wait for controllers that do not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--enable-priority-and-fairness=false",
            *flags,
        ]
        if address.startswith("127."):  # Kubernetes does not advertise loopback addresses
            command.append("--endpoint-reconciler-type=none")
        if etcd.pki:
            command += [f"--etcd-cafile={etcd.pki.ca_file}"]
            command += [f"--etcd-certfile={etcd.client.cert}", f"--etcd-keyfile={etcd.client.key}"]
        # Collecting garbage less often saves much of the processor time that a start takes.
        super().__init__(command, self.directory / "kube-apiserver.log", env={"GOGC": "300"})

    def ready(self):
        if not network.accepts(self.address, self.port):
            return False
        self.kube.request("GET", "/readyz")
        namespaces = {item["metadata"]["name"] for item in self.kube.list("Namespace")}
        return namespaces >= _SYSTEM_NAMESPACES and self.kube.get("Service", "kubernetes")

    def kubeconfig(self, **options):
        return self.kube.kubeconfig(**options)

    def revision(self):
        return int(self.etcd.call("kv/range", key="AA==")["header"]["revision"])

    def remove_objects_since(self, revision):
        """Delete all that was created later, in etcd, where no finalizer can hold it."""
        for service in self.kube.list("Service"):
            name, namespace = service["metadata"]["name"], service["metadata"]["namespace"]
            if any("nodePort" in port for port in service["spec"].get("ports", ())):
                self.kube.delete("Service", name, namespace)  # only this frees the port
        found = self.etcd.call(
            "kv/range",
            key=base64.b64encode(b"/registry/").decode(),
            range_end=base64.b64encode(b"/registry0").decode(),
            min_create_revision=revision + 1,
            keys_only=True,
        )
        for entry in found.get("kvs", ()):
            if not base64.b64decode(entry["key"]).startswith(_OWN_KEYS):
                self.etcd.call("kv/deleterange", key=entry["key"])


class ControllerManager(Process):
    def __init__(self, directory, api_server, controllers=("endpointslice-controller",)):
        command = [
            program("kube-controller-manager"),
            f"--kubeconfig={api_server.kubeconfig()}",
            f"--controllers={','.join(controllers)}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
        ]
        super().__init__(command, Path(directory) / "kube-controller-manager.log")

    def ready(self):
        return "Caches are synced" in self.output
