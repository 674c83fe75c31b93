"""Hosts that are out of service or on probation, and faults that an operator has accepted."""

import random

import pytest

from railwatch.agent.placement.node.placer import place
from railwatch.agent.placement.request import NoFitError, PlacementRequest
from railwatch.agent.topology.graph import Mark, mark
from support.fleets import Fleet
from support.placers import Placed


@pytest.fixture
def placed():
    """Three groups of four hosts."""
    return Placed(Fleet(12, per_leaf=4, spines=2))


def test_an_unavailable_host_is_never_offered_and_the_answer_says_why(placed):
    placed.placer.update_unavailable("slurm", {"gpu000": "drained", "gpu001": "allocated"})
    placed.placer.update_unavailable("maintenance", {"gpu001": "in maintenance: RMA"})
    placement = placed.place(80)
    assert {"gpu000", "gpu001"}.isdisjoint(each.host for each in placement.hosts)
    assert {"Avoided: gpu000: drained.", "Avoided: gpu001: in maintenance: RMA."} <= set(placement.reasons)
    with pytest.raises(NoFitError, match="1 host: drained"):
        placed.place(8, among=("gpu000",))
    assert placed.preferences()["gpu000"] == 0
    placed.placer.update_unavailable("slurm", {})
    assert set(placed.fleet.names) - set(placed.hosts(88)) == {"gpu001"}


def test_a_repair_keeps_the_hosts_that_are_allocated_to_the_job(placed):
    own = "gpu000", "gpu001"
    placed.placer.update_unavailable("slurm", dict.fromkeys(placed.fleet.names, "allocated"))
    assert placed.hosts(16, repair=own) == list(own)
    placed.placer.update_unavailable(
        "slurm", {"gpu000": "allocated", "gpu001": "down", "gpu002": "allocated"}
    )
    [replacement] = placed.place(16, repair=own).repair.replacements
    assert (replacement.old, replacement.new, replacement.reason) == ("gpu001", "gpu003", "down")


@pytest.mark.parametrize("seed", range(20))
def test_probation_settles_ties_and_costs_no_score(placed, seed):
    draw, names = random.Random(seed), placed.fleet.names
    returned = set(draw.sample(names, draw.randint(1, 3)))
    gpus = draw.choice([1, 4, 8, 16, 24, 32, 64, 96])
    before = placed.place(gpus)
    try:
        without = placed.place(gpus, exclude=tuple(returned)).score
    except NoFitError:
        without = 0
    placed.placer.update_probation(returned)
    assert placed.place(gpus).score == before.score
    assert returned.isdisjoint(placed.hosts(gpus)) == (without == before.score)


def test_a_job_takes_no_more_hosts_on_probation_than_it_must(placed):
    returned = {"gpu000", "gpu001", "gpu004", "gpu008"}
    placed.placer.update_probation(returned)
    assert len(returned.intersection(placed.hosts(72))) == 1
    assert len(returned.intersection(placed.hosts(32))) == 1


def test_a_pod_prefers_any_equal_to_a_host_on_probation_but_no_faulty_host(placed):
    placed.occupy(["gpu000"], range(4))  # packing alone would choose it
    placed.refresh(placed.fleet.slow_cable("gpu002", rail=3))
    placed.placer.update_probation(["gpu000"])
    scores = placed.preferences(1, pods=1)
    assert scores["gpu001"] > scores["gpu000"] > scores["gpu002"]


def test_an_accepted_fault_still_lowers_the_score(placed):
    graph = mark(placed.fleet.graph("gpu000"), [Mark("gpu0", "row_remap_failed", accepted=True)])
    placed.placer.update_host("gpu000", graph)
    score = placed.placer.score("gpu000")
    assert (score.score, score.reasons) == (90, ("gpu0 has a known fault (row_remap_failed, accepted)",))
    assert "gpu000" not in placed.hosts(88)
    assert 0 not in place(graph, PlacementRequest(gpus=7)).hosts[0].gpus
