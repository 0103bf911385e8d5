"""A program written against the released Python API: publish.py CONFIG [--empty].

It publishes a fixed set of names, and prints what it wrote and what the zones then hold.
"""

import json
import sys
from pathlib import Path

from protodns.config.loader import load_settings
from protodns.engine.pipeline import Options, Pipeline
from protodns.model.names import parse_name
from protodns.model.wants import Outcome, Source, Want
from protodns.providers.factory import build_provider

settings = load_settings(Path(sys.argv[1]))
provider = build_provider(settings.providers[0])


def asks(kind, namespace, label, record_type, *values, **more):
    source = Source(kind, namespace, f"{label.strip('*.')}-{record_type.lower()}")
    name = parse_name(f"{label}.example.com")
    return Outcome(source, (Want(source, name, record_type, 60, values, **more),))


outcomes = [
    asks("Service", "default", "web", "A", "192.0.2.1", "192.0.2.2"),
    asks("Pod", "default", "web", "AAAA", "2001:db8::1"),
    asks("Service", "shop", "shop", "CNAME", "lb.example.net.", retain=True),
    asks("Service", "shop", "elb", "CNAME", "a-1.us-east-1.elb.amazonaws.com.", alias="elb"),
    asks("Ingress", "shop", "*.apps", "A", "192.0.2.3", dialect="spec"),
    asks("DNSEndpoint", "mail", "mail", "MX", "10 mx.example.net.", dialect="spec"),
    asks("DNSEndpoint", "mail", "text", "TXT", '"v=spf1 -all"', dialect="spec"),
    asks("DNSEndpoint", "team", "team", "NS", "ns.example.net.", dialect="spec"),
    asks("HTTPRoute", "shop", "route", "A", "192.0.2.4", dialect="spec"),
    asks("VirtualService", "shop", "mesh", "A", "192.0.2.5", dialect="external-dns"),
]
pipeline = Pipeline(settings, Options(dry_run=False))
pipeline.update([] if "--empty" in sys.argv else outcomes)
pipeline.set_sources(unavailable={})
report = pipeline.run_once()
stored = [
    [record.name, record.type, record.ttl, record.values]
    for zone in provider.zones()
    for record in provider.read_zone(zone)
    if record.type != "SOA"
]
summary = {
    "written": sorted(change.name for _, change in report.changes),
    "problems": sorted((problem.name, problem.reason) for problem in report.problems),
    "failed": report.failed,
    "stored": sorted(stored),
}
print(json.dumps(summary))
