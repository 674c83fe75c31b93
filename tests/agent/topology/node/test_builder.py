"""The builder on simulated machines, through the real collectors."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from railwatch.agent.simulator.machines import MACHINES
from railwatch.agent.topology.graph import EdgeKind, Graph, MigVertex, Role, State
from railwatch.agent.topology.node.builder import GraphBuilder
from railwatch.agent.topology.node.expected import Configured, Expected, learn
from railwatch.agent.topology.node.paths import paths_of
from railwatch.agent.topology.node.read import read_topology
from railwatch.agent.topology.node.validity import first_violation
from railwatch.agent.topology.node.write import write_topology
from railwatch.collectors.readings.gpu import DriverState, GpuState, NvLinkState
from railwatch.collectors.readings.node import Readings
from support.topologies import SimulatedNode, accept, simulated_graph, simulated_readings

DOWN, DEGRADED, UNKNOWN = State.DOWN, State.DEGRADED, State.UNKNOWN


def trouble(graph):
    parts = [part for part in (*graph.nodes, *graph.edges) if not part.id.endswith("/peer")]
    return {part.id: part.state for part in parts if part.state not in (State.UP, State.UNUSED)}


def evidence(machine):
    return learn(Expected(), simulated_graph(machine))


def build(readings, expected=None):
    return GraphBuilder().build(readings, expected or Expected())


def with_gpu(readings, index, **changes):
    devices = [
        replace(gpu, **changes) if gpu.identity.index == index else gpu for gpu in readings.gpus.devices
    ]
    return replace(readings, gpus=replace(readings.gpus, devices=tuple(devices)))


def switch_links(gpu, state):
    return {f"nvlink:{gpu}-nvswitch{number}": state for number in range(4)}


# On the switchdev tray, a virtual function's port is up only while a job has it.
@pytest.mark.parametrize("machine", [name for name in MACHINES if name != "gb300-roce"])
async def test_a_healthy_machine_gives_the_same_healthy_graph_under_any_load(machine, tmp_path):
    builder = GraphBuilder()
    async with SimulatedNode(machine, tmp_path) as node:
        first = builder.build(await node.read())
        expected = learn(Expected(), first)
        for load in ("idle", "busy", "idle"):
            node.simulation.set_load(load)
            assert builder.build(await node.read(60), expected) is first
    assert trouble(first) == {}
    assert learn(expected, first) is expected
    assert msgspec.json.decode(msgspec.json.encode(expected), type=Expected) == expected


@pytest.mark.parametrize(
    ("machine", "label", "bandwidth", "rails"),
    [
        ("dgx-h100", "NV18", 450e9, [0, 3, 4, 5, 6, 9, 10, 11]),
        ("dgx-a100", "NV12", 300e9, [0, 1, 2, 3, 6, 7, 8, 9]),
        ("gb200", "NV18", 900e9, [0, 1, 3, 4]),
        ("pcie-bridged", "NV12", 300e9, [0, 0, 0, 0, 1, 1, 1, 1]),
        ("roce-l40s", "SYS", pytest.approx(20e9, abs=12e9), [0, 0, 1, 1]),
    ],
)
def test_links_and_rails(machine, label, bandwidth, rails):
    graph = simulated_graph(machine)
    path = paths_of(graph).between("gpu0", "gpu2")
    assert (path.label, path.bandwidth) == (label, bandwidth)
    assert [paths_of(graph).rail(gpu.id) for gpu in graph.gpus] == [(f"mlx5_{n}",) for n in rails]


@pytest.mark.parametrize("remembered", [False, True], ids=["from siblings", "from evidence"])
@pytest.mark.parametrize(
    ("machine", "fault", "states", "detail"),
    [
        ("dgx-h100", "pcie-narrow:gpu3", {"pcie:gpu3": DEGRADED}, "Gen5 x4, expected x16"),
        ("dgx-h100", "pcie-slow:mlx5_0", {"pcie:mlx5_0": DEGRADED}, "Gen2 x16, expected Gen5"),
        ("dgx-h100", "ib-slow:mlx5_0", {"cable:mlx5_0/1": DEGRADED}, "100 Gb/s (1x NDR), expected 400 Gb/s"),
        (
            "dgx-h100",
            "ib-down:mlx5_0",
            {"cable:mlx5_0/1": DOWN, "mlx5_0/1": DOWN},
            "no link, expected 400 Gb/s",
        ),
        ("dgx-h100", "ib-no-sm:mlx5_0", {"cable:mlx5_0/1": DOWN, "mlx5_0/1": DOWN}, "no subnet manager"),
        ("dgx-h100", "nvlink-down:gpu5", {"nvlink:gpu5-nvswitch1": DEGRADED}, "4 of 5 links"),
        ("dgx-h100", "nvlink-all-down:gpu3", switch_links("gpu3", DOWN), "0 of 4 links"),
        (
            "dgx-h100",
            "gpu-lost:gpu3",
            {"pcie:gpu3": DOWN, "gpu3": DOWN, **switch_links("gpu3", DOWN)},
            "no link",
        ),
        ("gb200", "nvlink-down:gpu3", {"nvlink:gpu3-nvswitches": DEGRADED}, "17 of 18 links"),
        ("pcie-bridged", "nvlink-down:gpu2", {"nvlink:gpu0-gpu2": DEGRADED}, "11 of 12 links"),
        (
            "roce-l40s",
            "ib-down:mlx5_0",
            {"cable:mlx5_0/1": DOWN, "mlx5_0/1": DOWN},
            "no link, expected 200 Gb/s",
        ),
    ],
)
def test_a_fault_shows_on_its_own_link_and_moves_no_rail(machine, fault, states, detail, remembered):
    graph = build(simulated_readings(machine, fault), evidence(machine) if remembered else None)
    assert trouble(graph) == states
    assert graph.edge[next(iter(states))].detail == detail
    healthy = simulated_graph(machine)
    assert [paths_of(graph).rail(g.id) for g in graph.gpus] == [
        paths_of(healthy).rail(g.id) for g in healthy.gpus
    ]


async def test_the_graph_follows_faults_and_their_repair(tmp_path):
    builder, expected = GraphBuilder(), evidence("dgx-h100")
    adapter = dict.fromkeys(["mlx5_3", "pcie:mlx5_3", "mlx5_3/1", "cable:mlx5_3/1"], DOWN)
    async with SimulatedNode("dgx-h100", tmp_path) as node:
        healthy = builder.build(await node.read(), expected)
        for fault, states in {
            "ib-missing:mlx5_3": adapter,
            "pcie-uplink-narrow:mlx5_0": {"pcie:switch-0000:16:00.0": DEGRADED},
            "virtual-functions:mlx5_0": {},
        }.items():
            node.simulation.inject(fault)
            graph = builder.build(await node.read(), expected)
            assert trouble(graph) == states
            assert paths_of(graph).rail("gpu0") == ("mlx5_0",)
            expected = learn(expected, graph)
            node.simulation.heal(fault)
            assert builder.build(await node.read(), expected) == healthy


async def test_a_slow_gpu_link_shows_under_load_and_is_not_forgotten_at_rest(tmp_path):
    builder = GraphBuilder()
    async with SimulatedNode("dgx-h100", tmp_path, "idle", ["pcie-slow:gpu3"]) as node:
        assert trouble(builder.build(await node.read())) == {}
        for load in ("busy", "idle"):
            node.simulation.set_load(load)
            assert builder.build(await node.read(60)).edge["pcie:gpu3"].detail == "Gen2 x16, expected Gen5"
        node.simulation.heal("pcie-slow:gpu3")
        node.simulation.set_load("busy")
        assert trouble(builder.build(await node.read(60))) == {}


@pytest.mark.parametrize("state", [GpuState.HUNG, GpuState.RELEASED])
def test_a_silent_gpu_keeps_its_vertex_and_edges_as_unknown(state):
    readings = with_gpu(simulated_readings("dgx-h100"), 3, state=state, sample=None)
    graph = build(readings, evidence("dgx-h100"))
    assert trouble(graph) == {"gpu3": UNKNOWN, **switch_links("gpu3", UNKNOWN)}
    assert graph.vertex["gpu3"].memory == graph.vertex["gpu2"].memory > 0
    assert graph.edge["nvlink:gpu3-nvswitch0"].bandwidth is None


def test_a_gpu_that_is_gone_after_a_reboot_keeps_its_place_though_its_index_has_passed_on():
    before = simulated_graph("pcie-bridged")
    readings = simulated_readings("pcie-bridged", "gpu-missing:gpu1")
    graph = build(readings, evidence("pcie-bridged"))
    gone = f"gpu-{before.vertex['gpu1'].pci_address}"
    # Its partner, once gpu3, is now gpu2.
    assert trouble(graph) == {gone: DOWN, f"pcie:{gone}": DOWN, f"nvlink:gpu2-{gone}": DOWN}
    assert (graph.vertex[gone].uuid, graph.vertex[gone].index) == (before.vertex["gpu1"].uuid, None)
    assert paths_of(graph).between("gpu0", "gpu1").label == "NV12"

    expected = learn(evidence("pcie-bridged"), graph)
    assert build(readings, expected) == graph
    assert build(simulated_readings("pcie-bridged"), expected).edges == before.edges


def test_a_gpu_that_only_the_pci_bus_shows_appears():
    graph = simulated_graph("dgx-h100", "gpu-init-failed:gpu3")
    assert graph.gpus[-1].id == f"gpu-{simulated_graph('dgx-h100').vertex['gpu3'].pci_address}"
    assert (graph.gpus[-1].state, graph.gpus[-1].detail) == (UNKNOWN, "the driver does not list it")
    without_driver = simulated_graph("dgx-h100", "driver-unloaded")
    assert [(gpu.id, gpu.state) for gpu in without_driver.gpus] == [(f"gpu{n}", UNKNOWN) for n in range(8)]


def test_a_replaced_card_takes_the_old_ones_place():
    graph = build(simulated_readings("dgx-h100", "gpu-replaced:gpu3"), evidence("dgx-h100"))
    assert (trouble(graph), len(graph.gpus)) == ({}, 8)
    assert graph.vertex["gpu3"].uuid != simulated_graph("dgx-h100").vertex["gpu3"].uuid


def test_cards_with_no_bridge_are_healthy_unless_they_once_had_one():
    readings = simulated_readings("pcie-bridged")
    for index in (0, 2):
        sample = readings.gpus.devices[index].sample
        links = tuple(type(link)(link.link, NvLinkState.DOWN) for link in sample.nvlinks)
        readings = with_gpu(readings, index, sample=replace(sample, nvlinks=links))
    assert trouble(build(readings)) == {}
    assert trouble(build(readings, evidence("pcie-bridged"))) == {"nvlink:gpu0-gpu2": DOWN}


def test_a_gpu_put_into_mig_mode_has_instances_and_misses_no_nvlink():
    mig = simulated_readings("h100-mig").gpus.devices[0].sample
    graph = build(with_gpu(simulated_readings("dgx-h100"), 0, sample=mig), evidence("dgx-h100"))
    assert trouble(graph) == {}
    assert [each.profile for each in graph.all(MigVertex)] == ["3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb"]
    assert paths_of(graph).rail("gpu0/mig2") == ("mlx5_0",)


def test_a_port_that_never_had_a_cable_is_unused():
    assert simulated_graph("dgx-h100").edge["cable:mlx5_7/1"].state is State.UNUSED


@pytest.mark.parametrize(
    "fault",
    [
        "pcie-narrow:gpu3",
        "ib-slow:mlx5_0",
        "ib-down:mlx5_0",
        "nvlink-down:gpu5",
        "nvlink-all-down:gpu3",
        "gpu-missing:gpu1",
        "ib-missing:mlx5_3",
    ],
)
def test_accepted_hardware_is_the_new_normal_until_it_has_shown_better(fault):
    readings, expected = simulated_readings("dgx-h100", fault), evidence("dgx-h100")
    faulty = build(readings, expected)
    assert trouble(faulty)
    expected = accept(expected, faulty)
    assert trouble(build(readings, learn(expected, build(readings, expected)))) == {}
    expected = learn(expected, build(simulated_readings("dgx-h100"), expected))
    assert trouble(build(readings, expected)) == trouble(faulty)


def test_the_operators_word_overrides_evidence():
    configured = Configured(
        gpus=9,
        port_bandwidth={"mlx5_0": 0, "mlx5_7/1": 25e9, "mlx5_3": 100e9},
        roles={"mlx5_[12]": Role.MANAGEMENT},
    )
    graph = build(
        simulated_readings("dgx-h100", "ib-down:mlx5_0"), replace(evidence("dgx-h100"), configured=configured)
    )
    assert trouble(graph) == {
        "node": DEGRADED,
        "cable:mlx5_3/1": DEGRADED,
        "cable:mlx5_7/1": DOWN,
        "mlx5_7/1": DOWN,
    }
    assert graph.vertex["mlx5_1"].role is Role.MANAGEMENT
    graph = build(simulated_readings("gb200"), Expected(configured=Configured(nvlinks=20)))
    assert graph.edge["nvlink:gpu0-nvswitches"].detail == "18 of 20 links"


def test_a_collector_with_nothing_fresh_makes_its_part_unknown_and_never_down():
    healthy, expected = simulated_graph("dgx-h100"), evidence("dgx-h100")
    graph = build(Readings(), expected)
    assert {edge.id for edge in graph.edges} >= {e.id for e in healthy.edges if e.kind is not EdgeKind.SOCKET}
    assert set(trouble(graph).values()) == {UNKNOWN}
    assert learn(expected, graph).edges == expected.edges


SAMPLES = [
    ("dgx-h100",),
    ("dgx-h100", "gpu-lost:gpu3"),
    ("dgx-h100", "gpu-missing:gpu1"),
    ("dgx-h100", "nvlink-down:gpu5"),
    ("dgx-h100", "pcie-narrow:gpu3"),
    ("dgx-h100", "ib-slow:mlx5_0"),
    ("dgx-h100", "ib-missing:mlx5_3"),
    ("dgx-h100", "driver-unloaded"),
    ("h100-mig",),
    ("gb200",),
    ("pcie-bridged",),
    ("pcie-bridged", "gpu-missing:gpu1"),
]
_missing_parts = st.sets(st.sampled_from(["host", "gpus", "rdma", "pci", "numa"]), max_size=3)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(SAMPLES), _missing_parts), min_size=2, max_size=4))
def test_any_history_gives_a_sound_graph_and_the_cache_hides_no_change(history):
    builder, expected = GraphBuilder(), Expected()
    for sample, missing in history:
        readings = replace(simulated_readings(*sample), **dict.fromkeys(missing))
        graph = builder.build(readings, expected)
        assert graph == build(readings, expected)
        assert read_topology(write_topology(graph, "json").encode(), "graph.json") == graph
        assert write_topology(graph, "tree")
        if readings.gpus and readings.gpus.driver is DriverState.OK:
            assert {gpu.identity.uuid for gpu in readings.gpus.devices} <= {gpu.uuid for gpu in graph.gpus}
        expected = learn(expected, graph)
        for each in (expected, accept(expected, graph)):
            assert first_violation(Graph(nodes=each.nodes, edges=each.edges)) is None
