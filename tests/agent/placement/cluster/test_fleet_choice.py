"""Which hosts a job gets on a healthy fleet."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from railwatch.agent.placement.cluster.placer import ClusterPlacer
from railwatch.agent.placement.cluster.request import FleetRequest
from railwatch.agent.placement.request import NoFitError, Occupancy
from railwatch.agent.topology.cluster.model import Declaration, DeclaredCable, ScannedLink, ScannedSwitch
from railwatch.agent.topology.cluster.tracker import FabricTracker
from railwatch.agent.topology.graph import Load, PortVertex, Role
from railwatch.collectors.common.errors import InputError
from support.fleets import Fleet
from support.placers import Placed, changed
from support.topologies import shared_graph, simulated_graph


@pytest.fixture
def placed():
    """Two pods of two groups of four hosts."""
    return Placed(Fleet(16, per_leaf=4, spines=2, groups_per_pod=2))


def declared(fleet, leaf_of, links=(), storage=None):
    """The fleet on switches of our own: `leaf_of` and `storage` give each host's."""
    cables = [DeclaredCable(host, leaf) for host, leaf in leaf_of.items()]
    cables += [DeclaredCable(host, leaf, role=Role.STORAGE) for host, leaf in (storage or {}).items()]
    names = {cable.switch for cable in cables}.union(*links)
    tracker = FabricTracker()
    tracker.declare(
        Declaration(
            switches=tuple(ScannedSwitch(name, name) for name in sorted(names)),
            cables=tuple(cables),
            links=tuple(ScannedLink(a, f"to-{b}", b, f"to-{a}", 50e9) for a, b in links),
        )
    )
    for name, graph in fleet.graphs().items():
        tracker.update_host(name, graph)
    return Placed(fleet, tracker.fabric())


@pytest.mark.parametrize(("gpus", "hops"), [(8, 0), (16, 1), (32, 1), (40, 3), (64, 3), (72, 5), (128, 5)])
def test_an_idle_fleet_gives_the_fewest_hops_and_a_full_score(placed, gpus, hops):
    placement = placed.place(gpus)
    assert (placement.score, placement.hops, len(placement.hosts)) == (100, hops, gpus // 8)
    # 365 GB/s was measured for a ring over four hosts with eight H200 and 3,200 Gb/s each.
    assert placement.bandwidth == pytest.approx(365e9, rel=0.03)


def test_latency_grows_with_hops(placed):
    near, middle, far = (placed.place(gpus).latency for gpus in (16, 64, 128))
    assert 1e-6 < near < middle < far < 5e-6


def test_each_host_is_given_with_its_own_gpus_and_adapters(placed):
    for entry in placed.place(16).hosts:
        assert entry.gpu_uuids == tuple(gpu.uuid for gpu in placed.fleet.graph(entry.host).gpus)
        assert (entry.gpus, entry.nics) == (tuple(range(8)), tuple(placed.fleet.adapters))


def test_ranks_keep_a_group_together_whatever_the_names():
    fleet = Fleet(6)
    placed = declared(fleet, dict(zip(fleet.names, "ababab", strict=True)), [("a", "s"), ("b", "s")])
    assert [int(name[3:]) for name in placed.hosts(48)] == [0, 2, 4, 1, 3, 5]


def test_a_job_takes_the_tightest_group_and_leaves_whole_ones(placed):
    placed.occupy(["gpu004", "gpu008", "gpu009"])
    assert placed.hosts(16) == ["gpu010", "gpu011"]
    assert placed.hosts(24) == ["gpu005", "gpu006", "gpu007"]
    assert placed.hosts(8) == ["gpu010"]


def test_a_small_job_joins_the_fullest_host(placed):
    placed.occupy(["gpu005"], [0, 1])
    placed.occupy(["gpu013"], [0, 1, 2, 3, 4])
    assert (placed.hosts(2), placed.hosts(4)) == (["gpu013"], ["gpu005"])


def test_a_bridged_pair_beats_a_fuller_host():
    placed = Placed(Fleet(2, "pcie-bridged"))
    placed.occupy(["gpu000"], [2, 3, 4, 5, 6, 7])
    (entry,) = placed.place(2).hosts
    assert (entry.host, entry.gpus) in [("gpu001", pair) for pair in ((0, 2), (1, 3), (4, 5), (6, 7))]


def test_a_job_that_must_spread_says_so_and_scores_less(placed):
    placed.occupy(placed.fleet.names[::4])
    placement = placed.place(32)
    assert placement.hops == 3
    assert 85 < placement.score < 100
    assert "2 leaf groups" in placement.reasons[0]


@pytest.mark.parametrize(("gpus", "shares"), [(12, [6, 6]), (13, [7, 6]), (17, [6, 6, 5])])
def test_an_odd_job_is_spread_evenly(placed, gpus, shares):
    placement = placed.place(gpus)
    assert [len(entry.gpus) for entry in placement.hosts] == shares
    assert (placement.score, placement.hops) == (100, 1)


def test_parts_of_hosts_are_put_on_the_same_rails(placed):
    placed.occupy(["gpu000"], [0, 1, 2, 3])
    placement = placed.place(8, gpus_per_host=4, among=("gpu000", "gpu001"))
    assert [entry.gpus for entry in placement.hosts] == [(4, 5, 6, 7)] * 2
    assert placement.hops == 1


def test_different_rails_cross_the_spines(placed):
    placed.occupy(["gpu000"], [0, 1, 2, 3])
    placed.occupy(["gpu001"], [4, 5, 6, 7])
    placement = placed.place(8, gpus_per_host=4, among=("gpu000", "gpu001"))
    assert (placement.hops, placement.score) == (3, 95)
    assert any("different rails" in reason for reason in placement.reasons)


def test_a_shared_gpu_is_not_whole(placed):
    uuid = placed.fleet.graph("gpu000").gpus[0].uuid
    placed.placer.update_occupancy("gpu000", Occupancy(sharers={uuid: 1}))
    assert "gpu000" not in placed.hosts(24)


def test_a_job_stays_in_one_nvlink_domain():
    placed = Placed(Fleet(8, "gb200", per_leaf=8, domain_size=4))
    placed.occupy(["gpu000", "gpu001"])
    placement = placed.place(12)
    assert [entry.host for entry in placement.hosts] == ["gpu004", "gpu005", "gpu006"]
    # A ring of B200s was measured at 682 GB/s; a host's adapters carry 200.
    assert placement.bandwidth == pytest.approx(682e9, rel=0.1)
    assert (placement.score, placement.hops) == (100, 1)


def test_a_job_is_split_evenly_between_nvlink_domains():
    placed = Placed(Fleet(8, "gb200", per_leaf=4, domain_size=4))
    placement = placed.place(24)
    assert [int(entry.host[3:]) // 4 for entry in placement.hosts] == [0, 0, 0, 1, 1, 1]
    assert placement.score == 100
    assert placed.fleet.rails * placed.fleet.bandwidth < placement.bandwidth < placed.place(16).bandwidth


def test_gpu_models_are_never_mixed():
    placer = ClusterPlacer()
    for number, machine in enumerate(["dgx-a100", "dgx-h100", "dgx-a100", "dgx-h100", "dgx-a100"]):
        placer.update_host(f"n{number}", simulated_graph(machine))

    def hosts(**request):
        return [entry.host for entry in placer.place(FleetRequest(**request)).hosts]

    assert hosts(gpus=16) == ["n1", "n3"]
    assert hosts(gpus=16, gpu_model="a100") == ["n0", "n2"]
    assert hosts(gpus=24) == ["n0", "n2", "n4"]
    with pytest.raises(NoFitError, match=r"4 hosts with 8 free .*A100.*, but 3 have room"):
        hosts(gpus=32)


def test_with_no_fabric_hops_are_not_made_up():
    placer = ClusterPlacer()
    for name, graph in Fleet(2).graphs().items():
        placer.update_host(name, graph)
    placement = placer.place(FleetRequest(gpus=16))
    assert (placement.score, placement.hops, placement.latency) == (100, None, None)


@pytest.mark.parametrize(
    "capture",
    ["hwloc-aws-p5.48xl.xml", "hwloc-dgx2-16xv100.xml", "nccl-azure-ndv4.xml", "topo-m-dgx1-v100.txt"],
)
def test_real_machines_whose_cables_have_no_known_speed_get_no_bandwidth(capture):
    placer, graph = ClusterPlacer(), shared_graph(capture)
    for name in "ab":
        placer.update_host(name, graph)
    placement = placer.place(FleetRequest(gpus=2 * len(graph.gpus)))
    assert (placement.score, placement.bandwidth) == (100, None)
    assert "cannot be estimated" in placement.reasons[1]


def test_a_host_that_is_nowhere_is_the_last_resort(placed):
    placed.placer.update_host("aaa", simulated_graph("dgx-h100"))
    assert "aaa" not in placed.hosts(128)
    placement = placed.place(136)
    assert placement.hops is None
    assert "Lowers the score: aaa: its place on the fabric is not known." in placement.reasons


def test_on_a_ring_of_switches_a_job_takes_neighbours():
    fleet, ring = Fleet(12), "acebdf"
    links = [(ring[place - 1], ring[place]) for place in range(6)]
    placed = declared(fleet, dict(zip(fleet.names, "aabbccddeeff", strict=True)), links)
    assert placed.place(32).hops == 2
    # A link within a tier is an uplink of both its ends, whichever way it is listed.
    near_a = [name for name, link in placed.fabric.links.items() if "switch:a" in (link.source, link.target)]
    placed.placer.update_loads(dict.fromkeys(near_a, Load(receive=50e9)), 0)
    assert {name[3:] for name in placed.hosts(32)} <= {"002", "003", "006", "007", "008", "009"}


def test_thin_uplinks_cap_a_job_that_crosses_them():
    fleet = Fleet(4)
    placed = declared(fleet, dict(zip(fleet.names, "aabb", strict=True)), [("a", "s"), ("b", "s")])
    placement = placed.place(32)
    assert (placement.bandwidth, placement.bottleneck) == (380e9 / 8, "switch:a")
    assert placed.place(16).score == 100


def test_a_job_never_spans_two_fabrics():
    fleet = Fleet(5)
    placed = declared(fleet, dict(zip(fleet.names, "aabbb", strict=True)), [("a", "s"), ("b", "t")])
    assert placed.hosts(24) == fleet.names[2:]
    assert placed.preferences(job_hosts=["gpu000"]) == {"gpu001": 10} | dict.fromkeys(fleet.names[2:], 0)
    with pytest.raises(NoFitError, match="the 5 that have room are not joined by one working fabric"):
        placed.place(32)


def test_a_job_stays_within_the_fabric_that_it_names():
    fleet = Fleet(5)
    placed = declared(fleet, dict(zip(fleet.names, "aabbb", strict=True)), [("a", "s"), ("b", "t")])
    assert placed.hosts(16, fabric="compute") == ["gpu000", "gpu001"]
    assert placed.hosts(16, fabric="compute-2") == ["gpu002", "gpu003"]
    with pytest.raises(NoFitError, match="3 hosts: outside fabric 'compute'"):
        placed.place(24, fabric="compute")
    with pytest.raises(InputError, match="fabric: no compute fabric is called 'x'"):
        placed.place(8, fabric="x")


def test_a_job_stays_among_full_members_of_its_partition(placed):
    for name, key in (("gpu002", 0x8012), ("gpu003", 0x0012), ("gpu009", 0x8012)):
        graph = placed.fleet.graph(name)
        for port in graph.all(PortVertex):
            graph = changed(graph, port.id, partition_keys=(0x7FFF, key))
        placed.placer.update_host(name, graph)
    assert placed.hosts(16, partition=0x12) == placed.hosts(16, partition=0x8012) == ["gpu002", "gpu009"]
    with pytest.raises(NoFitError, match="14 hosts: not a full member of partition 0x0012"):
        placed.place(24, partition=0x12)


def test_a_job_is_put_near_the_hosts_that_it_names(placed):
    assert placed.hosts(8, near=("gpu010",)) == ["gpu010"]
    placed.occupy(["gpu010"])
    assert placed.groups(16, near=("gpu010",)) == [2]
    assert placed.groups(32, near=("gpu010",)) == [3]
    with pytest.raises(InputError, match="near: the fabric has no host 'nfs9'"):
        placed.place(8, near=("nfs9",))


def test_storage_is_reached_over_the_storage_network_which_brings_no_hosts_closer():
    fleet = Fleet(4)
    storage = dict(zip([*fleet.names, "nfs"], "xyxyy", strict=True))
    links = [("a", "s"), ("b", "s"), ("x", "z"), ("y", "z")]
    placed = declared(fleet, dict(zip(fleet.names, "aabb", strict=True)), links, storage)
    assert placed.hosts(8, near=("nfs",)) == ["gpu001"]
    assert placed.hosts(8, near=("gpu002",), exclude=("gpu002",)) == ["gpu003"]


def test_a_refusal_says_what_is_short(placed):
    placed.occupy(placed.fleet.names[2:], [0])
    with pytest.raises(NoFitError) as refusal:
        placed.place(24, exclude=("gpu000",))
    assert str(refusal.value) == (
        "needs 24 GPUs as 3 hosts with 8 free, but 1 has room; 14 hosts: busy; "
        "1 host: excluded by the request; there are enough free GPUs at 6 a host"
    )
    with pytest.raises(NoFitError, match=r"^needs 1 GPU, but no host with GPUs is available$"):
        ClusterPlacer().place(FleetRequest())


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"gpus": 0}, "gpus"),
        ({"gpus": 1 << 21}, "gpus"),
        ({"gpus": 12, "gpus_per_host": 8}, "gpus_per_host"),
        ({"busy": [0]}, "busy"),
        ({"bandwidth": float("nan")}, "bandwidth"),
        ({"partition": 0x8000}, "partition"),
        ({"near": ["a"] * 33}, "near"),
        ({"exclude": [""]}, "exclude"),
        ({"running": [{"name": "a", "hosts": [], "speed": 1}]}, "speed"),
        ({"running": [{"name": str(n), "hosts": ["a"] * 16_000} for n in range(5)]}, "running"),
        ({"gpus": 16, "repair": ["a", "a"]}, "repair"),
        ({"gpus": 16, "gpus_per_host": 4, "repair": ["a", "b"]}, "repair"),
    ],
)
def test_a_bad_request_names_its_field(body, field):
    with pytest.raises((msgspec.ValidationError, InputError), match=field):
        msgspec.convert(body, FleetRequest)


def test_hosts_that_are_alike_share_one_profile(placed):
    placed.placer.update_host("other", replace(simulated_graph("dgx-h100"), host="other"))
    assert len({host.profile for host in placed.placer._hosts.by_name.values()}) == 1


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    taken=st.lists(st.sampled_from([(), (), (0,), (0, 1, 2, 3), (2, 5), range(8)]), min_size=9, max_size=9),
    faults=st.lists(st.tuples(st.integers(0, 8), st.integers(0, 7), st.integers(0, 1)), max_size=3),
    hosts=st.integers(1, 9),
    size=st.sampled_from([1, 2, 4, 8]),
)
def test_a_job_gets_only_free_gpus_and_is_refused_only_for_lack_of_them(taken, faults, hosts, size):
    fleet = Fleet(9, per_leaf=3, spines=2, cables=1, groups_per_pod=2)
    placed = Placed(fleet)
    placed.refresh([fleet.slow_cable(fleet.names[host], rail, width)[0] for host, rail, width in faults])
    held = dict(zip(fleet.names, taken, strict=True))
    for name, indexes in held.items():
        placed.occupy([name], indexes)
    if sum(8 - len(indexes) >= size for indexes in taken) < hosts:
        with pytest.raises(NoFitError):
            placed.place(hosts * size, gpus_per_host=size)
        return
    placement = placed.place(hosts * size, gpus_per_host=size)
    assert len({entry.host for entry in placement.hosts}) == hosts
    assert all(len(set(entry.gpus).difference(held[entry.host])) == size for entry in placement.hosts)
    assert 1 <= placement.score <= 100
