"""PCIe and NUMA."""

from collections.abc import Iterator

from ....collectors.readings.numa import NumaNode
from ....collectors.readings.pci import PciDevice, PciKind
from ...snapshot import Snapshot
from ..model import Labels, Scope


def _devices(snapshot: Snapshot) -> Iterator[tuple[Labels, PciDevice]]:
    if pci := snapshot.readings.pci:
        yield from (((device.address,), device) for device in pci.devices if not device.virtual_function)


def _links(snapshot: Snapshot) -> Iterator[tuple[Labels, PciDevice]]:
    """Both ends describe a link; the lower end stands for it. Root and downstream ports are upper ends."""
    upper_ends = set()
    for labels, device in _devices(snapshot):  # in address order, which puts a bridge before its children
        if device.kind is PciKind.BRIDGE and device.parent not in upper_ends:
            upper_ends.add(device.address)
        else:
            yield labels, device


def _places(snapshot: Snapshot) -> Iterator[tuple[Labels, int]]:
    parents = {device.address: device.parent for _, device in _devices(snapshot)}
    for _, device in _links(snapshot):
        port, numa_node = device.parent or "", "" if device.numa_node is None else str(device.numa_node)
        yield (device.address, device.kind, port, parents.get(port) or "", device.root, numa_node), 1


def _aer_errors(device: PciDevice) -> dict[str, int]:
    quiet_bridge = device.kind is PciKind.BRIDGE and not any(device.aer_errors.values())
    return {} if quiet_bridge else device.aer_errors


def _numa_nodes(snapshot: Snapshot) -> Iterator[tuple[Labels, NumaNode]]:
    if numa := snapshot.readings.numa:
        yield from (((str(node.id),), node) for node in numa.nodes)


_DEVICE = Scope(("pci_address",), _devices)
_LINK = Scope(("pci_address",), _links)
_NUMA = Scope(("numa_node",), _numa_nodes)

METRICS = (
    Scope(("pci_address", "kind", "port", "switch", "root", "numa_node"), _places).gauge(
        "pcie_device_info",
        "A GPU, NVSwitch, adapter or PCIe switch (bridge), with the port, switch and root complex above it.",
        int,
    ),
    _LINK.gauge(
        "pcie_speed_transfers_per_second", "Speed per lane of the link above the device.", lambda d: d.speed
    ),
    _LINK.gauge("pcie_max_speed_transfers_per_second", "The device's highest speed.", lambda d: d.max_speed),
    _LINK.gauge("pcie_lanes", "Lanes in use on the link above the device.", lambda device: device.width),
    _LINK.gauge("pcie_max_lanes", "The most lanes that the device can use.", lambda device: device.max_width),
    _DEVICE.counter(
        "pcie_aer_errors_total",
        "AER errors: correctable, nonfatal, fatal. A bridge has series once it has had an error.",
        _aer_errors,
        by="severity",
    ),
    _NUMA.gauge("numa_cpus", "Logical CPUs of the NUMA node.", lambda node: len(node.cpus)),
    _NUMA.gauge("numa_memory_total_bytes", "Memory of the NUMA node.", lambda node: node.memory_total),
    _NUMA.gauge("numa_memory_free_bytes", "Unused memory of the NUMA node.", lambda node: node.memory_free),
    _NUMA.gauge(
        "numa_distance",
        "The firmware's relative cost of reaching another node's memory; 10 is local.",
        lambda node: node.distances,
        by="to_numa_node",
    ),
)
