"""Nodes' scores, and the answers for a scheduler that places one pod at a time."""

import pytest
from msgspec.structs import replace

from railwatch.agent.placement.cluster.placer import ClusterPlacer
from railwatch.agent.placement.cluster.request import DeclaredJob
from railwatch.agent.placement.request import NoFitError
from railwatch.agent.topology.graph import State
from railwatch.agent.topology.node.builder import GraphBuilder
from railwatch.agent.topology.node.expected import Expected, learn
from support.fleets import Fleet
from support.placers import Placed, changed, score_of, without
from support.topologies import simulated_graph, simulated_readings


@pytest.fixture
def fleet():
    """Two pods of two groups of four hosts."""
    return Fleet(16, per_leaf=4, spines=2, groups_per_pod=2)


@pytest.fixture
def placed(fleet):
    return Placed(fleet)


def favourites(preferences):
    return [name for name, points in preferences.items() if points == 10]


def test_a_healthy_host_scores_100_whether_or_not_it_is_busy(fleet, placed):
    placed.occupy(["gpu001"], [0, 1, 2])
    scores = placed.placer.scores()
    assert [(each.host, each.score, each.reasons) for each in scores.hosts] == [
        (n, 100, ()) for n in fleet.names
    ]
    assert (scores.hosts[1].gpus, scores.hosts[1].free_gpus, scores.simulated) == (8, 5, True)


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("ib-slow:mlx5_0", "cable:mlx5_0/1"),
        ("ib-down:mlx5_0", "mlx5_0/1"),
        ("pcie-narrow:gpu3", "pcie:gpu3"),
        ("pcie-narrow:mlx5_0", "pcie:mlx5_0"),
        ("nvlink-down:gpu3", "nvlink:gpu3"),
        ("gpu-lost:gpu3", "7 of 8 GPUs"),
    ],
)
def test_each_fault_lowers_the_score_and_is_named(placed, fault, named):
    placed.placer.update_host("gpu002", simulated_graph("dgx-h100", fault))
    score = score_of(placed.placer, "gpu002")
    assert 0 < score.score < 90
    assert named in score.reasons[0]


@pytest.mark.parametrize("link", ["cable:mlx5_4/1", "pcie:mlx5_4"])
def test_a_host_that_has_always_been_slow_scores_below_its_peers(fleet, placed, link):
    """https://github.com/NVIDIA/nccl-tests/issues/106: its own graph shows nothing wrong."""
    graph = fleet.graph("gpu001")
    half = graph.edge[link].bandwidth / 2
    placed.placer.update_host("gpu001", changed(graph, link, bandwidth=half, expected_bandwidth=half))
    (lower,) = [each for each in placed.placer.scores().hosts if each.score < 100]
    assert lower.host == "gpu001"
    assert 45 < lower.score < 65
    assert link in lower.reasons[0]
    assert "gpu001" not in placed.hosts(120)


@pytest.mark.parametrize("lose", [without, lambda graph, gpu: changed(graph, gpu, state=State.DOWN)])
def test_a_host_with_seven_gpus_is_not_chosen_for_eight(fleet, placed, lose):
    """https://github.com/NVIDIA/aicr/issues/1858"""
    placed.placer.update_host("gpu000", lose(fleet.graph("gpu000"), "gpu7"))
    assert placed.preferences()["gpu000"] == 0
    assert placed.hosts(4, among=("gpu000",)) == ["gpu000"]
    with pytest.raises(NoFitError, match="gpu000: 7 of 8 GPUs can be used"):
        placed.place(8, among=("gpu000",))


def test_a_job_on_two_leaves_grows_on_those_two(fleet, placed):
    """https://github.com/volcano-sh/volcano/issues/4343"""
    preferences = placed.preferences(job_hosts=["gpu000", "gpu008"])
    assert favourites(preferences) == [*fleet.groups[0][1:], *fleet.groups[2][1:]]


def test_an_unknown_host_is_never_called_healthy(placed):
    placed.placer.mark_unknown("gpu000")
    placed.placer.mark_unknown("never")
    for name in ("gpu000", "never"):
        score = score_of(placed.placer, name)
        assert (score.score, score.known) == (50, False)
    for name in ("gpu000", "never", "stranger"):
        assert 0 < placed.preferences(names=["gpu001", name])[name] < 5


def test_a_bad_uplink_lowers_its_group(fleet, placed):
    placed.refresh(fleet.slow_uplink(link := fleet.uplinks(fleet.leaf(1, 0))[0]))
    lower = [each for each in placed.placer.scores().hosts if each.score < 100]
    assert [each.host for each in lower] == fleet.groups[1]
    assert link in lower[0].reasons[0]


def test_preferences_fall_with_distance_and_further_with_a_slow_rail(fleet, placed):
    placed.refresh(fleet.slow_cable("gpu002", rail=0))
    points = placed.preferences(job_hosts=["gpu000"])
    assert 10 == points["gpu001"] > points["gpu004"] > points["gpu008"] > points["gpu002"] > 0


def test_the_first_pod_goes_to_the_tightest_group_that_holds_the_job(fleet, placed):
    free = ["gpu000", *fleet.groups[1], *fleet.groups[2][:3]]
    assert favourites(placed.preferences(names=free, pods=3)) == fleet.groups[2][:3]
    assert favourites(placed.preferences(names=free, pods=1)) == ["gpu000"]
    assert favourites(placed.preferences(names=free, pods=6)) == fleet.groups[1]
    assert favourites(placed.preferences(names=free)) == fleet.groups[1]


def test_a_degraded_host_is_no_room_for_the_rest_of_a_job(fleet, placed):
    placed.refresh(fleet.slow_cable("gpu002", rail=0))
    assert favourites(placed.preferences(pods=4)) == fleet.names[4:]


def test_small_pods_fill_the_job_s_own_host_then_the_fullest(fleet, placed):
    placed.occupy(["gpu001"], [0, 1])
    placed.occupy(["gpu002"], [0, 1, 2, 3])
    points = placed.preferences(2, ["gpu001"], names=fleet.groups[0])
    assert points["gpu001"] > points["gpu002"] > points["gpu000"]


def test_pods_stay_in_their_nvlink_domain():
    placed = Placed(Fleet(8, "gb200", per_leaf=8, domain_size=4))
    assert favourites(placed.preferences(4, ["gpu005"])) == ["gpu004", "gpu006", "gpu007"]


def test_a_pod_that_must_leave_its_group_keeps_off_an_important_job_s_uplinks(fleet, placed):
    placed.placer.update_jobs([DeclaredJob(name="big", hosts=("gpu004", "gpu008"), priority=1)])
    assert favourites(placed.preferences(job_hosts=fleet.groups[0])) == fleet.groups[3]


def test_the_first_pod_goes_near_its_data_and_the_others_follow_it(fleet, placed):
    free = [name for name in fleet.names if name != "gpu009"]
    assert favourites(placed.preferences(names=free, near=["gpu009", "nfs9"])) == [
        "gpu008",
        "gpu010",
        "gpu011",
    ]
    assert favourites(placed.preferences(job_hosts=["gpu000"], near=["gpu009"])) == fleet.groups[0][1:]


def test_mig_mode_does_not_make_a_healthy_host_slow_beside_its_peers():
    placer, whole = ClusterPlacer(), simulated_graph("dgx-h100")
    for name in "abc":
        placer.update_host(name, whole)
    placer.update_host("mig", simulated_graph("h100-mig"))
    assert (score_of(placer, "mig").score, score_of(placer, "mig").reasons) == (100, ())
    placer.update_host("mig", simulated_graph("h100-mig", "nvlink-down:gpu6"))
    assert 80 < score_of(placer, "mig").score < 100


def test_a_failing_pci_collector_is_one_fault_and_hides_no_other(placed):
    def blind(*faults):
        expected = learn(Expected(), simulated_graph("dgx-h100"))
        readings = replace(simulated_readings("dgx-h100", *faults), pci=None)
        placed.placer.update_host("gpu002", GraphBuilder().build(readings, expected))
        return score_of(placed.placer, "gpu002")

    assert (blind().score, blind().reasons) == (90, ("pcie:gpu0 is in an unknown state",))
    slow = blind("ib-slow:mlx5_0")
    assert slow.score < 25
    assert slow.reasons[0].startswith("cable:mlx5_0/1 is degraded")


def unlike_its_peers(placed):
    host = replace(placed.fabric.hosts["gpu001"], state=State.DEGRADED, findings=("host_unlike_peers",))
    placed.placer.update_fabric(replace(placed.fabric, hosts=placed.fabric.hosts | {"gpu001": host}))


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda placed: placed.occupy(["gpu001"], [0]), id="occupied"),
        pytest.param(lambda placed: placed.placer.mark_unknown("gpu001"), id="silent"),
        pytest.param(lambda placed: placed.placer.remove_host("gpu001"), id="removed"),
        pytest.param(lambda placed: placed.placer.update_probation(["gpu001"]), id="probation"),
        pytest.param(lambda placed: placed.placer.update_unavailable("slurm", {"gpu001": "down"}), id="down"),
        pytest.param(lambda placed: placed.refresh(placed.fleet.slow_cable("gpu001", 0)), id="slow cable"),
        pytest.param(unlike_its_peers, id="marked on the fabric"),
    ],
)
def test_a_host_that_changes_between_two_pods_is_told_from_its_equals(placed, change):
    assert len(set(placed.preferences(gpus=1, pods=1).values())) == 1
    change(placed)
    after = placed.preferences(gpus=1, pods=1)
    assert after["gpu000"] == after["gpu002"] != after["gpu001"]
