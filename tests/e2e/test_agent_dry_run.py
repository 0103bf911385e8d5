"""`agent --dry-run` shows what `--once` would write, and writes nothing."""

import re

from tests.lab.plane import NEW, Plane


def changes(result, verb):
    return sorted(re.findall(f"{verb} (.*)", result.stderr))


def test_it_foretells_a_first_boot_and_a_replacement(lab):
    plane = Plane(lab)
    for epoch, host in enumerate((plane.host("a"), plane.host("a", NEW["a"])), 1):
        serial = plane.dns.serial()

        dry = lab.run(*host.arguments(), "--dry-run")

        assert dry.returncode == 0
        assert f"would be published at {host.address}, epoch {epoch}" in dry.stdout
        assert (plane.dns.serial(), host.state.exists()) == (serial, False)
        assert changes(dry, "would write") == changes(host.once(), "wrote") != []
        assert "0 names would change" in lab.run(*host.arguments(), "--dry-run").stdout


def test_it_reads_the_state_and_leaves_it_as_it_is(lab):
    plane = Plane(lab)
    old = plane.host("a").publish()
    plane.host("a", NEW["a"]).publish()
    [state] = old.state.iterdir()
    before = state.read_bytes()

    dry = lab.run(*old.arguments(), "--dry-run")

    assert (dry.returncode, "was replaced" in dry.stderr) == (1, True)
    assert "epoch 3" in lab.run(*old.arguments(), "--dry-run", "--reclaim").stdout
    assert state.read_bytes() == before
