"""controller/Dockerfile, built by buildah and run as its own user on a read-only root."""

import json
import shutil
import ssl
from pathlib import Path

import pytest

from tests.hosts import trees
from tests.lab import REPOSITORY, Process, eventually, run, run_outside
from tests.lab.objects import service

# buildah comes from the hosts' tree. The build reaches PyPI as this machine does.
_ENTER = """
mount -t tmpfs tmpfs scratch && cd scratch && mkdir upper work root
mount -t overlay overlay -o "lowerdir=$1,upperdir=upper,workdir=work" root && cd root
mkdir -p base src out var/lib/containers
mount --bind -o ro "$2" base && mount --bind -o ro "$3" src && mount --bind ../../out out
mount -t proc proc proc && mount --rbind /dev dev && mount -t sysfs -o ro sysfs sys
mount -t tmpfs tmpfs var/lib/containers
cp /etc/resolv.conf /etc/hosts etc
[ ! -f "$4" ] || cp "$4" etc/ssl/certs/ca-certificates.crt
exec chroot . sh -ec "$5"
"""
_BUILD = """
export BUILDAH_ISOLATION=chroot TMPDIR=/var/tmp
trust=/etc/ssl/certs/ca-certificates.crt
base=$(buildah from scratch)
cp -a /base/. "$(buildah mount "$base")"
buildah copy --quiet "$base" $trust $trust
buildah config --env PATH=/usr/local/bin:/usr/bin --env PIP_CERT=$trust --env SSL_CERT_FILE=$trust \
    ${PIP_INDEX_URL:+--env PIP_INDEX_URL="$PIP_INDEX_URL"} \
    ${UV_DEFAULT_INDEX:+--env UV_DEFAULT_INDEX="$UV_DEFAULT_INDEX"} "$base"
buildah commit --quiet --rm "$base" base
buildah build --pull-never --build-arg BASE=localhost/base -f controller/Dockerfile -t protodns /src
buildah inspect --type image protodns >/out/image.json
cp -a "$(buildah mount "$(buildah from --pull-never protodns)")" /out/root
"""
_RUN = """
root=$1 files=$2 user=$3 && shift 3
mount --bind "$root" "$root" && mount -o remount,bind,ro "$root"
mount --bind -o ro "$files" "$root/mnt" && mount -t proc proc "$root/proc"
exec chroot --userspec="$user" "$root" /usr/bin/env -i "$@"
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """Gives the command that runs a program in the image, with a directory at /mnt."""
    work = tmp_path_factory.mktemp("image")
    for name in ("scratch", "out"):
        (work / name).mkdir()
    trusted = ssl.get_default_verify_paths().cafile or ""
    arguments = [trees.NODE, trees.PYTHON, REPOSITORY, trusted, _BUILD]
    built = run_outside(["unshare", "--mount", "sh", "-ec", _ENTER, "sh", *arguments], cwd=work)
    assert built.returncode == 0, built.stdout + built.stderr
    config = json.loads((work / "out/image.json").read_text())["OCIv1"]["config"]

    def command(files, *arguments, entrypoint=config["Entrypoint"]):
        place = [work / "out/root", files, config["User"], *config["Env"]]
        return ["unshare", "--mount", "sh", "-ec", _RUN, "sh", *place, *entrypoint, *arguments]

    yield command
    shutil.rmtree(work)


def test_the_entry_point_is_dns_controller_and_the_root_is_read_only(image, tmp_path):
    assert "--watch-ingress" in run(image(tmp_path, "--help")).stdout
    assert "Read-only" in run(image(tmp_path, "/tmp/file", entrypoint=["touch"])).stderr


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
