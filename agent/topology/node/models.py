"""What a hardware model guarantees, so that a fault which is there at the first start can be seen."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

from ....collectors.pci_address import slot
from ....collectors.readings.pci import PciDevice, PciKind

MELLANOX = 0x15B3
_T = TypeVar("_T")

# By the driver's name for the GPU. Only modules on a switched baseboard or tray are listed: a PCIe card's
# bridges are optional, and a VM may be given any part of a cube mesh. The first match counts.
_NVLINKS = {
    "NVIDIA A100-SXM4*": 12,
    "NVIDIA A100-PG509-200": 12,
    "NVIDIA A800-SXM4*": 8,
    "NVIDIA H800": 8,
    "NVIDIA H100": 18,
    "NVIDIA H100 80GB HBM3": 18,
    "NVIDIA H20": 18,
    "NVIDIA H20-3e": 18,
    "NVIDIA H200": 18,
    "NVIDIA B[23]00*": 18,
    "NVIDIA GB[23]00*": 18,
}


# The GPUs of a whole baseboard or tray. The A100, H100 and H200 are sold on boards of four and of eight.
_BOARD_GPUS = {"NVIDIA H20": 8, "NVIDIA H20-3e": 8, "NVIDIA B[23]00*": 8, "NVIDIA GB[23]00*": 4}
# The slowest chip that a tray has for its rails. Its BlueFields and slower cards are the front end.
_TRAY_RAIL_GIGABITS = {"NVIDIA GB200*": 400, "NVIDIA GB300*": 800}
# By the GPUs' PCI device id: the chip that a tray has built in for each GPU, and where each of them is.
_TRAY_RAIL_SLOTS = {
    0x31C2: (0x1023, ("0000:03:00.0", "0002:03:00.0", "0010:03:00.0", "0012:03:00.0")),  # GB300, ConnectX-8
}


def by_pattern(table: Mapping[str, _T], *names: str) -> _T | None:
    """The value of the first shell pattern that matches one of the names."""
    return next((value for key, value in table.items() if any(fnmatchcase(n, key) for n in names)), None)


def nvlinks_of(gpu_model: str | None) -> int | None:
    return by_pattern(_NVLINKS, gpu_model or "")


def board_gpus(gpu_model: str | None) -> int | None:
    """A VM or a container may be given only some of them, and a GB300 workstation has one."""
    return by_pattern(_BOARD_GPUS, gpu_model or "")


def empty_rail_slots(devices: Sequence[PciDevice]) -> list[str]:
    """The addresses of the rails that a whole tray lacks. The rest must show that it is wired as usual."""
    gpus = [device for device in devices if device.kind is PciKind.GPU]
    if not gpus or gpus[0].device not in _TRAY_RAIL_SLOTS:
        return []
    chip, slots = _TRAY_RAIL_SLOTS[gpus[0].device]
    cards = {slot(each.address) for each in devices if (each.vendor, each.device) == (MELLANOX, chip)}
    if len(gpus) != len(slots) or not cards or not cards <= set(map(slot, slots)):
        return []
    filled = {slot(device.address) for device in devices}
    return [address for address in slots if slot(address) not in filled]


class AdapterModel(NamedTuple):
    gigabits: int | None = None  # the most that one port of the chip can do
    dpu: bool = False
    virtual: bool = False  # a virtual function, which in a VM nothing else tells from a card


_VIRTUAL = AdapterModel(virtual=True)
# By hca_type, which is "MT" and the PCI device id in decimal, or else by PCI vendor and device.
_ADAPTERS = {
    "MT4099": AdapterModel(56),  # ConnectX-3
    "MT4103": AdapterModel(56),  # ConnectX-3 Pro
    "MT4115": AdapterModel(100),  # ConnectX-4
    "MT4117": AdapterModel(50),  # ConnectX-4 Lx
    "MT4119": AdapterModel(100),  # ConnectX-5
    "MT4121": AdapterModel(100),  # ConnectX-5 Ex
    "MT4123": AdapterModel(200),  # ConnectX-6
    "MT4125": AdapterModel(200),  # ConnectX-6 Dx
    "MT4127": AdapterModel(50),  # ConnectX-6 Lx
    "MT4129": AdapterModel(400),  # ConnectX-7
    "MT4131": AdapterModel(800),  # ConnectX-8
    "MT41682": AdapterModel(100, dpu=True),  # BlueField
    "MT41686": AdapterModel(200, dpu=True),  # BlueField-2
    "MT41692": AdapterModel(400, dpu=True),  # BlueField-3, also as a SuperNIC
    "MT41695": AdapterModel(800, dpu=True),  # BlueField-4
    **dict.fromkeys(("MT4100", "MT4116", "MT4118", "MT4120", "MT4122", "MT4124", "MT4126"), _VIRTUAL),
    "1414:00ba": _VIRTUAL,  # Azure's MANA
}
# The fewest lanes that an InfiniBand cable has. From HDR on there are split cables. Only an `smi`
# device shows the one-lane planes of an XDR port.
_FEWEST_LANES = {"SDR": 4, "DDR": 4, "QDR": 4, "FDR10": 4, "FDR": 4, "EDR": 4, "HDR": 2, "NDR": 2, "XDR": 2}


def adapter_model(name: str | None) -> AdapterModel:
    return _ADAPTERS.get(name or "", AdapterModel())


def is_front_end_of_tray(gpu_model: str | None, adapter: AdapterModel) -> bool:
    rails = by_pattern(_TRAY_RAIL_GIGABITS, gpu_model or "")
    return rails is not None and (adapter.dpu or 0 < (adapter.gigabits or 0) < rails)


def fewest_infiniband_lanes(speed: str | None) -> int:
    return _FEWEST_LANES.get(speed or "", 1)
