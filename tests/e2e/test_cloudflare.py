"""The commands on Cloudflare's stand-in."""

import sys

import pytest

from tests.e2e.controller_kit import HOSTNAME, ZONE
from tests.lab import run
from tests.lab.objects import service
from tests.standins.cloudflare import PROXY_ADDRESSES, CloudflareStandIn

WWW = f"www.{ZONE}"


@pytest.fixture
def cloud(tmp_path):
    with CloudflareStandIn(tmp_path) as running:
        running.add_zone(ZONE)
        yield running


def test_a_proxied_name_and_its_private_twin(lab, kube, cloud):
    bind = lab.bind([ZONE])
    config = lab.config(
        cloud.config(rateLimit=20),
        bind.provider() | {"view": "internal"},
        controller={"leaderElection": False, "annotations": ["external-dns"]},
    )
    in_cluster = "--config", config, "--kubeconfig", kube.kubeconfig()
    annotations = {HOSTNAME: WWW, "external-dns.kubernetes.io/cloudflare-proxied": "true"}
    kube.apply(service("www", "192.0.2.1", annotations=annotations))
    shown = "192.0.2.1 (cloudflare-proxied=true)"

    plan = lab.run("plan", *in_cluster).stdout
    assert f"+ {WWW}. 1 A {shown}\n" in plan
    assert f"+ {WWW}. 300 A 192.0.2.1\n" in plan
    for _ in range(2):
        assert lab.run("controller", "--once", *in_cluster).returncode == 0
        assert (cloud.answer(WWW, "A"), bind.dig(WWW)) == (PROXY_ADDRESSES["A"], ["192.0.2.1"])
        assert (len(cloud.writes), bind.serial()) == (1, 2)
    assert lab.run("status", "--config", config).stdout.count(shown) == 1
    explained = lab.run("explain", WWW, *in_cluster).stdout
    assert "asks for 300 A 192.0.2.1 (external) (cloudflare-proxied=true)" in explained
    assert f"1 A {shown}" in explained


def test_a_config_loads_without_the_sdk_and_its_use_names_the_extra(lab, cloud):
    without = (
        "import sys; sys.modules.update(cloudflare=None, httpx=None); import protodns.__main__"
    )
    result = run([sys.executable, "-c", without, "status", "--config", lab.config(cloud.config())])
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "pip install '.[cloudflare]'" in result.stderr
