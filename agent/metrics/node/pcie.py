"""PCIe and NUMA."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from operator import attrgetter

from msgspec.structs import replace

from ....collectors.readings.numa import NumaNode
from ....collectors.readings.pci import PciDevice, PciKind
from ...snapshot import Snapshot
from ..model import Labels, Metric, Scope
from .changes import Counters, RecentTrouble, Shown

_PCI, _NUMA = attrgetter("readings.pci"), attrgetter("readings.numa")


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


def _below_maximum(device: PciDevice) -> bool:
    pairs = (device.speed, device.max_speed), (device.width, device.max_width)
    return any(now is not None and most is not None and now < most for now, most in pairs)


class _Rows:
    """The rows that are served only while they have something to say."""

    def __init__(self, shown: Shown) -> None:
        self._all = shown is Shown.ALL
        self._slow = RecentTrouble()
        self._bridges: defaultdict[str, Counters] = defaultdict(lambda: Counters(shown))

    def links(self, snapshot: Snapshot) -> Iterator[tuple[Labels, PciDevice]]:
        for labels, device in _links(snapshot):
            if self._all or self._slow.shows(device.address, _below_maximum(device), snapshot.time):
                yield labels, device

    def aer_errors(self, snapshot: Snapshot) -> Iterator[tuple[Labels, Mapping[str, int]]]:
        for labels, device in _devices(snapshot):
            if device.kind is PciKind.BRIDGE:
                counters = self._bridges[device.address]
                counters.update(device.aer_errors, snapshot.time)
                yield labels, counters.series(snapshot.time)
            else:
                yield labels, device.aer_errors

    def numa_nodes(self, snapshot: Snapshot) -> Iterator[tuple[Labels, NumaNode]]:
        """Grace sets 8 nodes aside for each GPU, most of them empty, and distances grow with the square."""
        nodes = snapshot.readings.numa.nodes if snapshot.readings.numa else ()
        empty = set() if self._all else {n.id for n in nodes if not n.cpus and n.memory_total == 0}
        for node in nodes:
            if node.id not in empty:
                distances = {to: distance for to, distance in node.distances.items() if to not in empty}
                yield (str(node.id),), replace(node, distances=distances)


def metrics(shown: Shown) -> tuple[Metric, ...]:
    rows = _Rows(shown)
    link = Scope(("pci_address",), rows.links, made_from=_PCI)
    numa = Scope(("numa_node",), rows.numa_nodes, made_from=_NUMA)
    return (
        Scope(("pci_address", "kind", "port", "switch", "root", "numa_node"), _places, made_from=_PCI).gauge(
            "pcie_device_info",
            "A GPU, NVSwitch, adapter or PCIe switch (bridge), with the port, switch and root complex "
            "above it.",
            int,
        ),
        link.gauge(
            "pcie_speed_transfers_per_second",
            "Speed per lane of the link above the device. Only for a link below its highest speed or width.",
            lambda device: device.speed,
        ),
        link.gauge(
            "pcie_max_speed_transfers_per_second",
            "The device's highest speed. Only for those links.",
            lambda device: device.max_speed,
        ),
        link.gauge(
            "pcie_lanes",
            "Lanes in use on the link above the device. Only for those links.",
            lambda d: d.width,
        ),
        link.gauge(
            "pcie_max_lanes",
            "The most lanes that the device can use. Only for those links.",
            lambda d: d.max_width,
        ),
        Scope(("pci_address",), rows.aer_errors, made_from=_PCI).counter(
            "pcie_aer_errors_total",
            "AER errors: correctable, nonfatal, fatal. A bridge's only while they rise.",
            dict,
            by="severity",
        ),
        numa.gauge(
            "numa_cpus",
            "Logical CPUs of the NUMA node. A node with neither CPUs nor memory has no series.",
            lambda node: len(node.cpus),
        ),
        numa.gauge("numa_memory_total_bytes", "Memory of the NUMA node.", lambda node: node.memory_total),
        numa.gauge(
            "numa_memory_free_bytes", "Unused memory of the NUMA node.", lambda node: node.memory_free
        ),
        numa.gauge(
            "numa_distance",
            "The firmware's relative cost of reaching another node's memory; 10 is local.",
            lambda node: node.distances,
            by="to_numa_node",
        ),
    )
