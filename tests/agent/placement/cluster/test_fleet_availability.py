"""Hosts that are out of service or on probation, and faults that an operator has accepted."""

import random

import pytest

from railwatch.agent.placement.node.placer import place
from railwatch.agent.placement.request import NoFitError, PlacementRequest
from railwatch.agent.topology.graph import Mark, State, mark
from support.fleets import Fleet
from support.placers import Placed, changed, score_of, without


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
    score = score_of(placed.placer, "gpu000")
    assert (score.score, score.reasons) == (90, ("gpu0 has a known fault (row_remap_failed, accepted)",))
    assert "gpu000" not in placed.hosts(88)
    assert 0 not in place(graph, PlacementRequest(gpus=7)).hosts[0].gpus


@pytest.mark.parametrize("width", [0, 1, 2])
def test_a_badly_degraded_host_is_given_only_on_best_effort(placed, width):
    placed.refresh(placed.fleet.slow_cable("gpu001", 3, width))
    with pytest.raises(
        NoFitError, match=r"11 have room; gpu001: cable:mlx5_5/1 .*; best effort would place it$"
    ):
        placed.place(96)
    assert "gpu001" in placed.hosts(96, best_effort=True)
    assert placed.hosts(8, among=("gpu001",)) == ["gpu001"]  # a job within the host needs no rail


def test_a_silent_host_is_given_only_on_best_effort(placed):
    placed.placer.mark_unknown("gpu001")
    with pytest.raises(NoFitError, match="gpu001: its agent is silent"):
        placed.place(96)
    assert "gpu001" in placed.hosts(96, best_effort=True)


def test_a_mild_fault_and_a_slower_kind_of_host_keep_no_job_waiting(placed):
    placed.placer.update_host(
        "gpu000", mark(placed.fleet.graph("gpu000"), [Mark("gpu0", "x", State.DEGRADED)])
    )
    older = placed.fleet.graph("gpu001")
    for name in placed.fleet.adapters:
        older = changed(older, f"cable:{name}/1", bandwidth=25e9, expected_bandwidth=25e9)
    placed.placer.update_host("gpu001", older)
    assert placed.place(96).bandwidth == pytest.approx(190e9)


def test_the_answer_names_hosts_with_a_lost_gpu_or_no_driver(placed):
    graph = placed.fleet.graph
    placed.placer.update_host("gpu000", mark(graph("gpu000"), [Mark("gpu3", "gpu_lost", State.DOWN)]))
    driverless = graph("gpu001")
    for gpu in driverless.gpus:
        driverless = without(driverless, gpu.id)
    placed.placer.update_host("gpu001", mark(driverless, [Mark("node", "driver_missing", State.FAILED)]))
    placement = placed.place(16)
    assert {each.host: each.reason for each in placement.avoided} == {
        "gpu000": "7 of 8 GPUs can be used (gpu3 is down (gpu_lost))",
        "gpu001": "the node has failed (driver_missing)",
    }
    assert "Avoided: gpu001: the node has failed (driver_missing)." in placement.reasons


def test_a_slow_cable_is_the_bottleneck_and_not_a_lightly_loaded_leaf(placed):
    placed.refresh(placed.fleet.slow_cable("gpu001", rail=3))
    placed.load(0, {0: 0.1})
    placement = placed.place(56, among=tuple(placed.fleet.names[:7]), best_effort=True)
    assert (placement.bottleneck, placement.bottleneck_host) == ("cable:mlx5_5/1", "gpu001")
    assert placement.bandwidth == pytest.approx(95e9)
