"""TLS, a key from the environment, and a server without atomic updates."""

from unittest.mock import patch

import pytest

from protodns.model.errors import InvalidInput
from protodns.providers.errors import Denied, Unavailable
from tests.contract.backends.rfc2136 import BindBackend
from tests.contract.protodns_contract.client import rrset
from tests.contract.rfc2136_support import WWW, connect, create
from tests.contract.test_pipeline import Cluster
from tests.contract.test_rfc2136 import SECRET, calls
from tests.lab import free_port
from tests.lab.bind import Bind
from tests.lab.pki import Pki

FROM_ENVIRONMENT = {"tsigKeyFile": None, "tsigKeyName": "default-key", "tsigSecretEnv": "TSIG"}


def test_over_tls_with_a_client_certificate(lab):
    port, pki = free_port(), lab.pki
    served, client = pki.issue("127.0.0.1"), pki.issue(user="protodns")
    bind = Bind(lab.path("bind"), options=f"listen-on port {port} tls dot {{ 127.0.0.1; }};")
    config = bind.directory / "named.conf"
    files = f'cert-file "{served.cert}"; key-file "{served.key}"; ca-file "{pki.ca_file}";'
    config.write_text(f"tls dot {{ {files} }};\n{config.read_text()}")
    trusting = lab.start(bind).provider(server=f"127.0.0.1:{port}", tls=True)
    trusting["caFile"] = str(pki.ca_file)
    entry = trusting | {"certFile": str(client.cert), "keyFile": str(client.key)}
    stranger = entry | {"caFile": str(Pki(lab.path("other")).ca_file)}

    provider, zone = connect(entry)
    provider.apply(zone, [create(WWW)])
    assert bind.dig(WWW) == ["10.0.0.1"]
    assert provider.read_names(zone, [WWW]) == [rrset(WWW, "A", "10.0.0.1")]
    assert provider.nameservers(zone) == []
    unchecked, _ = connect(stranger | {"tlsVerify": False})
    assert rrset(WWW, "A", "10.0.0.1") in unchecked.read_zone(zone)

    for wrong, error, cause in [
        (stranger, Denied, "not trusted.*caFile"),
        (entry | {"server": f"localhost:{port}"}, Denied, "not trusted.*mismatch"),
        (entry | {"caFile": str(client.key)}, Denied, "no certificate"),
        (entry | {"server": bind.server, "timeout": 0.2}, Unavailable, "TLS handshake"),
        (trusting, Unavailable, "closed the connection"),
    ]:
        for call in calls(*connect(wrong)):
            with pytest.raises(error, match=cause):
                call()
    assert bind.dig("never.example.com") == []
    with patch("socket.create_connection", side_effect=ConnectionRefusedError):
        provider, zone = connect(entry | {"server": "::1"})
        with pytest.raises(Unavailable, match=r"\[::1\]:853"):
            provider.read_zone(zone)


def test_the_secret_can_come_from_the_environment(lab, monkeypatch):
    bind = lab.bind(algorithm="hmac-sha512")
    provider, zone = connect(bind.provider(**FROM_ENVIRONMENT, tsigAlgorithm="hmac-sha512"))
    with pytest.raises(Denied, match="tsigSecretEnv names is not set"):
        provider.read_zone(zone)
    monkeypatch.setenv("TSIG", SECRET[:-3])
    with pytest.raises(Denied, match="not base64") as raised:
        provider.read_zone(zone)
    assert SECRET[:8] not in str(raised.value)
    monkeypatch.setenv("TSIG", bind.secret + "\n")
    provider.apply(zone, [create(WWW)])
    assert bind.dig(WWW) == ["10.0.0.1"]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"tsigKeyName": "k"}, "go together"),
        (FROM_ENVIRONMENT | {"tsigKeyFile": "k"}, "keep one"),
        (FROM_ENVIRONMENT | {"tsigSecretEnv": SECRET}, "not the secret"),
        ({"tls": True, "certFile": "c"}, "go together"),
        ({"caFile": "ca"}, "tls: true"),
    ],
)
def test_settings_that_contradict_each_other(more, cause):
    with pytest.raises(InvalidInput, match=cause) as raised:
        connect({"type": "rfc2136", "server": "127.0.0.1", "zones": ["example.com"]} | more)
    assert SECRET[:8] not in str(raised.value)


def test_without_atomic_updates_the_controller_writes_and_an_agent_refuses(lab):
    class Interleaving(BindBackend):
        def config(self):
            return super().config() | {"atomicUpdates": False}

    with Interleaving(lab.path("backend")) as backend:
        assert backend.provider().capabilities.write_level == "none"
        Cluster(backend, "one").settle(rrset(WWW, "A", "10.0.0.1"))
        assert backend.answer(WWW, "A") == ["10.0.0.1"]

        serial = backend.bind.serial()
        result = lab.run(
            *("agent", "--once", "--config", lab.config(backend.config()), "--member", "a"),
            *("--internal-ip", "10.99.0.11", "--state-dir", lab.path("state")),
        )
        assert result.returncode
        assert "has no compare-and-swap" in result.stderr
        assert backend.bind.serial() == serial
