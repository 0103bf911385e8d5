"""Annotated objects, through the sources and the engine, to the Route 53 stand-in."""

import re

from protodns.providers.factory import build_provider
from tests.unit.engine.kit import ROUTE53, Running, full, settings
from tests.unit.sources import kit as sources

ALB = "web-1.us-east-1.elb.amazonaws.com"
NLB = "web-2.elb.us-east-1.amazonaws.com"
# What stands for external-dns's defaults.
AS_EXTERNAL_DNS = {
    "aliasTargets": "aws",
    "evaluateTargetHealth": True,
    "omitFinalDot": True,
    "simpleHealthChecks": True,
}


def service(identity, label, target, **annotations):
    """`identity` is `name` or `namespace/name`."""
    namespace, _, name = identity.rpartition("/")
    notes = sources.ext(hostname=full(label), **annotations)
    return sources.service(name, notes, target, namespace=namespace or "default")


def weighted(identity, target, weight=1, label="www", **more):
    more.setdefault("set_identifier", identity.rpartition("/")[2])
    return service(identity, label, target, aws_weight=str(weight), **more)


def entry(label, kind, target, identifier="", **properties):
    named = [
        {"name": key.replace("aws_", "aws/").replace("_", "-"), "value": value}
        for key, value in properties.items()
    ]
    return full(label), kind, [target], {"setIdentifier": identifier, "providerSpecific": named}


class Cluster:
    """A controller that has started with these objects."""

    def __init__(self, world, *objects, provider=None, controller=None, **sections):
        controller = sources.EVERYTHING | (controller or {})
        config = settings(ROUTE53 | (provider or {}), controller=controller, **sections)
        self.provider = build_provider(config.providers[0]) if provider else world.provider
        self._objects = sources.World(*objects, **controller)
        self.engine = Running(config, None, [self.provider])
        self.engine.pipeline.update(self._objects.index.results())
        self.engine.sources()

    def put(self, *objects):
        self.engine.update(*self._objects.put(*objects))

    def remove(self, *objects):
        self.engine.update(*(result for one in objects for result in self._objects.remove(one)))

    def reread(self):
        self.engine.wait(700)

    @property
    def problems(self):
        """Each as its object's name and its reason."""
        found = self.engine.pipeline.problems()
        return sorted({(p.source.rpartition("/")[2], str(p.reason)) for p in found})


def sets(zone, label=None):
    """Those at a name, or all but our markers and the zone's own, each as one line."""
    found = zone.sets(label and full(label))
    own = ("SOA", "NS")
    return sorted(_line(s, label) for s in found if s.type not in own and s.name[0] != "_")


def _line(rrset, label):
    words = [] if label else [rrset.name.removesuffix(".example.com.")]
    words += [rrset.type, *filter(None, [rrset.set_id])]
    if rrset.alias:
        words += [rrset.alias.dns_name, rrset.alias.zone_id, str(rrset.alias.evaluate_health)]
    else:
        words += [str(rrset.ttl), *rrset.values]
    for tag, inner in rrset.extras:
        words.append(f"{tag}={','.join(filter(None, re.split('<[^>]*>', inner)))}")
    return " ".join(words)
