from itertools import combinations

import pytest
from msgspec.structs import replace

from railwatch.agent.placement.node.placer import place
from railwatch.agent.placement.request import IDLE, NoFitError, Occupancy, PlacementRequest
from railwatch.agent.topology.graph import Graph, Mark, MigVertex, State, mark
from railwatch.agent.topology.node.builder import GraphBuilder
from railwatch.collectors.common.errors import InputError
from support.topologies import SimulatedNode, shared_graph, simulated_graph

BRIDGES = {(0, 2), (1, 3), (4, 5), (6, 7)}
GIB = 2**30


def ask(graph, gpus=1, occupancy=IDLE, **fields):
    return place(graph, PlacementRequest(gpus=gpus, **fields), occupancy)


def chosen(*arguments, **fields):
    return ask(*arguments, **fields).hosts[0].gpus


def only(graph, *indexes):
    return ask(graph, len(indexes), busy=tuple(gpu.index for gpu in graph.gpus if gpu.index not in indexes))


def refusal(*arguments, **fields):
    with pytest.raises(NoFitError) as raised:
        ask(*arguments, **fields)
    return str(raised.value)


def test_a_bridged_pair_ranks_above_any_other_pair():
    """https://github.com/NVIDIA/k8s-device-plugin/issues/546"""
    graph = simulated_graph("pcie-bridged")
    scores = {pair: only(graph, *pair).score for pair in combinations(range(8), 2)}
    assert {pair for pair, score in scores.items() if score == 100} == BRIDGES
    assert max(score for pair, score in scores.items() if pair not in BRIDGES) <= 10
    given = []
    for _ in BRIDGES:
        given.append(chosen(graph, 2, busy=sum(given, ())))
    assert set(given) == BRIDGES


def test_a_third_gpu_collapses_a_bridged_pair_and_the_pcie_hop_is_named():
    """https://github.com/NVIDIA/nccl-tests/issues/178"""
    graph = simulated_graph("pcie-bridged")
    pair, triple = only(graph, 0, 2), only(graph, 0, 1, 2)
    assert triple.bandwidth < pair.bandwidth / 8
    assert (pair.bottleneck, triple.bottleneck) == ("nvlink:gpu0-gpu2", "pcie:gpu1")
    assert "No working NVLink joins gpu0+gpu2 and gpu1, so every ring crosses PCIe." in triple.reasons


@pytest.mark.parametrize("pair", sorted(BRIDGES))
def test_one_gpu_goes_where_a_pair_is_already_broken(pair):
    assert chosen(simulated_graph("pcie-bridged"), busy=pair[:1]) == pair[1:]


def test_one_gpu_goes_where_the_nvlinks_are_down_and_loses_nothing_by_it():
    placement = ask(simulated_graph("pcie-bridged", "nvlink-all-down:gpu6"))
    assert (placement.hosts[0].gpus, placement.score) == ((6,), 100)
    assert chosen(simulated_graph("dgx-h100", "nvlink-down:gpu3")) == (3,)


def test_a_whole_socket_is_kept_free():
    assert chosen(simulated_graph("dgx-h100"), 2, busy=(6,)) == (4, 5)


def test_a_job_stays_on_one_socket_where_that_costs_the_next_job_nothing():
    assert chosen(simulated_graph("dgx-h100", "gpu-lost:gpu3"), 4) == (4, 5, 6, 7)


def test_a_job_gets_the_rails_and_cpus_of_its_gpus():
    graph = simulated_graph("dgx-h100")
    placement = only(graph, 4, 5)
    (host,) = placement.hosts
    assert (host.host, placement.simulated) == ("sim-dgx-h100", True)
    assert host.gpu_uuids == (graph.vertex["gpu4"].uuid, graph.vertex["gpu5"].uuid)
    assert (host.nics, host.numa_nodes, host.cpus) == (("mlx5_6", "mlx5_9"), (1,), "56-111,168-223")


def test_an_unknown_topology_gives_no_adapter_and_no_cpu():
    placement = ask(shared_graph("hwloc-aws-g5.48xl.xml"), 2)
    (host,) = placement.hosts
    assert (host.nics, host.numa_nodes, host.cpus, host.gpu_uuids) == ((), (), "", ())
    assert "No CPUs are chosen: the NUMA node of gpu0 and gpu1 is not known." in placement.reasons


def test_a_dead_rail_is_replaced_by_a_near_adapter_that_works():
    placement = only(simulated_graph("dgx-h100", "ib-down:mlx5_0"), 0, 1)
    assert placement.hosts[0].nics == ("mlx5_4", "mlx5_3")
    assert any("without GPUDirect RDMA, for gpu0." in reason for reason in placement.reasons)


@pytest.mark.parametrize(
    ("fault", "score", "part"),
    [
        ("nvlink-down:gpu0", 85, "nvlink:gpu0-"),  # 17/18 x 0.9
        ("pcie-narrow:gpu0", 90, "pcie:gpu0"),
        ("ib-slow:mlx5_0", 56, "cable:mlx5_0/1"),  # (1 + 1/4) / 2 x 0.9
        ("ib-down:mlx5_0", 45, "cable:mlx5_0/1"),
        ("pcie-narrow:mlx5_0", 59, "pcie:mlx5_0"),  # Gen5 x4 carries 15.75 of the cable's 50 GB/s
        ("nvlink-all-down:gpu0", 5, "nvlink:gpu0-"),  # 22/360 x 0.9
    ],
)
def test_a_fault_is_avoided_if_it_can_be_and_lowers_the_score_if_not(fault, score, part):
    graph = simulated_graph("dgx-h100", fault)
    around, through = ask(graph, 7), ask(graph, 8)
    assert (around.hosts[0].gpus, around.score) == (tuple(range(1, 8)), 100)
    assert any(reason.startswith(f"Avoided: {part}") for reason in around.reasons)
    assert through.score == score
    assert any(reason.startswith(f"Lowers the score: {part}") for reason in through.reasons)


async def test_the_score_recovers_with_the_link(tmp_path):
    builder, scores = GraphBuilder(), []
    async with SimulatedNode("dgx-h100", tmp_path) as node:
        for change in (node.simulation.inject, node.simulation.heal):
            change("ib-slow:mlx5_0")
            scores.append(ask(builder.build(await node.read()), 8).score)
    assert scores == [56, 100]


@pytest.mark.parametrize(
    "part",
    ["node", "gpu0", "pcie:gpu0", "numa0", "nvswitch0", "nvlink:gpu0-nvswitch0", "socket:numa0-numa1",
     "mlx5_0", "pcie:mlx5_0", "mlx5_0/1", "cable:mlx5_0/1"],
)  # fmt: skip
def test_a_finding_lowers_the_score_unless_it_only_informs(part):
    graph = simulated_graph("dgx-h100")
    assert part in graph.vertex or part in graph.edge
    placement = ask(mark(graph, [Mark(part, "some-check", State.DEGRADED)]), 8)
    assert placement.score <= 90
    assert any("some-check" in reason for reason in placement.reasons)
    assert ask(mark(graph, [Mark(part, "some-check")]), 8).score == 100


def test_a_storage_adapter_is_neither_given_out_nor_scored():
    placement = ask(simulated_graph("dgx-h100", "ib-down:mlx5_1"), 8)
    assert placement.score == 100
    assert placement.hosts[0].nics == tuple(f"mlx5_{number}" for number in (0, 3, 4, 5, 6, 9, 10, 11))


@pytest.mark.parametrize(
    ("part", "state"),
    [("gpu3", State.FAILED), ("gpu3", State.DOWN), ("gpu3", State.UNKNOWN), ("pcie:gpu3", State.FAILED)],
)
def test_a_gpu_that_is_not_known_to_work_is_never_chosen(part, state):
    graph = mark(simulated_graph("dgx-h100"), [Mark(part, "some-check", state)])
    assert 3 not in chosen(graph, 7)
    assert part in refusal(graph, busy=(0, 1, 2, 4, 5, 6, 7))
    assert part in refusal(graph, busy=(0, 1, 2, 4, 5, 6, 7), share_memory=GIB)


def test_a_refusal_accounts_for_every_gpu_that_is_not_free():
    graph = mark(simulated_graph("h100-mig"), [Mark("gpu7", "gpu-xid", State.FAILED)])
    held = Occupancy(gpus=frozenset([graph.gpus[4].uuid, "GPU-gone"]), sharers={graph.gpus[5].uuid: 2})
    assert refusal(graph, 2, held) == (
        "needs 2 GPUs, but 1 of 8 is free; gpu0, gpu1, gpu2 and gpu3: in MIG mode; gpu4: busy; "
        "gpu5: shared; gpu7 has failed (gpu-xid)"
    )
    assert refusal(Graph()) == "this node has no GPUs"
    assert "the node has failed" in refusal(mark(graph, [Mark("node", "driver", State.FAILED)]))


def test_busy_takes_uuids_and_refuses_what_the_node_lacks():
    graph = simulated_graph("roce-l40s")
    assert chosen(graph, 2, busy=(graph.gpus[0].uuid, 1)) == (2, 3)
    for name in (4, "GPU-other"):
        with pytest.raises(InputError, match=f"no GPU or MIG device {name!r}; its GPUs are 0, 1, 2 and 3"):
            ask(graph, busy=(name,))


def mig_devices(graph, gpu):
    return [device.uuid for each in graph.all(MigVertex) if each.gpu == gpu for device in each.devices]


def test_mig_devices_fill_one_gpu_before_the_next():
    graph = simulated_graph("h100-mig")
    taken, gpus = mig_devices(graph, "gpu1")[:1], []
    for _ in range(8):
        (host,) = ask(graph, 1, Occupancy(mig_devices=frozenset(taken)), mig_profile="1g.10gb").hosts
        taken += host.mig_uuids
        gpus += host.gpus
    assert gpus == [1] * 6 + [0] * 2
    assert len(set(taken)) == 9
    assert refusal(graph, mig_profile="1g.10gb", busy=tuple(taken)).startswith(
        "needs a 1g.10gb MIG device, but none is free; gpu0 and gpu1: in use; free: 1 x "
    )


def test_a_mig_device_that_is_failed_or_absent_is_not_given_out():
    graph = simulated_graph("h100-mig")
    for part in ("gpu3", "gpu3/mig0"):
        failed = mark(graph, [Mark(part, "ecc", State.FAILED)])
        assert f"{part} has failed (ecc)" in refusal(failed, mig_profile="7g.80gb")
    assert ask(mark(graph, [Mark("gpu3/mig0", "ecc", State.DEGRADED)]), mig_profile="7g.80gb").score == 90
    assert "this node has none; free: " in refusal(graph, mig_profile="1g.5gb")
    assert refusal(simulated_graph("dgx-h100"), mig_profile="1g.10gb").endswith("has no MIG devices")


def test_shares_fill_one_gpu_before_the_next_and_break_one_pair_only():
    graph = simulated_graph("pcie-bridged")
    held, gpus = Occupancy(), []
    need = graph.gpus[0].memory // 3
    for _ in range(6):
        (host,) = ask(graph, 1, held, share_memory=need).hosts
        gpus += host.gpus
        sharers = {**held.sharers, host.gpu_uuids[0]: gpus.count(host.gpus[0])}
        held = Occupancy(sharers=sharers, memory_used={uuid: n * need for uuid, n in sharers.items()})
    assert gpus == [0, 0, 0, 2, 2, 2]
    assert chosen(graph, 6, held) == (1, 3, 4, 5, 6, 7)


def test_a_share_takes_the_tightest_fit_that_is_not_too_crowded():
    graph = simulated_graph("dgx-h100")
    uuids = [gpu.uuid for gpu in graph.gpus]
    held = Occupancy(
        sharers={uuids[1]: 1, uuids[2]: 3, uuids[3]: 1},
        memory_used={uuids[1]: 10 * GIB, uuids[2]: 60 * GIB, uuids[3]: 75 * GIB},
    )
    assert chosen(graph, 1, held, share_memory=10 * GIB) == (2,)
    assert chosen(graph, 1, held, share_memory=10 * GIB, max_sharers=3) == (1,)


def test_a_share_needs_memory_that_is_known_to_be_free():
    graph = simulated_graph("h100-mig")
    assert refusal(graph, share_memory=200 * GIB).startswith(
        "needs a share of a GPU with 200 GiB free; gpu0, gpu1, gpu2 and gpu3: in MIG mode; gpu4, "
    )
    unsized = replace(
        graph, nodes=tuple(replace(v, memory=None) if v in graph.gpus else v for v in graph.nodes)
    )
    assert refusal(unsized, share_memory=GIB).endswith("memory size not known")
