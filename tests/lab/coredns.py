"""CoreDNS, serving zone files or what is in etcd."""

from pathlib import Path

from tests.lab import network
from tests.lab.process import Process
from tests.lab.programs import program


class CoreDns(Process):
    """Serves `<zone_directory>/<zone>.zone`, which may appear later, or `etcd` under `prefix`.

    `forward` maps more zones to servers ("127.0.0.1:5353"). With port=53 this is the resolver.
    """

    def __init__(
        self,
        directory,
        zones=("example.com",),
        *,
        zone_directory=None,
        etcd=None,
        prefix="/skydns",
        forward=None,
        address="127.0.0.1",
        port=None,
    ):
        self.directory = Path(directory)
        self.zones = [zone.rstrip(".") for zone in zones]
        self.zone_directory = Path(zone_directory or self.directory / "zones")
        self.zone_directory.mkdir(parents=True, exist_ok=True)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.etcd, self.prefix = etcd, prefix
        self.address, self.port = address, port or network.free_port()
        self.server = network.host_port(address, self.port)
        plugins = {zone: self._plugin(zone) for zone in self.zones}
        plugins |= {zone: f"forward . {server}" for zone, server in (forward or {}).items()}
        corefile = self.directory / "Corefile"
        corefile.write_text(
            "".join(
                f"{zone}:{self.port} {{\nbind {address}\nerrors\n{plugin}\n}}\n"
                for zone, plugin in plugins.items()
            )
        )
        super().__init__([program("coredns"), "-conf", corefile], self.directory / "coredns.log")

    def _plugin(self, zone):
        if self.etcd is None:
            return f'file "{self.zone_directory / zone}.zone" {{\nreload 100ms\n}}'
        tls = ""
        if self.etcd.pki:
            client = self.etcd.client
            tls = f'tls "{client.cert}" "{client.key}" "{self.etcd.pki.ca_file}"\n'
        return f"etcd {{\npath {self.prefix}\nendpoint {self.etcd.url}\n{tls}}}"

    def ready(self):
        return network.accepts(self.address, self.port)

    def provider(self, **more):
        """The entry for `providers` that writes what this server reads."""
        if self.etcd is None:
            entry = {"type": "zonefile", "directory": str(self.zone_directory)}
        else:
            entry = {"type": "coredns", "endpoints": [self.etcd.url]}
        return entry | {"zones": self.zones} | more

    def query(self, name, rdtype="A"):
        return network.query(name, rdtype, address=self.address, port=self.port)

    def dig(self, name, rdtype="A"):
        return network.dig(name, rdtype, address=self.address, port=self.port)
