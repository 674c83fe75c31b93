"""The choice equals the best of all subsets.

The oracle tries every subset and applies the documented order to it. It shares with the search only the
estimate and the health of one given set, which test_bandwidth.py and test_node.py hold to outside figures.
"""

import random
from itertools import combinations

import pytest
from msgspec.structs import replace

from railwatch.agent.placement.model import search
from railwatch.agent.placement.model.bandwidth import estimate
from railwatch.agent.placement.model.health import health_of
from railwatch.agent.placement.model.links import links_of
from railwatch.agent.placement.node.placer import place
from railwatch.agent.placement.request import NoFitError, PlacementRequest
from railwatch.agent.simulator.machines import MACHINES
from railwatch.agent.topology.graph import (
    NODE,
    AdapterVertex,
    EdgeKind,
    GpuVertex,
    Mark,
    NodeVertex,
    NvSwitchVertex,
    Role,
    State,
    mark,
)
from railwatch.agent.topology.node.draft import Draft
from support.topologies import shared_graph, simulated_graph

FABRICS = ("pcie", "nvswitch", "bridges", "mesh")
BROKEN = (State.FAILED, State.DOWN)
WORKING = (State.UP, State.DEGRADED)


def random_machine(rng, fabric, count):
    draft = Draft(NodeVertex(id=NODE, state=State.UP, cpu_vendor="AuthenticAMD"))
    numas = [draft.numa(index, [index]) for index in range(rng.randint(1, 4))]
    holders = [draft.host_bridge(str(n), rng.choice([*numas * 4, None])) for n in range(rng.randint(1, 4))]

    def plug(name):
        draft.link(EdgeKind.PCIE, name, rng.choice(holders), rng.choice([32e9] * 6 + [16e9, None]))
        return name

    for number in range(rng.randint(0, count // 2)):
        holders.append(plug(draft.pcie_switch(str(number)).id))
    gpus = [plug(draft.add(GpuVertex(id=f"gpu{n}", state=State.UP, index=n))) for n in range(count)]
    for number in range(rng.randint(0, 4)):
        adapter = plug(draft.add(AdapterVertex(id=f"nic{number}", state=State.UP, role=Role.COMPUTE)))
        draft.link(EdgeKind.CABLE, *draft.port(adapter, 1), 25e9)
    shuffled = rng.sample(gpus, count)
    links = {
        "pcie": [],
        "nvswitch": [(gpu, f"nvswitch{n}", 6) for gpu in gpus for n in range(2)],
        "bridges": [(a, b, 12) for a, b in zip(shuffled[::2], shuffled[1::2], strict=False)],
        "mesh": [(a, b, rng.randint(1, 2)) for a, b in combinations(gpus, 2) if rng.random() < 4 / count],
    }
    for source, target, width in links[fabric]:
        draft.vertices.setdefault(target, NvSwitchVertex(id=target, state=State.UP))
        draft.nvlinks(source, target, width, "8.0")
    return draft.finish()


def with_faults(rng, graph):
    """Slow or cut a few links, and mark findings on a few parts."""
    rated = [edge for edge in graph.edges if edge.bandwidth]
    changed = {}
    for edge in rng.sample(rated, min(len(rated), rng.randint(0, 3))):
        share = rng.choice([0, 0.25, 0.5, 0.9])
        changed[edge] = replace(
            edge, bandwidth=edge.bandwidth * share, state=State.DEGRADED if share else State.DOWN
        )
    parts = [*graph.nodes, *graph.edges, *graph.gpus * 3]
    states = [State.UP, State.DEGRADED, State.DEGRADED, State.UNKNOWN, State.FAILED]
    marks = [Mark(rng.choice(parts).id, "check", rng.choice(states)) for _ in range(rng.randint(0, 3))]
    return mark(replace(graph, edges=tuple(changed.get(edge, edge) for edge in graph.edges)), marks)


def ancestry(graph, gpu, kinds):
    edges = []
    while edge := next((e for e in graph.edges if e.source == gpu and e.kind in kinds), None):
        edges.append(edge)
        gpu = edge.target
    return edges


def brute_force(graph, busy, size):
    names = {gpu.index: gpu.id for gpu in graph.gpus}
    c2c = {n: ancestry(graph, name, [EdgeKind.C2C]) for n, name in names.items()}
    pcie = {n: ancestry(graph, name, [EdgeKind.PCIE, EdgeKind.INTERNAL]) for n, name in names.items()}
    free = [
        gpu.index
        for gpu in graph.gpus
        if gpu.index not in busy and not gpu.mig_enabled
        if gpu.state in WORKING and graph.vertex[NODE].state in WORKING
        if not any(
            edge.state in BROKEN or graph.vertex[edge.target].state in BROKEN
            for edge in c2c[gpu.index] + pcie[gpu.index]
        )
    ]
    nvlinks = {
        (edge.source, edge.target): edge.bandwidth
        for edge in graph.edges
        if edge.kind is EdgeKind.NVLINK and edge.state in WORKING
        if graph.vertex[edge.target].state not in BROKEN
    }
    switched = {
        n: sum(rate for (near, far), rate in nvlinks.items() if near == name and far.startswith("nvswitch"))
        for n, name in names.items()
    }
    above = {n: {edge.target for edge in c2c[n] or pcie[n]} for n in names}
    branches = {frozenset(n for n in names if vertex in above[n]) for vertex in set().union(*above.values())}
    branches.discard(frozenset(names))
    nvlink = {
        (a, b): min(switched[a], switched[b])
        + nvlinks.get((names[a], names[b]), nvlinks.get((names[b], names[a]), 0))
        for a, b in combinations(free, 2)
    }
    shared = {(a, b): sum(a in branch and b in branch for branch in branches) for a, b in nvlink}
    # Closeness is the sum over branches of the square of how many of the GPUs each holds.
    depth = {n: sum(n in branch for branch in branches if len(branch) > 1) for n in free}

    def closeness(gpus):
        return 2 * sum(shared[pair] for pair in combinations(gpus, 2)) + sum(depth[n] for n in gpus)

    numa = {n: graph.vertex[top] for n in names for top in above[n] if top.startswith("numa")}
    package = {n: node.cores[0].package if node.cores else node.id for n, node in numa.items()}

    def sort_key(chosen):
        gpus = sum(1 << index for index in chosen)
        left = [index for index in free if index not in chosen]
        found = estimate(links_of(graph), gpus)
        over_pcie = [n for n in chosen if n in numa and found.route in ("pcie", "mixed")]
        return (
            found.limit.rate,
            health_of(graph).factor(gpus),
            -len({package[n] for n in over_pcie}),
            -len({numa[n].id for n in over_pcie}),
            round(sum(nvlink[pair] for pair in combinations(left, 2)), -6),
            closeness(left),
            closeness(chosen),
            -gpus,
        )

    return max(combinations(free, size), key=sort_key, default=None)


def check(rng, healthy):
    graph, count = with_faults(rng, healthy), len(healthy.gpus)
    busy = tuple(rng.sample(range(count), rng.randint(0, count // 2) if count <= 8 else rng.randint(4, 6)))
    for size in range(1, count + 1):
        request = PlacementRequest(gpus=size, busy=busy)
        if best := brute_force(graph, busy, size):
            placement = place(graph, request)
            assert placement.hosts[0].gpus == best, (busy, size)
            assert placement.bottleneck in graph.edge or placement.bandwidth is None
            assert 0 <= placement.score <= 100
            assert "not exhaustive" not in placement.reasons[0]
        else:
            with pytest.raises(NoFitError):
                place(graph, request)


@pytest.mark.parametrize("fabric", FABRICS)
def test_the_choice_is_the_optimum_on_random_machines(fabric):
    for seed in range(100):
        rng = random.Random(seed)
        check(rng, random_machine(rng, fabric, rng.choice([2, 3, 4, 5, 6, 7, 8, 8, 8])))


@pytest.mark.parametrize("machine", MACHINES)
def test_the_choice_is_the_optimum_on_simulated_machines(machine):
    for seed in range(25):
        check(random.Random(seed), simulated_graph(machine))


@pytest.mark.parametrize(
    "name",
    [
        "topo-m-dgx1-v100.txt",
        "hwloc-dgx2-16xv100.xml",
        "hwloc-power8-4xp100.xml",
        "hwloc-g4dnmetal.xml",
        "hwloc-aws-g5.48xl.xml",
        "nccl-azure-ndv4.xml",
        "nccl-hgx-8xb200.xml",
        "pair-hgx-8xh200/nccl-topo.xml",
    ],
)
def test_the_choice_is_the_optimum_on_real_machines(name):
    graph = shared_graph(name)
    for seed in range(15 if len(graph.gpus) <= 8 else 4):
        check(random.Random(seed), graph)


@pytest.mark.parametrize("link", ["socket:numa0-numa1", "nvlink:gpu0-gpu1"])
def test_gpus_that_differ_only_in_a_broken_link_between_them_are_told_apart(link):
    draft = Draft()
    for index in range(6):
        gpu = draft.add(GpuVertex(id=f"gpu{index}", state=State.UP, index=index))
        numa = draft.numa(index % 3 if link.startswith("socket") else 0)
        draft.link(EdgeKind.PCIE, gpu, draft.host_bridge(str(index), numa), 32e9)
    if link.startswith("nvlink"):
        draft.nvlinks("gpu0", "gpu1", 12, "8.0")
    graph = mark(draft.finish(), [Mark(link, "check", State.FAILED)])
    assert place(graph, PlacementRequest(gpus=2, busy=(3, 4, 5))).hosts[0].gpus == (0, 2)


@pytest.fixture
def weighed(monkeypatch):
    """Every set whose bandwidth the search asks for."""
    sets = []
    monkeypatch.setattr(search, "estimate", lambda links, gpus: sets.append(gpus) or estimate(links, gpus))
    return sets


def test_symmetry_leaves_a_handful_of_the_sets_of_a_dgx2(weighed):
    placement = place(shared_graph("hwloc-dgx2-16xv100.xml"), PlacementRequest(gpus=8))
    assert placement.hosts[0].gpus == tuple(range(8))
    assert len(weighed) < 20


@pytest.mark.parametrize("fabric", FABRICS)
@pytest.mark.parametrize("size", [2, 8, 36, 71])
def test_the_work_is_bounded_on_72_gpus(weighed, fabric, size):
    placement = place(random_machine(random.Random(1), fabric, 72), PlacementRequest(gpus=size))
    assert len(placement.hosts[0].gpus) == size
    assert len(weighed) <= 2.1 * search.MOST_SETS  # the job's own search, and one for the ideal


def test_a_search_that_is_cut_short_says_so_and_still_finds_the_fastest_gpus():
    graph, rng = random_machine(random.Random(0), "nvswitch", 72), random.Random(0)
    rates = {f"gpu{index}": rate * 1e9 for index, rate in enumerate(rng.sample(range(100, 400), 72))}
    edges = [replace(e, bandwidth=rates[e.source]) if e.kind is EdgeKind.NVLINK else e for e in graph.edges]
    placement = place(replace(graph, edges=tuple(edges)), PlacementRequest(gpus=30))
    assert {f"gpu{index}" for index in placement.hosts[0].gpus} == set(sorted(rates, key=rates.get)[-30:])
    assert "not exhaustive" in placement.reasons[0]


def test_a_search_that_is_cut_short_still_finds_a_bridged_pair():
    placement = place(random_machine(random.Random(0), "bridges", 72), PlacementRequest(gpus=2, busy=(0, 1)))
    assert placement.bandwidth == 240e9
    assert "not exhaustive" in placement.reasons[0]
