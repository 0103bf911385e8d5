"""The hosts' root file systems. They take minutes to build, so they are cached for all clones."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.lab import LabError
from tests.lab.install import _unpack_debian

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "protodns-hosts")
SUITE = "bookworm"
# No Python: the bundle has to bring its own.
BARE_PACKAGES = "systemd systemd-sysv systemd-container dbus iproute2 ca-certificates curl openssl"
NODE_PACKAGES = "cloud-init buildah containerd"
# As in the image's usual base, `python` has pip.
PYTHON_PACKAGES = "python-is-python3 python3-pip python3-venv"

_INSTALL = """
mount -t proc proc proc
cp /etc/resolv.conf etc/resolv.conf
printf '#!/bin/sh\\nexit 101\\n' >usr/sbin/policy-rc.d && chmod +x usr/sbin/policy-rc.d
cp /etc/hosts etc/hosts
chroot . apt-get update
DEBIAN_FRONTEND=noninteractive chroot . apt-get -y -o Dpkg::Options::=--force-unsafe-io \
    install --no-install-recommends "$@"
chroot . apt-get clean
"""


def _path(name, *recipe):
    return CACHE / f"{name}-{hashlib.sha256(' '.join(recipe).encode()).hexdigest()[:8]}"


BARE = _path("bare", SUITE, BARE_PACKAGES)
NODE = _path("node", SUITE, BARE_PACKAGES, NODE_PACKAGES)
PYTHON = _path("python", SUITE, BARE_PACKAGES, PYTHON_PACKAGES)


def build():
    """Build the trees that are missing. It needs root and the machine's network."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for tree, packages in ((BARE, ""), (NODE, NODE_PACKAGES), (PYTHON, PYTHON_PACKAGES)):
            if not tree.exists():
                print(f"hosts: building {tree}, once", file=sys.stderr, flush=True)
                draft = CACHE / "draft"
                shutil.rmtree(draft, ignore_errors=True)
                if packages:
                    _extend(draft, packages)
                else:
                    _bootstrap(draft)
                draft.rename(tree)


def _bootstrap(tree):
    unpacked = _unpack_debian("debootstrap").resolve()
    include = ",".join(BARE_PACKAGES.split())
    _run_privately(
        [unpacked / "usr/sbin/debootstrap", "--variant=minbase", f"--include={include}"],
        [SUITE, tree],
        env={**os.environ, "DEBOOTSTRAP_DIR": str(unpacked / "usr/share/debootstrap")},
    )
    for archive in tree.glob("var/cache/apt/archives/*.deb"):
        archive.unlink()


def _extend(tree, packages):
    subprocess.run(["cp", "-a", BARE, tree], check=True)
    _run_privately(["sh", "-ec", _INSTALL, "sh"], packages.split(), cwd=tree)


def _run_privately(command, arguments, **options):
    """The mounts that the command makes end with it."""
    result = subprocess.run(
        ["unshare", "--mount", *command, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    if result.returncode:
        raise LabError(f"could not build the hosts' file system:\n{result.stdout[-3000:]}")
