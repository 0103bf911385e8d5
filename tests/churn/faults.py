"""Each fault breaks something for about `seconds`, and then mends it."""

import time

from tests.lab import eventually


def restart_bind(rig, seconds):
    rig.bind.kill()
    time.sleep(seconds)
    rig.bind.start()


def hang_dns(rig, seconds):
    """Updates that were given up arrive late."""
    _hang(rig.dns_proxy, seconds)


def lose_dns_replies(rig, seconds):
    _cut(rig.dns_proxy, 0, seconds)


def hang_api(rig, seconds):
    _hang(rig.api_proxy, seconds)


def cut_api(rig, seconds):
    """Lists and watches break off in the middle."""
    _cut(rig.api_proxy, 20_000, seconds)


def kill_leader(rig, seconds):
    """If the survivor leads, it is first frozen until it has lost the Lease."""
    if not rig.victim.leads():
        rig.survivor.process.pause()
        eventually(rig.victim.leads, timeout=90, interval=0.5)
        rig.survivor.process.resume()
        time.sleep(seconds)
    rig.victim.process.restart()


def restart_api_server(rig, _seconds):
    rig.api_server.restart()


def _hang(proxy, seconds):
    proxy.hang()
    time.sleep(seconds)
    proxy.forward()


def _cut(proxy, size, seconds):
    proxy.cut_after(size)
    proxy.cut()
    time.sleep(seconds)
    proxy.forward()


FAULTS = (
    restart_bind,
    hang_dns,
    lose_dns_replies,
    hang_api,
    cut_api,
    kill_leader,
    restart_api_server,
)
