from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.agent.cluster.schedulers.policy import (
    ExclusionCause,
    NodeHealth,
    ReadmissionDelay,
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


def test_probation_begins_anew_when_a_node_relapses_or_falls_silent():
    probation, held, healthy = ReadmissionDelay(60), {"n01"}, health(["n01", "n02"])
    assert probation.apply(healthy, held, 0).healthy == {"n02"}
    probation.apply(health(), held, 50)
    assert probation.apply(healthy, held, 70).healthy == {"n02"}
    assert (probation.has_expired(129), probation.has_expired(130)) == (False, True)
    assert probation.apply(healthy, held, 130).healthy == {"n01", "n02"}


def test_only_critical_findings_are_faults():
    warning = finding("gpu_hot", severity=Severity.WARNING, since=0)
    assert fault_of([warning]) is None
    findings = [finding("port_down", since=9), warning, finding(summary="GPU 3 is gone", since=5)]
    assert fault_of(findings) == ("gpu_lost", "gpu_lost: GPU 3 is gone (and 1 more)", 5)


@given(st.text(max_size=20), st.text() | st.text(min_size=250))
def test_a_reason_is_one_short_printable_line(check, summary):
    reason = fault_of([finding(check, summary=summary)], simulated=True).reason
    assert reason.isprintable()
    assert len(reason) <= 200
    assert reason.endswith("(simulated)")
