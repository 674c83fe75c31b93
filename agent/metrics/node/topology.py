"""The link graph, with labels that join it to the devices' own series."""

from collections.abc import Callable
from operator import attrgetter
from typing import TypeVar

from ...topology.graph import AdapterVertex, Edge, EdgeKind, GpuVertex, Graph, PortVertex, State
from ...topology.node.paths import paths_of
from ..model import Labels, Scope
from .scopes import GPU_LABELS

Row = TypeVar("Row")


def _scope(labels: Labels, rows: Callable[[Graph], list[tuple[Labels, Row]]]) -> Scope[Row]:
    return Scope(labels, lambda snapshot: snapshot.graph.derived(rows), made_from=attrgetter("graph"))


def _device_labels(graph: Graph, name: str) -> Labels:
    """gpu, uuid, device, port"""
    match graph.vertex[name]:
        case GpuVertex(index=int(index), uuid=str(uuid)):
            return str(index), uuid, "", ""
        case AdapterVertex() as adapter:
            return "", "", adapter.name or "", ""
        case PortVertex() as port:
            return *_device_labels(graph, port.adapter)[:3], str(port.number)
    return "", "", "", ""


def _edges(graph: Graph) -> list[tuple[Labels, Edge]]:
    return [
        ((edge.id, edge.kind, edge.source, edge.target, *_device_labels(graph, edge.source)), edge)
        for edge in graph.edges
        if edge.kind is not EdgeKind.INTERNAL and edge.state is not State.UNUSED
    ]


def _identified(graph: Graph) -> list[tuple[Labels, GpuVertex]]:
    return [((str(gpu.index), gpu.uuid), gpu) for gpu in graph.gpus if gpu.uuid and gpu.index is not None]


def _rails(graph: Graph) -> list[tuple[Labels, int]]:
    paths = paths_of(graph)
    direct = {True: "true", False: "false", None: "unknown"}
    return [
        (
            (
                *labels,
                _device_labels(graph, adapter)[2] or adapter,
                paths.pcie(gpu.id, adapter).label,
                direct[paths.gpudirect(gpu.id, adapter)],
            ),
            1,
        )
        for labels, gpu in _identified(graph)
        for adapter in paths.rail(gpu.id)
    ]


def _numa_nodes(graph: Graph) -> list[tuple[Labels, int]]:
    found = ((labels, paths_of(graph).numa(gpu.id)) for labels, gpu in _identified(graph))
    return [((*labels, str(numa.index)), 1) for labels, numa in found if numa]


def _roles(graph: Graph) -> list[tuple[Labels, int]]:
    return [((adapter.name, adapter.role), 1) for adapter in graph.adapters if adapter.name]


_EDGE = _scope(("component", "kind", "source", "target", *GPU_LABELS, "device", "port"), _edges)

METRICS = (
    _EDGE.gauge(
        "link_bandwidth_bytes_per_second",
        "What a link of the graph can carry now, one way: 0 when it is down, absent when unknown.",
        lambda edge: edge.bandwidth,
    ),
    _EDGE.gauge(
        "link_expected_bandwidth_bytes_per_second",
        "What the link should be able to carry.",
        lambda edge: edge.expected_bandwidth,
    ),
    _scope((*GPU_LABELS, "device", "path", "gpudirect"), _rails).gauge(
        "gpu_adapter_affinity_info",
        "A GPU's own adapter, the class of the path to it, and whether GPUDirect RDMA can use that path.",
        int,
    ),
    _scope((*GPU_LABELS, "numa_node"), _numa_nodes).gauge(
        "gpu_numa_affinity_info", "A GPU's NUMA node. Absent when the machine does not say.", int
    ),
    _scope(("device", "role"), _roles).gauge(
        "adapter_role_info", "What an adapter is for: compute, storage or management.", int
    ),
)
