"""The commands on Cloudflare's stand-in."""

import sys

import pytest

from tests.e2e.controller_kit import HOSTNAME, ZONE
from tests.e2e.operator_kit import THREE_MEMBERS, Operator
from tests.lab import run
from tests.lab.objects import service
from tests.standins.azure import AzureStandIn
from tests.standins.cloudflare import PROXY_ADDRESSES, CloudflareStandIn

WWW = f"www.{ZONE}"
PREFIX = "external-dns.kubernetes.io/"


@pytest.fixture
def cloud(tmp_path):
    with CloudflareStandIn(tmp_path) as running:
        running.add_zone(ZONE)
        yield running


@pytest.fixture
def azure(tmp_path, monkeypatch):
    with AzureStandIn(tmp_path) as running:
        for name, value in running.environment().items():
            monkeypatch.setenv(name, value)
        yield running


def test_a_proxied_name_and_its_private_twin_on_azure(lab, kube, cloud, azure):
    private = azure.add_zone(ZONE, private=True)
    config = lab.config(
        cloud.config(rateLimit=20),
        azure.config(),
        controller={"leaderElection": False, "annotations": ["external-dns"]},
    )
    in_cluster = "--config", config, "--kubeconfig", kube.kubeconfig()
    annotations = {
        HOSTNAME: WWW,
        f"{PREFIX}internal-hostname": WWW,
        f"{PREFIX}cloudflare-proxied": "1",
        f"{PREFIX}cloudflare-tags": "team:web",
    }
    kube.apply(service("www", "192.0.2.1", annotations=annotations))
    inside = kube.get("Service", "www")["spec"]["clusterIP"]
    shown = "192.0.2.1 (cloudflare-proxied=true)"

    plan = lab.run("plan", *in_cluster).stdout
    assert f"+ {WWW}. 1 A {shown}\n" in plan
    assert f"+ {WWW}. 300 A {inside}\n" in plan
    for _ in range(2):
        assert lab.run("controller", "--once", *in_cluster).returncode == 0
        assert cloud.answer(WWW, "A") == PROXY_ADDRESSES["A"]
        assert private.answer(WWW, "A") == [inside]
        assert (len(cloud.writes), len(azure.writes)) == (2, 3)  # One is the cluster's record.
    assert inside not in str([write.body for write in cloud.writes])
    assert lab.run("status", "--config", config).stdout.count(shown) == 1
    explained = lab.run("explain", WWW, *in_cluster).stdout
    assert "asks for 300 A 192.0.2.1 (external) (cloudflare-proxied=true)" in explained
    assert f"1 A {shown}" in explained


def test_a_drain_goes_by_the_ttl_that_cloudflare_has_raised(lab, cloud):
    bootstrap = THREE_MEMBERS | {"ttl": 10, "api": {"healthCheck": "none"}}
    operator = Operator(lab, cloud.config(rateLimit=50), bootstrap=bootstrap)
    operator.publish("a", "10.99.0.11")
    operator.publish("b", "10.99.0.12")

    assert "caches may hold it for 60 s more" in operator.run("drain", "--member", "a", "--no-wait")
    assert cloud.answer(f"api.internal.c1.{ZONE}", "A") == ["10.99.0.12"]


def test_a_config_loads_without_the_sdk_and_its_use_names_the_extra(lab, cloud):
    without = (
        "import sys; sys.modules.update(cloudflare=None, httpx=None); import protodns.__main__"
    )
    result = run([sys.executable, "-c", without, "status", "--config", lab.config(cloud.config())])
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "pip install '.[cloudflare]'" in result.stderr


def test_an_agent_on_another_provider_imports_neither_sdk(lab):
    zones = {"type": "zonefile", "directory": str(lab.path("zones")), "zones": [ZONE]}
    config = lab.config(zones, bootstrap={"etcd": [{"members": ["a"]}]})
    host = "--member", "a", "--internal-ip", "10.99.0.11", "--state-dir", lab.path("state")
    program = (
        "import sys, atexit; atexit.register(lambda: print(*sys.modules)); import protodns.__main__"
    )
    result = run([sys.executable, "-c", program, "agent", "--once", "--config", config, *host])
    assert result.returncode == 0, result.stderr
    modules = set(result.stdout.split())
    assert "protodns.agent.writer" in modules
    assert not modules & {"cloudflare", "httpx", "azure", "msal"}
