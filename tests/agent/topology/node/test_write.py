import json
import re
import subprocess

import networkx
import pytest
from msgspec.structs import replace

from railwatch.agent.simulator.machines import MACHINES
from railwatch.agent.topology.graph import Mark, PeerVertex, State, mark
from railwatch.agent.topology.node.builder import GraphBuilder
from railwatch.agent.topology.node.read import read_topology
from railwatch.agent.topology.node.write import WRITERS, write_topology
from railwatch.collectors.common.errors import InputError
from support import needs
from support.topologies import shared_graph, simulated_graph, simulated_readings

ODD = 'a"b\\ <&>\n\x1b[31m$(x)'


def oddly_named():
    readings = simulated_readings("roce-l40s")
    adapters = tuple(
        replace(a, name=name) for a, name in zip(readings.rdma.adapters, [ODD, "gpu0"], strict=True)
    )
    gpus = tuple(replace(gpu, identity=replace(gpu.identity, name=ODD)) for gpu in readings.gpus.devices)
    return GraphBuilder(ODD).build(
        replace(
            readings,
            rdma=replace(readings.rdma, adapters=adapters),
            gpus=replace(readings.gpus, devices=gpus),
        )
    )


def test_the_tree_marks_what_is_degraded():
    graph = mark(
        simulated_graph("roce-l40s", "pcie-narrow:gpu1", "ib-down:mlx5_1"),
        [Mark("gpu3", "ecc", State.FAILED)],
    )
    assert write_topology(graph, "tree") == (
        """\
sim-roce-l40s (simulated): 4 GPUs, 2 adapters, 2 NUMA nodes

numa0  CPUs 0-31,64-95
├─ gpu0    Gen4 x16                 L40S · rail mlx5_0 (NODE)
├─ gpu1    ! Gen4 x4, expected x16  L40S · rail mlx5_0 (NODE)
└─ mlx5_0  Gen5 x16                 compute · Ethernet 200 Gb/s (4x HDR)
numa1  CPUs 32-63,96-127
├─ gpu2    Gen4 x16                 L40S · rail mlx5_1 (NODE)
├─ ✗ gpu3  Gen4 x16                 L40S · rail mlx5_1 (NODE)
└─ mlx5_1  Gen5 x16                 compute · ✗ Ethernet no link, expected 200 Gb/s

Needs attention
  ✗ gpu3            failed    [ecc]
  ✗ cable:mlx5_1/1  down      no link, expected 200 Gb/s
  ! pcie:gpu1       degraded  Gen4 x4, expected x16
"""
    )
    coloured = write_topology(graph, "tree", colour=True)
    assert "\x1b[1;31m✗ gpu3" in coloured
    assert re.sub(r"\x1b\[[\d;]+m", "", coloured) == write_topology(graph, "tree")


def test_a_lost_gpu_needs_attention_once():
    tree = write_topology(simulated_graph("dgx-h100", "gpu-lost:gpu3"), "tree")
    assert tree.partition("Needs attention\n")[2].split() == ["✗", "gpu3", "down", "lost"]


@pytest.mark.parametrize("machine", MACHINES)
def test_networkx_loads_the_document_as_it_stands(machine):
    graph = simulated_graph(machine)
    loaded = networkx.node_link_graph(json.loads(write_topology(graph, "json")))
    assert (loaded.number_of_nodes(), loaded.number_of_edges()) == (len(graph.nodes), len(graph.edges))
    assert loaded.nodes["gpu0"]["kind"] == "gpu"
    assert networkx.has_path(loaded, "gpu0", graph.all(PeerVertex)[-1].id)
    assert all(
        {"kind", "state", "bandwidth", "expected_bandwidth"} <= set(e) for *_, e in loaded.edges(data=True)
    )


@pytest.mark.parametrize("machine", MACHINES)
def test_nccl_xml_reads_back_as_the_same_matrix(machine):
    graph = simulated_graph(machine)
    again = read_topology(write_topology(graph, "nccl-xml").encode(), "topo.xml")
    # The format has no way to say that a path inside a NUMA node is hidden.
    matrix = write_topology(graph, "matrix").replace("\tunknown", "\tNODE")
    matrix = "".join(line for line in matrix.splitlines(True) if not line.startswith("  unknown ="))
    assert write_topology(replace(again, host=graph.host, simulated=True), "matrix") == matrix


@pytest.mark.parametrize("name", ["nccl-xml", "slurm-gres"])
def test_configuration_files_do_not_record_a_fault(name):
    faulty = simulated_graph("dgx-h100", "nvlink-down:gpu5", "pcie-narrow:gpu3", "ib-slow:mlx5_0")
    assert write_topology(faulty, name) == write_topology(simulated_graph("dgx-h100"), name)


def test_nccl_xml_invents_no_address():
    with pytest.raises(InputError, match="needs each GPU's PCI address and NUMA node, and gpu0"):
        write_topology(shared_graph("topo-m-dgx1-v100.txt"), "nccl-xml")


@pytest.mark.parametrize("name", WRITERS)
def test_simulated_output_says_so(name):
    assert "simulated" in write_topology(simulated_graph("roce-l40s"), name)


@pytest.mark.parametrize("name", WRITERS)
def test_odd_names_add_no_line_and_no_escape(name):
    text = write_topology(oddly_named(), name)
    assert "\x1b" not in text
    assert text.count("\n") == write_topology(
        replace(simulated_graph("roce-l40s"), simulated=False), name
    ).count("\n")


@pytest.mark.parametrize("make", [oddly_named, lambda: simulated_graph("dgx-h100", "pcie-narrow:gpu3")])
def test_graphviz_draws_every_vertex_and_edge(make):
    graph = make()
    drawn = subprocess.run(
        [needs.program("dot"), "-Tjson"],
        input=write_topology(graph, "dot"),
        capture_output=True,
        text=True,
        check=True,
    )
    picture = json.loads(drawn.stdout)
    assert drawn.stderr == ""
    assert {each["name"] for each in picture["objects"]} == set(graph.vertex) - {"node"}
    assert len(picture["edges"]) == len(graph.edges)
    degraded = [edge for edge in picture["edges"] if "DEGRADED" in edge["label"]]
    assert len(degraded) == sum(edge.state is State.DEGRADED for edge in graph.edges)
