"""Installed outside the checkout, with only its declared dependencies, the agent publishes."""

import os
import shutil

import dns.zone
import pytest

from tests.hosts import manual
from tests.lab import REPOSITORY, run, run_outside, script


def succeeded(result):
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(REPOSITORY / "protodns", copy / "protodns", ignore=ignored)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY / name, copy)
    return copy


def wheel(source):
    succeeded(run([script("hatchling"), "build", "--target", "wheel"], cwd=source))
    [built] = (source / "dist").glob("*.whl")
    return built


def git_url(source):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Add the source"]):
        succeeded(run([*git, *step], cwd=source))
    return f"git+file://{source}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_agent_publishes_to_a_zone_file(package, source, tmp_path):
    venv, home = tmp_path / "venv", tmp_path / "home"
    succeeded(run([script("python"), "-m", "venv", "--without-pip", venv]))
    install = [script("uv"), "pip", "install", "--python", venv, package(source)]
    succeeded(run_outside([*install, "-c", REPOSITORY / "requirements.lock"], cwd=tmp_path))
    shutil.rmtree(source)
    home.mkdir()

    arguments = "agent --cluster c1.example.com --member a --internal-ip 10.0.0.11 --once"
    succeeded(run([venv / "bin/protodns", *arguments.split()], cwd=home, env={"PYTHONPATH": None}))

    zone = dns.zone.from_file(str(home / "zones/c1.example.com.zone"), "c1.example.com")
    for name in ("etcd-a.internal", "api.internal"):
        assert [record.address for record in zone.find_rdataset(name, "A")] == ["10.0.0.11"]
    assert "--watch-ingress" in succeeded(run([venv / "bin/dns-controller", "--help"])).stdout


def test_the_manuals_first_example_ignores_the_hosts_own_config(lab, tmp_path):
    bind, state = lab.bind(["example.com"]), tmp_path / "state"
    state.mkdir()
    host = {
        "PROTODNS_CONFIG": lab.config(bind.provider(), bootstrap={}),
        "STATE_DIRECTORY": state,
        "PATH": f"{os.path.dirname(script('protodns'))}:{os.defpath}",
        "TMPDIR": tmp_path,
    }

    trial = succeeded(run(["sh", "-ec", manual.blocks("The command")[1]], env=host))

    assert "192.0.2.11" in trial.stdout
    assert bind.records() == {}
    assert list(state.iterdir()) == []
