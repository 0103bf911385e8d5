"""Check that this machine can run the hosts, and build what they need."""

import os
import shutil
import sys

from tests.hosts import trees
from tests.lab import LabError, namespace


def main():
    if os.geteuid():
        raise LabError("the hosts need root; run: sudo make test-hosts")
    for tool in ("unshare", "nsenter", "mount", "chroot"):
        if not shutil.which(tool):
            raise LabError(f"{tool} is not on PATH; install util-linux and coreutils")
    if reason := namespace.refusal():
        raise LabError(reason)
    trees.build()


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"hosts: {error}")
