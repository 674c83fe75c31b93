"""How a machine is described: its processors, its slots, and their places on the PCI bus."""

from msgspec import Struct

from .parts import AdapterCard, GpuModel, PciCard

# PCI addresses from the root port down to a device. Each pair is the two ends of one link.
# A VM's device has its own address alone.
PciPath = tuple[str, ...]


class GpuInstance(Struct, frozen=True):
    id: int
    profile: str
    compute_slices: tuple[int, ...] = ()  # its compute instances, unless one fills it


class GpuSlot(Struct, frozen=True):
    path: PciPath
    numa_node: int
    minor: int
    module_id: int
    bridged_to: int | None = None
    mig: tuple[GpuInstance, ...] = ()
    memory_node: int | None = None  # the CPU-less NUMA node that holds a coherent GPU's memory


class AdapterSlot(Struct, frozen=True):
    """One RDMA device. Unless said below, it is one PCI function with one port and one interface."""

    name: str
    model: AdapterCard
    path: PciPath
    numa_node: int
    gpu: int | None = None  # the GPU whose traffic it carries; None for storage and management
    ethernet: bool = False
    cabled: bool = True
    bond: str | None = None
    virtual: bool = False
    parent: str | None = None  # the adapter that a virtual function belongs to, which a VM cannot see
    functions: int = 1  # mlx5 merges a card's bonded functions, each with a cable, into the first's device
    switchdev: bool = False  # each function has a port for its uplink, and others for representors
    management_device: str | None = None  # a second device on the function, with a port for each plane
    manages_nvswitches: bool = False
    removable: bool = False  # a hypervisor takes it away while it services the host

    @property
    def movable(self) -> bool:
        """Whether a pod can be given it. A bond or an embedded switch stays with the host."""
        return self.gpu is not None and self.functions == 1

    def function_path(self, function: int) -> PciPath:
        *bridges, address = self.path
        return *bridges, f"{address[:-1]}{int(address[-1]) + function}"


class DeviceSlot(Struct, frozen=True):
    card: PciCard
    path: PciPath
    numa_node: int


class Processors(Struct, frozen=True, kw_only=True):
    vendor: str  # "arm" for a processor whose /proc/cpuinfo names none
    family: int = 0
    model: int = 0
    name: str = ""
    root_port: tuple[int, int]  # PCI vendor and device
    pcie_generation: int
    nodes: int = 2  # NUMA nodes with CPUs, over two packages
    cores_per_node: int
    threads: int = 2
    gib_per_node: int
    remote_distance: int

    @property
    def cpus(self) -> int:
        return self.nodes * self.cores_per_node * self.threads

    def cpu_ranges(self, node: int) -> list[range]:
        firsts = ((thread * self.nodes + node) * self.cores_per_node for thread in range(self.threads))
        return [range(first, first + self.cores_per_node) for first in firsts]


class Machine(Struct, frozen=True, kw_only=True):
    name: str
    description: str
    processors: Processors
    kernel: str
    driver: str
    cuda: int
    gpu_model: GpuModel
    gpus: tuple[GpuSlot, ...]
    adapters: tuple[AdapterSlot, ...]
    nvswitches: tuple[DeviceSlot, ...] = ()
    others: tuple[DeviceSlot, ...] = ()
    pcie_switch: tuple[int, int] = (0x1000, 0xC010)
    multi_node_nvlink: bool = False  # its NVSwitches are in other trays of the rack

    @property
    def driver_version(self) -> tuple[int, ...]:
        return tuple(map(int, self.driver.split(".")))


def direct(root: int, bus: int, *, port: int = 1, function: int = 0, domain: int = 0) -> PciPath:
    return f"{domain:04x}:{root:02x}:{port:02x}.0", f"{domain:04x}:{bus:02x}:00.{function}"


def switched(root: int, port: int, bus: int, *, domain: int = 0) -> PciPath:
    below = direct(root + 2, bus, port=port, domain=domain)
    return *direct(root, root + 1, domain=domain), *below


def twice_switched(root: int, port: int, bus: int) -> PciPath:
    return *switched(root, port, bus - 2), *direct(bus - 1, bus, port=0)


def in_domain(domain: int, *places: str) -> PciPath:
    return tuple(f"{domain:04x}:{place}" for place in places)
