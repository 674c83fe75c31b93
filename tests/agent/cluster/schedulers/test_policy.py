from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.agent.cluster.schedulers.policy import (
    ExclusionCause,
    ExclusionPolicy,
    Harm,
    NodeHealth,
    cap_of,
    decide,
    fault_of,
)
from railwatch.agent.health.finding import Severity
from support.clusters import finding

NODES = frozenset(f"n{number:02}" for number in range(20))
TENTH = Fraction(1, 10)
some_nodes = st.frozensets(st.sampled_from(sorted(NODES)))


def health(healthy=(), **since):
    return NodeHealth(
        {node: ExclusionCause("gpu_lost", "gone", at) for node, at in since.items()}, set(healthy)
    )


@pytest.mark.parametrize(
    ("fleet", "percent", "cap"),
    [(2048, 10, 204), (100, 29, 29), (8, 10, 1), (2, 1, 1), (1, 99, 0), (0, 10, 0), (500, 0, 0), (7, 100, 7)],
)
def test_the_cap(fleet, percent, cap):
    assert cap_of(fleet, Fraction(percent, 100)) == cap


def test_the_oldest_faults_get_the_places():
    decision = decide(health(n01=30, n02=10, n03=20), NODES, set(), TENTH)
    assert (list(decision.excluded), list(decision.held_back)) == (["n02", "n03"], ["n01"])


def test_an_older_fault_that_comes_to_light_displaces_nobody():
    faults = health(n01=1, n02=2, n03=30, n04=40)
    assert set(decide(faults, NODES, {"n04"}, TENTH, chosen={"n03"}).excluded) == {"n03", "n04"}


def test_a_held_node_that_is_unknown_keeps_its_place():
    decision = decide(health(n01=1), NODES, {"n08", "n09"}, TENTH)
    assert (decision.kept, decision.released, decision.excluded) == ({"n08", "n09"}, set(), {})


def test_a_place_is_free_only_once_the_scheduler_shows_the_release():
    faults = health(["n08"], n01=1)
    assert list(decide(faults, NODES, {"n08", "n09"}, TENTH).held_back) == ["n01"]
    assert list(decide(faults, NODES, {"n09"}, TENTH).excluded) == ["n01"]


def harmed(**checks):
    return NodeHealth({node: fault_of([finding(check)]) for node, check in checks.items()}, set())


def test_a_node_that_cannot_run_a_job_goes_before_one_that_is_cut_off_or_slow():
    faults = harmed(n01="port_slow", n02="port_down", n03="gpu_lost")
    assert list(decide(faults, NODES, set(), TENTH, chosen={"n01"}).excluded) == ["n03", "n02"]


def test_a_slow_cable_gives_its_place_to_a_lost_gpu():
    faults, one = harmed(n01="port_slow", n02="gpu_lost"), Fraction(1, 20)
    first = decide(faults, NODES, {"n01"}, one)
    assert (first.released, first.excluded, set(first.held_back)) == ({"n01"}, {}, {"n01", "n02"})
    second = decide(faults, NODES, set(), one, first.excluded)
    assert (list(second.excluded), list(second.held_back)) == (["n02"], ["n01"])


def test_no_place_is_given_up_while_one_is_coming_free_or_when_it_would_not_help():
    faults = harmed(n01="port_slow", n02="gpu_lost")._replace(healthy={"n08"})
    assert decide(faults, NODES, {"n01", "n08"}, TENTH).released == {"n08"}
    assert decide(faults, NODES, {"n01", "n06", "n07"}, TENTH).released == set()


@given(st.dictionaries(st.sampled_from(sorted(NODES)), st.sampled_from(Harm)), some_nodes, st.fractions(0, 1))
def test_it_settles_within_the_cap_on_the_worst_nodes(harms, held, share):
    faults = {node: ExclusionCause("", "", 1, harm) for node, harm in harms.items()}
    known, most, chosen = NodeHealth(faults, NODES - faults.keys()), max(len(held), cap_of(20, share)), {}
    for _ in range(3):
        decision = decide(known, NODES, held, share, chosen)
        before, held, chosen = held, held - decision.released | decision.excluded.keys(), decision.excluded
        assert len(held | before) <= most
    assert held == before
    if len(held) <= decision.cap and held and decision.held_back:
        assert min(harms[node] for node in held) >= max(harms[node] for node in decision.held_back)


def test_a_hold_keeps_a_node_out_but_only_an_offender_is_taken_out():
    hold = ExclusionCause("awaiting_verify", "", 1, Harm.NONE)
    known = NodeHealth({}, NODES, dict.fromkeys(NODES, hold), offenders={"n02"})
    decision = decide(known, NODES, {"n01"}, TENTH)
    assert (decision.waiting, decision.released) == ({"n01": hold, "n02": hold}, set())


def test_the_last_node_in_service_is_never_taken():
    assert decide(health(n01=1, n02=1), {"n01"}, set(), Fraction(9, 10)).excluded == {}


@given(st.lists(st.tuples(some_nodes, some_nodes, some_nodes, some_nodes), max_size=8), st.fractions(0, 1))
def test_whatever_is_reported_and_whichever_writes_fail(rounds, share):
    held, chosen = frozenset(), {}
    for faulty, healthy, cordoned, written in rounds:
        known = health(healthy - faulty, **dict.fromkeys(faulty, 1))
        decision = decide(known, NODES - cordoned, held, share, chosen)
        new = decision.excluded.keys() - held
        assert new <= faulty - cordoned
        assert decision.released <= healthy - faulty
        assert not new or len(held | new) <= max(1, share * len(NODES - cordoned | held))
        assert decide(known, NODES - cordoned, held, share, decision.excluded) == decision
        held, chosen = (held | new & written) - (decision.released & written), decision.excluded
        assert len(held) <= max(1, share * len(NODES))


def test_the_delay_begins_anew_when_a_node_relapses_or_falls_silent():
    def released(known, now):
        return policy.decide(known, NODES, {"n01"}, set(), now).released

    policy, healthy = ExclusionPolicy(TENTH, 60), health(["n01", "n02"])
    assert released(healthy, 0) == released(health(), 50) == released(healthy, 70) == set()
    assert (policy.has_expired(129), policy.has_expired(130)) == (False, True)
    assert released(healthy, 130) == {"n01"}


def test_a_node_that_is_switched_off_stays_out_and_gives_up_its_place():
    def decided(now, held, down, **faults):
        return policy.decide(health(n02=1, **faults), NODES - down, held, down, now)

    policy = ExclusionPolicy(Fraction(1, 20), 60)
    for now in (0, 3599):  # it may be rebooting
        assert list(decided(now, {"n01"}, {"n01"}).held_back) == ["n02"]
    assert policy.has_expired(3600)
    decision = decided(3600, {"n01"}, {"n01"})
    assert (list(decision.excluded), decision.kept, decision.released) == (["n02"], {"n01"}, set())
    # Back, and still broken: it counts again, so no third node is taken.
    decision = decided(9000, {"n01", "n02"}, set(), n01=0, n03=2)
    assert (list(decision.excluded), list(decision.held_back)) == (["n01", "n02"], ["n03"])


@pytest.mark.parametrize(("down", "faults"), [(set(), {}), ({"n01"}, {"n01": 0})])
def test_a_node_that_answers_the_scheduler_or_railwatch_keeps_its_place(down, faults):
    policy = ExclusionPolicy(Fraction(1, 20), 60)
    for now in (0, 86400):
        assert list(policy.decide(health(n02=1, **faults), NODES, {"n01"}, down, now).held_back) == ["n02"]


def test_only_critical_findings_are_faults():
    warning = finding("gpu_hot", severity=Severity.WARNING, since=0)
    assert fault_of([warning]) is None
    findings = [finding("port_down", since=9), warning, finding(summary="GPU 3 is gone", since=5)]
    assert fault_of(findings) == ("gpu_lost", "gpu_lost: GPU 3 is gone (and 1 more)", 5, Harm.NO_GPU)


@given(st.text(max_size=20), st.text() | st.text(min_size=250))
def test_a_reason_is_one_short_printable_line(check, summary):
    reason = fault_of([finding(check, summary=summary)], simulated=True).reason
    assert reason.isprintable()
    assert len(reason) <= 200
    assert reason.endswith("(simulated)")
