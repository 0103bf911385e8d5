"""`protodns plan` and `protodns release`."""

from tests.e2e.controller_kit import (
    EXTERNAL,
    Monitored,
    balancer,
    expect,
    reading,
    without_cluster_record,
)
from tests.e2e.operator_kit import THREE_MEMBERS, Operator, marker, owned_zone
from tests.lab import eventually, free_port
from tests.lab.objects import service
from tests.standins.route53 import Route53StandIn


def test_it_shows_each_kind_of_change_and_writes_none(lab, kube):
    zone = [
        *owned_zone(1),
        "same A 192.0.2.20",
        "moves A 192.0.2.99",
        f"_protodns.moves TXT {marker()}",
    ]
    bind = lab.bind({"example.com": zone})
    kube.apply(
        balancer("new", "192.0.2.10"),
        balancer("same", "192.0.2.20"),
        balancer("moves", "192.0.2.30"),
    )
    operator = Operator(lab, bind.provider(), kube, registry={"adopt": "matching"})

    shown = operator.run("plan", status=2).splitlines()

    assert shown == [
        "Pending in example.com. (rfc2136, external):",
        "~ moves.example.com.",
        "    - 60 A 192.0.2.99",
        "    + 60 A 192.0.2.30",
        "+ new.example.com. 60 A 192.0.2.10",
        "- old0.example.com. 60 A 192.0.2.1",
        "= same.example.com. (adopted; no answer changes)",
        "",
        "Plan: 1 to create, 1 to update, 1 to delete, 1 to adopt.",
    ]
    assert "\x1b[32m+ new.example.com." in operator.on_terminal("plan")
    assert bind.serial() == 1
    operator.sync()
    assert operator.run("plan") == "Up to date.\n"


def test_a_skipped_name_or_an_unread_source_is_never_up_to_date(lab, kube):
    bind = lab.bind()
    kube.apply(service("lost", "192.0.2.1", annotations={EXTERNAL: "lost.example.org"}))
    half_blind = kube.as_account("half-blind", rules=[reading("pods", "nodes")])
    dead = bind.provider(server=f"127.0.0.1:{free_port()}")

    skipped = Operator(lab, bind.provider(), kube).run("plan")
    unread = Operator(lab, bind.provider(), half_blind).run("plan", status=1)
    no_zone = Operator(lab, dead, kube).json("plan", status=1)

    assert "Service/default/lost" in skipped
    assert "may not list services" in unread
    assert "up to date" not in (skipped + unread).lower()
    assert no_zone["incomplete"]


def test_held_changes_are_released_beside_the_controller_that_holds_them(lab, kube):
    bind = lab.bind({"example.com": owned_zone(12)})
    operator = Operator(lab, bind.provider(), kube)
    controller = Monitored(lab, bind, kube.kubeconfig(), interval="2s").wait_ready()
    eventually(lambda: controller.metric("held_names"), 12)
    before = bind.records()

    plan = operator.json("plan", status=2)
    assert (plan["changes"], len(plan["held"])) == ([], 12)
    assert "12 of 12 owned names" in plan["held"][0]["why"]
    assert "Add --yes to release 12 changes" in operator.run("release")
    mistyped = operator.run("release", "--yes", "old0.example.com", "typo.example.com", status=1)
    assert "no change is held for typo.example.com." in mistyped
    assert bind.records() == before

    operator.run("release", "--yes", "old0.example.com")
    assert before.keys() - bind.records().keys() == {
        ("old0.example.com.", "A"),
        ("_protodns.old0.example.com.", "TXT"),
    }
    operator.run("release", "--yes")
    eventually(lambda: without_cluster_record(bind), set())
    eventually(bind.records, {}, timeout=100)  # That record waits a minute for late writes.
    eventually(lambda: controller.metric("held_names"), 0)
    kube.apply(balancer("old3", "192.0.2.50"))
    expect(bind, "old3", ["192.0.2.50"])


def test_release_writes_nothing_that_is_merely_pending(lab, kube):
    bind = lab.bind({"example.com": owned_zone(12)})
    kube.apply(balancer("new", "192.0.2.50"))

    released = Operator(lab, bind.provider(), kube).json("release", "--yes")

    assert len(released["changes"]) == 12
    assert bind.records() == {}


def test_release_writes_nothing_while_a_source_cannot_be_listed(lab, kube):
    bind = lab.bind({"example.com": owned_zone(12)})
    kube.apply(balancer("old0", "192.0.2.1"))
    half_blind = kube.as_account("half-blind", rules=[reading("pods", "nodes")])

    shown = Operator(lab, bind.provider(), half_blind).run("release", "--yes", status=1)

    assert "Service objects cannot be read" in shown
    assert bind.serial() == 1


def test_release_keeps_control_plane_names_that_the_internal_zone_lacks(lab, kube):
    with Route53StandIn() as aws:
        public = aws.add_zone("example.com")
        provider = {"type": "route53", "rateLimit": "none"}
        operator = Operator(lab, provider, kube, env=aws.env(), bootstrap=THREE_MEMBERS)
        operator.publish("a", "10.99.0.11")
        operator.publish("b", "10.99.0.12")
        aws.add_zone("example.com", private=True)
        before = list(public.sets())

        assert "no internal zone has it yet" in operator.run("release", "--yes", status=1)
        assert list(public.sets()) == before

        operator.publish("a", "10.99.0.11")
        unwritten = operator.json("release", "--yes", status=1)["unwritten"]
        assert [change["name"] for change in unwritten] == ["etcd-b.internal.c1.example.com."]
        assert not public.get("etcd-a.internal.c1.example.com", "A")


def test_release_held_passes_the_same_check(lab, kube):
    with Route53StandIn() as aws:
        public = aws.add_zone("example.com")
        provider = {"type": "route53", "rateLimit": "none"}
        operator = Operator(lab, provider, kube, env=aws.env(), bootstrap=THREE_MEMBERS)
        operator.publish("a", "10.99.0.11")
        operator.publish("b", "10.99.0.12")
        aws.add_zone("example.com", private=True)
        operator.publish("a", "10.99.0.11")

        assert "no internal zone has it yet" in operator.run(
            "controller", "--once", "--release-held"
        )
        assert public.get("etcd-b.internal.c1.example.com", "A")
        assert not public.get("etcd-a.internal.c1.example.com", "A")
