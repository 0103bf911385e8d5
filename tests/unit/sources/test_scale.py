"""Large sets and large objects, through the sources and the engine together."""

import cProfile
import json
import sys
import tracemalloc
from base64 import urlsafe_b64encode
from hashlib import sha256

import pytest

from protodns.cli.main import main
from protodns.model.records import Zone
from protodns.providers.base import Capabilities, Provider
from tests.unit.engine.kit import Running, settings
from tests.unit.sources.kit import (
    EVERYTHING,
    KOPS,
    OWN,
    World,
    decode,
    dns_endpoint,
    endpoint,
    ext,
    headless,
    ingress,
    istio_gateway,
    node,
    pod,
    service,
    slice_of,
    virtual_service,
)

NAME = "n0.example.com."
SRV = {OWN + "srv": "true"}


class Memory(Provider):
    """Does next to no work, so that what is counted is the engine's."""

    name = "route53"
    capabilities = Capabilities(max_values=400, batch_limits=(2000,))

    def __init__(self):
        self.sets = {}

    def zones(self):
        return [Zone(self.name, "Z1", "example.com.", "external")]

    def read_zone(self, zone):
        return self.read_names(zone, self.sets)

    def read_names(self, zone, names):
        return [record for name in names for record in self.sets.get(name, {}).values()]

    def apply(self, zone, changes):
        for change in changes:
            for record in change.old:
                assert self.sets[record.name].pop(record.type) == record
            for record in change.new:
                self.sets.setdefault(record.name, {})[record.type] = record


class Controller:
    def __init__(self):
        self.index, self.provider = World().index, Memory()
        self.running = Running(settings(controller=EVERYTHING), None, [self.provider]).sources()

    def put(self, documents):
        for document in documents:
            self.index.put(document["key"], decode(document))
        self.running.update(*self.index.flush(), wait=20)
        return self

    def remove(self, documents):
        for document in documents:
            metadata = document["metadata"]
            self.index.remove(document["key"], metadata.get("namespace", ""), metadata["name"])

    def values(self, name, kind="A"):
        return set(self.provider.sets[name][kind].values)


def ip(number):
    return f"10.0.{number >> 8}.{number & 255}"


def ips(numbers):
    return [ip(number) for number in numbers]


def hosts(count):
    return [f"n{i}.example.com" for i in range(count)]


def named(count):
    return ext(hostname=",".join(hosts(count)))


def ports(count):
    return [{"name": f"p{i}", "port": 80} for i in range(count)]


def pods_behind(numbers, with_names=True):
    return slice_of(
        "s", *(endpoint(f"p{i}", ip(i), hostname=f"p{i}" if with_names else "") for i in numbers)
    )


# Each gives the objects that put these numbers' values behind one name.
def of_nodes(numbers):
    return [service("s", named(1), type="NodePort"), *(node(f"n{i}", [ip(i)]) for i in numbers)]


def of_endpoints(numbers):
    return [headless("s", named(1)), pods_behind(numbers, with_names=False)]


def of_pods(numbers):
    return [pod(f"p{i}", ext(internal_hostname=NAME), ip(i)) for i in numbers]


def of_srv(numbers):
    return [headless("s", named(1) | SRV, ports=ports(1)), pods_behind(numbers)]


def of_dns_endpoint(numbers):
    return [dns_endpoint((NAME, "A", ips(numbers)))]


def of_annotation(numbers):
    return [service("s", named(1) | ext(target=",".join(ips(numbers))))]


SETS = [of_nodes, of_endpoints, of_pods, of_srv, of_dns_endpoint, of_annotation]


def released_subset(name, values):
    """The 400 values that the first release chose."""

    def rank(value):
        return urlsafe_b64encode(sha256((name + value).encode()).digest()[:6])

    return set(sorted(values, key=rank)[:400])


@pytest.mark.parametrize("build", SETS)
def test_a_set_of_any_size_is_cut_to_a_stable_subset_of_live_values(build):
    is_srv = build is of_srv
    name, kind = (f"_p0._tcp.{NAME}", "SRV") if is_srv else (NAME, "A")
    value = (lambda i: f"0 50 80 p{i}.{NAME}") if is_srv else ip
    controller = Controller()

    def check(numbers):
        controller.put(build(numbers))
        assert controller.values(name, kind) == released_subset(name, map(value, numbers))
        assert controller.running.reasons() == ["TooManyValues"]

    check(range(1000))
    check(range(1450))
    published = controller.values(name, kind)
    controller.remove(build(range(1450)))
    check([i for i in range(1450) if value(i) not in published])


def calls(action):
    profile = cProfile.Profile()
    profile.runcall(action)
    return sum(entry.callcount for entry in profile.getstats())


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


TOO_LARGE = {
    "targets": lambda: [service("s", named(19_000) | ext(target=",".join(ips(range(1000)))))],
    "nodes": lambda: [*of_nodes(range(200)), service("s", named(19_000), type="NodePort")],
    "SRV values": lambda: [
        headless("s", named(1) | SRV, ports=ports(5000)),
        pods_behind(range(1000)),
    ],
    "SRV names with no address": lambda: [service("s", named(5000) | SRV, ports=ports(5000))],
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_an_object_over_a_limit_is_not_expanded_and_keeps_its_last_good_records(case):
    controller = Controller().put([service("s", named(1), "192.0.2.1")])
    documents = [*TOO_LARGE[case](), service("b", ext(hostname="b.example.com"), "192.0.2.2")]
    # Each case stands for millions of values.
    assert calls(lambda: controller.put(documents)) < 3_000_000
    assert controller.running.reasons() == ["KeptLastGood", "LimitExceeded"]
    assert controller.values(NAME) == {"192.0.2.1"}
    assert controller.values("b.example.com.") == {"192.0.2.2"}


def of_names(count):
    return [service("s", named(count), "192.0.2.1")]


def of_ingresses(count):
    return [ingress(f"i{i}", [NAME], "lb.example.net") for i in range(count)]


def of_srv_names(count):
    nameless = pods_behind(range(count), with_names=False)
    return [headless("s", named(count) | SRV, ports=ports(1)), nameless]


def of_istio_hosts(count):
    return [
        istio_gateway(hosts(count), ext(target="192.0.2.1")),
        virtual_service(hosts(count), ["ig"]),
    ]


def of_bad_annotation(count):
    entries = [(host, "A", ["192.0.2.1"]) for host in hosts(count)]
    return [dns_endpoint(*entries, annotations={OWN + "target-ref": "a/" * count})]


def growing(build):
    """The objects for a size, and those that differ at the next size."""

    def case(count):
        before = build(count)
        known = {json.dumps(document) for document in before}
        return before, [d for d in build(count + 1) if json.dumps(d) not in known]

    return case


GROWTH = {
    **{b.__name__: growing(lambda count, b=b: b(range(count))) for b in SETS},
    **{b.__name__: growing(b) for b in (of_names, of_ingresses, of_istio_hosts, of_bad_annotation)},
    "lost_address": lambda count: (of_names(count), [service("s", named(count))]),
}


def costs(case, count, measure):
    controller, (objects, change) = Controller(), case(count)
    return measure(lambda: controller.put(objects)), measure(lambda: controller.put(change))


# Hash tables grow in steps, so a small one may be fuller than a large one.
@pytest.mark.parametrize(("measure", "factor"), [(calls, 12), (peak_bytes, 16)])
@pytest.mark.parametrize("case", GROWTH)
def test_cost_grows_no_faster_than_size(case, measure, factor):
    small, large = (costs(GROWTH[case], count, measure) for count in (30, 300))
    assert large[0] <= factor * small[0], "a cold start"
    assert large[1] <= factor * small[1], "one change"


def test_reading_many_names_takes_little_more_memory_than_their_records():
    world, many = World(), balanced_names(12_000, 1)
    assert peak_bytes(lambda: world.put(many)) < 12_000 * 450


def test_a_name_that_is_listed_many_times_counts_once():
    world = World(headless("s", ext(hostname=",".join([NAME] * 1000))), pods_behind(range(300)))
    assert (len(world.wants), world.problems) == (301, [])


def test_reading_names_and_their_pods_costs_their_sum_and_not_their_product():
    small, large = (calls(lambda n=n: World(*of_srv_names(n))) for n in (50, 500))
    assert large <= 12 * small


@pytest.fixture
def render(tmp_path, monkeypatch):
    """Gives the exit status, the peak of memory and the output."""

    def run(document, *args):
        (tmp_path / "in.json").write_text(json.dumps(document))
        monkeypatch.chdir(tmp_path)
        # A read reserves this much, which would hide what is measured.
        monkeypatch.setattr("protodns.sources.manifests.MAX_MANIFEST_BYTES", 1 << 19)
        monkeypatch.delenv("PROTODNS_CONFIG", raising=False)
        monkeypatch.setattr(sys, "argv", ["protodns", "render", "--strict", "in.json", *args])
        status = []

        def command():
            with pytest.raises(SystemExit) as ended:
                main()
            status.append(ended.value.code)

        with (tmp_path / "out").open("w") as out, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", out)
            peak = peak_bytes(command)
        return status[0], peak, (tmp_path / "out").read_text()

    return run


def balanced_names(names, addresses):
    return service("s", {KOPS + "external": ",".join(hosts(names))}, *ips(range(addresses)))


def test_render_refuses_too_many_values_and_states_the_limit(render):
    status, peak, out = render(balanced_names(19_000, 1000), "-o", "json")
    (problem,) = json.loads(out)["problems"]
    assert (status, problem["reason"]) == (1, "LimitExceeded")
    assert "2,000,000 values" in problem["message"]
    assert peak < 20e6


@pytest.mark.parametrize("output", ["text", "json"])
def test_render_never_holds_its_whole_output(render, output):
    render(balanced_names(1, 1))  # Imports are not counted.
    status, peak, out = render(balanced_names(200, 1000), "-o", output)
    assert (status, out.count("10.0.")) == (0, 200_000)
    assert peak < len(out) / 2


def test_render_shows_all_of_a_large_set_and_says_that_it_will_be_cut(render):
    _, _, out = render(balanced_names(1, 1450), "-o", "json")
    found = json.loads(out)
    assert out == json.dumps(found, indent=2) + "\n"
    assert len(found["records"][0]["values"]) == 1450
    assert [problem["reason"] for problem in found["problems"]] == ["TooManyValues"]
