"""The hosts, the cluster, the controllers and the zones of one seed."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from protodns.agent.agent import Agent
from protodns.agent.drain import DrainWriter
from protodns.agent.state import State
from protodns.config.bootstrap import (
    AgentSettings,
    ApiSettings,
    BootstrapSettings,
    EtcdCluster,
    FixedRecord,
)
from protodns.config.controller import ControllerSettings
from protodns.config.settings import Settings
from protodns.engine.client import Context
from protodns.engine.controlplane.coordinator import ControlPlane
from protodns.engine.manager import Manager
from protodns.engine.pipeline import Options, Pipeline
from protodns.model.desired import Candidate, DesiredRecord, Fault, ObjectRef, SourceResult
from protodns.model.problems import Problem, Reason
from protodns.model.records import RecordSet, Zone
from protodns.model.values import PLACEHOLDER_V4
from protodns.providers.route53 import Route53Settings
from protodns.registry.zones import ZoneCatalog
from protodns.service.health import Health
from tests.simulation.judge import Judge
from tests.simulation.names import API, BASTION, CLUSTER, INTERVAL, ORIGIN, PUBLIC_API, identity
from tests.simulation.network import Link, Network, Probes, Store
from tests.simulation.timeline import Process
from tests.simulation.witness import Witness

TAKEBACK = 9.0

_LAYOUTS = (
    [("one", "external")],
    [("one", "external")],
    [("one", "external"), ("one", "internal")],
    [("one", "external"), ("two", "internal")],
    [("one", "external"), ("two", "external")],
)


class Disk(State):
    """A state directory that survives its host's restarts."""

    def __init__(self):
        super().__init__(Path("state"), CLUSTER, "member")
        self.saved = None
        self._notes = {}

    def note(self, kind):
        return self._notes.setdefault(kind, Disk())

    def clear(self):
        self.saved = None

    def load(self):
        return self.saved

    def save(self, saved):
        self.saved = saved


@dataclass(eq=False)
class Host:
    member: str
    internal: tuple
    external: tuple
    bootstrap: BootstrapSettings
    disk: Disk = field(default_factory=Disk)
    serving: bool = False
    # As kops' API servers do, it answers an anonymous probe with a 401.
    refuses_probes: bool = False
    # Its agent was given an address that no interface has, where nothing ever serves.
    mistyped: bool = False
    process: Process | None = None
    agent: Agent | None = None
    is_nameless = False

    def __str__(self):
        return f"{self.member}@{self.internal[0]}"


@dataclass(eq=False)
class Controller:
    process: Process
    pipeline: Pipeline
    # The Services as it last saw them, and every name that it has seen unwanted.
    view: dict = field(default_factory=dict)
    seen_unwanted: set = field(default_factory=set)


@dataclass
class Shape:
    """What stays the same all through a seed."""

    members: str = "abc"
    # Provider and view of each zone.
    layout: tuple = (("one", "external"),)
    etcd: tuple = ("main",)
    # What the API names hold before any host exists.
    start: str = "empty"
    dual_stack: bool = False
    has_external: bool = False
    # Whether a provider says which name lost a race.
    names_conflicts: bool = True
    takeover: str = "always"
    kops_controller: bool = False

    @classmethod
    def random(cls, rng):
        return cls(
            members="abcde"[: rng.choice((1, 2, 3, 3, 3, 5))],
            layout=rng.choice(_LAYOUTS),
            etcd=("main", "events") if rng.random() < 0.2 else ("main",),
            start=rng.choice(("empty", "empty", "placeholders", "dead addresses", "hand-made")),
            dual_stack=rng.random() < 0.2,
            has_external=rng.random() < 0.6,
            names_conflicts=rng.random() < 0.5,
            takeover=rng.choice(("always", "unlessServing")),
            kops_controller=rng.random() < 0.2,
        )


class World(Network):
    def __init__(self, timeline, shape, without=None):
        super().__init__(timeline)
        self.shape = shape
        self.compares = without != "cas"
        self.probes = without != "probe"
        zones = [Zone(name, f"{name}-{view}", ORIGIN, view) for name, view in shape.layout]
        self.stores = {zone: Store(zone) for zone in zones}
        self.provider_names = sorted({zone.provider for zone in zones})
        self.bootstrap = self.declare(0, shape.members)
        self.declared = [self.bootstrap]
        self.numbers = itertools.count(11)
        self.hosts = []
        self.current = {}
        self._by_address = {}
        self.identity = identity("first")
        self.controllers = []
        # Name -> (internal address, external target); None for a Service that is broken.
        self.services = {}
        self.candidates = []
        self.backups = []
        # Process name -> until when it can make no probe, as without its CA file.
        self.blind = {}
        self.judge = Judge(self)
        self.witness = Witness(self)
        self._seed_zones()

    def declare(self, generation, members):
        target = self.rng.choice(("lb.example.net.", "192.0.2.7", "192.0.2.8", None))
        return BootstrapSettings(
            generation=generation,
            etcd=tuple(EtcdCluster(name=name, members=tuple(members)) for name in self.shape.etcd),
            takeover=self.shape.takeover,
            api=ApiSettings(takeback_after=TAKEBACK, kops_controller=self.shape.kops_controller),
            records=(FixedRecord(name=BASTION, targets=(target,)),) if target else (),
        )

    @property
    def members(self):
        return self.bootstrap.etcd[0].members

    def new_host(self, member, kind=Host):
        host = kind(member, (), (), self.bootstrap)
        self.renumber(host)
        self.hosts.append(host)
        self.current[member] = host
        return host

    def renumber(self, host):
        number = next(self.numbers)
        host.internal = (
            f"10.0.0.{number}",
            *([f"fd00::{number}"] if self.shape.dual_stack else []),
        )
        host.external = (f"198.51.100.{number}",) if self.shape.has_external else ()
        self._by_address.update(dict.fromkeys(host.internal + host.external, host))

    def host_at(self, address):
        return self._by_address.get(address)

    def start_agent(self, host, reclaim=False):
        self.stop_agent(host)
        host.process = process = self._process(f"agent {host}")
        agent = AgentSettings(
            member="" if host.is_nameless else host.member,
            internal_ips=host.internal,
            external_ips=host.external,
        )
        settings = replace(self._settings(host.bootstrap), agent=agent)
        host.agent = Agent(settings, host.disk, reclaim=reclaim, **self._outside(process))
        host.agent.plane.writer.is_on_this_host = lambda address: (
            address in host.internal and not host.mistyped
        )
        if reclaim:
            self.witness.reclaimed.add(host)
        host.agent.start()

    def stop_agent(self, host):
        if host.process:
            host.process.crash()

    def start_controller(self, listed=True):
        process = self._process(f"controller {len(self._processes)}")
        options = Options(may_write=lambda: process.alive)
        pipeline = Pipeline(self._settings(self.bootstrap), options, **self._outside(process))
        controller = Controller(process, pipeline)
        self.controllers = [c for c in self.controllers if c.process.alive] + [controller]
        pipeline.set_identity(self.identity)
        pipeline.start()
        if listed:
            self.inform(controller)
        else:
            pipeline.set_sources({"Service": "the listing failed"})
        return controller

    def inform(self, controller, by_listing=False):
        """Bring a controller's caches up to what the cluster says now."""
        names = sorted({*controller.view, *self.services})
        controller.view = dict(self.services)
        controller.seen_unwanted |= self.judge.service_names - set(self.services)
        tell = controller.pipeline.reveal if by_listing else controller.pipeline.update
        tell([self._outcome(name) for name in names])
        controller.pipeline.set_candidates(self.candidates)
        controller.pipeline.set_sources({})

    def refresh_nodes(self):
        """Nodes and mirror pods outlive their hosts, so some stale ones stay."""
        stale = [candidate for candidate in self.candidates if self.rng.random() < 0.6]
        live = [Candidate(host.internal, host.external) for host in self.hosts if host.serving]
        self.candidates = sorted({*stale, *live})

    def drain(self, member, drained):
        self.judge.ever_drained.update([member] * drained)
        process = self.run_drain(DrainWriter(member, drained=drained))
        self.timeline.after(self.rng.uniform(0.5, 4), process.crash)

    def run_drain(self, writer):
        process = self._process(f"drain {writer.host}")
        outside = self._outside(process)
        context = Context(
            ZoneCatalog(self._settings(self.bootstrap), outside["providers"], process)
        )
        manager = Manager(context, process)
        plane = ControlPlane(context, manager, writer, outside["prober"])
        manager.start(plane.assign_zones)
        return process

    def verdict(self, process, address):
        if not self.probes:
            return Health.READY
        if self.blind.get(process.name, 0) > self.timeline.now:
            return Health.UNKNOWN
        host = self.host_at(address)
        # A firewall keeps the hosts from each other's external addresses.
        if host is None or address not in host.internal or not host.serving:
            return Health.DEAD
        if self.is_cut(process, host.member):
            return Health.DEAD
        return Health.ALIVE if host.refuses_probes else Health.READY

    def _outcome(self, name):
        source = ObjectRef("Service", "default", name.partition(".")[0])
        if name not in self.services:
            return SourceResult(source)
        if self.services[name] is None:
            problem = Problem(str(source), Reason.INVALID_NAME, "a typo")
            return SourceResult(source, (), (problem,), (Fault(problem, "", "unknown"),))
        internal, target = self.services[name]
        wants = [
            DesiredRecord(source, name, "CNAME" if target.endswith(".") else "A", 60, (target,))
        ]
        if internal:
            wants.append(DesiredRecord(source, name, "A", 60, (internal,), "internal"))
        return SourceResult(source, tuple(wants))

    def _seed_zones(self):
        start = self.shape.start
        for store in self.stores.values():
            self.judge.plant(store, RecordSet(f"www.{ORIGIN}", "A", 300, ("192.0.2.80",)))
            self.judge.plant(store, RecordSet(PUBLIC_API, "TXT", 300, ('"verification"',)))
            if start == "hand-made":
                self.judge.plant(store, RecordSet(PUBLIC_API, "A", 300, ("192.0.2.50",)))
            if start in ("empty", "hand-made"):
                continue
            if store in self.judge.internal_stores:
                values = (PLACEHOLDER_V4,) if start == "placeholders" else ("10.0.9.1", "10.0.9.2")
                store.put(RecordSet(API, "A", 10, values))
            if self.shape.has_external:
                # Without the placeholder, nothing would tell the dead address from a hand-made one.
                dead = () if start == "placeholders" else ("198.51.100.250",)
                store.put(RecordSet(PUBLIC_API, "A", 10, (*dead, PLACEHOLDER_V4)))

    def _settings(self, bootstrap):
        return Settings(
            cluster=CLUSTER,
            providers=tuple(Route53Settings(name=name) for name in self.provider_names),
            bootstrap=bootstrap,
            controller=ControllerSettings(interval=INTERVAL),
        )

    def _outside(self, process):
        return {
            "providers": [Link(self, process, name) for name in self.provider_names],
            "clock": process,
            "prober": Probes(self, process),
            "scheduler": process,
        }
