"""The bandwidth model against published nccl-tests results, and against rings counted by hand."""

import random
from collections import Counter
from itertools import combinations, pairwise, permutations

import pytest

from railwatch.agent.placement.model.bandwidth import estimate
from railwatch.agent.placement.model.links import links_of
from railwatch.agent.placement.node.placer import place
from railwatch.agent.placement.request import PlacementRequest
from railwatch.agent.topology.graph import EdgeKind, GpuVertex, State
from railwatch.agent.topology.node.draft import Draft
from support.topologies import shared_graph, simulated_graph


def limit(graph, indexes):
    return estimate(links_of(graph), sum(1 << index for index in indexes)).limit


@pytest.mark.parametrize(
    ("load", "name", "gpus", "published", "tolerance"),
    [
        (simulated_graph, "dgx-a100", 8, 235, 0.10),  # stas00/ml-engineering
        (simulated_graph, "dgx-h100", 8, 370, 0.10),  # NVIDIA/nccl-tests issue 212
        (shared_graph, "pair-hgx-8xh200/nccl-topo.xml", 8, 365, 0.10),  # stas00/ml-engineering
        (shared_graph, "pair-hgx-8xh200/topo-m.txt", 4, 363, 0.10),
        (shared_graph, "nccl-hgx-8xb200.xml", 8, 682, 0.10),
        (simulated_graph, "gb200", 4, 673, 0.10),  # four B200s
        (shared_graph, "topo-m-dgx1-v100.txt", 8, 110, 0.10),  # Azure's pass mark for eight V100s
        (simulated_graph, "pcie-bridged", 2, 208, 0.25),  # NVIDIA/nccl-tests issue 178
        (simulated_graph, "pcie-bridged", 3, 20, 0.25),
    ],
)
def test_estimates_are_near_published_ring_figures(load, name, gpus, published, tolerance):
    placement = place(load(name), PlacementRequest(gpus=gpus))
    assert placement.bandwidth / 1e9 == pytest.approx(published, rel=tolerance)
    assert placement.score == 100


def machine(count):
    draft = Draft()
    for index in range(count):
        draft.add(GpuVertex(id=f"gpu{index}", state=State.UP, index=index))
    return draft


@pytest.mark.parametrize(
    ("links", "rings"),
    [
        ("01 01", 2),
        ("01 12 02", 2),  # one ring each way
        ("01 01 12 12 02", 2),  # every ring needs the single link
        ("01 01 01 12 12 12 02", 3),  # better to relay through gpu1
        ("01 12", 1),
        ("01 12 23 03", 2),
        ("01 02 03 12 13 23", 3),  # three cycles at half rate, each both ways
        ("01 02 03 03 12 12 13 23 23", 4),  # half a DGX-1
        ("01 12 02 23 34 45 35", 1),  # two triangles and the link between them
        (" ".join(f"{a}{b}" for a, b in combinations(range(8), 2)), 7),
    ],
)
def test_a_mesh_carries_the_rings_that_fit_on_it(links, rings):
    count = int(max(links)) + 1
    draft = machine(count)
    for (a, b), width in Counter(links.split()).items():
        draft.nvlinks(f"gpu{a}", f"gpu{b}", width, "7.0")
    assert limit(draft.finish(), range(count)).rate == rings * 20e9


@pytest.mark.parametrize("seed", range(30))
def test_over_pcie_the_estimate_is_that_of_the_best_ring_order(seed):
    rng, draft = random.Random(seed), machine(5)
    switches = [draft.pcie_switch("0").id]
    for name in [*(draft.pcie_switch(str(n)).id for n in range(1, 4)), *(f"gpu{n}" for n in range(5))]:
        draft.link(EdgeKind.PCIE, name, rng.choice(switches), rng.randint(1, 60) * 1e9)
        switches += [name] * name.startswith("switch")
    graph = draft.finish()

    def climb(name):
        edge = graph.edge.get(f"pcie:{name}")
        return {edge, *climb(edge.target)} if edge else set()

    def ring_rate(order):
        load = Counter()
        for a, b in pairwise(climb(f"gpu{index}") for index in (*order, order[0])):
            load.update([*((edge, "up") for edge in a - b), *((edge, "down") for edge in b - a)])
        return min(0.76 * edge.bandwidth / flows for (edge, _), flows in load.items())

    chosen = rng.sample(range(5), rng.randint(2, 5))
    assert limit(graph, chosen).rate == pytest.approx(max(map(ring_rate, permutations(chosen))))


@pytest.mark.parametrize(
    ("gpus", "gigabytes", "edge"),
    [
        ((0, 1), 24, "pcie:gpu0"),  # NCCL's figure for Gen4 x16
        ((0, 1, 2), 24, "pcie:gpu1"),
        ((0, 1, 2, 3), 48, "pcie:gpu0"),  # each pair has two PCIe links, so two rings fit
        ((0, 2, 4, 5), 10, "socket:numa0-numa1"),  # NCCL's figure for this Xeon
    ],
)
def test_bridged_pairs_are_as_fast_as_the_way_between_them(gpus, gigabytes, edge):
    found = limit(simulated_graph("pcie-bridged"), gpus)
    assert (round(found.rate / 1e9), found.edge) == (gigabytes, edge)


def test_a_shared_uplink_limits_only_the_sets_that_cross_it():
    graph = simulated_graph("pcie-bridged", "pcie-uplink-narrow:gpu0")
    assert round(limit(graph, (0, 1, 2, 3)).rate / 1e9) == 48
    crossing = limit(graph, (0, 2, 4, 5))
    assert round(crossing.rate / 1e9) == 5  # a quarter of 24, and five sixths of that through the CPU
    assert graph.edge[crossing.edge].state is State.DEGRADED
    assert crossing.edge.startswith("pcie:switch-")


def test_one_lost_nvlink_slows_every_gpu_of_the_ring():
    graph = simulated_graph("dgx-h100", "nvlink-down:gpu3")
    found = limit(graph, range(8))
    assert found.rate == 17 * 20e9
    assert (graph.edge[found.edge].source, graph.edge[found.edge].state) == ("gpu3", State.DEGRADED)
    assert limit(graph, (0, 1, 2)).rate == 18 * 20e9


def test_one_gpu_is_rated_by_its_link_from_host_memory():
    assert round(limit(simulated_graph("dgx-h100"), [0]).rate / 1e9) == 48  # NCCL's figure for Gen5 x16
    assert limit(simulated_graph("gb200"), [0]).edge == "c2c:gpu0"


def test_a_link_of_unknown_speed_gives_no_figure():
    placement = place(shared_graph("pair-asus-esc8000a-4xrtx6000ada/topo-m.txt"), PlacementRequest(gpus=2))
    assert placement.bandwidth is None
    assert "GB/s" not in " ".join(placement.reasons)


def test_gpus_with_no_known_links_are_still_placed():
    placement = place(machine(3).finish(), PlacementRequest(gpus=2))
    assert (placement.hosts[0].gpus, placement.bandwidth, placement.bottleneck) == ((0, 1), None, None)
