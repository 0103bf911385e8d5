"""What all commands share: help, mistakes on the command line, and output that goes wrong."""

import os
import subprocess
import sys

import pytest

from protodns.cli.terminal import table
from tests.lab import run, script

ZONEFILE = {"type": "zonefile", "zones": ["example.com"]}


def test_the_help_cuts_no_summary_short(lab):
    commands = " ".join(lab.run("--help").stdout.partition("Commands:")[2].split())
    assert "drain Withdraw a member from the API names, until undone or replaced." in commands
    assert "..." not in commands


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        (["stauts"], "did you mean 'status'?"),
        (["xyz"], "give one of agent, role, wait,"),
        (["--config", "config.yaml", "status"], "give the command first"),
    ],
)
def test_a_mistyped_command_gets_its_cure(lab, words, cure):
    result = lab.run(*words)
    assert (result.returncode, result.stdout) == (1, "")
    assert cure in result.stderr


def schema_into(output):
    command = [script("protodns"), "schema"]
    result = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True, timeout=60)
    return result.returncode, result.stderr


def test_a_full_disk_is_one_message():
    with open("/dev/full", "w") as full:
        status, said = schema_into(full)
    assert (status, said.count("\n")) == (1, 1)
    assert said.startswith("error: cannot write the output")


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert schema_into(pipe) == (1, "")


@pytest.mark.parametrize("closing", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_closed_stream_fails_no_command(lab, tmp_path, closing):
    config = lab.config(ZONEFILE | {"directory": str(tmp_path)})
    command = [script("protodns"), "status", "--config", config]
    result = run(["sh", "-c", f'"$@" {closing}', "sh", *command])
    assert (result.returncode, result.stderr) == (0, "")


def test_a_narrow_terminal_folds_no_name(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    name = "_etcd-server-ssl._tcp.internal.c1.example.com."
    table(("NAME", "TYPE"), [(name, "SRV")])
    assert f"{name}  SRV\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("provider", "module", "extra"),
    [
        ({"type": "google-clouddns", "endpointUrl": "http://127.0.0.1:1"}, "google", "google"),
        ({**ZONEFILE, "type": "coredns", "endpoints": ["http://127.0.0.1:1"]}, "grpc", "etcd"),
    ],
)
def test_a_missing_extra_gives_the_install_command(lab, provider, module, extra):
    without = f"import sys; sys.modules[{module!r}] = None; import protodns.__main__"
    result = run([sys.executable, "-c", without, "status", "--config", lab.config(provider)])
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert f"pip install '.[{extra}]'" in result.stderr


def test_a_blank_variable_for_releasing_held_names_is_refused(tmp_path):
    flags = ["--source=service", "--provider=webhook", "--policy=sync", "--once"]
    command = [script("external-dns"), *flags, f"--kubeconfig={tmp_path / 'absent'}"]
    environment = os.environ | {"PROTODNS_RELEASE_HELD": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "PROTODNS_RELEASE_HELD is blank; give it its value" in result.stderr
