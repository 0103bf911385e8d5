"""What the agent tells systemd, on a real notify socket."""

import signal
import socket
import time

import pytest

from tests.lab.plane import API, PLACEHOLDER, A, Plane, etcd_name


class Systemd:
    def __init__(self, channel):
        self._channel = channel
        self.env = {"NOTIFY_SOCKET": "@protodns-test", "WATCHDOG_USEC": 400_000}

    def hear(self, start):
        """The next message that starts so."""
        while not (message := self._channel.recv(4096).decode()).startswith(start):
            pass
        return message


@pytest.fixture
def systemd():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.bind("\0protodns-test")
        channel.settimeout(30)
        yield Systemd(channel)


def test_ready_once_published_then_watchdog_then_stopping(lab, systemd):
    plane = Plane(lab)
    agent = plane.host("a").start(env=systemd.env).agent
    assert systemd.hear("STATUS=") == f"STATUS=member a is published at {A}, epoch 1"
    systemd.hear("READY=1")
    assert plane.dns.dig(etcd_name("a")) == [A]
    for _ in range(3):
        systemd.hear("WATCHDOG=1")

    assert agent.stop() == 0
    systemd.hear("STOPPING=1")
    assert plane.dns.dig(API) == [A]


def test_a_dead_provider_neither_blocks_boot_nor_trips_the_watchdog(lab, systemd):
    plane = Plane(lab)
    plane.dns.kill()
    plane.host("a").start(env=systemd.env)
    assert plane.dns.server in systemd.hear("STATUS=not published")
    systemd.hear("READY=1")
    systemd.hear("WATCHDOG=1")

    plane.dns.start()
    systemd.hear("STATUS=member a is published")


def test_a_reload_is_announced_and_a_bad_one_shows_in_the_status(lab, systemd):
    plane = Plane(lab)
    agent = plane.host("a").start(env=systemd.env).agent
    systemd.hear("READY=1")

    plane.config.write_text(plane.configure("abcd", generation=1).read_text())
    signalled_at = time.monotonic_ns() // 1000
    agent.send(signal.SIGHUP)
    assert int(systemd.hear("RELOADING=1\nMONOTONIC_USEC=").rpartition("=")[2]) >= signalled_at
    systemd.hear("READY=1")
    assert plane.dns.dig(etcd_name("d")) == [PLACEHOLDER]

    plane.config.write_text("cluster: [")
    agent.send(signal.SIGHUP)
    systemd.hear("RELOADING=1")
    assert "member a is published" in systemd.hear("STATUS=the config was not reloaded")
    systemd.hear("READY=1")
    systemd.hear("WATCHDOG=1")
