"""A file for NCCL_TOPO_FILE. It holds the machine as it should be, since it outlasts any fault."""

from xml.etree.ElementTree import Comment, Element, SubElement, indent, tostring

from .....collectors.common.errors import InputError
from .....collectors.common.text import printable
from ... import rates
from ...graph import (
    NODE,
    AdapterVertex,
    EdgeKind,
    GpuVertex,
    Graph,
    HostBridgeVertex,
    NodeVertex,
    NumaVertex,
    NvSwitchVertex,
    PcieSwitchVertex,
    PciVertex,
    PortVertex,
)
from ..paths import paths_of
from ..readers.nccl import ARCHITECTURES, CPU_TARGET, SWITCH_TARGET

_GPU_CLASS = 0x030200
_CLASSES = {GpuVertex: _GPU_CLASS, AdapterVertex: 0x020700, PcieSwitchVertex: 0x060400}
_HIDDEN = "fffffff:ff:ff.0"  # how NCCL spells the address of a switch that it cannot see
_SPEEDS = {generation: f"{rate / 1e9:.1f} GT/s PCIe" for rate, generation in rates.PCIE_GENERATIONS.items()}


def write(graph: Graph) -> str:
    paths = paths_of(graph)
    for gpu in graph.gpus:
        if not gpu.pci_address or not paths.numa(gpu.id) or not paths.uplinks(gpu.id):
            raise InputError(
                f"nccl-xml needs each GPU's PCI address and NUMA node, and {gpu.id} has not both"
            )
    system = Element("system", version="1")
    if graph.simulated:
        system.append(Comment(" simulated "))
    for numa in graph.all(NumaVertex):
        cpu = _add(system, "cpu", numaid=numa.index, affinity=_mask(numa.cpus), **_processor(graph))
        _add_below(cpu, numa.id, graph)
        if not numa.cpus and not len(cpu):
            system.remove(cpu)
    indent(system)
    # NCCL's parser takes no XML declaration.
    return tostring(system, encoding="unicode").replace(" />", "/>") + "\n"


def _add(parent: Element, tag: str, **values: object) -> Element:
    return SubElement(
        parent, tag, {key: printable(str(each)) for key, each in values.items() if each is not None}
    )


def _processor(graph: Graph) -> dict[str, object]:
    node = graph.vertex.get(NODE)
    if not isinstance(node, NodeVertex) or not node.cpu_vendor:
        return {}
    if arch := next((arch for arch, vendor in ARCHITECTURES.items() if vendor == node.cpu_vendor), None):
        return {"arch": arch}
    return {
        "arch": "x86_64",
        "vendor": node.cpu_vendor,
        "familyid": node.cpu_family,
        "modelid": node.cpu_model,
    }


def _mask(cpus: tuple[int, ...]) -> str | None:
    bits = sum(1 << cpu for cpu in set(cpus))
    words = reversed(range(0, bits.bit_length(), 32))
    return ",".join(f"{bits >> shift & 0xFFFFFFFF:08x}" for shift in words) or None


def _add_below(parent: Element, name: str, graph: Graph) -> None:
    cards: dict[str, Element] = {}
    for edge in paths_of(graph).below(name):
        vertex = graph.vertex[edge.source]
        if isinstance(vertex, HostBridgeVertex):
            _add_below(parent, vertex.id, graph)
        elif isinstance(vertex, PciVertex) and vertex.pci_address and type(vertex) in _CLASSES:
            if vertex.pci_address not in cards:
                cards[vertex.pci_address] = _add(
                    parent,
                    "pci",
                    busid=vertex.pci_address,
                    **{"class": f"0x{_CLASSES[type(vertex)]:06x}"},
                    link_speed=_SPEEDS.get(edge.expected_generation or 0),
                    link_width=edge.expected_width,
                )
            pci = cards[vertex.pci_address]
            if isinstance(vertex, GpuVertex):
                _add_gpu(pci, vertex, graph)
            elif isinstance(vertex, AdapterVertex):
                _add_nets(pci, vertex, graph)
            else:
                _add_below(pci, vertex.id, graph)
                if not len(pci):
                    parent.remove(cards.pop(vertex.pci_address))


def _add_gpu(pci: Element, vertex: GpuVertex, graph: Graph) -> None:
    paths = paths_of(graph)
    # No `dev`: a container numbers its GPUs afresh, and NCCL would believe the file.
    gpu = _add(pci, "gpu", sm=(vertex.compute_capability or "").replace(".", "") or None)
    for edge in filter(None, (*paths.nvlinks(vertex.id), paths.c2c(vertex.id))):
        far = graph.vertex[edge.target if edge.source == vertex.id else edge.source]
        if edge.expected_width:
            kind = {GpuVertex: _GPU_CLASS, NvSwitchVertex: SWITCH_TARGET}.get(type(far), CPU_TARGET)
            target = far.pci_address if isinstance(far, PciVertex) else None
            _add(gpu, "nvlink", target=target or _HIDDEN, count=edge.expected_width, tclass=f"0x{kind:06x}")
        elif edge.kind is EdgeKind.C2C and edge.expected_bandwidth:
            _add(gpu, "c2c", bw=round(edge.expected_bandwidth / 1e6), count=1)


def _add_nets(pci: Element, adapter: AdapterVertex, graph: Graph) -> None:
    if not adapter.name:
        return
    nic = pci[0] if len(pci) else _add(pci, "nic")
    cables = paths_of(graph).cables(adapter.id)
    for cable in cables:
        port = graph.vertex[cable.source]
        speed = round(cable.expected_bandwidth * 8 / 1e6) if cable.expected_bandwidth else None
        number = port.number if isinstance(port, PortVertex) else None
        _add(nic, "net", name=adapter.name, port=number, speed=speed)
    if not cables:
        _add(nic, "net", name=adapter.name)
