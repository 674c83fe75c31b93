"""The path between two devices, in words or as JSON."""

import msgspec

from .....collectors.common.errors import InputError
from .....collectors.common.text import printable
from ....settings.loading import nearest
from ...graph import AdapterVertex, GpuVertex, Graph, MigVertex, NumaVertex, PortVertex, State
from ...rates import gigabytes
from ...words import plural, title
from ..paths import paths_of

_GPUS, _ADAPTERS = (GpuVertex, MigVertex), (AdapterVertex, PortVertex)


class PathDocument(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    simulated: bool
    source: str
    target: str
    path: str
    state: State
    bandwidth: float | None
    expected_bandwidth: float | None
    bottleneck: str | None
    hops: int | None
    estimated_latency: float | None
    gpudirect: bool | None
    edges: tuple[str, ...]


def describe(graph: Graph, source: str, target: str) -> PathDocument:
    ends = [vertex.id for vertex in graph.nodes if isinstance(vertex, (*_GPUS, *_ADAPTERS, NumaVertex))]
    for name in (source, target):
        if name not in ends:
            hint = f"; did you mean {nearest(name, ends)!r}?" if ends else ""
            raise InputError(f"there is no GPU, adapter or NUMA node {name!r}{hint}")
    paths = paths_of(graph)
    path, gpudirect = paths.between(source, target), None
    for gpu, adapter in ((source, target), (target, source)):
        if isinstance(graph.vertex[gpu], _GPUS) and isinstance(graph.vertex[adapter], _ADAPTERS):
            gpudirect = paths.gpudirect(gpu, adapter)
    return PathDocument(
        simulated=graph.simulated,
        source=source,
        target=target,
        path=path.label,
        state=path.state,
        bandwidth=path.bandwidth,
        expected_bandwidth=path.expected_bandwidth,
        bottleneck=path.bottleneck.id if path.bottleneck else None,
        hops=path.hops,
        estimated_latency=None if path.latency is None else round(path.latency, 9),
        gpudirect=gpudirect,
        edges=tuple(edge.id for edge in path.edges),
    )


def in_words(graph: Graph, path: PathDocument) -> str:
    lines = [f"{title(graph)}: {path.source} to {path.target} is {path.path}, {path.state}"]
    if path.bandwidth is not None:
        expected = path.expected_bandwidth
        short = f", expected {gigabytes(expected)}" if expected and expected > path.bandwidth else ""
        lines.append(f"  bandwidth: {gigabytes(path.bandwidth)}{short}, limited by {path.bottleneck}")
    if path.hops is not None and path.estimated_latency is not None:
        lines.append(
            f"  latency:   about {path.estimated_latency * 1e6:.1f} µs, in {plural(path.hops, 'hop')}"
        )
    if path.gpudirect is not None:
        lines.append(f"  GPUDirect: {'yes' if path.gpudirect else 'no'}")
    if path.edges:
        lines.append(f"  links:     {', '.join(path.edges)}")
    return "".join(f"{printable(line)}\n" for line in lines)
