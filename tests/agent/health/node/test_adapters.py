"""Cards, functions, devices and ports that are away or slow: which of that is a fault, and how grave."""

import pytest
from msgspec.structs import replace

from railwatch.agent.placement.node.placer import place
from railwatch.agent.placement.request import PlacementRequest
from railwatch.agent.topology.graph import Role, State
from railwatch.agent.topology.node.paths import paths_of
from railwatch.collectors.readings.node import CollectorState
from railwatch.collectors.readings.pci import PciKind
from railwatch.collectors.readings.rdma import PHYSICAL_DISABLED, PORT_DOWN, Adapter, Port
from support.nodes import found, stepped_node
from support.topologies import simulated_readings

POLLING, NO_LID = 2, 0xFFFF
DGX_RAILS = [f"mlx5_{number}" for number in (0, 3, 4, 5, 6, 9, 10, 11)]
GB200_RAILS = ["mlx5_0", "mlx5_1", "mlx5_3", "mlx5_4"]
NEVER_LINKED = {"state": PORT_DOWN, "physical_state": POLLING, "lid": NO_LID, "counters": {}}


def layout(graph):
    """Each GPU's rail, and each adapter's role, by PCI address."""
    rails = [[graph.vertex[name].pci_address for name in paths_of(graph).rail(gpu.id)] for gpu in graph.gpus]
    return rails, {each.pci_address: each.role for each in graph.adapters if not each.virtual_function}


def node_without_gpus(folder, machine, **options):
    return stepped_node(folder, machine, disable_collector=["nvml", "workloads"], **options)


def set_ports(bench, names, **fields):
    adapters = [
        replace(each, ports=tuple(replace(port, **fields) for port in each.ports))
        if each.name in names
        else each
        for each in bench.readings.rdma.adapters
    ]
    bench.set(rdma=replace(bench.readings.rdma, adapters=tuple(adapters)))


def set_functions(bench, chosen, **fields):
    devices = [replace(each, **fields) if chosen(each) else each for each in bench.readings.pci.devices]
    bench.set(pci=replace(bench.readings.pci, devices=tuple(devices)))


def unlist(bench, *names, **fields):
    kept = tuple(each for each in bench.readings.rdma.adapters if each.name not in names)
    bench.set(rdma=replace(bench.readings.rdma, adapters=kept, **fields))


@pytest.mark.parametrize("at_start", [False, True], ids=["later", "at the first start"])
@pytest.mark.parametrize(
    ("machine", "fault"),
    [
        ("roce-l40s", "ib-in-pod:mlx5_0"),
        ("gb200", "ib-in-pod:all"),
        ("cloud-vm", "ib-in-pod:mlx5_ib2"),
        ("roce-l40s", "ib-set-down:mlx5_0"),
        ("roce-bonded", "ib-set-down:mlx5_bond_0"),
        ("gb200", "ib-wait-full:all"),
    ],
)
async def test_routine_work_is_no_fault_and_moves_no_rail(tmp_path, machine, fault, at_start):
    async with node_without_gpus(tmp_path, machine, faults=[fault] * at_start) as node:
        seen = [node.snapshot]
        if not at_start:
            node.simulation.inject(fault)
        seen += [await node.step(), await node.restart(), await node.step(200)]
        node.simulation.heal(fault)
        seen += [await node.step(), await node.step()]
    assert [(found(each), each.report.status) for each in seen] == [([], "ok")] * len(seen)
    assert all(layout(each.graph) == layout(seen[-1].graph) for each in seen)


@pytest.mark.parametrize("at_start", [False, True], ids=["later", "at the first start"])
@pytest.mark.parametrize(
    ("machine", "fault", "check"),
    [
        ("gb300", "ib-no-device:mlx5_1", "adapter_missing"),
        ("gb300", "ib-missing:mlx5_1", "adapter_missing"),
        ("gb300-roce", "ib-missing:rdma_rail2", "adapter_missing"),
        ("gb300-roce", "ib-no-device:rdma_rail0", "adapter_missing"),
        ("roce-bonded", "ib-no-device:mlx5_bond_1", "adapter_missing"),
        ("roce-l40s", "ib-no-device:mlx5_1", "adapter_missing"),
        ("cloud-vm", "ib-down:mlx5_ib2", "port_down"),
        ("gb300-roce", "bond-leg-down:rdma_rail1", "port_down"),
        ("roce-bonded", "bond-leg-down:mlx5_bond_0", "secondary_port_fault"),
        ("gb200", "ib-down:mlx5_2", "secondary_port_fault"),
        ("gb200", "ib-no-device:mlx5_2", "secondary_port_fault"),
    ],
)
async def test_a_fault_is_one_finding_until_it_is_accepted(tmp_path, machine, fault, check, at_start):
    async with node_without_gpus(tmp_path, machine, faults=[fault] * at_start) as node:
        if not at_start:
            node.simulation.inject(fault)
        [(name, component)] = found(await node.step())
        assert name == check
        await node.accept(component)
        assert found(await node.step()) == found(await node.restart()) == []
        node.simulation.heal(fault)
        assert found(await node.step()) == []
        node.simulation.inject(fault)
        assert [name for name, _ in found(await node.step())] == [check]


@pytest.mark.parametrize(("fault", "check"), [("ib-down", "port_down"), ("ib-slow", "port_slow")])
def test_the_planes_of_one_rail_are_one_finding(make_bench, fault, check):
    bench = make_bench(machine="gb300-roce")
    bench.evaluate()
    bench.take("rdma", f"{fault}:rdma_rail0")
    assert [name for name, _ in bench.evaluate(after=10)] == [check]
    assert [cable.findings for cable in paths_of(bench.graph).cables("rdma_rail0")] == [(check,)] * 4


def test_accepting_a_slow_cable_changes_no_role(bench):
    before = layout(bench.graph)
    bench.take("rdma", "ib-slow:mlx5_0")
    assert bench.evaluate(after=10) == [("port_slow", "cable:mlx5_0/1")]
    bench.monitor.accept("cable:mlx5_0/1")
    assert (bench.evaluate(after=10), layout(bench.graph)) == ([], before)


def test_an_adapter_in_a_pod_is_not_handed_out(bench):
    unlist(bench, "mlx5_0", exclusive=True)
    assert bench.evaluate(after=10) == []
    assert set(place(bench.graph, PlacementRequest(gpus=8)).hosts[0].nics) == set(DGX_RAILS[1:])


@pytest.mark.parametrize("function", [{"driver": None}, {"has_rdma_device": False}, {"width": None}])
def test_exclusive_mode_hides_no_dead_card(bench, function):
    [card] = (e for e in bench.readings.pci.devices if e.address == bench.graph.vertex["mlx5_0"].pci_address)
    unlist(bench, "mlx5_0", exclusive=True)
    set_functions(bench, lambda each: each.address in (card.address, card.parent), **function)
    assert bench.evaluate(after=10) == [("adapter_missing", "mlx5_0")]


@pytest.mark.parametrize(
    ("machine", "findings"), [("gb200", [("adapter_missing", "node")]), ("roce-l40s", [])]
)
def test_with_no_rdma_driver_only_cards_that_are_meant_for_rdma_are_missed(make_bench, machine, findings):
    bench = make_bench(machine=machine)
    set_functions(bench, lambda each: each.kind is PciKind.NIC, has_rdma_device=False)
    bench.set(rdma=None)
    bench.set_status("infiniband", CollectorState.ABSENT)
    assert bench.evaluate() == findings


@pytest.mark.parametrize("why", ["excluded", "given to a VM"])
def test_a_card_that_is_left_alone_on_purpose_is_not_missed(make_bench, why):
    bench = make_bench()
    address = bench.readings.rdma.adapters[0].pci_address
    unlist(bench, "mlx5_0", skipped_functions=(address,) * (why == "excluded"))
    driver = "mlx5_core" if why == "excluded" else "vfio-pci"
    set_functions(bench, lambda each: each.address == address, has_rdma_device=False, driver=driver)
    assert (bench.evaluate(), bench.report.status) == ([], "ok")


@pytest.mark.parametrize("down", [4, 8])
@pytest.mark.parametrize("sign", [{}, {"lid": 0x644}, {"counters": {"link_downed": 1}}], ids=str)
def test_disabled_rails_at_the_first_start_need_a_sign_of_a_cable(make_bench, down, sign):
    bench = make_bench()
    set_ports(bench, DGX_RAILS[:down], **NEVER_LINKED | sign | {"physical_state": PHYSICAL_DISABLED})
    assert {check for check, _ in bench.evaluate()} == ({"port_down"} if sign else set())
    assert [each.id for each in bench.graph.adapters if each.role is Role.COMPUTE] == DGX_RAILS


@pytest.mark.parametrize(
    ("machine", "dark"),
    [
        *(("dgx-h100", DGX_RAILS[:count]) for count in (4, 8)),
        *(("gb300", [f"mlx5_{number}" for number in range(count)]) for count in (2, 3, 4)),
        *(("gb300-roce", [f"rdma_rail{number}" for number in range(count)]) for count in (2, 4)),
    ],
)
def test_rails_that_are_dark_since_the_boot_are_down_until_accepted(make_bench, machine, dark):
    bench = make_bench(machine=machine)
    set_ports(bench, dark, **NEVER_LINKED)
    assert {check for check, _ in bench.evaluate()} == {"port_down"}
    down = {edge.source.partition("/")[0] for edge in bench.graph.edges if edge.state is State.DOWN}
    assert down == set(dark)
    bench.monitor.accept(None)
    assert bench.evaluate(after=10) == []
    bench.restart()
    assert bench.evaluate(after=10) == bench.evaluate(after=600) == []
    assert {each.id for each in bench.graph.adapters if each.role is Role.COMPUTE} >= set(dark)
    assert not {"mlx5_8", "mlx5_17"} & {each.id for each in bench.graph.adapters if each.role is Role.COMPUTE}


def test_rails_whose_interfaces_were_never_set_up_are_unused(make_bench):
    bench = make_bench(machine="gb300-roce")
    set_ports(bench, [f"rdma_rail{number}" for number in range(4)], **NEVER_LINKED, admin_up=False)
    assert bench.evaluate() == []


@pytest.mark.parametrize("dark", [["mlx5_0"], ["mlx5_0", "mlx5_1"]])
def test_idle_cards_that_are_not_plainly_rails_are_unused(make_bench, dark):
    bench = make_bench(machine="roce-l40s")
    set_ports(bench, dark, **NEVER_LINKED)
    assert bench.evaluate() == []


@pytest.mark.parametrize("dark", [0, 2, 4])
def test_the_second_port_of_a_rail_card_is_spare(make_bench, dark):
    bench = make_bench(machine="gb200")
    set_ports(bench, GB200_RAILS[:dark], **NEVER_LINKED)
    adapters = [
        replace(each, ports=(*each.ports, replace(each.ports[0], number=2, guid=None, **NEVER_LINKED)))
        if each.name in GB200_RAILS
        else each
        for each in bench.readings.rdma.adapters
    ]
    bench.set(rdma=replace(bench.readings.rdma, adapters=tuple(adapters)))
    bench.evaluate()
    down = [edge.id for edge in bench.graph.edges if edge.state is State.DOWN]
    assert down == [f"cable:{name}/1" for name in GB200_RAILS[:dark]]


@pytest.mark.parametrize("sign", [{"counters": {"link_downed": 1}}, {"lid": 0x21}], ids=str)
def test_a_disabled_port_outside_the_rails_is_unused_at_the_first_start(make_bench, sign):
    bench = make_bench()
    set_ports(bench, ["mlx5_1"], **NEVER_LINKED | sign | {"physical_state": PHYSICAL_DISABLED})
    assert bench.evaluate(after=10) == bench.evaluate(after=600) == []
    assert bench.graph.edge["cable:mlx5_1/1"].state is State.UNUSED


def test_a_storage_port_that_worked_and_is_disabled_is_a_warning_until_accepted(bench):
    set_ports(bench, ["mlx5_1"], **NEVER_LINKED | {"physical_state": PHYSICAL_DISABLED})
    assert bench.evaluate(after=10) == [("secondary_port_fault", "cable:mlx5_1/1")]
    bench.monitor.accept("cable:mlx5_1/1")
    assert bench.evaluate(after=10) == []


def test_a_spare_port_beside_one_linked_sibling_has_no_cable(bench):
    assert not bench.graph.edge["cable:mlx5_7/1"].wired


@pytest.mark.parametrize(("name", "rates"), [("mlx5_0", []), ("mlx5_1", ["mlx5_1=400"])])
def test_a_disabled_rail_or_port_with_a_configured_rate_is_down(make_bench, name, rates):
    bench = make_bench(port_rates=rates)
    bench.evaluate()
    set_ports(bench, [name], **NEVER_LINKED | {"physical_state": PHYSICAL_DISABLED})
    assert [component for _, component in bench.evaluate(after=10)] == [f"cable:{name}/1"]


@pytest.mark.parametrize(
    ("ports", "layer", "speed", "width", "slow"),
    [
        (3, "InfiniBand", "NDR", 1, True),
        (4, "InfiniBand", "NDR", 1, True),
        (4, "InfiniBand", "NDR", 2, False),  # split cables
        (4, "InfiniBand", "XDR", 1, True),
        (4, "InfiniBand", "XDR", 2, False),
        (3, "Ethernet", "NDR", 1, True),
        (4, "Ethernet", "NDR", 1, False),
    ],
)
def test_few_lanes_at_the_first_start(make_bench, ports, layer, speed, width, slow):
    bench = make_bench(machine="gb200")
    set_ports(bench, GB200_RAILS, link_layer=layer)
    set_ports(bench, GB200_RAILS[:ports], speed=speed, width=width, bandwidth=12.5e9 * width)
    assert bench.evaluate() == [("port_slow", f"cable:{name}/1") for name in GB200_RAILS[:ports]] * slow


def test_a_port_that_is_set_up_again_has_time_to_train(make_bench):
    bench = make_bench(machine="roce-l40s")
    bench.evaluate()
    set_ports(bench, ["mlx5_0"], state=PORT_DOWN, physical_state=PHYSICAL_DISABLED, admin_up=False)
    assert bench.evaluate(after=600) == []
    set_ports(bench, ["mlx5_0"], admin_up=True)
    assert bench.evaluate(after=10) == bench.evaluate(after=60) == []
    assert bench.evaluate(after=60) == [("port_down", "cable:mlx5_0/1")]


def test_the_last_front_end_port_is_critical(make_bench):
    bench = make_bench(machine="gb200")
    bench.evaluate()
    set_ports(bench, ["mlx5_2", "mlx5_5"], **NEVER_LINKED)
    assert bench.evaluate(after=10) == [("port_down", "cable:mlx5_2/1"), ("port_down", "cable:mlx5_5/1")]


@pytest.mark.parametrize(
    ("name", "findings"), [("mlx5_an0", []), ("mlx5_ib0", [("adapter_missing", "mlx5_ib0")])]
)
def test_a_cloud_may_remove_the_management_function_but_no_rail(make_bench, name, findings):
    bench = make_bench(machine="cloud-vm")
    bench.evaluate()
    address = bench.graph.vertex[name].pci_address
    unlist(bench, name)
    on_bus = tuple(each for each in bench.readings.pci.devices if each.address != address)
    bench.set(pci=replace(bench.readings.pci, devices=on_bus))
    assert bench.evaluate(after=10) == findings


def test_a_function_that_has_joined_a_bond_is_not_missed(bench):
    first, second = (each for each in bench.readings.rdma.adapters if each.name in ("mlx5_1", "mlx5_2"))
    unlist(bench, "mlx5_1", "mlx5_2")
    bond = replace(first, name="front", merged_functions=(second.pci_address,))
    bench.set(rdma=replace(bench.readings.rdma, adapters=(*bench.readings.rdma.adapters, bond)))
    set_functions(bench, lambda each: each.address == second.pci_address, has_rdma_device=False)
    assert bench.evaluate(after=10) == []


def test_management_devices_and_representors_that_were_once_learned_are_forgotten(make_bench):
    true = simulated_readings("gb300", load="busy").rdma
    first, *rest = true.adapters
    planes = tuple(replace(first.ports[0], number=number, bandwidth=25e9) for number in range(1, 5))
    representor = Port(2, state=PORT_DOWN, link_layer="Ethernet", counters={"link_downed": 1})
    rest[0] = replace(rest[0], ports=(*rest[0].ports, representor))
    bench = make_bench(machine="gb300")
    bench.set(rdma=replace(true, adapters=(first, *rest, replace(first, name="smi0", ports=planes))))
    assert bench.evaluate()
    assert {"smi0/4", "mlx5_1/2"} <= {vertex.id for vertex in bench.monitor.expected.nodes}
    bench.restart()
    bench.set(rdma=true)
    assert (bench.evaluate(after=1), bench.report.status) == ([], "ok")
    assert {vertex.id for vertex in bench.monitor.expected.nodes} <= bench.graph.vertex.keys()


def test_an_adapter_that_has_yet_to_answer_keeps_its_role(bench):
    before = layout(bench.graph)
    first, *rest = bench.readings.rdma.adapters
    silent = Adapter(first.name, pci_address=first.pci_address, ports=(Port(1),))
    bench.set(rdma=replace(bench.readings.rdma, adapters=(silent, *rest)))
    assert (bench.evaluate(after=1), bench.report.status, layout(bench.graph)) == ([], "unknown", before)


@pytest.mark.parametrize(("rate", "slow"), [("400", []), ("800", DGX_RAILS)])
def test_a_rate_with_no_pattern_is_that_of_the_compute_ports(make_bench, rate, slow):
    bench = make_bench(port_rates=[rate])
    assert bench.evaluate() == [("port_slow", f"cable:{name}/1") for name in slow]
    assert bench.graph.edge["cable:mlx5_7/1"].state is State.UNUSED


@pytest.mark.parametrize(
    ("machine", "below", "findings"),
    [
        ("dgx-h100", PciKind.GPU, [("pcie_acs_redirect", "node")]),
        ("dgx-h100", PciKind.NVSWITCH, []),
        ("gb300", PciKind.GPU, []),  # no adapter shares a switch with a GPU
    ],
)
def test_acs_counts_only_where_a_gpu_has_a_peer(make_bench, machine, below, findings):
    bench = make_bench(machine=machine)
    ports = {each.parent for each in bench.readings.pci.devices if each.kind is below}
    set_functions(bench, lambda each: each.address in ports, acs_redirect=True)
    assert bench.evaluate() == findings
