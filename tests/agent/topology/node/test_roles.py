"""Roles and rails, on real layouts and on small machines that each pose one question."""

import pytest
import yaml
from msgspec.structs import replace

from railwatch.agent.placement.node.placer import place
from railwatch.agent.placement.request import PlacementRequest
from railwatch.agent.simulator.machines import MACHINES
from railwatch.agent.topology.graph import AdapterVertex, EdgeKind, GpuVertex, Role, State
from railwatch.agent.topology.node.builder import GraphBuilder
from railwatch.agent.topology.node.draft import Draft
from railwatch.agent.topology.node.expected import Expected, learn
from railwatch.agent.topology.node.paths import paths_of
from support import needs
from support.sysfs import captured
from support.topologies import accept, read_sysfs, simulated_graph, simulated_readings

IB, ETHERNET = "InfiniBand", "Ethernet"
CX5, CX6, CX6_LX, CX7, CX8 = "MT4119", "MT4123", "MT4127", "MT4129", "MT4131"
BLUEFIELD_3, VIRTUAL = "MT41692", "MT4126"


def rails(graph):
    return [" ".join(paths_of(graph).rail(gpu.id)) for gpu in graph.gpus]


def compute(graph):
    return {adapter.id for adapter in graph.adapters if adapter.role is Role.COMPUTE}


@pytest.mark.parametrize(
    ("tree", "rail", "front_end", "handed_out"),
    [
        ("gb300-ib-tray", "mlx5_", {"mlx5_4", "mlx5_5"}, "mlx5_"),
        ("gb300-roce-tray", "rdma_rail", {"mlx5_8", "mlx5_17"}, "rdma_vf_rail"),
    ],
)
def test_a_real_tray_has_the_rails_of_its_manifest(tmp_path, tree, rail, front_end, handed_out):
    graph = GraphBuilder().build(read_sysfs(captured(tree, tmp_path)))
    assert rails(graph) == [f"{rail}{number}" for number in range(4)]
    assert {adapter.id for adapter in graph.adapters} - compute(graph) == front_end
    assert {part.state for part in (*graph.nodes, *graph.edges)} <= {State.UP, State.UNUSED}
    assert place(graph, PlacementRequest(gpus=4)).hosts[0].nics == tuple(f"{handed_out}{n}" for n in range(4))


@pytest.mark.parametrize("name", MACHINES)
def test_each_simulated_machine_has_the_rails_that_it_was_built_with(name):
    graph, adapters = simulated_graph(name), MACHINES[name].adapters
    built = {adapter.name for adapter in adapters if adapter.gpu is not None}
    assert compute(graph) == built
    assert all(rails(graph)[a.gpu] == (a.parent or a.name) for a in adapters if a.gpu is not None)
    assert set(place(graph, PlacementRequest(gpus=2)).hosts[0].nics) <= built


def without(readings, names):
    """As if the cards of those devices had left the PCI bus before the agent started."""
    cards = {each.pci_address[:-1] for each in readings.rdma.adapters if each.name in names}
    adapters = tuple(each for each in readings.rdma.adapters if each.pci_address[:-1] not in cards)
    devices = tuple(each for each in readings.pci.devices if each.address[:-1] not in cards)
    return replace(
        readings, rdma=replace(readings.rdma, adapters=adapters), pci=replace(readings.pci, devices=devices)
    )


@pytest.mark.parametrize("gone", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("machine", "names", "front_end"),
    [
        ("gb200", ["mlx5_0", "mlx5_1", "mlx5_3", "mlx5_4"], {"mlx5_2", "mlx5_5"}),
        ("gb300", ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"], {"mlx5_4", "mlx5_5"}),
        ("gb300-roce", [f"rdma_rail{number}" for number in range(4)], {"mlx5_8", "mlx5_17"}),
    ],
)
def test_a_trays_front_end_is_no_rail_whichever_cards_are_left(machine, names, front_end, gone):
    graph = GraphBuilder().build(without(simulated_readings(machine), names[:gone]))
    assert front_end <= graph.vertex.keys() - compute(graph)
    assert not front_end & set(place(graph, PlacementRequest(gpus=4)).hosts[0].nics)


@pytest.mark.parametrize("gone", [2, 4])
@pytest.mark.parametrize(("machine", "rail"), [("gb300", "mlx5_"), ("gb300-roce", "rdma_rail")])
def test_accepting_the_loss_of_rails_changes_no_role_on_an_unfamiliar_machine(machine, rail, gone):
    whole = replace(simulated_readings(machine), gpus=None)
    before = GraphBuilder().build(whole)
    expected = learn(Expected(), before)
    readings = without(whole, [f"{rail}{number}" for number in range(gone)])
    expected = accept(expected, GraphBuilder().build(readings, expected))
    after = GraphBuilder().build(readings, expected)
    assert f"{rail}0" not in after.vertex
    assert {(a.id, a.role) for a in after.adapters} < {(a.id, a.role) for a in before.adapters}
    assert compute(GraphBuilder().build(whole, learn(expected, after))) == compute(before)


@pytest.mark.parametrize("gone", [1, 2, 3])
@pytest.mark.parametrize(("tree", "rail"), [("gb300-ib-tray", "mlx5_"), ("gb300-roce-tray", "rdma_rail")])
def test_a_real_tray_misses_the_rail_cards_that_were_gone_at_the_first_start(tmp_path, tree, rail, gone):
    whole, names = read_sysfs(captured(tree, tmp_path)), [f"{rail}{number}" for number in range(gone)]
    graph = GraphBuilder().build(without(whole, names))
    missed = [(each.pci_address, each.role) for each in graph.adapters if each.state is State.DOWN]
    assert missed == [(each.pci_address, Role.COMPUTE) for each in whole.rdma.adapters if each.name in names]


class Machine:
    """GPUs spread over two NUMA nodes, each below a PCIe switch of its own."""

    def __init__(self, gpus):
        self.draft, self.gpus = Draft(), gpus
        for index in range(gpus):
            root = self.draft.host_bridge(f"g{index}", self.draft.numa(2 * index // gpus))
            self.draft.link(EdgeKind.PCIE, self.draft.pcie_switch(str(index)).id, root)
            self.draft.add(GpuVertex(id=f"gpu{index}", state=State.UP, pci_address=f"0000:{index:02x}:00.0"))
            self.draft.link(EdgeKind.PCIE, f"gpu{index}", f"switch-{index}")

    def add(self, name, model, layer, *, beside=(), nodes=(), board=None, state=State.UP, rate=50e9):
        """One card beside each of those GPUs, or on a root port of each of those NUMA nodes."""
        draft = self.draft
        roots = [draft.host_bridge(f"{name}{i}", draft.numa(node)) for i, node in enumerate(nodes)]
        for number, above in enumerate([*(f"switch-{gpu}" for gpu in beside), *roots]):
            address = f"0001:{len(draft.vertices):02x}:00.0"
            fields = {"pci_address": address, "model": model, "board_id": board, "guid": address}
            adapter = draft.add(
                AdapterVertex(id=f"{name}{number}", state=State.UP, role=Role.COMPUTE, **fields)
            )
            draft.link(EdgeKind.PCIE, adapter, above)
            draft.link(EdgeKind.CABLE, *draft.port(adapter, 1, state, link_layer=layer), rate, state)
        return self

    def kinds(self):
        """The names of the kinds that are compute, which each is wholly or not at all."""
        graph = self.draft.finish()
        kinds = {name.rstrip("0123456789") for name in compute(graph)}
        assert compute(graph) == {a.id for a in graph.adapters if a.id.rstrip("0123456789") in kinds}
        return kinds


BOTH, FOUR = (0, 1), (0, 0, 1, 1)
LAYOUTS = {
    "SuperNICs beside the GPUs, and InfiniBand storage": Machine(8)
    .add("rail", BLUEFIELD_3, ETHERNET, beside=range(8))
    .add("other", CX7, IB, beside=(0, 4)),
    "SuperNICs and DPUs on the same switches": Machine(8)
    .add("rail", BLUEFIELD_3, ETHERNET, beside=range(8), board="B3140H")
    .add("other", BLUEFIELD_3, ETHERNET, beside=(0, 4), board="B3220"),
    "SuperNICs on root ports": Machine(4)
    .add("rail", BLUEFIELD_3, ETHERNET, nodes=FOUR)
    .add("other", CX7, ETHERNET, nodes=BOTH),
    "a faster DPU": Machine(4)
    .add("rail", CX6, ETHERNET, nodes=BOTH, rate=25e9)
    .add("other", BLUEFIELD_3, ETHERNET, nodes=BOTH),
    "a front end of the rails' chip": Machine(4)
    .add("rail", CX7, ETHERNET, nodes=FOUR, board="one")
    .add("other", CX7, ETHERNET, nodes=BOTH, board="another"),
    "a rail replaced by another board": Machine(4)
    .add("rail", CX7, IB, nodes=(0, 0, 1), board="one")
    .add("rail_new", CX7, IB, nodes=(1,), board="another"),
    "a rail replaced by another chip": Machine(4)
    .add("rail", CX6, IB, beside=range(3))
    .add("rail_new", CX7, IB, beside=(3,)),
    "the rails of one CPU gone, beside a slower front end": Machine(4)
    .add("rail", CX8, ETHERNET, nodes=(1, 1))
    .add("other", CX7, ETHERNET, nodes=BOTH),
    "a rail gone, beside a front end of its chip": Machine(4)
    .add("rail", CX7, ETHERNET, nodes=(0, 1, 1), board="one")
    .add("other", CX7, ETHERNET, nodes=BOTH, board="another"),
    "more management cards than rails": Machine(4)
    .add("rail", CX5, ETHERNET, nodes=(0,))
    .add("other", CX6_LX, ETHERNET, nodes=BOTH),
    "Ethernet as fast as InfiniBand": Machine(4)
    .add("rail", CX7, IB, nodes=BOTH)
    .add("other", CX7, ETHERNET, nodes=BOTH),
    "a spare InfiniBand card": Machine(4)
    .add("rail", CX7, ETHERNET, nodes=BOTH)
    .add("other", CX7, IB, nodes=(0,), state=State.UNUSED),
    "rails with no cable": Machine(4)
    .add("rail", CX8, IB, nodes=FOUR, state=State.UNUSED)
    .add("other", CX7, ETHERNET, nodes=BOTH),
    "a VM with a front end alone": Machine(2).add("other", VIRTUAL, ETHERNET, nodes=(0,)),
    "a VM with RoCE rails": Machine(4).add("rail", VIRTUAL, ETHERNET, nodes=FOUR),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rails_are_told_from_the_front_end(layout):
    machine = LAYOUTS[layout]
    names = {name.rstrip("0123456789") for name in machine.draft.vertices if "/" not in name}
    assert machine.kinds() == {name for name in names if name.startswith("rail")}


@pytest.mark.parametrize(
    ("capture", "model", "layer", "each"), [("azure-gb300", VIRTUAL, IB, 1), ("oci-gb200", CX8, ETHERNET, 2)]
)
def test_the_adapters_of_a_cloud_tray_are_divided_by_numa_node(capture, model, layer, each):
    document = yaml.safe_load(needs.shared(f"dra/resourceslice-{capture}-dranet.yaml").read_text())
    slices = document.get("items", [document])
    devices = [device["attributes"] for item in slices for device in item["spec"]["devices"]]
    nodes = [d["dra.net/numaNode"]["int"] for d in devices if d.get("dra.net/rdma", {}).get("bool")]
    machine = Machine(4).add("rail", model, layer, nodes=nodes).add("other", CX7, ETHERNET, nodes=BOTH)
    assert rails(machine.draft.finish()) == [
        " ".join(f"rail{each * gpu + n}" for n in range(each)) for gpu in range(4)
    ]
