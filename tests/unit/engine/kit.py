"""The whole engine on the Route 53 stand-in, in one thread and in virtual time."""

import math
import random
from pathlib import Path

from msgspec.structs import asdict

from protodns.config.loader import parse_settings
from protodns.config.settings import DnsControllerSettings
from protodns.engine.pipeline import Options, Pipeline
from protodns.model.clock import Clock
from protodns.model.desired import DesiredRecord, Fault, ObjectRef, SourceResult
from protodns.model.problems import Problem
from protodns.model.values import parse_target

OWNER = "kops-c1.example.com"
ELB = "web-123.us-east-1.elb.amazonaws.com."
ROUTE53 = {"type": "route53", "rateLimit": "none"}


def full(label):
    """`www` is in example.com, `@` is its apex, and a name with a final dot is itself."""
    if label == "@":
        return "example.com."
    return label if label.endswith(".") else f"{label}.example.com."


def settings(*providers, **sections):
    document = {"cluster": "c1.example.com", "providers": list(providers) or [ROUTE53]}
    return parse_settings(document | sections, Path())


def source(identity):
    """`web`, `team/web` or `Ingress/team/web`."""
    parts = identity.split("/")
    return ObjectRef(*["Service", "default"][: 3 - len(parts)], *parts)


def asks(identity, label, *values, type=None, ttl=60, **more):
    """An object that asks for one set. Its type follows from the values unless it is given."""
    kind = type or parse_target(values[0])[0]
    want = DesiredRecord(source(identity), full(label), kind, ttl, tuple(sorted(values)), **more)
    return SourceResult(want.source, (want,))


def broken(identity, reason, label=""):
    """An object that has lost its address, or of whose addresses nothing can be told."""
    problem = Problem(str(source(identity)), reason, f"it has {reason}", label and full(label))
    keep = "lost" if reason == "NoAddress" else "unknown"
    faults = () if reason == "InvalidTTL" else (Fault(problem, problem.name, keep),)
    return SourceResult(source(identity), (), (problem,), faults)


def gone(identity):
    return SourceResult(source(identity))


def together(*outcomes):
    """One object that asks for all that these do, and has all their problems."""
    wants = tuple(want for outcome in outcomes for want in outcome.wants)
    problems = tuple(problem for outcome in outcomes for problem in outcome.problems)
    faults = tuple(fault for outcome in outcomes for fault in outcome.faults)
    return SourceResult(outcomes[0].source, wants, problems, faults)


def many(count, address="192.0.2.1", kind="Service", domain="example.com.", **more):
    """Objects `n0`, `n1` and so on, each asking for its own name."""
    return [asks(f"{kind}/default/n{i}", f"n{i}.{domain}", address, **more) for i in range(count)]


def contents(zone):
    """All sets but the apex's SOA and NS."""
    sets = (s for s in zone.sets() if not (s.name == zone.name and s.type in ("SOA", "NS")))
    return {(s.name, s.type): s for s in sets}


def published(zone):
    """The names that have addresses."""
    return {name for name, kind in contents(zone) if kind in ("A", "AAAA", "CNAME")}


class Steps(Clock):
    """A clock, and a scheduler that takes the workers' steps as they fall due on it."""

    def __init__(self, started=1.8e9):
        self._now = 0.0
        self._started = started
        self._due = {}
        self._random = random.Random(1)

    def now(self):
        return self._now

    def wall(self):
        return self._started + self._now

    def sleep(self, seconds):
        self._now += seconds

    def jitter(self, seconds):
        return self._random.uniform(seconds / 2, seconds)

    @property
    def workers(self):
        return list(self._due)

    def add(self, worker):
        worker.wake = lambda: self._due.update({worker: self._now})
        worker.wake()

    def run(self, seconds):
        end = self._now + seconds
        for _ in range(50_000):
            worker = min(self._due, key=self._due.get)
            if self._due[worker] > end:
                self._now = max(self._now, end)
                return
            self._now = max(self._now, self._due[worker])
            self._due[worker] = math.inf
            if not worker.retired:
                pause = worker.run_step()
                self._due[worker] = min(self._due[worker], self._now + max(pause, 1e-6))
        raise AssertionError("the workers never come to rest")


class Running:
    """A controller's engine that has started. It works only inside these methods."""

    def __init__(self, config, options, providers, started=1.8e9):
        self.clock = Steps(started)
        self.pipeline = Pipeline(
            config, options, providers=providers, clock=self.clock, scheduler=self.clock
        )
        self.pipeline.start()

    def wait(self, seconds=1.5):
        self.clock.run(seconds)
        return self

    def update(self, *outcomes, wait=1.5):
        self.pipeline.update(outcomes)
        return self.wait(wait)

    def sources(self, *unavailable):
        self.pipeline.set_sources(dict.fromkeys(unavailable, "it cannot be listed"))
        return self.wait()

    def reasons(self):
        return sorted({str(problem.reason) for problem in self.pipeline.problems()})

    def told(self, reason):
        return [problem for problem in self.pipeline.problems() if problem.reason == reason]


class World:
    """An account with the public zone example.com."""

    def __init__(self, aws, provider):
        self.aws = aws
        self.provider = provider
        self.zone = aws.add_zone("example.com")  # Z1
        self._clocks = [Steps()]

    def idle(self, options=None, entry=None, identity=(), kops=None, **sections):
        """An engine whose sources have not been listed yet. With `kops` it is the drop-in's."""
        config = settings(ROUTE53 | (entry or {}), **sections)
        if kops is not None:
            config = DnsControllerSettings(**asdict(config), **kops)
        running = Running(config, options, [self.provider], max(c.wall() for c in self._clocks))
        self._clocks.append(running.clock)
        running.pipeline.set_identity(identity)
        return running

    def start(self, *outcomes, unavailable=(), **more):
        running = self.idle(**more)
        running.pipeline.update(outcomes)
        return running.sources(*unavailable)

    def once(self, *outcomes, options=None, **sections):
        """On real threads and the real clock."""
        pipeline = Pipeline(settings(**sections), options or Options(), providers=[self.provider])
        pipeline.update(outcomes)
        return pipeline.run_once()

    def put(self, label, kind, *values, ttl=60, **more):
        self.zone.put(full(label), kind, ttl, values, **more)

    def values(self, label, kind="A"):
        return self.zone.values(full(label), kind)

    def marker(self, label):
        return " ".join(self.zone.values(f"_protodns.{full(label)}", "TXT"))

    def writes(self):
        """Requests that tried to write, refused ones included."""
        return self.aws.counts["ChangeResourceRecordSets"]
