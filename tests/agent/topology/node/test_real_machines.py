"""Discovery and the readers against what nvidia-smi, lspci and hwloc said on real machines."""

import pytest

from railwatch.agent.topology.graph import EdgeKind, NumaVertex, NvSwitchVertex, Role, State
from railwatch.agent.topology.node.builder import GraphBuilder
from railwatch.agent.topology.node.paths import paths_of
from railwatch.agent.topology.node.read import read_topology
from railwatch.agent.topology.node.write import write_topology
from support import needs
from support.topologies import ASUS, asus_sysfs, dell_sysfs, read_sysfs, shared_graph

# GPUs and NUMA nodes, from the captures' manifest and the vendors' pages for those instance types.
COUNTS = {
    "hwloc-aws-g5.48xl.xml": (8, 2),
    "hwloc-aws-p3dn.24xl.xml": (8, 2),
    "hwloc-aws-p4d.24xl.xml": (8, 2),
    "hwloc-aws-p5.48xl.xml": (8, 2),
    "hwloc-aws-p6-b200.48xl.xml": (8, 2),
    "hwloc-coral-ea-hwloc1.xml": (4, 2),
    "hwloc-cts1-pascal.xml": (2, 2),
    "hwloc-dgx2-16xv100.xml": (16, 2),
    "hwloc-g4dnmetal.xml": (8, 2),
    "hwloc-plafrim2-sirocco.xml": (4, 4),
    "hwloc-power8-4xp100.xml": (4, 2),
    "nccl-4090-container-nics.xml": (4, 4),
    "nccl-aws-p4d-24xl.xml": (8, 2),
    "nccl-azure-ncv4.xml": (4, 4),
    "nccl-azure-ndv2.xml": (8, 2),
    "nccl-azure-ndv4.xml": (8, 4),
    "nccl-azure-ndv5.xml": (8, 2),
    "nccl-gvisor-sandbox.xml": (8, 2),
    "nccl-hgx-8xb200.xml": (8, 2),
    "pair-asus-esc8000a-4xrtx6000ada/topo-m.txt": (4, 2),
    "pair-hgx-8xh200/nccl-topo.xml": (8, 2),
    "pair-hgx-8xh200/topo-m.txt": (8, 2),
    "topo-m-dgx1-v100.txt": (8, 2),
}


def cells(text):
    """A matrix as {(row, column): word}, with NICs under their own names."""
    lines = [line.split() for line in text.replace("\x1b[4m", "").splitlines()]
    names = {line[0][:-1]: line[1] for line in lines if line and line[0].startswith("NIC") and ":" in line[0]}
    devices = [names.get(word, word) for word in lines[0][: lines[0].index("CPU")]]
    return {
        (row, column): word
        for row, line in zip(devices, lines[1:], strict=False)
        for column, word in zip([*devices, "cpus", "numa", "gpu numa"], line[1:], strict=False)
    }


def test_every_capture_has_its_counts_here():
    folder = needs.shared("topology")
    found = {
        str(path.relative_to(folder)) for pattern in ("*.xml", "topo-m*") for path in folder.rglob(pattern)
    }
    assert found == set(COUNTS)


@pytest.mark.parametrize("name", COUNTS)
def test_a_capture_loads_with_its_gpus_and_numa_nodes(name):
    graph = shared_graph(name)
    assert (len(graph.gpus), len(graph.all(NumaVertex))) == COUNTS[name]
    assert {part.state for part in (*graph.nodes, *graph.edges)} <= {State.UP, State.UNUSED}
    assert read_topology(write_topology(graph, "json").encode(), name) == graph


def test_nccls_dump_of_an_h200_gives_the_matrix_that_nvidia_smi_printed():
    real = cells(needs.shared("topology/pair-hgx-8xh200/topo-m.txt").read_text())
    ours = cells(write_topology(shared_graph("pair-hgx-8xh200/nccl-topo.xml"), "matrix"))
    assert ours == {pair: word for pair, word in real.items() if "mlx5" not in "".join(pair)}


def test_live_discovery_on_the_asus_gives_the_matrix_that_nvidia_smi_printed(tmp_path):
    graph = GraphBuilder().build(read_sysfs(asus_sysfs(tmp_path)))
    assert cells(write_topology(graph, "matrix")) == cells(needs.shared(f"{ASUS}/topo-m.txt").read_text())
    # Its GPUs idle at Gen1, and no port has a cable.
    assert {edge.state for edge in graph.edges if edge.kind is EdgeKind.PCIE} == {State.UP}
    assert graph.edge["pcie:gpu0"].detail == "Gen4 x16"
    assert {edge.state for edge in graph.edges if edge.kind is EdgeKind.CABLE} == {State.UNUSED}


def test_each_gpu_of_the_dell_is_paired_with_the_connectx7_on_the_next_bus(tmp_path):
    graph = GraphBuilder().build(read_sysfs(dell_sysfs(tmp_path)))
    paths = paths_of(graph)
    rails = {
        gpu.pci_address[5:7]: [graph.vertex[a].pci_address[5:7] for a in paths.rail(gpu.id)]
        for gpu in graph.gpus
    }
    assert rails == {
        bus: [f"{int(bus, 16) + 1:02x}"] for bus in ("19", "3b", "4c", "5d", "9b", "bb", "cb", "db")
    }
    assert {a.pci_address[5:7] for a in graph.adapters if a.role is not Role.COMPUTE} == {"1b", "9d"}
    assert {edge.state for edge in graph.edges} == {State.UP}
    assert len(graph.all(NvSwitchVertex)) == 4


@pytest.mark.parametrize(
    "name",
    [
        *(f"topology/{name}" for name in COUNTS if "topo-m" in name),
        "nvidia-smi/h100-80gb-hbm3-590.48.01/topo-m.txt",
    ],
)
def test_a_matrix_is_written_back_as_it_was_read(name):
    data = needs.shared(name).read_bytes()
    ours = cells(write_topology(read_topology(data, name), "matrix"))
    assert cells(data.decode()).items() <= ours.items()


def test_our_matrix_has_nvidia_smis_tabs():
    real = needs.shared("topology/pair-hgx-8xh200/topo-m.txt").read_text()
    ours = write_topology(shared_graph("pair-hgx-8xh200/topo-m.txt"), "matrix")
    assert ours.partition("Legend")[0] == real.partition("Legend")[0]


@pytest.mark.parametrize(
    ("name", "a", "b", "label", "bandwidth"),
    [
        ("hwloc-dgx2-16xv100.xml", "gpu0", "gpu15", "NV6", 150e9),
        ("hwloc-power8-4xp100.xml", "gpu0", "gpu1", "NV2", 40e9),
        ("nccl-hgx-8xb200.xml", "gpu0", "gpu7", "NV18", 900e9),
        ("nccl-gvisor-sandbox.xml", "gpu0", "gpu7", "NV18", 900e9),
        ("nccl-azure-ncv4.xml", "gpu0", "gpu2", "SYS", 16e9),
        ("hwloc-aws-g5.48xl.xml", "gpu0", "gpu7", "unknown", None),
    ],
)
def test_paths_in_captures(name, a, b, label, bandwidth):
    path = paths_of(shared_graph(name)).between(a, b)
    assert (path.label, path.bandwidth) == (label, bandwidth)


def test_each_gpu_of_a_p5_has_four_adapters_of_its_own():
    graph = shared_graph("hwloc-aws-p5.48xl.xml")
    rails = [paths_of(graph).rail(gpu.id) for gpu in graph.gpus]
    assert rails[0] == ("rdmap79s0", "rdmap80s0", "rdmap81s0", "rdmap82s0")
    assert len({adapter for rail in rails for adapter in rail}) == 32
