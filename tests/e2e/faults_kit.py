"""What the fault tests share: back ends behind a proxy, and daemons whose logs are checked."""

import base64
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import dns.rdatatype
import dns.zone

from tests.e2e.controller_kit import EXTERNAL, ZONE
from tests.lab import dig, eventually
from tests.lab.listening import ListeningDaemon
from tests.lab.objects import service
from tests.standins.clouddns import CloudDnsStandIn
from tests.standins.route53 import Route53StandIn
from tests.standins.webhook import WebhookStandIn

MARKER = "_protodns."
AWS_SECRETS = {"AWS_SECRET_ACCESS_KEY": "aws/secret+KEY", "AWS_SESSION_TOKEN": "aws-session-TOKEN"}


class Backend:
    """Each has `entry`, for `providers`, and `dig(name)`. `names()` lists what the zone holds."""

    env = None
    secrets = ()


class Bind(Backend):
    def __init__(self, lab, _stack, zones=(ZONE,), **options):
        self.server = lab.bind(zones, **options)
        self.proxy = lab.proxy(self.server.address, self.server.port)
        self.entry = self.server.provider(server=self.proxy.server)
        secret = self.server.key.secret
        self.secrets = base64.b64encode(secret).decode(), secret.hex(), repr(secret)[2:-1]
        self.dig = self.server.dig

    def names(self):
        return {name for name, _ in self.server.records()}


class ZoneFile(Backend):
    def __init__(self, lab, _stack, directory=None):
        self.server = lab.coredns([ZONE], zone_directory=directory)
        self.path = self.server.zone_directory / f"{ZONE}.zone"
        self.entry = self.server.provider()
        self.dig = self.server.dig

    def names(self):
        zone = dns.zone.from_file(str(self.path), ZONE, relativize=False)
        kinds = (dns.rdatatype.A, dns.rdatatype.TXT)
        return {str(name) for name, found in zone.iterate_rdatasets() if found.rdtype in kinds}


class Route53(Backend):
    secrets = tuple(AWS_SECRETS.values())

    def __init__(self, lab, stack):
        self.aws = stack.enter_context(Route53StandIn())
        self.zone = self.aws.add_zone(ZONE)
        self.proxy = _proxy_to(lab, self.aws.url)
        self.env = self.aws.env() | AWS_SECRETS | {"AWS_ENDPOINT_URL": _url(self.proxy)}
        self.entry = {"type": "route53", "rateLimit": "none"}

    def dig(self, name):
        address, port = self.aws.dns()
        return dig(name, address=address, port=port)

    def names(self):
        return {rrset.name for rrset in self.zone.sets() if rrset.type in ("A", "TXT")}


class CloudDns(Backend):
    def __init__(self, lab, stack):
        self._cloud = stack.enter_context(CloudDnsStandIn())
        self._cloud.add_zone("public", f"{ZONE}.")
        self.proxy = _proxy_to(lab, self._cloud.url)
        self.entry = self._cloud.config(endpointUrl=_url(self.proxy))

    def dig(self, name):
        return self._cloud.answer(f"{name}.", "A")


class Webhook(Backend):
    def __init__(self, lab, stack):
        self._webhook = stack.enter_context(WebhookStandIn(include=[ZONE]))
        self.proxy = _proxy_to(lab, self._webhook.url)
        self.entry = {"type": "webhook", "url": _url(self.proxy)}

    def dig(self, name):
        return self._webhook.answer(f"{name}.", "A")


def _proxy_to(lab, url):
    return lab.proxy(urlsplit(url).hostname, urlsplit(url).port)


def _url(proxy):
    return f"http://{proxy.server}"


def many_names(kube, count, address="192.0.2.1", per_service=50):
    """Apply Services that ask for so many names, and return those."""
    names = [f"n{number}.{ZONE}" for number in range(count)]
    for start in range(0, count, per_service):
        asked = {EXTERNAL: ",".join(names[start : start + per_service])}
        kube.apply(service(f"many-{start}", address, annotations=asked))
    return names


class Daemon(ListeningDaemon):
    """An agent or a controller that logs at the debug level."""

    def __init__(self, lab, backend, arguments, secrets=()):
        super().__init__(lab, *arguments, "--log-level", "debug", env=backend.env)
        self._secrets = (*backend.secrets, *secrets)

    def health(self):
        return self.page("/healthz").status, self.page("/readyz").status

    def wait_ready(self, timeout=60):
        eventually(self.health, (200, 200), timeout=timeout, interval=0.2)
        return self

    def check_log(self):
        log = self.process.output
        assert "Traceback" not in log
        assert [secret for secret in self._secrets if secret in log] == []


class Stage:
    def __init__(self, lab, stack):
        self.lab, self._stack = lab, stack
        self.daemons = []

    def backend(self, kind, **options):
        return kind(self.lab, self._stack, **options)

    def agent(self, backend, *arguments, address="10.99.0.11", **provider):
        bootstrap = {"etcd": [{"name": "main", "members": ["a"]}], "api": {"takebackAfter": "2s"}}
        config = self.lab.config(backend.entry | provider, bootstrap=bootstrap)
        words = ["agent", "--config", config, "--member", "a", "--internal-ip", address]
        return self._start(backend, [*words, *arguments])

    def controller(self, backend, kube, *, server=None, owner=None, provider=None, **controller):
        config = self.lab.config(
            backend.entry | (provider or {}),
            ownerId=owner,
            controller={"leaderElection": False, "sources": ["service"], **controller},
        )
        words = ["controller", "--config", config, "--kubeconfig", kube.kubeconfig(server=server)]
        return self._start(backend, words, [kube.token])

    def _start(self, *arguments):
        self.daemons.append(Daemon(self.lab, *arguments))
        return self.daemons[-1]


@contextmanager
def staged(lab):
    """On leaving, no daemon's log may hold a secret or a traceback."""
    with ExitStack() as stack:
        stage = Stage(lab, stack)
        yield stage
        for daemon in stage.daemons:
            daemon.process.kill()
            daemon.check_log()
