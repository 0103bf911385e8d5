"""The agents alone, on a zone file. Nothing here opens a network connection."""

import dns.zone

from tests.lab import CLUSTER, run, script
from tests.lab.plane import API, NEW, OLD, PEERS, etcd_name


def tell(lab, screen, reason):
    config = lab.config(
        {"type": "zonefile", "directory": "zones", "zones": [CLUSTER]},
        bootstrap={"etcd": [{"members": list(OLD)}], "api": {"healthCheck": "none"}},
    )

    def agent(member, address, status=0):
        words = ["agent", "--once", "--member", member, "--internal-ip", address]
        screen.command(f"protodns {' '.join(words)}")
        files = ["--config", config, "--state-dir", lab.directory / address]
        result = run([script("protodns"), *words, *files])
        assert result.returncode == status, result.stderr
        return result

    def show(*names, rdtype="A"):
        path = lab.directory / "zones" / f"{CLUSTER}.zone"
        zone = dns.zone.from_file(str(path), CLUSTER, relativize=False)
        for name in names:
            screen.answer(name, rdtype, sorted(map(str, zone.find_rdataset(f"{name}.", rdtype))))

    screen.title(
        "protodns: the agents on a zone file",
        f"The full demo cannot run here: {reason}.\n"
        "This shorter one starts no server. Each record shown is read from the zone file.",
    )
    screen.step(
        "The first host boots",
        "One write names all three etcd members, so that etcd cannot found a smaller cluster.",
    )
    agent("a", OLD["a"])
    show(PEERS, rdtype="SRV")
    show(*map(etcd_name, OLD), API)

    screen.step(
        "The other two follow",
        "Each agent adds itself with a compare-and-swap. The zone is all that they share.",
    )
    agent("b", OLD["b"])
    agent("c", OLD["c"])
    show(*map(etcd_name, OLD), API)

    screen.step("A new host replaces c", "The old address leaves in the same write.")
    agent("c", NEW["c"])
    show(etcd_name("c"), API)

    screen.step("The old host comes back", "It does not get its names back.")
    screen.say(agent("c", OLD["c"], status=1).stderr.strip().split(" ", 2)[2], "yellow")
    show(etcd_name("c"), API)
