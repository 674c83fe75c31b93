"""/sys/devices/pci* and /sys/bus/pci."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ..faults import Condition
from ..layout import PciPath
from ..node import PcieLink, SimulatedNode
from ..parts import NVIDIA, PciCard
from ..port import DeviceLocation, SimulatedPort
from ..timeline import Timeline
from .disk import Entries, Symlink, mask, ranges, under

_SPEEDS = {1: "2.5", 2: "5.0", 3: "8.0", 4: "16.0", 5: "32.0", 6: "64.0"}
_BRIDGE, _ETHERNET, _VIRTUAL_FUNCTION = 0x060400, 0x020000, 0x101E
_ROOT_PORT, _UPSTREAM_PORT, _DOWNSTREAM_PORT = 4, 5, 6
_UNREACHABLE = PcieLink(0, 63)  # what the kernel makes of registers that read as all ones
_NO_PARTNER = PcieLink(1, 0)
_VMBUS = "LNXSYSTM:00/LNXSYBUS:00/ACPI0004:00/VMBUS:00"
_BRIDGE_VPD = b"\x82\x0a\x00ConnectX-7\x90\x13\x00VA\x10MLX:SMDL=SW_MNG:\x78"
_AER_KINDS = {
    "correctable": ("COR", "RxErr BadTLP BadDLLP Rollover Timeout NonFatalErr CorrIntErr HeaderOF"),
    "nonfatal": ("NONFATAL", "DLP SDES TLP FCP CmpltTO CmpltAbrt UnxCmplt RxOF MalfTLP ECRC UnsupReq"),
    "fatal": ("FATAL", "DLP SDES TLP FCP CmpltTO CmpltAbrt UnxCmplt RxOF MalfTLP ECRC UnsupReq"),
}


class _Endpoint(NamedTuple):
    card: PciCard
    path: PciPath
    numa_node: int
    link: PcieLink
    conditions: dict[Condition, float]
    virtual: bool = False
    physical_function: tuple[PciPath, int] | None = None  # and which of its virtual functions this is
    vpd: bytes | None = None


def directory(path: PciPath) -> str:
    bus = f"pci{path[0][:7]}/{'/'.join(path)}"
    if len(path) == 1:  # Hyper-V gives each device a bus of its own
        return f"devices/{_VMBUS}/56475055-{path[0][:4]}-0000-3130-303237344131/{bus}"
    return f"devices/{bus}"


def _endpoints(node: SimulatedNode, now: float) -> Iterator[_Endpoint]:
    for gpu in node.gpus:
        yield _Endpoint(
            gpu.model.card, gpu.slot.path, gpu.slot.numa_node, node.gpu_link(gpu, now), gpu.conditions
        )
    for port in node.ports:
        if port.presence(now) is not DeviceLocation.ABSENT:
            yield from _functions(node, port)
    for device in (*node.machine.nvswitches, *node.machine.others):
        yield _Endpoint(device.card, device.path, device.numa_node, node.pcie_link(device.card, {}), {})


def _functions(node: SimulatedNode, port: SimulatedPort) -> Iterator[_Endpoint]:
    adapter, card = port.adapter, port.adapter.model.card
    card = replace(card, class_code=_ETHERNET) if adapter.ethernet else card
    card = replace(card, device=_VIRTUAL_FUNCTION) if adapter.virtual else card
    # The functions of a card share its link.
    functions = {other.name for other in node.machine.adapters if other.path[:-1] == adapter.path[:-1]}
    link = node.pcie_link(card, Timeline(node.state.episodes, functions).conditions)
    physical = None
    for parent in node.ports:
        if parent.adapter.name == adapter.parent:
            physical = parent.adapter.path, node.virtual_functions(parent).index(port)
    # Only two of the bridge's four functions say what it is for.
    vpd = _BRIDGE_VPD if adapter.manages_nvswitches and port.address[-1] in "23" else None
    for path in map(adapter.function_path, range(adapter.functions)):
        yield _Endpoint(card, path, adapter.numa_node, link, port.conditions, adapter.virtual, physical, vpd)


def devices(node: SimulatedNode, now: float) -> Entries:
    endpoints = list(_endpoints(node, now))
    processors = node.machine.processors
    uplinks = {
        end.path[0]: int(end.conditions[Condition.UPLINK_WIDTH])
        for end in endpoints
        if Condition.UPLINK_WIDTH in end.conditions
    }
    redirecting = {port for end in endpoints if Condition.ACS in end.conditions for port in end.path[::2]}
    entries: Entries = {}
    for end in endpoints:
        silent = Condition.LOST in end.conditions or Condition.ABSENT in end.conditions
        for depth, address in enumerate(end.path[:-1]):
            ids = node.machine.pcie_switch if depth else processors.root_port
            card = PciCard(*ids, _BRIDGE, "pcieport", processors.pcie_generation)
            width = uplinks.get(end.path[0], card.width) if depth < 2 else card.width
            link = PcieLink(card.generation, width)
            if depth == len(end.path) - 2:
                link = _NO_PARTNER if silent else end.link
            switch_port = _UPSTREAM_PORT if depth % 2 else _DOWNSTREAM_PORT
            config = _config(card, switch_port if depth else _ROOT_PORT, redirect=address in redirecting)
            folder = directory(end.path).rsplit("/", len(end.path) - 1 - depth)[0]
            entries |= _device(node, card, folder, end.numa_node, link, config) | _binding(card, folder)
        if Condition.ABSENT not in end.conditions:
            entries |= _endpoint(node, end)
    return entries


def _endpoint(node: SimulatedNode, end: _Endpoint) -> Entries:
    link, config = end.link, _config(end.card, 0, redirect=False)
    if Condition.LOST in end.conditions:
        link, config = _UNREACHABLE, b"\xff" * len(config)
    if end.virtual:
        link = PcieLink(0, 0)
    folder = directory(end.path)
    entries = _device(node, end.card, folder, end.numa_node, link, config)
    if Condition.UNBOUND not in end.conditions and (node.driver_loaded or end.card.vendor != NVIDIA):
        entries |= _binding(end.card, folder)
    if end.physical_function:
        parent, number = directory(end.physical_function[0]), end.physical_function[1]
        entries[f"{folder}/physfn"] = Symlink(parent)
        entries[f"{parent}/virtfn{number}"] = Symlink(folder)
    if end.vpd:
        entries[f"{folder}/vpd"] = end.vpd
    return entries


def _device(
    node: SimulatedNode, card: PciCard, folder: str, numa_node: int, link: PcieLink, config: bytes
) -> Entries:
    processors = node.machine.processors
    cpus = processors.cpu_ranges(numa_node)
    files: Entries = {
        "vendor": f"0x{card.vendor:04x}",
        "device": f"0x{card.device:04x}",
        "class": f"0x{card.class_code:06x}",
        "numa_node": str(numa_node),
        "local_cpulist": ranges(cpus),
        "local_cpus": mask(cpus, processors.cpus),
        "current_link_speed": f"{_SPEEDS[link.generation]} GT/s PCIe" if link.generation else "Unknown",
        "current_link_width": str(link.width),
        "max_link_speed": f"{_SPEEDS[card.generation]} GT/s PCIe",
        "max_link_width": str(card.width),
        "config": config,
    }
    address = folder.rpartition("/")[2]
    entries = under(folder, files) | {f"bus/pci/devices/{address}": Symlink(folder)}
    if card.class_code == _BRIDGE or card.driver not in ("nvidia", "mlx5_core"):
        entries |= _aer(folder, dict.fromkeys(_AER_KINDS, 0))
    return entries


def _binding(card: PciCard, folder: str) -> Entries:
    driver, address = f"bus/pci/drivers/{card.driver}", folder.rpartition("/")[2]
    return {f"{folder}/driver": Symlink(driver), f"{driver}/{address}": Symlink(folder)}


def error_counters(node: SimulatedNode, now: float) -> Entries:
    """AER counts of the devices whose counts can rise."""
    devices = [(gpu.slot.path, gpu.faults) for gpu in node.gpus if Condition.ABSENT not in gpu.conditions]
    for port in node.ports:
        if not port.adapter.virtual and port.presence(now) is not DeviceLocation.ABSENT:
            devices.append((port.adapter.path, port.faults))
    entries: Entries = {}
    for path, faults in devices:
        if len(path) > 1:  # a VM's errors are its host's to count
            counts = {kind: faults.count(f"aer_{kind}", node.state.boot, now) for kind in _AER_KINDS}
            entries |= _aer(directory(path), counts)
    return entries


def _aer(folder: str, counts: dict[str, int]) -> Entries:
    files: Entries = {}
    for kind, (total, causes) in _AER_KINDS.items():
        first, *others = causes.split()
        lines = [f"{first} {counts[kind]}", *(f"{cause} 0" for cause in others)]
        files[f"aer_dev_{kind}"] = "\n".join([*lines, f"TOTAL_ERR_{total} {counts[kind]}"])
    return under(folder, files)


def _config(card: PciCard, port_type: int, *, redirect: bool) -> bytes:
    """Configuration space as root reads it, with the Express, AER and ACS capabilities."""
    space = bytearray(4096)
    struct.pack_into("<HHHHI", space, 0, card.vendor, card.device, 0x0406, 0x0010, card.class_code << 8)
    space[0x0E] = 1 if card.class_code == _BRIDGE else 0  # the header's type
    space[0x34] = 0x40
    struct.pack_into("<BBH", space, 0x40, 0x10, 0, port_type << 4 | 2)
    has_acs = port_type in (_ROOT_PORT, _DOWNSTREAM_PORT)
    struct.pack_into("<I", space, 0x100, 0x0001 | 2 << 16 | (0x148 << 20 if has_acs else 0))
    if has_acs:
        struct.pack_into("<IHH", space, 0x148, 0x000D | 1 << 16, 0x001F, 0x001D if redirect else 0)
    return bytes(space)
