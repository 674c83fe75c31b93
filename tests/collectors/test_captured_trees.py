"""Real machines' sysfs trees. Expected values are from their files, or from node_exporter's output."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.errors import NotPresentError
from railwatch.collectors.filetree import DiskTree
from railwatch.collectors.infiniband.collector import InfinibandCollector
from railwatch.collectors.numa import NumaCollector
from railwatch.collectors.pcie.collector import PcieCollector
from support import needs
from support.sysfs import captured

H100, XEON, FIXTURE = "h100-node-infiniband-class-gpud", "hwloc-xeon-2numa-mlx4-scif", "node_exporter-fixture"
P100, SPARSE, SPARK = "ghw-nvidia-accelerator", "hwloc-amd-sparse-numa-ids", "hwloc-dgx-spark-gb10"
OFFLINE, DOMAINS = "hwloc-offline-cpu0-node0", "hwloc-pci-domain-32bit"
# Adapters, NUMA nodes, and PCI endpoints with their parents.
CONTENTS = {
    H100: ([f"mlx5_{suffix}" for suffix in (0, 1, 4, 5, 6, 7, 8, 9, "bond_0")], [], {}),
    XEON: (
        ["mlx4_0"],  # scif0 is a link to nowhere
        [0, 1],
        {"0000:02:00.0": "0000:00:01.1", "0000:02:00.3": "0000:00:01.1", "0000:82:00.0": "0000:80:02.2"},
    ),
    FIXTURE: (["i40iw0", "mlx4_0"], [0, 1, 2], {"0000:45:00.0": "0000:40:01.3"}),
    P100: ([], [0], {"0000:05:00.0": "0000:00:01.4", "0000:06:00.0": "0000:00:01.5"}),
    SPARSE: ([], [0, 1, 2, 33, 34, 45, 72, 73], {}),
    SPARK: ([], [0], {}),
    OFFLINE: ([], [1], {}),
    DOMAINS: ([], [0], {"0000:00:03.0": None}),
}


class Machine:
    def __init__(self, root):
        self.root = root
        tree = DiskTree(root)
        self.adapters = {
            each.name: each for each in read(InfinibandCollector(tree, ManualClock()), "adapters")
        }
        self.devices = {each.address: each for each in read(PcieCollector(tree), "devices")}
        self.nodes = {each.id: each for each in read(NumaCollector(tree), "nodes")}
        self.cores = read(NumaCollector(tree), "cores")


def read(collector, field):
    try:
        first = collector.read()
    except NotPresentError:
        return ()
    assert field == "adapters" or collector.read() == first  # an adapter's failed reads add up
    return getattr(first, field)


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    return {name: Machine(captured(name, tmp_path_factory.mktemp(name))) for name in CONTENTS}


@pytest.mark.parametrize("name", CONTENTS)
def test_contents(machines, name):
    machine = machines[name]
    endpoints = {
        address: device.parent for address, device in machine.devices.items() if device.kind != "bridge"
    }
    assert (list(machine.adapters), list(machine.nodes), endpoints) == CONTENTS[name]


@pytest.mark.parametrize("name", [H100, XEON, FIXTURE])
def test_every_counter_file_is_read(machines, name):
    machine = machines[name]
    expected = {
        (*path.parts[-5:-4], int(path.parts[-3]), path.parts[-2], path.name): int(content)
        for path in machine.root.glob("class/infiniband/*/ports/*/*counters*/*")
        if (content := path.read_text().strip()).isdigit() and path.name != "lifespan"
    }
    folders = {"counters": "counters", "hw_counters": "hw_counters", "counters_ext": "legacy_counters"}
    assert expected
    assert expected == {
        (adapter.name, port.number, folder, counter): value
        for adapter in machine.adapters.values()
        for port in adapter.ports
        for folder, field in folders.items()
        for counter, value in getattr(port, field).items()
    }


@pytest.mark.parametrize("name", [name for name in CONTENTS if name != H100])
def test_memory_of_every_node(machines, name):
    for node in machines[name].nodes.values():
        words = (machines[name].root / f"devices/system/node/node{node.id}/meminfo").read_text().split()
        expected = [int(words[words.index(label) + 1]) * 1024 for label in ("MemTotal:", "MemFree:")]
        assert [node.memory_total, node.memory_free] == expected


def test_h100_node(machines):
    first, bond = (machines[H100].adapters[name] for name in ("mlx5_0", "mlx5_bond_0"))
    assert (first.model, first.firmware, first.board_id) == ("MT4129", "28.41.1000", "MT_0000000838")
    (port,) = first.ports
    assert (port.state, port.physical_state, port.bandwidth, port.width, port.speed) == (4, 5, 50e9, 4, "NDR")
    assert (port.transmit_bytes, port.receive_packets) == (4 * 230442669431839, 317548853677)
    assert (port.saturated, port.hw_counters_lifespan) == (("excessive_buffer_overrun_errors",), 0.012)
    assert (bond.ports[0].link_layer, bond.ports[0].bandwidth, bond.ports[0].width) == ("Ethernet", 25e9, 2)


def test_xeon_with_an_adapter_on_its_second_node(machines):
    machine = machines[XEON]
    adapter = machine.adapters["mlx4_0"]
    assert (adapter.pci_address, adapter.description) == ("0000:82:00.0", "c412-603 HCA-1")
    assert (adapter.guid, adapter.system_guid) == ("0002c90300f9bfa0", "0002c90300f9bfa3")
    (port,) = adapter.ports
    assert (port.guid, port.subnet_prefix) == ("0002c90300f9bfa1", "fe80000000000000")
    assert (port.lid, port.sm_lid, port.partition_keys, port.interfaces) == (0x3A4, 1, (0xFFFF,), ("ib0",))
    device = machine.devices[adapter.pci_address]
    assert (device.root, device.numa_node, device.cpus) == ("0000:80", 1, tuple(range(8, 16)))
    assert (machine.nodes[1].cpus, machine.nodes[1].distances) == (device.cpus, {0: 21, 1: 10})
    assert [core.package for core in machine.cores] == [0] * 8 + [1] * 8


def test_a_gpu_without_a_numa_node(machines):
    gpu = machines[P100].devices["0000:06:00.0"]
    assert (gpu.kind, gpu.vendor, gpu.class_code, gpu.numa_node, gpu.width) == (
        "gpu",
        0x10DE,
        0x030200,
        None,
        None,
    )


def test_odd_numa_layouts(machines):
    sparse = machines[SPARSE].nodes[33]
    assert sparse.cpus == tuple(range(18, 24))
    assert sparse.distances == {0: 22, 1: 16, 2: 16, 33: 10, 34: 16, 45: 16, 72: 22, 73: 22}
    assert machines[OFFLINE].nodes[1].distances == {1: 10}  # the file reads "21 10"
    assert sorted(cpu for core in machines[OFFLINE].cores for cpu in core.cpus) == list(range(4, 21))
    assert (machines[SPARK].nodes[0].cpus, len(machines[SPARK].cores)) == (tuple(range(20)), 20)


def test_values_equal_node_exporters(machines):
    text = needs.shared(f"sysfs/{FIXTURE}.expected.prom").read_text()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def theirs(name, *labels):
        return {tuple(map(each.labels.get, labels)): each.value for each in samples if each.name == name}

    adapters = machines[FIXTURE].adapters.values()
    ports = {(adapter.name, str(port.number)): port for adapter in adapters for port in adapter.ports}
    for metric, field in {
        "state_id": "state",
        "physical_state_id": "physical_state",
        "rate_bytes_per_second": "bandwidth",
        "port_data_transmitted_bytes_total": "transmit_bytes",
        "port_data_received_bytes_total": "receive_bytes",
    }.items():
        ours = {key: value for key, port in ports.items() if (value := getattr(port, field)) is not None}
        assert ours == theirs(f"node_infiniband_{metric}", "device", "port")
    assert ports["mlx4_0", "1"].saturated == ("port_xmit_wait",)
    assert ports["i40iw0", "1"].read_errors == 17  # every file reads "N/A (no PMA)"

    nic = machines[FIXTURE].devices["0000:45:00.0"]
    for metric, value in {
        "current_link_transfers_per_second": nic.speed,
        "max_link_transfers_per_second": nic.max_speed,
        "current_link_width": nic.width,
        "max_link_width": nic.max_width,
        "numa_node": nic.numa_node,
    }.items():
        assert value == theirs(f"node_pcidevice_{metric}", "bus")["45",]
