"""Compares what BIND serves with what `protodns render` makes of the cluster's objects."""

import json

from tests.churn.rig import FOREIGN
from tests.churn.workload import KINDS
from tests.lab import run, script


def rendered(rig):
    """{(name, type): (ttl, values)}"""
    documents = [
        {"apiVersion": "discovery.k8s.io/v1" if kind == "EndpointSlice" else "v1", "kind": kind}
        | item
        for kind in KINDS
        for item in rig.api_server.kube.list(kind)
    ]
    path = rig.lab.path("objects", ".json")
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": documents}))
    options = ["--config", rig.config, "-f", path, "-o", "json"]
    result = run([script("protodns"), "render", *options])
    assert result.returncode == 0, result.stderr
    output = json.loads(result.stdout)
    assert output["problems"] == [], f"the workload left objects broken: {output['problems'][:3]}"
    return {
        (record["name"], record["type"]): (record["ttl"], sorted(record["values"]))
        for record in output["records"]
    }


def differences(bind, wanted):
    """One line for each thing that is wrong with the zone."""
    served = bind.records()
    expected = FOREIGN | {key: values for key, (_, values) in wanted.items()}
    markers = {key for key in served if key[0].startswith("_protodns")}
    wrong = [
        f"{' '.join(key)} is {served.get(key)}, not {expected.get(key)}"
        for key in sorted((served.keys() - markers) | expected.keys())
        if served.get(key) != expected.get(key)
    ]
    names = {name for name, _ in wanted}
    if len(markers) != len(names):
        wrong.append(f"there are {len(markers)} markers for {len(names)} names")
    return wrong or [
        f"{name} {kind} has the TTL {found}, not {ttl}"
        for (name, kind), (ttl, _) in wanted.items()
        if (found := bind.query(name, kind).answer[0].ttl) != ttl
    ]
