"""The servers and the two controllers."""

from pathlib import Path

from tests.churn.workload import ZONE
from tests.lab import eventually
from tests.lab.listening import ListeningDaemon

FOREIGN = {(f"foreign.{ZONE}.", "A"): ["192.0.2.200"], (f"{ZONE}.", "MX"): [f"10 foreign.{ZONE}."]}


class Replica(ListeningDaemon):
    def __init__(self, lab, config, kubeconfig):
        super().__init__(lab, "controller", "--config", config, "--kubeconfig", kubeconfig)

    def leads(self):
        try:
            return self.metric("leader") == 1
        except AssertionError:
            return False

    def usage(self):
        """Resident megabytes, threads and open files."""
        directory = Path(f"/proc/{self.process.pid}")
        fields = dict(
            line.split(":", 1) for line in (directory / "status").read_text().splitlines()
        )
        resident = int(fields["VmRSS"].split()[0]) / 1024
        return resident, int(fields["Threads"]), len(list((directory / "fd").iterdir()))


class Rig:
    """`victim` leads at first and is killed now and then. `survivor` runs from start to end."""

    def __init__(self, lab):
        self.lab = lab
        self.api_server = lab.api_server("10.99.0.11")
        records = [f"{name} {kind} {value}" for (name, kind), (value,) in FOREIGN.items()]
        self.bind = lab.bind({ZONE: records})
        self.api_proxy = lab.proxy(self.api_server.address, self.api_server.port)
        self.dns_proxy = lab.proxy(self.bind.address, self.bind.port)
        # The zone is not reread during a run, which would mend a mistake before it is seen.
        self.config = lab.config(
            self.bind.provider(server=self.dns_proxy.server),
            controller={"annotations": ["kops", "external-dns"], "interval": "24h"},
        )

    def start_controllers(self):
        kubeconfig = self.api_server.kubeconfig(server=self.api_proxy.url)
        self.victim = Replica(self.lab, self.config, kubeconfig)
        eventually(self.victim.leads, timeout=60, interval=0.2)
        self.survivor = Replica(self.lab, self.config, kubeconfig)

    def logs(self):
        return self.victim.process.output + self.survivor.process.output
