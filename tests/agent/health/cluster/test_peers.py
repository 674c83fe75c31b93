import pytest
from msgspec.structs import replace

from railwatch.agent.topology.graph import State
from railwatch.agent.topology.node.builder import GraphBuilder
from support.fabric_watch import Watch
from support.fleets import Fleet
from support.topologies import simulated_graph, simulated_readings


def with_driver(graph, version):
    return replace(graph, graph=graph.graph | {"version:NVIDIA driver": version})


def halved(graph, prefix):
    """As a host that was never any better sees itself."""
    edges = (
        replace(e, bandwidth=e.bandwidth / 2, expected_bandwidth=e.bandwidth / 2)
        if e.id.startswith(prefix) and e.bandwidth
        else e
        for e in graph.edges
    )
    return replace(graph, edges=tuple(edges))


@pytest.mark.parametrize(
    ("links", "words"),
    [
        ("cable:", "slowest compute port 200 Gb/s, where its peers have 400 Gb/s"),
        ("pcie:gpu", "slowest PCIe link of a GPU 32 GB/s, where its peers have 63 GB/s"),
        ("pcie:mlx5", "slowest PCIe link of a compute HCA 32 GB/s, where its peers have 63 GB/s"),
        ("nvlink:", "NVLink bandwidth of a GPU 225 GB/s, where its peers have 450 GB/s"),
    ],
)
def test_a_slow_host_of_the_same_shape_as_its_peers_is_named_and_degraded(fleet, links, words):
    """https://github.com/NVIDIA/nccl-tests/issues/106"""
    watch = Watch()
    for host, graph in fleet.graphs().items():
        watch.update_host(host, halved(graph, links) if host == "gpu007" else graph)
    assert watch.after(119) == []
    assert watch.after(1) == [("host_unlike_peers", "host:gpu007")]
    assert watch.findings[0].summary == f"gpu007: {words}"
    assert watch.fabric.hosts["gpu007"].state is State.DEGRADED
    watch.update_host("gpu007", fleet.graph("gpu007"))
    assert watch.after() == []


def test_a_host_whose_ports_are_all_slow_is_one_finding_also_with_a_scan(fleet, watch):
    watch.update_host("gpu007", halved(fleet.graph("gpu007"), "cable:"))
    assert watch.after(3600) == [("host_unlike_peers", "host:gpu007")]


def test_a_host_that_never_had_its_eighth_gpu_is_named(fleet, watch):
    graph = fleet.graph("gpu007")
    nodes = tuple(vertex for vertex in graph.nodes if vertex.id != "gpu7")
    edges = tuple(edge for edge in graph.edges if "gpu7" not in (edge.source, edge.target))
    watch.update_host("gpu007", replace(graph, nodes=nodes, edges=edges))
    watch.after(120)
    assert [finding.summary for finding in watch.findings] == ["gpu007: GPUs 7, where its peers have 8"]


@pytest.mark.parametrize(
    "fault", ["gpu-lost:gpu3", "pcie-narrow:gpu3", "nvlink-down:gpu3", "ib-slow:mlx5_0", "ib-down:mlx5_0"]
)
def test_a_fault_that_the_agent_knows_of_is_left_to_it(fault):
    watch, healthy = Watch(), simulated_graph("dgx-h100")
    for host in "abcdefg":
        watch.monitor.update_host(host, healthy)
    watch.monitor.update_host("h", simulated_graph("dgx-h100", fault))
    assert watch.after(3600) == []


def test_a_mixed_fleet_is_no_fault(watch):
    for host, graph in Fleet(1, "gb200", prefix="gb").graphs().items():
        watch.monitor.update_host(host, with_driver(graph, "580.1"))
    watch.monitor.update_host("mig", simulated_graph("h100-mig"))
    assert watch.after(3600) == []


def test_an_upgrade_is_a_finding_only_while_few_differ_for_long(fleet, watch):
    def upgraded(count):
        for host in fleet.names[:count]:
            watch.update_host(host, with_driver(fleet.graph(host), "999.1"))
        return [component for _, component in watch.after(300)]

    assert upgraded(1) == ["host:gpu000"]
    assert watch.findings[0].summary.startswith("gpu000: NVIDIA driver 999.1, where its peers have 5")
    assert watch.fabric.hosts["gpu000"].state is State.UP
    assert upgraded(4) == upgraded(16) == upgraded(28) == []
    assert upgraded(31) == ["host:gpu031"]
    watch.monitor.forget_host("gpu031")
    assert watch.after() == []


def test_one_adapter_with_other_firmware_shows_from_the_readings_on():
    readings, watch = simulated_readings("dgx-h100"), Watch()
    first, *rest = readings.rdma.adapters
    odd = replace(readings, rdma=replace(readings.rdma, adapters=(replace(first, firmware="1.2.3"), *rest)))
    builder = GraphBuilder()
    for host in "abcd":
        watch.monitor.update_host(host, builder.build(odd if host == "d" else readings))
    assert watch.after(300) == [("host_version_differs", "host:d")]
    assert watch.findings[0].summary == (
        f"d: {first.board_id} firmware 1.2.3, {first.firmware}, where its peers have {first.firmware}"
    )


def test_two_peers_are_too_few(fleet):
    watch = Watch()
    for host in fleet.names[:3]:
        watch.update_host(host, with_driver(fleet.graph(host), "1" if host == "gpu000" else "2"))
    assert watch.after(3600) == []
