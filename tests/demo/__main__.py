import signal
import sys
import tempfile

from tests.demo import control_plane, zone_files
from tests.demo.screen import Screen
from tests.lab import Lab, LabError, environment, namespace, program

SERVERS = ("coredns", "etcd", "etcdctl", "kube-apiserver")


def obstacle():
    """Why the real servers cannot run here, or None."""
    try:
        for name in SERVERS:
            program(name)
    except LabError as error:
        return str(error)
    return namespace.refusal()


def tell(screen):
    reason = obstacle()
    if reason is None:
        namespace.enter()
    environment.scrub()
    with tempfile.TemporaryDirectory(prefix="protodns-demo-") as directory, Lab(directory) as lab:
        try:
            if reason:
                zone_files.tell(lab, screen, reason)
            else:
                control_plane.Story(lab, screen).tell()
        except (AssertionError, LabError) as error:
            screen.fail(error, lab.logs(lines=5))
            return 1
    return 0


def main():
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    screen = Screen()
    try:
        status = tell(screen)
    except KeyboardInterrupt:
        status = 130
    screen.close({0: "Done", 1: "Failed", 130: "Interrupted"}[status])
    return status


if __name__ == "__main__":
    sys.exit(main())
