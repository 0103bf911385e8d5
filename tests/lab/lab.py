"""One directory, and the servers that were started in it."""

from collections import Counter
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import yaml

from tests.lab import network
from tests.lab.apiserver import ApiServer, ControllerManager, api_certificate
from tests.lab.bind import Bind
from tests.lab.coredns import CoreDns
from tests.lab.etcd import Etcd
from tests.lab.fakes import FakeApiServer, Proxy
from tests.lab.knot import Knot
from tests.lab.pki import Pki
from tests.lab.powerdns import PowerDns
from tests.lab.process import Process, run
from tests.lab.programs import script

CLUSTER = "c1.example.com"


class Lab:
    """Starts servers, each in a directory of its own, and kills them all when it is closed."""

    def __init__(self, directory):
        self.directory = Path(directory).absolute()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.processes = []
        self._exits = ExitStack()
        self._counts = Counter()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._exits.close()

    def path(self, name, suffix=""):
        """A path that has not been handed out before."""
        self._counts[name] += 1
        return self.directory / f"{name}-{self._counts[name]}{suffix}"

    def start(self, process, *, wait=True):
        self.processes.append(process)
        self._exits.callback(process.kill)
        return process.start(wait=wait)

    def logs(self, lines=40):
        return {str(process.log): process.tail(lines) for process in self.processes}

    @cached_property
    def pki(self):
        return Pki(self.path("pki"))

    def config(self, *providers, cluster=CLUSTER, **sections):
        """Write a config file. Keyword arguments are its top-level keys."""
        document = {"cluster": cluster, "providers": list(providers) or None, **sections}
        path = self.path("protodns", ".yaml")
        path.write_text(yaml.safe_dump({k: v for k, v in document.items() if v is not None}))
        return path

    def run(self, *arguments, command="protodns", **options):
        """Run an installed command to its end. The result is printed, for a failed test to show."""
        result = run([script(command), *arguments], **{"cwd": self.directory, **options})
        print(f"$ {command}", *arguments, f"-> {result.returncode}")
        print(result.stdout[-4000:], result.stderr[-4000:], sep="", end="")
        return result

    def daemon(self, *arguments, command="protodns", env=None):
        log = self.path(command, ".log")
        return self.start(Process([script(command), *arguments], log, env=env, cwd=self.directory))

    def bind(self, *zones, **options):
        return self.start(Bind(self.path("bind"), *zones, **options))

    def knot(self, *zones, **options):
        return self.start(Knot(self.path("knot"), *zones, **options))

    def powerdns(self, *zones, **options):
        return self.start(PowerDns(self.path("powerdns"), *zones, **options))

    def coredns(self, *zones, **options):
        return self.start(CoreDns(self.path("coredns"), *zones, **options))

    def etcd(self, *, tls=False, **options):
        return self.start(Etcd(self.path("etcd"), pki=self.pki if tls else None, **options))

    def etcd_cluster(self, size=3):
        ports = {f"etcd-{number}": network.free_port() for number in range(size)}
        peers = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
        members = [
            self.start(Etcd(self.path("etcd"), name=name, peer_port=port, peers=peers), wait=False)
            for name, port in ports.items()
        ]
        return [member.wait_ready() for member in members]

    def etcd_member(self, member, address, *, cluster=CLUSTER, name="main", **options):
        """A kops-style member that finds its peers in SRV records. It is not waited for."""
        main = name == "main"
        label = f"etcd-{member}" if main else f"etcd-{name}-{member}"
        defaults = {"port": 4001, "peer_port": 2380} if main else {"port": 4002, "peer_port": 2381}
        naming = [] if main else [f"--discovery-srv-name={name}"]
        etcd = Etcd(
            self.path(label),
            name=label,
            address=address,
            pki=self.pki,
            hostname=f"{label}.internal.{cluster}",
            discovery_srv=f"internal.{cluster}",
            flags=[*naming, *options.pop("flags", ())],
            **defaults | options,
        )
        return self.start(etcd, wait=False)

    def api_server(self, address="10.99.0.11", *, etcd=None, cluster=CLUSTER, wait=True, **options):
        """The API servers of one lab are one cluster, unless each is given an `etcd`."""
        server = ApiServer(
            self.path("apiserver"),
            etcd=etcd or self._cluster_etcd,
            pki=self.pki,
            signing_key=self._signing_key,
            cluster=cluster,
            address=address,
            **options,
        )
        return self.start(server, wait=wait)

    def api_servers(self, *addresses, **options):
        servers = [self.api_server(address, wait=False, **options) for address in addresses]
        return [server.wait_ready() for server in servers]

    @cached_property
    def _cluster_etcd(self):
        return self.etcd()

    @cached_property
    def _signing_key(self):
        return self.pki.issue(user="service-accounts").key

    def controller_manager(self, api_server, **options):
        return self.start(ControllerManager(self.path("controllers"), api_server, **options))

    def fake_api_server(self, address, *, port=443, status=200, cluster=CLUSTER, certificate=None):
        certificate = certificate or api_certificate(self.pki, cluster, address)
        return self._listen(FakeApiServer(address, port, certificate, self.pki.ca_file, status))

    def proxy(self, target_address, target_port, **options):
        return self._listen(Proxy(target_address, target_port, **options))

    def _listen(self, listener):
        self._exits.callback(listener.kill)
        return listener.start()
