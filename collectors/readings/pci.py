"""The part of the PCI tree that leads to GPUs, NVSwitches and network adapters."""

from enum import StrEnum

from .base import Reading


class PciKind(StrEnum):
    GPU = "gpu"
    NVSWITCH = "nvswitch"
    NIC = "nic"
    BRIDGE = "bridge"  # a root port, or either side of a switch


class PciDevice(Reading, frozen=True):
    address: str
    kind: PciKind
    root: str  # its host bridge, "0000:16" for /sys/devices/pci0000:16
    parent: str | None = None  # the bridge above it; None directly below the host bridge
    vendor: int | None = None
    device: int | None = None
    class_code: int | None = None  # 0x030200
    driver: str | None = None
    virtual_function: bool = False
    numa_node: int | None = None  # None where the kernel says -1
    cpus: tuple[int, ...] = ()
    # A root or downstream port describes the link below it; any other device, the link above it.
    speed: float | None = None  # transfers per second per lane: 32e9 for Gen5
    max_speed: float | None = None
    width: int | None = None
    max_width: int | None = None
    aer_errors: dict[str, int] = {}  # correctable, nonfatal, fatal
    acs_redirect: bool | None = None  # a bridge sends peer traffic to the root; needs privilege
    has_rdma_device: bool | None = None  # of a network function; in any namespace, so a pod's counts


class Pci(Reading, frozen=True):
    devices: tuple[PciDevice, ...] = ()  # in address order
