"""Shared names fail over beside a busy peer, beside a tenant's targets, and across a restart."""

import math
import time

from tests.bench import contenders
from tests.bench.cluster import Cluster
from tests.bench.figures import Figure, seconds
from tests.bench.workloads import KOPS_EXTERNAL, tenant_names
from tests.bench.zone import ZONE, HostedZone
from tests.lab import eventually
from tests.lab.objects import load_balancer_status, service

_PORT = 8080
_WWW, _ASKED = f"www.{ZONE}", f"asked.{ZONE}"
_EAST, _WEST = "10.99.1.1", "10.99.2.1"
_EAST_BULK, _WEST_BULK, _MOVED = "10.99.1.2", "10.99.2.2", "10.99.1.3"
_UNREACHABLE = "10.99.2.9"
_FAILOVER_AFTER, _RESTART_AT = 30, 28
_GAP = 0.4


def busy_peer(lab, options):
    """East rewrites its share of many names, and all the while asks whether west is alive."""
    fleet, names = _Fleet(lab, options), tenant_names(max(1, options.services // 5))
    for address in (_EAST_BULK, _WEST_BULK, _MOVED):
        lab.fake_api_server(address, port=_PORT)
    fleet.share("east", "bulk", _EAST_BULK, names)
    fleet.share("west", "bulk", _WEST_BULK, names)
    fleet.share("east", "asked", _EAST, [_ASKED])
    # With no health check west keeps this target, which east's probes cannot reach.
    fleet.share("west", "asked", _UNREACHABLE, [_ASKED], checked=False)
    fleet.wanted |= {name: [_EAST_BULK, _WEST_BULK] for name in names}
    fleet.wanted[_ASKED] = [_EAST, _UNREACHABLE]
    private = [f"p{number}" for number in range(options.samples)]
    for label in private:
        named = {KOPS_EXTERNAL: f"{label}.{ZONE}"}
        fleet.kube.apply(service(label, "192.0.2.1", namespace="west", annotations=named))
        fleet.wanted[f"{label}.{ZONE}"] = ["192.0.2.1"]
    fleet.start()
    asked_written_at = fleet.zone.landed({_ASKED: _UNREACHABLE})

    fleet.move("east", "bulk", _MOVED)
    asked_at = {}
    for label in private:
        time.sleep(_GAP)
        asked_at[f"{label}.{ZONE}"] = fleet.move("west", label, "192.0.2.2")
    withdrawal = fleet.lose_west_target()
    rewritten = len(fleet.zone.landed(dict.fromkeys(names, _MOVED)))
    took = sorted(fleet.zone.written_at(name, "192.0.2.2") - at for name, at in asked_at.items())
    eventually(
        lambda: len(fleet.zone.landed(dict.fromkeys(names, _MOVED))), len(names), timeout=600
    )
    has_stayed = fleet.zone.landed({_ASKED: _UNREACHABLE}) == asked_written_at

    p99, label = (
        took[math.ceil(0.99 * len(took)) - 1],
        f"Beside a peer that rewrites {len(names):,}",
    )
    return [
        Figure(
            f"{label} names: a live cluster",
            "stays" if has_stayed else "evicted",
            "stays",
            has_stayed,
        ),
        Figure(f"{label} names: a private change, p99", seconds(p99), "≤ 2 s", p99 <= 2),
        _withdrawal(f"{label} names, {rewritten:,} of them done", withdrawal),
    ]


def many_targets(lab, options):
    fleet, count = _Fleet(lab, options), max(1, options.services // 50)
    fleet.start()
    for number in range(count):
        targets = [f"10.99.{10 + number % 240}.{host + 1}" for host in range(32)]
        fleet.share("tenant", f"t{number}", targets, [f"t{number}.{ZONE}"])
    time.sleep(min(10, options.watch))  # The tenant's probes are under way by then.
    return [_withdrawal(f"Beside a tenant with {count * 32:,} targets", fleet.lose_west_target())]


def new_leader(lab, options):
    fleet = _Fleet(lab, options)
    fleet.start()
    fleet.controllers["west"].kill()
    took = fleet.lose_west_target(restart_east_at=_RESTART_AT)
    most = _FAILOVER_AFTER + 15
    label = f"A dead cluster is out, though its peer restarts after {_RESTART_AT} s"
    return [Figure(label, seconds(took), f"≤ {most} s", took <= most)]


def _withdrawal(situation, took):
    return Figure(f"{situation}: a dead target is out", seconds(took), "≤ 8 s", took <= 8)


class _Fleet:
    """Two clusters share `www`. Each is a controller that reads namespaces of its own."""

    def __init__(self, lab, options):
        self._lab, self._options = lab, options
        self._cluster, self.zone = Cluster(lab), HostedZone(lab)
        self.kube, self.controllers = self._cluster.kube, {}
        lab.fake_api_server(_EAST, port=_PORT)
        self._west_target = lab.fake_api_server(_WEST, port=_PORT)
        self.share("east", "www", _EAST, [_WWW])
        self.share("west", "www", _WEST, [_WWW])
        self.wanted = {_WWW: [_EAST, _WEST]}

    def share(self, namespace, label, targets, names, *, checked=True):
        terms = {KOPS_EXTERNAL: ",".join(names), "protodns.io/shared": "true"}
        terms |= {"protodns.io/health-check": f"tcp://:{_PORT}"} if checked else {}
        self.kube.apply(service(label, targets, namespace=namespace, annotations=terms))

    def move(self, namespace, label, address):
        """Returns the time before."""
        asked_at = time.time()
        self.kube.patch_status("Service", label, load_balancer_status(address), namespace)
        return asked_at

    def start(self):
        """Fill the zone with no quota in the way, and then start again under the real ones."""
        self._start_both(contenders.UNPACED)
        self.zone.wait_right(self.wanted, self.controllers["east"])
        self._start_both(contenders.DEFAULTS)
        time.sleep(min(10, self._options.watch))  # Both have listed the zone, and probed.
        self.zone.act_real()

    def lose_west_target(self, restart_east_at=math.inf):
        """The seconds until it has left `www`."""
        self._west_target.kill()
        began = time.monotonic()
        while self.zone.values(_WWW, "A") != [_EAST]:
            assert time.monotonic() < began + 300, self.controllers["west"].tail()
            if time.monotonic() > began + restart_east_at:
                restart_east_at = math.inf
                self._start("east", contenders.DEFAULTS)
            time.sleep(0.05)
        return time.monotonic() - began

    def _start_both(self, provider):
        for owner in ("east", "west"):
            self._start(owner, provider)

    def _start(self, owner, provider):
        if owner in self.controllers:
            self.controllers[owner].stop()
        sharing = {"group": "bench", "domains": [ZONE], "failoverAfter": f"{_FAILOVER_AFTER}s"}
        namespaces = [owner, *["tenant"] * (owner == "west")]
        controller = {"namespaces": namespaces, "sharing": sharing}
        config = self._lab.config(provider, ownerId=owner, controller=controller)
        contender = contenders.protodns(self._options, config)
        self.controllers[owner] = contender.start(self._lab, self._cluster, self.zone)
