"""etcd: alone, in a static cluster, or finding its peers through SRV records."""

import json
import platform
from pathlib import Path

import urllib3

from tests.lab import network
from tests.lab.process import Process, run
from tests.lab.programs import program

# etcd 3.4 refuses to start on other processors unless told which one it is on.
_ENVIRONMENT = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() == "aarch64" else {}


class Etcd(Process):
    """One member. With a `pki`, clients and peers need certificates; `client` is one.

    `peers` maps the names of a static cluster's members to their peer URLs.
    """

    def __init__(
        self,
        directory,
        *,
        name="etcd",
        address="127.0.0.1",
        port=None,
        peer_port=None,
        pki=None,
        hostname=None,
        peers=None,
        discovery_srv=None,
        flags=(),
    ):
        self.directory, self.name, self.pki = Path(directory), name, pki
        self.address, self.port = address, port or network.free_port()
        peer_port = peer_port or network.free_port()
        scheme = "https" if pki else "http"
        self.url = f"{scheme}://{network.host_port(address, self.port)}"
        self.peer_url = f"{scheme}://{network.host_port(hostname or address, peer_port)}"
        self.client = pki and pki.issue(user="etcd-client")
        command = [
            program("etcd"),
            f"--name={name}",
            f"--data-dir={self.directory / 'data'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={scheme}://{network.host_port(address, peer_port)}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            "--unsafe-no-fsync",
            *flags,
        ]
        if discovery_srv:
            command.append(f"--discovery-srv={discovery_srv}")
        else:
            members = peers or {name: self.peer_url}
            command.append(f"--initial-cluster={','.join(map('='.join, members.items()))}")
            if not peers:  # alone, it can elect itself at once
                command += ["--heartbeat-interval=20", "--election-timeout=100"]
        if pki:
            hosts = [address, *filter(None, [hostname, discovery_srv])]
            # etcd checks a peer's source address too, and on loopback that is the one dialled.
            hosts += [f"10.99.0.{host}" for host in range(1, 40)] + ["127.0.0.1"]
            pair = pki.issue(*hosts, user=name)
            for side in ("", "peer-"):
                command += [
                    f"--{side}cert-file={pair.cert}",
                    f"--{side}key-file={pair.key}",
                    f"--{side}trusted-ca-file={pki.ca_file}",
                    f"--{side}client-cert-auth",
                ]
        super().__init__(command, self.directory / "etcd.log", env=_ENVIRONMENT)

    def ready(self):
        """Whether this member is part of a quorum."""
        try:
            return self._request("GET", "/health", timeout=1).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def call(self, method, **fields):
        """A call such as "kv/range" through etcd's JSON gateway, which is quicker than etcdctl."""
        reply = self._request("POST", f"/v3/{method}", json=fields, timeout=30)
        assert reply.status == 200, reply.data
        return reply.json()

    def _request(self, method, path, **options):
        tls = {"ssl_context": self.pki.client_context(self.client)} if self.pki else {}
        with urllib3.PoolManager(retries=False, **tls) as pool:
            return pool.request(method, self.url + path, **options)

    def etcdctl(self, *arguments):
        """What etcdctl prints. Its failure is a failed assertion."""
        command = [program("etcdctl"), f"--endpoints={self.url}"]
        if self.pki:
            command += [f"--cacert={self.pki.ca_file}"]
            command += [f"--cert={self.client.cert}", f"--key={self.client.key}"]
        result = run([*command, *arguments])
        assert result.returncode == 0, result.stderr
        return result.stdout

    def members(self):
        """The id of this member's cluster, and the sorted peer URLs of all its members."""
        reply = json.loads(self.etcdctl("member", "list", "--write-out=json"))
        urls = sorted(url for member in reply["members"] for url in member["peerURLs"])
        return reply["header"]["cluster_id"], urls
