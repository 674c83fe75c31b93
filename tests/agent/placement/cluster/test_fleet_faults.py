"""Faults, silence, load and other jobs: what placement steers round, and how it repairs a running job."""

import pytest

from railwatch.agent.placement.cluster.network import Trend
from railwatch.agent.placement.cluster.request import DeclaredJob
from railwatch.agent.placement.request import NoFitError
from railwatch.agent.topology.cluster.marking import Marker
from railwatch.agent.topology.cluster.model import host_id
from railwatch.agent.topology.graph import Mark, State
from railwatch.collectors.common.errors import InputError
from support.fleets import Fleet
from support.placers import Placed, changed, score_of
from support.topologies import simulated_graph

FIRST_GROUP = ("gpu000", "gpu001", "gpu002", "gpu003")


@pytest.fixture
def fleet():
    """Three groups of four hosts; each leaf has four uplinks."""
    return Fleet(12, per_leaf=4, spines=2)


@pytest.fixture
def placed(fleet):
    return Placed(fleet)


def test_a_slow_rail_is_avoided_and_used_again_once_mended(fleet, placed):
    placed.refresh(fleet.slow_cable("gpu001", rail=3))
    placement = placed.place(32)
    assert placed.groups(32) == [1]
    assert any(reason.startswith("Avoided: gpu001: cable:mlx5_5/1") for reason in placement.reasons)
    placed.refresh(fleet.heal())
    assert placed.groups(32) == [0]


@pytest.mark.parametrize(("width", "rails"), [(1, 2), (2, 4), (0, 4)])
def test_on_best_effort_a_degraded_host_sets_the_pace(fleet, placed, width, rails):
    placed.refresh(fleet.slow_cable("gpu001", 3, width))
    placement = placed.place(96, best_effort=True)
    assert placement.bandwidth == pytest.approx(rails * 380e9 / 8)
    assert placement.bottleneck_host == "gpu001"
    assert 0 < placement.score < 50
    assert (fleet.adapters[3] in placement.hosts[1].nics) == bool(width)


def test_min_score_lets_a_job_wait_instead(fleet, placed):
    placed.refresh(fleet.slow_cable("gpu001", rail=3))
    assert placed.place(88, min_score=90).score == 100
    with pytest.raises(
        NoFitError, match=r"needs a score of 90, but the best placement has 23; gpu001: cable"
    ):
        placed.place(96, min_score=90, best_effort=True)


def test_healthy_hosts_in_two_groups_beat_one_group_with_an_erring_cable(fleet, placed):
    erring = Mark(fleet.cable("gpu001", 0), "symbol-errors", State.DEGRADED)
    placed.placer.update_fabric(Marker().mark(placed.tracker.fabric(), [erring]))
    assert "gpu001" not in placed.hosts(32, among=(*FIRST_GROUP, "gpu004"))


def test_a_job_takes_no_more_unhealthy_hosts_than_it_must(placed):
    for name in FIRST_GROUP:
        placed.placer.mark_unknown(name)
    assert len(set(placed.hosts(72, best_effort=True)).intersection(FIRST_GROUP)) == 1


def test_a_silent_host_scores_lower_until_it_answers(fleet, placed):
    placed.placer.mark_unknown("gpu000")
    assert placed.groups(32) == [1]
    assert "Lowers the score: gpu000: its agent is silent." in placed.place(96, best_effort=True).reasons
    placed.placer.update_host("gpu000", fleet.graph("gpu000"))
    assert placed.place(96).score == 100


def test_a_host_that_has_left_is_not_chosen(placed):
    placed.placer.remove_host("gpu000")
    with pytest.raises(NoFitError, match="11 have room"):
        placed.place(96)


def test_what_only_the_fabric_knows_of_a_host_counts(fleet, placed):
    marks = [
        Mark(host_id("gpu000"), "unlike-peers", State.DEGRADED),
        Mark(fleet.cable("gpu004", 1), "x", State.FAILED),
    ]
    placed.placer.update_fabric(Marker().mark(placed.tracker.fabric(), marks))
    assert placed.groups(32) == [2]
    assert "unlike-peers" in score_of(placed.placer, "gpu000").reasons[0]
    assert fleet.adapters[1] not in placed.place(8, among=("gpu004",)).hosts[0].nics
    placed.placer.update_fabric(placed.tracker.fabric())
    assert placed.place(96).score == 100


def test_swapped_cables_are_avoided(fleet, placed):
    placed.refresh(fleet.swap_cables(("gpu001", 0), ("gpu001", 1)))
    assert "gpu001" not in placed.hosts(88)


def test_a_dead_leaf_halves_its_group_and_strands_nobody(fleet, placed):
    placed.refresh(fleet.kill_switch(fleet.leaf(0, 2)))
    assert placed.groups(64) == [1, 2]
    assert placed.place(96, best_effort=True).bandwidth == pytest.approx(190e9)
    assert 0 < placed.preferences(job_hosts=["gpu004"])["gpu000"] < 5


def test_a_host_with_no_rail_left_runs_only_jobs_of_its_own(fleet, placed):
    placed.refresh([fleet.pull_cable("gpu000", rail)[0] for rail in range(8)])
    assert placed.hosts(8, among=("gpu000",)) == ["gpu000"]
    with pytest.raises(NoFitError, match="1 host: no working HCA"):
        placed.place(96)


@pytest.mark.parametrize("fault", [Fleet.slow_uplink, Fleet.pull_uplink])
def test_a_bad_uplink_matters_only_to_jobs_that_would_cross_it(fleet, placed, fault):
    link = fleet.uplinks(fleet.leaf(0, 5))[0]
    placed.refresh(fault(fleet, link))
    assert placed.place(32, among=FIRST_GROUP).score == 100
    assert placed.groups(64) == [1, 2]
    assert placed.place(12, gpus_per_host=1).score == 100
    everything = placed.place(96)
    assert everything.score < 100
    assert any(link in reason for reason in everything.reasons)
    assert (everything.bottleneck == link) == (fault is Fleet.slow_uplink)
    placed.refresh(fleet.heal())
    assert placed.place(96).score == 100


def test_a_group_that_is_cut_off_is_never_joined_to_another(fleet, placed):
    for link in fleet.uplinks(fleet.leaf(0, 0)):
        fleet.pull_uplink(link)
    placed.refresh([])
    placed.placer.mark_unknown("gpu000")
    assert placed.groups(64) == [1, 2]
    with pytest.raises(NoFitError, match="not joined by one working fabric"):
        placed.place(96, best_effort=True)


def test_a_bad_link_above_the_spines_keeps_a_job_out_of_that_pod():
    fleet = Fleet(6, per_leaf=1, spines=2, groups_per_pod=2)
    placed = Placed(fleet)
    placed.refresh(fleet.slow_uplink(fleet.uplinks(fleet.spine(0, pod=0))[0]))
    assert placed.groups(32) == [2, 3, 4, 5]


def test_busy_uplinks_are_avoided_until_their_load_is_forgotten(placed):
    placed.load(0, {0: 0.8})
    assert placed.groups(64) == [1, 2]
    assert "Lowers the score: the uplinks of leaf-gpu000 are 80% busy." in placed.place(96).reasons
    placed.load(10, {})
    assert placed.groups(64) == [0, 1]


def test_a_rising_load_is_worse_than_a_higher_one_that_falls(placed):
    for now, rising, falling in ((0, 0.1, 0.7), (10, 0.2, 0.6), (20, 0.3, 0.5)):
        placed.load(now, {0: rising, 1: falling})
    assert placed.groups(64) == [1, 2]


@pytest.mark.parametrize(
    ("samples", "ahead"),
    [
        ([(0, 10), (10, 20), (20, 30), (30, 40)], 70),
        ([(0, 10), (10, 50)], 50),
        ([(0, 90), (10, 50), (20, 10)], 0),
        ([(0, 10), (10, 20), (1000, 30)], 30),
        ([(0, 10), (1, 20), (2, 30)], 50),
        ([(5, 10), (5, 20), (5, 30)], 30),
    ],
)
def test_the_forecast_follows_a_recent_trend_and_nothing_else(samples, ahead):
    trend = Trend()
    for sample in samples:
        trend.add(*sample)
    assert trend.ahead == pytest.approx(ahead)


def test_a_job_yields_uplinks_only_to_a_more_important_one():
    placed = Placed(Fleet(20, per_leaf=4, spines=2))
    big = DeclaredJob(name="big", hosts=("gpu000", "gpu004"), bandwidth=10e9, priority=5)
    placed.occupy([*big.hosts, "gpu008", "gpu009", "gpu012", "gpu013", "gpu016", "gpu017"])
    assert placed.groups(48, running=(big,)) == [2, 3, 4]
    assert placed.groups(48, running=(big,), priority=5) == [0, 1]
    placed.placer.update_jobs([big])
    assert placed.groups(48) == [2, 3, 4]
    assert placed.groups(48, name="big") == [0, 1]
    assert placed.place(24).score == 100
    assert any("'big', of priority 5" in reason for reason in placed.place(96).reasons)
    placed.placer.update_jobs([])
    assert placed.groups(48) == [0, 1]


def test_declared_bandwidth_counts_only_where_it_crosses(placed):
    inside = DeclaredJob(name="a", hosts=("gpu000", "gpu001", "gone"))
    across = DeclaredJob(name="b", hosts=("gpu000", "gpu004"))
    assert placed.place(96, running=(inside,)).score == 100
    reasons = placed.place(96, running=(across,), bandwidth=400e9).reasons
    assert "Lowers the score: running jobs have declared 25% of the uplinks of leaf-gpu004." in reasons
    assert "That is less than the 400 GB/s that the job declares." in reasons


def repaired(placed, hosts, size=8, **request):
    placed.occupy(hosts, range(size))
    placement = placed.place(len(hosts) * size, repair=tuple(hosts), **request)
    return placement, {each.old: each.new for each in placement.repair.replacements}


def test_a_healthy_job_is_left_alone_however_busy_it_keeps_its_uplinks(placed):
    placed.load(0, {0: 0.9, 1: 0.9})
    placement, moves = repaired(placed, ["gpu004", "gpu000"])
    assert (moves, placement.repair.gain) == ({}, 0)
    assert [entry.host for entry in placement.hosts] == ["gpu004", "gpu000"]


def test_a_slow_host_is_replaced_from_its_own_group_at_its_own_rank(fleet, placed):
    placed.refresh(fleet.slow_cable("gpu005", rail=3))
    placement, _ = repaired(placed, ["gpu006", "gpu005", "gpu004"])
    assert [entry.host for entry in placement.hosts] == ["gpu006", "gpu007", "gpu004"]
    assert "cable:mlx5_5/1" in placement.repair.replacements[0].reason
    assert (placement.repair.bandwidth_before, placement.repair.gain) == (95e9, 265e9)


@pytest.mark.parametrize("size", [8, 4])
def test_a_job_that_lost_a_gpu_gains_everything(fleet, placed, size):
    placed.placer.update_host("gpu001", changed(fleet.graph("gpu001"), "gpu3", state=State.DOWN))
    placement, moves = repaired(placed, ["gpu000", "gpu001"], size)
    assert moves == {"gpu001": "gpu002"}
    assert (placement.repair.score_before, placement.repair.gain) == (0, placement.bandwidth)
    assert placement.hosts[0].gpus == placement.hosts[1].gpus


def test_a_job_is_moved_off_a_slow_uplink(fleet, placed):
    link = fleet.uplinks(fleet.leaf(1, 0))[0]
    placed.refresh(fleet.slow_uplink(link))
    placement, moves = repaired(placed, [*FIRST_GROUP, "gpu004", "gpu005"])
    assert moves == {"gpu004": "gpu008", "gpu005": "gpu009"}
    assert link in placement.repair.replacements[0].reason


def test_with_no_spare_a_slow_job_stays_and_a_broken_one_is_refused(fleet, placed):
    placed.refresh(fleet.slow_cable("gpu001", rail=3))
    assert repaired(placed, FIRST_GROUP, among=())[1] == {}
    placed.placer.update_host("gpu002", simulated_graph("dgx-h100", "gpu-lost:gpu3"))
    with pytest.raises(NoFitError, match=r"needs 1 replacement .* gpu002: 7 of 8 GPUs"):
        repaired(placed, FIRST_GROUP, among=())


def test_a_host_that_is_gone_or_excluded_is_replaced(placed):
    placement = placed.place(24, repair=("gpu004", "gone", "gpu005"), exclude=("gpu005",))
    assert [(each.new, each.reason) for each in placement.repair.replacements] == [
        ("gpu006", "it is not in the fleet"),
        ("gpu007", "the request excludes it"),
    ]
    with pytest.raises(InputError, match="repair: none of these hosts"):
        placed.place(8, repair=("gone",))


def test_a_replacement_takes_the_rails_of_the_hosts_that_stay(placed):
    placed.occupy(["gpu000"], [4, 5, 6, 7])
    placement = placed.place(8, repair=("gpu000", "gone"))
    assert [(entry.host, entry.gpus) for entry in placement.hosts] == [
        (n, (4, 5, 6, 7)) for n in FIRST_GROUP[:2]
    ]
