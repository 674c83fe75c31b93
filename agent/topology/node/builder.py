"""From readings to the link graph, once an interval."""

from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import TypeVar

from msgspec.structs import replace

from ....collectors.readings.gpu import Gpu, NvLink, NvLinkState
from ....collectors.readings.host import Host
from ....collectors.readings.node import Readings
from ....collectors.readings.pci import PciDevice, PciKind
from ....collectors.readings.rdma import Rdma
from ..graph import CpuCore, Graph, Role, State
from .draft import Draft
from .expected import Expected
from .live.adapters import Adapters, drop_removed, rdma_is_known
from .live.cables import add_cables, has_dropped, has_lid
from .live.devices import add_devices
from .live.nvlink import NvLinkEdges
from .live.pcie import PcieTree, track_generations

NOTHING_EXPECTED = Expected()
_Source = TypeVar("_Source")

# Every field that the graph is built from, and none that moves with load.
_NVLINK = attrgetter("link", "bandwidth", "version", "remote_kind", "remote_pci_address")
_PCIE = attrgetter("max_generation", "width")
_MIG = attrgetter("gpu_instance", "profile", "devices", "slices")
_PCI = attrgetter(
    "address", "kind", "root", "parent", "vendor", "device", "virtual_function", "numa_node", "cpus",
    "max_speed", "width", "max_width", "acs_redirect", "class_code", "driver", "has_rdma_device",
)  # fmt: skip
_ADAPTER = attrgetter(
    "name", "present", "pci_address", "guid", "board_id", "model", "firmware", "virtual_function",
    "physical_function", "merged_functions", "switchdev",
)  # fmt: skip
_PORT = attrgetter(
    "number", "state", "physical_state", "link_layer", "bandwidth", "width", "speed", "guid",
    "subnet_prefix", "partition_keys", "interfaces", "admin_up", "interface_moved",
)  # fmt: skip
_INTERFACE = attrgetter("name", "up", "state", "bond", "admin_up")
_CPU = attrgetter("cpu_vendor", "cpu_family", "cpu_model")


class _KeyParts:
    """The large parts of the key, made again only when what they are made from has changed."""

    def __init__(self) -> None:
        self._last: dict[object, tuple[object, object]] = {}

    def of(self, name: object, source: _Source, make: Callable[[_Source], object]) -> object:
        last = self._last.get(name)
        if last is None or last[0] != source:
            last = self._last[name] = source, make(source)
        return last[1]


class GraphBuilder:
    """Returns the very same `Graph` for as long as the machine is unchanged.

    `corrections` is the graph of an NCCL topology file. It says where the devices that it names are.
    """

    def __init__(self, host: str = "", *, simulated: bool = False, corrections: Graph | None = None) -> None:
        self._host = host
        self._simulated = simulated
        self._corrections = corrections
        self._generations: dict[str, int] = {}
        self._key: object = None
        self._parts = _KeyParts()
        self._graph = Graph()

    def build(self, readings: Readings, expected: Expected = NOTHING_EXPECTED) -> Graph:
        self._generations = track_generations(self._generations, readings)
        key = (_cache_key(readings, self._parts), self._generations, expected)
        if key != self._key:
            graph = self._build(readings, expected)
            self._key, self._graph = key, self._graph if graph == self._graph else graph
        return self._graph

    def _build(self, readings: Readings, expected: Expected) -> Graph:
        draft = Draft.with_cpu(*_CPU(readings.host or Host()))
        if readings.numa:
            for node in readings.numa.nodes:
                cores = [
                    CpuCore(c.package, c.cpus)
                    for c in readings.numa.cores
                    if c.cpus and c.cpus[0] in node.cpus
                ]
                draft.numa(node.id, node.cpus, cores)
        baseline = add_devices(draft, readings, expected)
        PcieTree(draft, readings, baseline, self._corrections, self._generations).build()
        NvLinkEdges(draft, readings, baseline).build()
        # Roles depend on which ports have a cable, and what is expected of a cable depends on its role.
        add_cables(draft, readings, baseline, with_roles=False)
        lost_rails = dict.fromkeys(Adapters(readings).empty_rail_slots, Role.COMPUTE)
        draft.assign_roles(expected.configured.roles, expected.accepted_roles | lost_rails)
        drop_removed(draft)
        add_cables(draft, readings, baseline, with_roles=True)
        found, wanted = len(draft.so_far().gpus), expected.configured.gpus
        if wanted is not None and found < wanted and (readings.gpus or readings.pci):
            draft.node = replace(draft.node, state=State.DEGRADED, detail=f"{found} of {wanted} GPUs")
        graph = draft.finish(self._host, self._simulated)
        return replace(graph, graph=_versions(readings))


def _versions(readings: Readings) -> dict[str, str]:
    """For the cluster service, which compares hosts. Firmware is numbered apart for each kind of board."""
    found: dict[str, set[str | None]] = defaultdict(set)
    if gpus := readings.gpus:
        found["NVIDIA driver"].add(gpus.driver_version)
        found["GPU firmware"].update(gpu.identity.vbios for gpu in gpus.devices)
    for adapter in (readings.rdma or Rdma()).adapters:
        if adapter.board_id or adapter.model:
            found[f"{adapter.board_id or adapter.model} firmware"].add(adapter.firmware)
    joined = {name: ", ".join(sorted(filter(None, versions))) for name, versions in sorted(found.items())}
    return {f"version:{name}": versions for name, versions in joined.items() if versions}


def _cache_key(readings: Readings, parts: _KeyParts) -> list[object]:
    key: list[object] = [rdma_is_known(readings), readings.neighbours]
    if host := readings.host:
        key.append(_CPU(host))
    if numa := readings.numa:
        key.append((numa.cores, [(node.id, node.cpus) for node in numa.nodes]))
    if gpus := readings.gpus:
        key.append((gpus.driver, gpus.driver_version, gpus.unidentified))
        key.append([_gpu_key(gpu, parts) for gpu in gpus.devices])
    if pci := readings.pci:
        key.append(parts.of("pci", pci.devices, _pci_key))
    if network := readings.network:
        key.append(list(map(_INTERFACE, network.interfaces)))
    if rdma := readings.rdma:
        ports = [[(_PORT(p), has_dropped(p), has_lid(p)) for p in each.ports] for each in rdma.adapters]
        key.append(
            (rdma.skipped, rdma.skipped_functions, rdma.exclusive, list(map(_ADAPTER, rdma.adapters)), ports)
        )
    return key


def _gpu_key(gpu: Gpu, parts: _KeyParts) -> object:
    if not (sample := gpu.sample):
        return gpu.identity, gpu.state
    return (
        gpu.identity,
        gpu.state,
        sample.memory and sample.memory.total,
        sample.fabric,
        sample.c2c_bandwidth,
        sample.mig_enabled,
        _PCIE(sample.pcie),
        parts.of(gpu.identity.index, sample.nvlinks, _nvlinks_key),
        [(_MIG(each), each.memory and each.memory.total) for each in sample.mig_instances],
    )


def _nvlinks_key(links: tuple[NvLink, ...]) -> object:
    return list(map(_NVLINK, links)), [link.state is NvLinkState.DOWN for link in links]


def _pci_key(devices: tuple[PciDevice, ...]) -> object:
    # The speed of a GPU, and of the port above it, falls whenever the GPU idles.
    gpus = [device for device in devices if device.kind is PciKind.GPU]
    idling = {address for gpu in gpus for address in (gpu.address, gpu.parent)}
    return list(map(_PCI, devices)), [d.speed for d in devices if d.address not in idling]
