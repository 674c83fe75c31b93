"""What a graph from outside must hold to: a file's, an agent's or the stored one.

Any graph that does is safe to find paths in, to place jobs on, to write out and to build the next one from.
"""

import re
from typing import NamedTuple

from ..graph import (
    NODE,
    AdapterVertex,
    AnyVertex,
    Edge,
    EdgeKind,
    GpuVertex,
    Graph,
    HostBridgeVertex,
    MigVertex,
    NodeVertex,
    NumaVertex,
    NvSwitchVertex,
    PcieSwitchVertex,
    PciVertex,
    PeerVertex,
    PortVertex,
    Vertex,
    adapter_id,
    edge_id,
)

MAX_CPUS = 8192  # the kernel's own limit
MAX_DEPTH = 64
_MAX_WIDTH = 4096
_MAX_AMOUNT = 1e15  # bytes, or bytes per second
_ID = re.compile(r"[A-Za-z0-9_.:/-]+")
_ADDRESS = re.compile(r"[A-Za-z0-9_.:-]*")  # it may become part of an id
_SPELLINGS = {
    NodeVertex: NODE,
    HostBridgeVertex: "root-[^/]*",
    PcieSwitchVertex: "switch-[^/]*",
    NvSwitchVertex: "nvswitch(?:es|[0-9]+|-[^/]*)",
    GpuVertex: "gpu(?:[0-9]+|-[^/]*)",
    AdapterVertex: "nic-[^/]*",  # or its name
}
_ENDS: dict[EdgeKind, list[tuple[type[Vertex], type[Vertex]]]] = {
    EdgeKind.PCIE: [
        (below, above)
        for below in (GpuVertex, AdapterVertex, NvSwitchVertex, PcieSwitchVertex)
        for above in (PcieSwitchVertex, HostBridgeVertex)
    ],
    EdgeKind.NVLINK: [(GpuVertex, GpuVertex), (GpuVertex, NvSwitchVertex)],
    EdgeKind.C2C: [(GpuVertex, NumaVertex)],
    EdgeKind.SOCKET: [(NumaVertex, NumaVertex)],
    EdgeKind.CABLE: [(PortVertex, PeerVertex)],
    EdgeKind.INTERNAL: [(HostBridgeVertex, NumaVertex), (MigVertex, GpuVertex), (PortVertex, AdapterVertex)],
}


class Violation(NamedTuple):
    cause: str
    place: str  # "edges[3]"


def first_violation(graph: Graph) -> Violation | None:
    seen: set[str] = set()
    for group, parts in (("nodes", graph.nodes), ("edges", graph.edges)):
        for place, part in enumerate(parts):
            if part.id in seen or not (_ID.fullmatch(part.id) and _is_spelt_right(part, graph)):
                return Violation(f"id {part.id[:40]!r} is misspelt or used twice", f"{group}[{place}]")
            if cause := _edge_error(part, graph) if isinstance(part, Edge) else _vertex_error(part, graph):
                return Violation(cause, f"{group}[{place}]")
            seen.add(part.id)
    above = {e.source: e.target for e in graph.edges if e.kind in (EdgeKind.PCIE, EdgeKind.INTERNAL)}
    for place, edge in enumerate(graph.edges):
        top, depth = edge.source, 0
        while top in above:
            top, depth = above[top], depth + 1
            if depth > MAX_DEPTH:
                return Violation(f"the PCIe tree loops, or is over {MAX_DEPTH} deep", f"edges[{place}]")
    return None


def _is_spelt_right(part: AnyVertex | Edge, graph: Graph) -> bool:
    """Parts are looked up by ids that are made from others, so an id must be true to its part."""
    match part:
        case Edge():
            return part.id == edge_id(part.kind, part.source, part.target)
        case NumaVertex():
            return part.id == f"numa{part.index}"
        case MigVertex():
            return part.id.startswith(f"{part.gpu}/mig")
        case PortVertex():
            return part.id == f"{part.adapter}/{part.number}"
        case PeerVertex():
            port, _, last = part.id.rpartition("/")
            return last == "peer" and isinstance(graph.vertex.get(port), PortVertex)
        case AdapterVertex() if adapter_id(part.id) == part.id:
            return True
    return bool(re.fullmatch(_SPELLINGS[type(part)], part.id))


def _vertex_error(vertex: AnyVertex, graph: Graph) -> str | None:
    match vertex:
        case MigVertex() if not isinstance(graph.vertex.get(vertex.gpu), GpuVertex):
            return f"no GPU {vertex.gpu[:40]!r}"
        case PortVertex() if not isinstance(graph.vertex.get(vertex.adapter), AdapterVertex):
            return f"no adapter {vertex.adapter[:40]!r}"
        case NumaVertex() if not all(0 <= cpu < MAX_CPUS for cpu in vertex.cpus):
            return f"CPUs are numbered from 0 to {MAX_CPUS - 1}"
        case PciVertex() if not _ADDRESS.fullmatch(vertex.pci_address or ""):
            return f"the PCI address of {vertex.id[:40]} is misspelt"
        case GpuVertex() if not 0 <= (vertex.memory or 0) < _MAX_AMOUNT:
            return f"the memory of {vertex.id[:40]} is negative or absurd"
    return None


def _edge_error(edge: Edge, graph: Graph) -> str | None:
    for end in (edge.source, edge.target):
        if end not in graph.vertex:
            return f"no vertex {end[:40]!r}"
    ends = type(graph.vertex[edge.source]), type(graph.vertex[edge.target])
    if edge.source == edge.target or ends not in _ENDS[edge.kind]:
        return f"an edge of kind {edge.kind} cannot lead from {edge.source[:40]} to {edge.target[:40]}"
    rates, widths = (edge.bandwidth, edge.expected_bandwidth), (edge.width, edge.expected_width)
    if not all(0 <= (each or 0) < _MAX_AMOUNT for each in rates):
        return f"the bandwidth of {edge.id[:40]} is negative or absurd"
    if not all(0 <= (each or 0) <= _MAX_WIDTH for each in widths):
        return f"the width of {edge.id[:40]} is negative or absurd"
    return None
