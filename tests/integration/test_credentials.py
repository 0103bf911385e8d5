import base64
import json
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml
from msgspec import Raw

from protodns.kube import kubeconfig as credentials
from protodns.kube.client import Client, Resource
from protodns.kube.errors import ClusterError
from protodns.kube.kubeconfig import load_access
from protodns.model.errors import InvalidInput
from tests.lab import eventually, run

SECRET = "s3cret"
NODES = Resource("", "v1", "nodes")


def document(user=None, **cluster):
    return {
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1", **cluster}}],
        "users": [{"name": "u", "user": user or {"token": SECRET}}],
    }


@pytest.fixture
def write(tmp_path):
    def write(content, name="kubeconfig"):
        text = content if isinstance(content, str) else yaml.safe_dump(content)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def plugin(code):
    api_version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": api_version, "command": sys.executable, "args": ["-c", code]}}


def printing(status):
    return plugin(f"print({json.dumps({'status': status})!r})")


def test_a_file_saved_on_windows_with_a_relative_token_file(write):
    write(f"{SECRET}\r\n", "token")
    text = "\ufeff" + yaml.safe_dump(document({"tokenFile": "token"})).replace("\n", "\r\n")
    assert load_access(write(text)).headers["Authorization"] == f"Bearer {SECRET}"


def test_the_files_of_the_environment_variable_are_merged(write, monkeypatch):
    whole = document()
    first = write({"current-context": "x", "users": whole["users"]}, "first")
    second = write(document({"token": "other"}) | {"current-context": "y"}, "second")
    monkeypatch.setenv("KUBECONFIG", f"{first}:/nonexistent:{second}")
    assert load_access(None).headers["Authorization"] == f"Bearer {SECRET}"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no current-context"),
        (f"users:\n\t- token: {SECRET}", "line 2"),
        (f"- {SECRET}", "not a usable kubeconfig"),
        (document() | {"current-context": "y"}, "no context 'y'"),
        (document() | {"users": [{"token": SECRET}]}, "not a usable kubeconfig"),
        (document(server="10.0.0.11"), "such as https://"),
        (document(**{"certificate-authority": "missing.crt"}), "missing.crt"),
        (document({"token": f"{SECRET}\nX: y"}), "not one line"),
        (document(**{"proxy-url": f"ftp://me:{SECRET}@127.0.0.1"}), "proxy-url"),
    ],
)
def test_a_bad_kubeconfig_is_explained_without_its_secrets(write, content, cause):
    with pytest.raises(InvalidInput) as refusal:
        Client(write(content))
    assert cause in str(refusal.value)
    assert SECRET not in str(refusal.value)


def test_a_password_in_the_servers_url_is_not_shown(write):
    client = Client(write(document(server=f"https://me:{SECRET}@127.0.0.1:1")))
    with pytest.raises(ClusterError, match=r"at https://127\.0\.0\.1:1: Connection refused"):
        client.call("list", NODES, into=Raw)


def test_a_plugins_token_is_renewed_before_it_expires(write):
    status = {"token": SECRET, "expirationTimestamp": "2001-01-01T00:00:00Z"}
    access = load_access(write(document(printing(status))))
    assert (access.headers["Authorization"], access.lifetime) == (f"Bearer {SECRET}", 1)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("raise SystemExit(3)", "status 3"),
        (f"print('{SECRET}')", "printed no credentials"),
        ("import time; time.sleep(60)", "no answer"),
    ],
)
def test_a_failing_plugin_is_named(write, monkeypatch, code, cause):
    monkeypatch.setattr(credentials, "_PLUGIN_DEADLINE", 0.2 if "sleep" in code else 30)
    with pytest.raises(ClusterError, match=cause):
        load_access(write(document(plugin(code))))


@pytest.mark.parametrize("form", ["files", "data", "plugin"])
def test_client_certificates(write, lab, form):
    etcd = lab.etcd(tls=True)  # It insists on a client certificate, and starts quickly.
    cert, key = etcd.client
    user = {
        "files": {"client-certificate": str(cert), "client-key": str(key)},
        "data": {
            "client-certificate-data": base64.b64encode(cert.read_bytes()).decode(),
            "client-key-data": base64.b64encode(key.read_bytes()).decode(),
        },
        "plugin": printing(
            {"clientCertificateData": cert.read_text(), "clientKeyData": key.read_text()}
        ),
    }[form]
    authority = base64.b64encode(lab.pki.ca_file.read_bytes()).decode()
    trust = {"server": etcd.url, "certificate-authority-data": authority}
    assert "etcdserver" in Client(write(document(user, **trust))).discover("/version", dict)


def test_a_refused_token_is_read_again(write, api_server):
    write("expired", "token")
    trust = {"server": api_server.url, "certificate-authority": str(api_server.ca_file)}
    client = Client(write(document({"tokenFile": "token"}, **trust)))

    def status():
        try:
            client.call("list", NODES, into=Raw)
        except ClusterError as error:
            return error.status
        return 200

    assert status() == 401
    write(api_server.kube.token, "token")
    eventually(status, 200)


def test_a_server_of_another_ca_is_refused(write, api_server, lab):
    trust = {"server": api_server.url, "certificate-authority": str(lab.pki.ca_file)}
    with pytest.raises(ClusterError, match="check the CA"):
        Client(write(document(**trust))).call("list", NODES, into=Raw)


def test_a_pod_uses_its_service_account_without_the_heavy_modules(api_server, tmp_path):
    account = tmp_path / "run/secrets/kubernetes.io/serviceaccount"
    account.mkdir(parents=True)
    (account / "token").write_text(api_server.kube.token + "\n")
    (account / "ca.crt").write_bytes(api_server.ca_file.read_bytes())
    code = (
        "import sys; from protodns.kube.client import Client, Resource;"
        "print(Client(None).call('list', Resource('', 'v1', 'nodes'), into=dict)['kind']);"
        "print('pydantic' in sys.modules);"
        "import kubernetes; print(kubernetes.watch.Watch.__name__)"
    )
    in_pod = 'mount --bind "$1" /var/run && exec "$2" -c "$3"'
    result = run(
        ["unshare", "-m", "sh", "-c", in_pod, "-", tmp_path / "run", sys.executable, code],
        env={
            "KUBERNETES_SERVICE_HOST": api_server.address,
            "KUBERNETES_SERVICE_PORT": api_server.port,
        },
    )
    assert result.stdout.split() == ["NodeList", "False", "Watch"], result.stderr


@pytest.mark.parametrize(
    "change",
    [
        # A submodule needs a name that its package's `__init__` file defines.
        "echo 'from kubernetes import __version__' >> client/configuration.py",
        "mv config/kube_config.py config/moved.py"
        " && sed -i 's/from .kube_config /from .moved /' config/__init__.py",
    ],
)
def test_a_kubernetes_package_of_another_layout_is_imported_whole(write, lab, tmp_path, change):
    copy = tmp_path / "lib/kubernetes"
    shutil.copytree(Path(find_spec("kubernetes").origin).parent, copy)
    assert run(["sh", "-c", change], cwd=copy).returncode == 0
    etcd = lab.etcd(tls=True)
    user = {
        f"client-{kind}-data": base64.b64encode(path.read_bytes()).decode()
        for kind, path in zip(("certificate", "key"), etcd.client, strict=True)
    }
    trust = {"server": etcd.url, "certificate-authority": str(lab.pki.ca_file)}
    code = (
        "import sys, pathlib; from protodns.kube.client import Client;"
        "version = Client(pathlib.Path(sys.argv[1])).discover('/version', dict);"
        "print('etcdserver' in version, 'kubernetes.watch' in sys.modules)"
    )
    command = [sys.executable, "-c", code, write(document(user, **trust))]
    result = run(command, env={"PYTHONPATH": copy.parent})
    assert result.stdout.split() == ["True", "True"], result.stderr
