"""The lab: real servers in a private network, for tests, the demo and the benchmark.

    from tests.lab import eventually, holds_for

    def test_it(lab):
        bind = lab.bind(["example.com"])
        config = lab.config(bind.provider(), bootstrap={"etcd": [...]})
        lab.daemon("agent", "--config", config, "--member", "a", "--internal-ip", "10.99.0.11")
        eventually(lambda: bind.dig("etcd-a.internal.c1.example.com"), ["10.99.0.11"])

The `lab` fixture is a `Lab`. It kills what it started, and a failed test shows the logs.
Without pytest: `namespace.enter()` before any thread starts, `environment.scrub()`, and then
`with Lab(directory) as lab`. Where `namespace.refusal()` gives a reason, do not enter: the servers
still run, on 127/8 and free ports. `install.install(["etcd", ...])` provides the programs.

Network (namespace.py)
    Each pytest process has its own, so any port is free, 53 and 443 included. The resolver is
    127.0.0.1:53. Local addresses: 127/8, 10.99/16, 198.51.100/24 and fd00:99::1 to fd00:99::39.
    Any other is unreachable at once; `add_address(ip)` makes it local.
    with black_hole(ip, ...):       connections to it time out
    with Site() as site:            site.run(start) puts a process where black_hole(ip, source=
                                    site.address) cuts it off alone
    run_outside([...], cwd=...)     subprocess.run on the machine's network, for the package index

Waiting and asking
    eventually(observe, expected, timeout=30)   without `expected`: until true. Retries on asserts
    holds_for(observe, expected, seconds=2)
    dig(name, "A", address=, port=) -> sorted values;  query(...) -> dns.message;  free_port()

The product
    lab.config(provider, ..., cluster=CLUSTER, bootstrap={...}) -> path of a config file
    lab.run("plan", "--config", path, env={}, input="") -> CompletedProcess
    lab.daemon("agent", ...) -> Process         both take command="dns-controller"
    listening.py: ListeningDaemon(lab, "agent", ...) has process, page(path) and metric(name)
    plane.py: Plane(lab).boot() gives three hosts with agents; Client records a name's answers

Every server is a Process (process.py)
    start() stop() kill() restart() pause() resume() wait() running returncode pid
    output wait_for_output(text).  Any other command: lab.start(Process(command, log))

DNS servers: dig(name, type), query(name, type), provider(), address, port, server
    lab.bind(["a.com", "b.com"] or {"a.com": "www A 10.0.0.1"}, port=53, address=...)
        key_file, key, serial(zone), records(zone), set(name, type, *values)
        views=("internal", "external") gives each a key; pass view= to the methods
    lab.knot(zones, acl=...), lab.powerdns(zones)   as BIND, without views
    lab.coredns(["example.com"], port=53)       zone files in its zone_directory, which may be late
    lab.coredns(["example.com"], etcd=etcd)

etcd: url, etcdctl(*arguments), members(), ready(); under TLS, pki.ca_file, client.cert, client.key
    lab.etcd(tls=False);  lab.etcd_cluster(3) -> members
    lab.etcd_member("a", "10.99.0.11")          --discovery-srv, so it needs DNS on port 53.
                                                Start a quorum, then call wait_ready() on each

Kubernetes
    The fixtures `api_server` and `kube` share one server, at 10.99.0.250:6443, and remove all
    that was created after each test. Leave its own objects as they are.
    lab.api_server("10.99.0.11", port=443, anonymous=True, etcd=, flags=[])     several seconds
    lab.api_servers("10.99.0.11", "10.99.0.12", ...)    one cluster, valid as api.internal.CLUSTER
        url, ca_file, kube, kubeconfig(server=, namespace=), token (of a user with no rights)
    lab.controller_manager(api_server)          makes EndpointSlices, for pods whose Node exists
    kube.apply(dict or YAML, ...)               status included; creates missing namespaces
    kube.get / delete("Pod", name, namespace);  list("Pod");  patch / patch_status(kind, name, {})
        a custom kind is "group/version/Kind"
    kube.as_account(name, namespace, rules=[...]) -> a Kube under RBAC;  kube.kubeconfig()
    objects.py: node(), pod(), service(), custom_resource_definition()

Failures on demand (fakes.py); both have start(), kill() and url
    lab.fake_api_server("10.99.0.11", port=443)     set .status to 200, 401, 500 or "hang"
    lab.proxy(address, port)        forward() refuse() hang() trickle() cut() cut_after(size)
    with namespace.small_disk(directory, size):     a file system that can be filled

Certificates
    lab.pki.ca_file;  lab.pki.issue("name", "10.99.0.11", user=, group=) -> (cert, key)
"""

from tests.lab.lab import CLUSTER, Lab
from tests.lab.namespace import Site, add_address, black_hole, run_outside
from tests.lab.network import dig, free_port, query
from tests.lab.polling import eventually, holds_for
from tests.lab.process import Process, run
from tests.lab.programs import REPOSITORY, LabError, program, script

__all__ = [
    "CLUSTER",
    "REPOSITORY",
    "Lab",
    "LabError",
    "Process",
    "Site",
    "add_address",
    "black_hole",
    "dig",
    "eventually",
    "free_port",
    "holds_for",
    "program",
    "query",
    "run",
    "run_outside",
    "script",
]
