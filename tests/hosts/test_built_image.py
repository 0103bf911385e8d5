"""controller/Dockerfile, built by buildah and run as its own user on a read-only root."""

import json
import shutil
from pathlib import Path

import pytest

from tests.lab import Process, eventually, run
from tests.lab.objects import service

_RUN = """
root=$1 files=$2 user=$3 && shift 3
mount --bind "$root" "$root" && mount -o remount,bind,ro "$root"
mount --bind -o ro "$files" "$root/mnt" && mount -t proc proc "$root/proc"
exec chroot --userspec="$user" "$root" /usr/bin/env -i "$@"
"""


@pytest.fixture(scope="module")
def image(built_image):
    """Gives the command that runs a program in the image, with a directory at /mnt."""
    config = json.loads((built_image / "image.json").read_text())["OCIv1"]["config"]

    def command(files, *arguments, entrypoint=config["Entrypoint"]):
        place = [built_image / "root", files, config["User"], *config["Env"]]
        return ["unshare", "--mount", "sh", "-ec", _RUN, "sh", *place, *entrypoint, *arguments]

    return command


def test_the_entry_point_is_dns_controller_and_the_root_is_read_only(image, tmp_path):
    assert "--watch-ingress" in run(image(tmp_path, "--help")).stdout
    assert "Read-only" in run(image(tmp_path, "/tmp/file", entrypoint=["touch"])).stderr


def test_the_other_target_starts_as_external_dns(image, built_image, tmp_path):
    target = json.loads((built_image / "external-dns.json").read_text())["OCIv1"]["config"]
    assert "PROTODNS_REPLACES=0.14" in target["Env"]
    assert "--source" in run(image(tmp_path, "--help", entrypoint=target["Entrypoint"])).stdout


def test_the_controller_publishes_a_service(image, lab, api_server, kube):
    bind, files = lab.bind(["example.com"]), lab.path("files")
    files.mkdir()
    kubeconfig = Path(api_server.kubeconfig()).read_text()
    (files / "kubeconfig").write_text(kubeconfig.replace(str(api_server.ca_file), "/mnt/ca.crt"))
    shutil.copyfile(api_server.ca_file, files / "ca.crt")
    shutil.copyfile(bind.key_file, files / "tsig.key")
    shutil.copyfile(lab.config(bind.provider(tsigKeyFile="tsig.key")), files / "config.yaml")
    arguments = ["controller", "--config=/mnt/config.yaml", "--kubeconfig=/mnt/kubeconfig"]
    command = image(files, *arguments, entrypoint=["protodns"])
    controller = lab.start(Process(command, lab.path("controller", ".log")))

    name = {"dns.alpha.kubernetes.io/external": "web.example.com"}
    kube.apply(service("web", "198.51.100.7", annotations=name))

    eventually(lambda: bind.dig("web.example.com"), ["198.51.100.7"], timeout=60)
    assert Path(f"/proc/{controller.pid}").stat().st_uid == 65532
    assert controller.stop() == 0
