"""The kops snippets' files and hook, put in place as kops' nodeup does."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.hosts import manual
from tests.hosts.site import ADDRESSES, CONFIG, active_members
from tests.lab import eventually
from tests.lab.plane import API, DOMAIN, PLACEHOLDER, PUBLIC_API

KOPS_CONTROLLER = f"kops-controller.{DOMAIN}"
PUBLIC = {"a": "198.51.100.11", "b": "198.51.100.12", "c": "198.51.100.13"}
BALANCER = "api.elb.example.net."


def nodeup(site, host, documents, **agent):
    for asset in (asset for document in documents for asset in document["spec"]["fileAssets"]):
        text = asset["content"]
        if asset["path"] == CONFIG:
            text = site.localise(host, text, **agent)
        host.write(asset["path"], text, 0o440)
    host.write("/srv/kubernetes/ca.crt", site.lab.pki.ca_file.read_text())
    [hook] = documents[0]["spec"]["hooks"]
    host.write(f"/lib/systemd/system/{hook['name']}", hook["manifest"])
    host.sh(f"systemctl daemon-reload && systemctl restart {hook['name']}")


def serve(site, host):
    """Answer as the API server does, and as kops' health check sidecar."""
    pair = site.lab.pki.issue(API)
    host.write("/srv/api/tls.pem", pair.cert.read_text() + pair.key.read_text())
    host.write("/srv/api/readyz", "ok")
    host.sh(
        "systemd-run openssl s_server -quiet -www -port 443 -cert /srv/api/tls.pem\n"
        "systemd-run /opt/protodns/current/python3 -m http.server -b 127.0.0.1 -d /srv/api 3990"
    )


def test_agents_alone_replace_the_three_placeholders(site):
    for name in (API, PUBLIC_API, KOPS_CONTROLLER):
        site.dns.set(name, "A", PLACEHOLDER, ttl=10)
    hosts = [site.network.host(*entry).boot() for entry in ADDRESSES.items()]

    def start(host):
        nodeup(site, host, site.snippet("kops.yaml", host.name), externalIps=[PUBLIC[host.name]])

    with ThreadPoolExecutor() as pool:
        list(pool.map(start, hosts))
    for host in hosts:
        serve(site, host)

    site.expect(API, ADDRESSES.values())
    site.expect(KOPS_CONTROLLER, ADDRESSES.values())
    site.expect(PUBLIC_API, PUBLIC.values())
    [status] = manual.blocks("kops")
    assert active_members(hosts[0], status) == ["a", "b", "c"]


@pytest.mark.parametrize("balanced", [(PUBLIC_API, API), (PUBLIC_API,)], ids=["both", "public"])
def test_a_load_balancers_names_are_left_alone_on_a_read_only_usr(site, balanced):
    for name in balanced:
        site.dns.set(name, "CNAME", BALANCER)
    site.dns.set(KOPS_CONTROLLER, "A", PLACEHOLDER, ttl=10)
    host = site.network.host("a", ADDRESSES["a"]).boot()
    host.sh("mount --bind -o ro /usr/local /usr/local")
    documents = site.snippet("kops-load-balancer.yaml", "a")
    if API not in balanced:
        [config] = documents[0]["spec"]["fileAssets"]
        config["content"] = config["content"].replace("publish: false", "")

    nodeup(site, host, documents)
    serve(site, host)

    for name in {KOPS_CONTROLLER, API} - set(balanced):
        site.expect(name, [host.address])
    eventually(lambda: host.run("curl -fsS http://127.0.0.1:7954/readyz").returncode, 0)
    host.sh("/opt/bin/protodns agent --once")
    for name in balanced:
        assert site.dns.dig(name, "CNAME") == [BALANCER]
    host.sh("/opt/protodns/current/install.sh --uninstall")
    assert host.sh("ls /opt/bin") == ""
