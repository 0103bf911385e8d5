"""`protodns status` needs only the zones."""

from tests.e2e.operator_kit import THREE_MEMBERS, Operator, external_marker, marker
from tests.lab import free_port

ZONE = [
    "web A 192.0.2.1",
    'web TXT "not ours"',
    f"_protodns.web TXT {marker(more=' r=1')}",
    "moved A 192.0.2.2",
    f"a-moved TXT {external_marker()}",
    "theirs A 192.0.2.3",
    f"_protodns.theirs TXT {marker('evil%1B%5B2J%5Bbold%5D')}",
    "plain A 192.0.2.4",
]


def test_it_lists_owned_names_and_members_apart(lab):
    bind = lab.bind({"example.com": ZONE})
    operator = Operator(lab, bind.provider(), bootstrap=THREE_MEMBERS)
    operator.publish("a", "10.99.0.11")
    operator.publish("b", "10.99.0.12")
    operator.run("drain", "--member", "b", "--no-wait")

    status = operator.json("status")

    names = {entry["name"].removesuffix(".example.com."): entry for entry in status["names"]}
    assert len(names) == len(status["names"]) == 8
    assert {"_roster.internal.c1", "theirs", "plain"}.isdisjoint(names)
    designed = ("name", "type", "values", "zone", "view", "heldBy")
    assert [names["api.internal.c1"][key] for key in designed] == [
        *("api.internal.c1.example.com.", "A", ["10.99.0.11"], "example.com.", "external", "agent")
    ]
    assert (names["web"]["heldBy"], names["web"]["retained"]) == ("controller", True)
    assert names["moved"]["marker"] == "external-dns"
    assert names["etcd-c.internal.c1"]["placeholder"]
    states = [(slot["member"], slot["state"]) for slot in status["members"]]
    assert states == [("a", "active"), ("b", "drained"), ("c", "vacant")]
    assert [(c["values"], c["state"]) for c in status["absent"]] == [(["10.99.0.12"], "drained")]


def test_a_zone_cannot_drive_the_terminal(lab):
    operator = Operator(lab, lab.bind({"example.com": ZONE}).provider())

    plain, coloured = operator.run("status"), operator.on_terminal("status")

    assert "\x1b" not in plain
    assert "192.0.2.1 (retained)" in plain
    assert "\x1b[1m" in coloured
    assert ("Reading the zones" in coloured, "Reading the zones" in plain) == (True, False)
    assert "\x1b[2J" not in coloured
    assert r"evil\x1b[2J[bold]" in coloured


def test_an_unreadable_zone_is_named_and_the_others_are_shown(lab):
    bind = lab.bind({"example.com": ZONE})
    dead = bind.provider(server=f"127.0.0.1:{free_port()}", zones=["example.org"])

    shown = Operator(lab, [bind.provider(), dead]).run("status", status=1)

    assert "web.example.com." in shown
    assert "problem: example.org." in shown


def test_another_owner_can_be_looked_at(lab):
    bind = lab.bind({"example.com": [*ZONE, f"_protodns.plain TXT {marker('k8s-uid-1')}"]})
    operator = Operator(lab, bind.provider())

    names = operator.json("status", "--owner-id", "k8s-uid-1")["names"]

    assert [entry["name"] for entry in names] == ["plain.example.com."]
    assert "--owner-id is empty" in operator.run("status", "--owner-id", "", status=1)


def test_etcds_real_members_are_compared_with_the_srv_set(lab):
    etcd = {"members": ["a"], "tls": False, "endpoints": [lab.etcd(name="stranger").url]}
    bootstrap = {**THREE_MEMBERS, "etcd": [etcd]}
    operator = Operator(lab, lab.bind().provider(), bootstrap=bootstrap)
    operator.publish("a", "10.99.0.11")

    shown = operator.run("status")

    assert "etcd-a.internal.c1.example.com is in the SRV set but is no member" in shown
    assert "etcd has a member 'stranger'" in shown
