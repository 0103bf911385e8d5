"""Each rule by which an address enters or leaves an API name, on its own."""

import pytest

from protodns.config.bootstrap import ApiSettings
from protodns.model.desired import Candidate
from protodns.model.problems import Reason
from protodns.planner.controlplane.roster import UNOWNED, Claim, Roster, Slot, published
from protodns.planner.controlplane.roundrobin import RoundRobin
from protodns.planner.controlplane.writer import Hosts, WriterView
from protodns.service.health import EVICT_AFTER, FlapDamper, Health, HealthSnapshot, Observation
from tests.unit.engine.kit import Steps

A, B, C, OTHER = "10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.9"
SLOTS = {m: Slot(m, 1, (address,)) for m, address in zip("abc", (A, B, C), strict=True)}
ROSTER = Roster(1, tuple(SLOTS.values()))
TAKEBACK = 60.0
SIDECAR = "http://127.0.0.1:3990"
AGENT_A, CONTROLLER, OPERATOR = (
    WriterView("agent", SLOTS["a"]),
    WriterView("controller"),
    WriterView(None),
)


def seen(health, seconds=600.0):
    return Observation(health, 1000.0 - seconds, 1000.0)


UP, DOWN = seen(Health.READY), seen(Health.DEAD)


def claim(member, state="in", holder="agent"):
    return Claim(member, 1, SLOTS[member].addresses, holder, state)


def decide(writer, claims, health, *, roster=ROSTER, found=None, check="https", **more):
    """The rules, with the claims that they decided on as `claims`."""
    probes, external = HealthSnapshot(health), more.get("external", False)
    rules = RoundRobin(
        ApiSettings(
            takeback_after=TAKEBACK, health_check=check, local_health_url=more.get("sidecar", "")
        ),
        Hosts(roster, writer, probes, external=external, internal_unowned=[]),
        more.get("is_barred", lambda correction: False),
        more.get("changed_at", 0.0),
    )
    found = published(claims) if found is None else found
    rules.claims = rules.decide(claims, found, marked=bool(claims))
    rules.answer, rules.missing = published(rules.claims), probes.missing
    rules.reasons = [reason for reason, _ in rules.notes]
    return rules


class TestJoining:
    def test_the_first_host_goes_in_before_it_serves(self):
        assert decide(AGENT_A, [], {A: DOWN}).answer == {A}

    def test_a_later_host_waits_until_it_serves(self):
        waiting = decide(AGENT_A, [claim("b")], {A: DOWN, B: UP})
        assert waiting.claims == [claim("a", "wait"), claim("b")]
        assert decide(AGENT_A, waiting.claims, {A: seen(Health.READY, 0), B: UP}).answer == {A, B}

    def test_a_later_host_that_cannot_probe_waits(self):
        unknown = seen(Health.UNKNOWN)
        assert decide(AGENT_A, [claim("b")], {A: unknown, B: unknown}).answer == {B}
        assert decide(AGENT_A, [claim("b")], {A: unknown, B: DOWN}).answer == {A, B}

    @pytest.mark.parametrize("writer", [AGENT_A, CONTROLLER])
    @pytest.mark.parametrize("state", ["wait", "out", "drained"])
    def test_a_403_is_enough_only_where_no_peer_answers_200(self, writer, state):
        claims, refused = [claim("a", state, writer.holder), claim("b")], seen(Health.ALIVE, 0)
        early = decide(writer, claims, {A: refused, B: UP})
        assert (early.answer, early.reasons) == ({B}, [])
        assert decide(writer, claims, {A: refused, B: refused}).answer == {A, B}
        late = decide(writer, claims, {A: seen(Health.ALIVE, TAKEBACK), B: UP})
        assert (late.answer, set(late.reasons)) == ({B}, {Reason.CANNOT_PROBE})

    def test_a_403_does_not_bring_in_a_host_with_no_agent_beside_a_200(self):
        writer = WriterView("controller", candidates=(Candidate((OTHER,)),))
        health = {A: UP, OTHER: seen(Health.ALIVE)}
        assert decide(writer, [claim("a")], health, found={A, OTHER}).answer == {A}

    def test_a_200_from_the_local_sidecar_does_not_bar_a_host_with_no_agent(self):
        health = {A: UP, OTHER: seen(Health.ALIVE)}
        rules = decide(AGENT_A, [claim("a")], health, found={A, OTHER}, sidecar=SIDECAR)
        assert rules.answer == {A, OTHER}

    @pytest.mark.parametrize(
        ("writer", "state", "holder", "sidecar"),
        [
            (CONTROLLER, "out", "agent", ""),
            (AGENT_A, "out", "agent", ""),
            (AGENT_A, "out", "controller", ""),
            (CONTROLLER, "out", "controller", SIDECAR),
            (CONTROLLER, "wait", "agent", SIDECAR),
            (OPERATOR, "drained", "agent", SIDECAR),
        ],
    )
    def test_a_401_overrules_no_writer_that_may_know_more(self, writer, state, holder, sidecar):
        claims, refused = [claim("a"), claim("b", state, holder)], seen(Health.ALIVE)
        assert decide(writer, claims, {A: refused, B: refused}, sidecar=sidecar).answer == {A}
        assert decide(writer, claims, {A: UP, B: UP}, sidecar=sidecar).answer == {A, B}

    def test_an_agent_admits_another_host_only_after_the_takeback(self):
        claims = [claim("a"), claim("b", "out")]
        early = decide(AGENT_A, claims, {A: UP, B: seen(Health.READY, TAKEBACK - 1)})
        assert (early.answer, early.waiting) == ({A}, True)
        assert decide(AGENT_A, claims, {A: UP, B: seen(Health.READY, TAKEBACK)}).answer == {A, B}

    def test_the_controller_admits_at_once(self):
        claims = [claim("a"), claim("b", "out")]
        assert decide(CONTROLLER, claims, {A: UP, B: seen(Health.READY, 0)}).answer == {A, B}

    @pytest.mark.parametrize(("health", "answer"), [(UP, {A, OTHER}), (DOWN, {A})])
    def test_a_host_with_no_agent_joins_if_it_serves(self, health, answer):
        writer = WriterView("controller", candidates=(Candidate((OTHER,)),))
        assert decide(writer, [claim("a")], {A: UP, OTHER: health}).answer == answer

    def test_the_handoff_changes_the_holder_and_no_answer(self):
        writer = WriterView("controller", candidates=(Candidate((A,)),))
        rules = decide(writer, [claim("a"), claim("b")], {A: UP, B: UP})
        assert rules.claims == [claim("a", holder="controller"), claim("b")]

    def test_an_external_name_gets_the_external_address_on_the_internal_probe(self):
        writer = WriterView("agent", SLOTS["a"], ("198.51.100.1",))
        others = [Claim("b", 1, ("198.51.100.2",), "agent", "in")]
        rules = decide(writer, others, {A: UP, B: UP}, external=True)
        assert rules.answer == {"198.51.100.1", "198.51.100.2"}


class TestEviction:
    BOTH = (claim("a"), claim("b"))

    @pytest.mark.parametrize(
        ("writer", "dead", "needs"),
        [(CONTROLLER, B, EVICT_AFTER), (AGENT_A, A, EVICT_AFTER), (AGENT_A, B, EVICT_AFTER)],
        ids=["controller", "own agent", "other agent"],
    )
    def test_a_host_leaves_once_it_has_been_dead_for_long_enough(self, writer, dead, needs):
        def after(seconds):
            return decide(writer, list(self.BOTH), {A: UP, B: UP, dead: seen(Health.DEAD, seconds)})

        assert (after(needs - 0.1).answer, after(needs - 0.1).waiting) == ({A, B}, True)
        assert after(needs).answer == {A, B} - {dead}

    @pytest.mark.parametrize("writer", [CONTROLLER, AGENT_A])
    @pytest.mark.parametrize("other", [DOWN, seen(Health.UNKNOWN)])
    def test_nobody_leaves_unless_another_serves(self, writer, other):
        assert decide(writer, list(self.BOTH), {A: DOWN, B: other}).answer == {A, B}

    def test_a_probe_that_cannot_be_made_evicts_nobody(self):
        assert decide(CONTROLLER, list(self.BOTH), {A: UP, B: seen(Health.UNKNOWN)}).answer == {
            A,
            B,
        }

    def test_an_agent_with_no_200_and_no_majority_evicts_nobody(self):
        rules = decide(AGENT_A, list(self.BOTH), {A: seen(Health.ALIVE), B: seen(Health.DEAD, 9)})
        assert (rules.answer, rules.reasons) == ({A, B}, [Reason.CANNOT_PROBE])

    @pytest.mark.parametrize(("third", "answer"), [(DOWN, {A, B}), (seen(Health.ALIVE), {A})])
    def test_only_a_majority_evicts_however_long_a_split_lasts(self, third, answer):
        health = {A: seen(Health.ALIVE), B: DOWN, C: third}
        assert decide(AGENT_A, list(self.BOTH), health).answer == answer

    def test_an_operators_command_evicts_nobody(self):
        assert decide(OPERATOR, list(self.BOTH), {A: UP, B: DOWN}).answer == {A, B}

    def test_a_result_older_than_the_claims_is_checked_again(self):
        assert decide(CONTROLLER, list(self.BOTH), {A: UP, B: DOWN}).missing == set()
        assert decide(CONTROLLER, list(self.BOTH), {A: UP, B: DOWN}, changed_at=1001).missing == {B}

    def test_an_eviction_that_keeps_being_undone_backs_off(self):
        clock = Steps()
        damper = FlapDamper(clock, TAKEBACK)

        def attempt():
            rules = decide(
                CONTROLLER, list(self.BOTH), {A: UP, B: DOWN}, is_barred=damper.is_barred
            )
            for correction in rules.corrections:
                damper.note(correction)
            return rules.answer, rules.reasons

        assert [attempt(), attempt()] == [({A}, [])] * 2
        assert attempt() == ({A, B}, [Reason.DISAGREEMENT])
        clock.sleep(2 * TAKEBACK)
        assert attempt() == ({A}, [])


class TestTheRoster:
    DRAINED = ROSTER.with_slot(Slot("b", 1, (B,), drained=True))
    REPLACED = ROSTER.with_slot(Slot("b", 2, (OTHER,)))

    def test_a_drained_host_leaves_although_it_serves_and_returns_when_undone(self):
        drained = decide(OPERATOR, [claim("a"), claim("b")], {A: UP, B: UP}, roster=self.DRAINED)
        assert drained.claims == [claim("a"), claim("b", "drained")]
        assert decide(OPERATOR, drained.claims, {A: UP, B: UP}).answer == {A, B}
        assert decide(OPERATOR, drained.claims, {A: UP, B: DOWN}).answer == {A}

    def test_a_replaced_host_leaves_and_the_cluster_cannot_bring_it_back(self):
        writer = WriterView("controller", candidates=(Candidate((B,)),))
        rules = decide(writer, [claim("a"), claim("b")], {A: UP, B: UP}, roster=self.REPLACED)
        assert rules.claims == [claim("a")]

    @pytest.mark.parametrize("roster", [DRAINED, REPLACED], ids=["drained", "replaced"])
    def test_the_last_host_that_serves_stays(self, roster):
        rules = decide(CONTROLLER, [claim("a"), claim("b")], {A: DOWN, B: UP}, roster=roster)
        assert (rules.answer, rules.reasons) == ({A, B}, [Reason.LAST_ADDRESS])

    @pytest.mark.parametrize("roster", [DRAINED, REPLACED], ids=["drained", "replaced"])
    def test_one_that_cannot_be_probed_stays_until_another_serves(self, roster):
        claims, unknown = [claim("a"), claim("b")], seen(Health.UNKNOWN)
        assert decide(CONTROLLER, claims, {A: unknown, B: unknown}, roster=roster).answer == {A, B}
        assert decide(CONTROLLER, claims, {A: UP, B: unknown}, roster=roster).answer == {A}

    def test_a_claim_follows_its_slots_new_address(self):
        moved = ROSTER.with_slot(Slot("b", 1, (OTHER,)))
        assert decide(OPERATOR, [claim("b")], {OTHER: UP}, roster=moved).answer == {OTHER}


class TestUnownedAddresses:
    def test_those_at_an_unmarked_name_stay_until_they_are_found_dead(self):
        adopted = decide(AGENT_A, [], {A: DOWN, OTHER: seen(Health.UNKNOWN)}, found={OTHER})
        assert OTHER in adopted.answer
        assert decide(AGENT_A, adopted.claims, {A: UP, OTHER: DOWN}).claims == [claim("a")]

    @pytest.mark.parametrize(
        ("health", "check", "stays"),
        [(UP, "https", True), (DOWN, "https", False), (UP, "none", False)],
    )
    def test_one_that_an_outsider_adds_must_pass_a_real_probe(self, health, check, stays):
        rules = decide(AGENT_A, [claim("a")], {A: UP, OTHER: health}, found={A, OTHER}, check=check)
        assert (OTHER in rules.answer) == stays

    @pytest.mark.parametrize(("health", "stays"), [(DOWN, False), (seen(Health.UNKNOWN), True)])
    def test_an_external_one_leaves_only_on_a_probe_that_was_made(self, health, stays):
        old, ours = "198.51.100.9", Claim("a", 1, ("198.51.100.1",), "agent", "in")
        claims = [Claim(UNOWNED, 0, (old,), "agent", "in"), ours]
        rules = decide(CONTROLLER, claims, {A: UP, B: DOWN, C: DOWN, old: health}, external=True)
        assert (old in rules.answer) == stays

    @pytest.mark.parametrize(("member", "holder"), [(UNOWNED, "controller"), ("d", "agent")])
    def test_one_of_a_host_unknown_here_keeps_a_booting_host_out(self, member, holder):
        added, writer = "198.51.100.9", WriterView("agent", SLOTS["a"], ("198.51.100.1",))
        claims = [Claim(member, 0, (added,), holder, "in")]
        health = dict.fromkeys((A, B, C, added), DOWN)
        assert decide(writer, claims, health, external=True).answer == {added}

    def test_a_member_takes_over_its_own_address_with_no_gap(self):
        claims = [Claim(UNOWNED, 0, (A,), "agent", "in"), claim("b")]
        assert decide(AGENT_A, claims, {A: seen(Health.UNKNOWN), B: UP}).claims == [
            claim("a"),
            claim("b"),
        ]


def test_a_host_that_is_cut_off_from_two_does_not_evict_one_while_the_other_is_drained():
    roster = ROSTER.with_slot(Slot("b", 1, (B,), drained=True))
    claims = [claim("a"), claim("b", "drained"), claim("c")]
    health = {A: seen(Health.ALIVE), B: DOWN, C: DOWN}
    assert decide(AGENT_A, claims, health, roster=roster).answer == {A, C}
