"""The path between any two devices, and what follows from it: rails, NUMA affinity, GPUDirect RDMA.

Use `paths_of(graph)`, which keeps every answer for as long as the graph lives.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import cached_property

import msgspec

from ..graph import (
    Edge,
    EdgeKind,
    Graph,
    HostBridgeVertex,
    MigVertex,
    NumaVertex,
    NvSwitchVertex,
    PcieSwitchVertex,
    PortVertex,
    Role,
    State,
    worst,
)
from ..rates import known_sum

# Round figures for one crossing, in seconds. They rank paths; they do not predict a benchmark.
ENDPOINT_LATENCY = 0.7e-6  # both devices together
LINK_LATENCY = {
    EdgeKind.PCIE: 0.15e-6,
    EdgeKind.NVLINK: 0.1e-6,
    EdgeKind.C2C: 0.1e-6,
    EdgeKind.SOCKET: 0.3e-6,
    EdgeKind.INTERNAL: 0.1e-6,  # from a host bridge into its CPU's mesh
}


class PathClass(StrEnum):
    """nvidia-smi's words, nearest first."""

    SELF = "X"
    NVLINK = "NV"
    PIX = "PIX"  # at most one PCIe switch
    PXB = "PXB"  # several PCIe switches
    PHB = "PHB"  # a host bridge
    NODE = "NODE"  # between host bridges of one NUMA node
    UNKNOWN = "unknown"  # may be any of the others, so it is no worse than SYS
    SYS = "SYS"  # between NUMA nodes

    @property
    def distance(self) -> int:
        return _DISTANCE[self]


_DISTANCE = {each: distance for distance, each in enumerate(PathClass)}


class Path(msgspec.Struct, frozen=True, gc=False):
    kind: PathClass
    edges: tuple[Edge, ...] = ()  # the links crossed, in order; of an unknown path, those that are known
    state: State = State.UP  # the worst of those links and of the switches between them
    bandwidth: float | None = None  # of the narrowest hop whose bandwidth is known
    expected_bandwidth: float | None = None
    bottleneck: Edge | None = None
    hops: int | None = None
    latency: float | None = None  # an estimate, in seconds
    nvlinks: int = 0

    @property
    def label(self) -> str:
        """As `nvidia-smi topo -m` prints it."""
        return f"NV{self.nvlinks}" if self.kind is PathClass.NVLINK else self.kind.value


def paths_of(graph: Graph) -> "Paths":
    return graph.derived(Paths)


class Paths:
    """Devices are named by vertex id. A MIG instance stands for its GPU, and a port for its adapter."""

    def __init__(self, graph: Graph) -> None:
        self._vertex = graph.vertex
        self._gpus = graph.gpus
        self._adapters = graph.adapters
        self._up: dict[str, Edge] = {}
        self._down: dict[str, tuple[Edge, ...]] = {}
        self._c2c: dict[str, Edge] = {}
        self._between: dict[tuple[str, str], Edge] = {}
        self._to_switches: dict[str, tuple[Edge, ...]] = {}
        self._nvlinks: dict[str, tuple[Edge, ...]] = {}
        self._cables: dict[str, tuple[Edge, ...]] = {}
        for edge in graph.edges:
            self._index(edge)
        self._pcie: dict[tuple[str, str], Path] = {}

    def _index(self, edge: Edge) -> None:
        if edge.kind is EdgeKind.NVLINK:
            for end in (edge.source, edge.target):
                self._nvlinks[end] = (*self.nvlinks(end), edge)
        if edge.kind in (EdgeKind.PCIE, EdgeKind.INTERNAL):
            self._up[edge.source] = edge
            self._down[edge.target] = (*self.below(edge.target), edge)
        elif edge.kind is EdgeKind.C2C:
            self._c2c[edge.source] = edge
        elif edge.kind is EdgeKind.CABLE:
            adapter = self._device(edge.source)
            self._cables[adapter] = (*self.cables(adapter), edge)
        elif isinstance(self._vertex[edge.target], NvSwitchVertex):
            self._to_switches[edge.source] = (*self.switch_links(edge.source), edge)
        else:
            self._between[edge.source, edge.target] = self._between[edge.target, edge.source] = edge

    def between(self, a: str, b: str) -> Path:
        """The path that traffic takes: NVLink where some of it is up, else PCIe."""
        return self.nvlink(a, b) or self.pcie(a, b)

    def direct_link(self, a: str, b: str) -> Edge | None:
        """The NVLinks that join two GPUs with no switch between, up or not."""
        return self._between.get((a, b))

    def switch_links(self, gpu: str) -> tuple[Edge, ...]:
        """A GPU's NVLinks to NVSwitches, up or not. All NVSwitches of a node form one fabric."""
        return self._to_switches.get(gpu, ())

    def nvlinks(self, gpu: str) -> tuple[Edge, ...]:
        """Every NVLink edge of a GPU, up or not."""
        return self._nvlinks.get(gpu, ())

    def cables(self, adapter: str) -> tuple[Edge, ...]:
        return self._cables.get(adapter, ())

    def cabled(self, adapter: str) -> bool:
        """False only if every port is known never to have had a cable."""
        return {cable.wired for cable in self.cables(adapter)} != {False}

    def c2c(self, gpu: str) -> Edge | None:
        return self._c2c.get(gpu)

    def below(self, name: str) -> tuple[Edge, ...]:
        """The edges of what hangs directly from a vertex."""
        return self._down.get(name, ())

    def climb(self, name: str) -> list[Edge]:
        """The edges from a vertex up to its NUMA node, or as far as they are known."""
        edges = []
        while edge := self._up.get(name):
            edges.append(edge)
            name = edge.target
        return edges

    def uplinks(self, device: str) -> tuple[Edge, ...]:
        """The PCIe links from a device up to its host bridge."""
        return tuple(edge for edge in self.climb(self._device(device)) if edge.kind is EdgeKind.PCIE)

    def numa(self, device: str) -> NumaVertex | None:
        device = self._device(device)
        climb = self.climb(device) or ([self._c2c[device]] if device in self._c2c else [])
        top = self._vertex[climb[-1].target if climb else device]
        return top if isinstance(top, NumaVertex) else None

    def nvlink(self, a: str, b: str) -> Path | None:
        """The NVLink path between two GPUs, or None if there is none that works."""
        if a == b:
            return None
        direct = self.direct_link(a, b)
        if direct and direct.kind is EdgeKind.NVLINK and self._carries(direct):
            return self._over_nvlink([[direct]])
        sides = [self.switch_links(a), self.switch_links(b)]
        return self._over_nvlink(sides) if all(any(map(self._carries, side)) for side in sides) else None

    def pcie(self, a: str, b: str) -> Path:
        """The path through the PCIe tree and the CPUs, whatever its state. An end may be a NUMA node."""
        if (a, b) not in self._pcie:
            self._pcie[a, b] = self._over_pcie(self._device(a), self._device(b))
        return self._pcie[a, b]

    def rail(self, gpu: str) -> tuple[str, ...]:
        """A GPU's own compute adapters, whatever their state; none where its place is unknown."""
        return self._rails.get(self._device(gpu), ())

    def nearest(self, gpu: str, adapters: Iterable[str]) -> tuple[str, ...]:
        """Those of the adapters that are closest to a GPU, and known to be on its side of the machine."""
        near: dict[int, list[str]] = defaultdict(list)
        for adapter in adapters:
            if (distance := self.at_worst(gpu, adapter).distance) < PathClass.UNKNOWN.distance:
                near[distance].append(adapter)
        return tuple(near[min(near)]) if near else ()

    def at_worst(self, gpu: str, adapter: str) -> PathClass:
        """The class of their path. A VM that hides its PCIe tree may still tell its NUMA nodes apart."""
        # The class alone, since whole paths for every pair would be the largest part of a placement.
        left, right, tops = self._branches(self._device(gpu), self._device(adapter))
        kind = self._classify(left, right, tops)
        if kind is PathClass.UNKNOWN and tops[0] == tops[1] and isinstance(self._vertex[tops[0]], NumaVertex):
            return PathClass.NODE if self._gpus_span_nodes else kind
        return kind

    @cached_property
    def _gpus_span_nodes(self) -> bool:
        return len({numa.id for gpu in self._gpus if (numa := self.numa(gpu.id))}) > 1

    def gpudirect(self, gpu: str, adapter: str) -> bool | None:
        """Whether RDMA reaches the GPU without a detour through a host bridge. None: cannot tell."""
        path = self.pcie(gpu, adapter)
        if path.kind is PathClass.UNKNOWN:
            return None
        if self._device(gpu) in self._c2c:
            return path.kind is not PathClass.SYS
        redirected = any(edge.acs_redirect for edge in path.edges)
        return path.kind in (PathClass.PIX, PathClass.PXB) and not redirected

    def _device(self, name: str) -> str:
        vertex = self._vertex[name]
        if isinstance(vertex, MigVertex):
            return vertex.gpu
        return vertex.adapter if isinstance(vertex, PortVertex) else name

    def _carries(self, edge: Edge) -> bool:
        return edge.state.works and not self._vertex[edge.target].state.broken

    def _over_nvlink(self, hops: Sequence[Sequence[Edge]]) -> Path:
        """Each hop is a bundle of edges side by side."""
        live = [[edge for edge in hop if self._carries(edge)] for hop in hops]
        totals = [known_sum(edge.bandwidth for edge in hop) for hop in live]
        narrowest = min(range(len(hops)), key=lambda hop: totals[hop] or 0)
        edges = tuple(edge for hop in hops for edge in hop)
        whole = all(edge.state is State.UP and self._carries(edge) for edge in edges)
        return Path(
            PathClass.NVLINK,
            edges,
            State.UP if whole else State.DEGRADED,
            _least(totals),
            _least(known_sum(edge.expected_bandwidth for edge in hop) for hop in hops),
            max(hops[narrowest], key=lambda edge: (not self._carries(edge), edge.state is not State.UP)),
            len(hops),
            ENDPOINT_LATENCY + len(hops) * LINK_LATENCY[EdgeKind.NVLINK],
            min(sum(edge.width or 0 for edge in hop) for hop in live),
        )

    def _over_pcie(self, a: str, b: str) -> Path:
        if a == b:
            return Path(PathClass.SELF, hops=0, latency=0.0)
        left, right, tops = self._branches(a, b)
        kind = self._classify(left, right, tops)
        if kind not in (PathClass.PIX, PathClass.PXB):
            # A Grace GPU's own PCIe link is a single lane for control; its data goes over C2C.
            left, right = (
                [self._c2c[end]] if end in self._c2c else up for end, up in ((a, left), (b, right))
            )
        socket = self._between.get(tops)
        walk = [*left, *([socket] if socket else []), *reversed(right)]
        edges = tuple(edge for edge in walk if edge.kind is not EdgeKind.INTERNAL)
        inner = {end for edge in walk for end in (edge.source, edge.target)} - {a, b}
        known = kind is not PathClass.UNKNOWN
        rated = [edge for edge in edges if edge.bandwidth is not None]
        bottleneck = min(rated, key=lambda edge: (edge.bandwidth, edge.state is State.UP), default=None)
        return Path(
            kind,
            edges,
            worst([*(edge.state for edge in edges), *(self._vertex[name].state for name in inner)]),
            bottleneck.bandwidth if bottleneck else None,
            _least(edge.expected_bandwidth for edge in edges),
            bottleneck,
            len(edges) if known else None,
            ENDPOINT_LATENCY + sum(LINK_LATENCY[edge.kind] for edge in walk) if known else None,
        )

    def _branches(self, a: str, b: str) -> tuple[list[Edge], list[Edge], tuple[str, str]]:
        """The climbs from each end to where they meet, or to their tops if they do not; and those tops."""
        left, right = self.climb(a), self.climb(b)
        tops = (left[-1].target if left else a, right[-1].target if right else b)
        while left and right and left[-1] is right[-1]:
            del left[-1], right[-1]
        return left, right, tops

    def _classify(self, left: list[Edge], right: list[Edge], tops: tuple[str, str]) -> PathClass:
        if tops[0] != tops[1]:
            placed = all(isinstance(self._vertex[top], NumaVertex) for top in tops)
            return PathClass.SYS if placed else PathClass.UNKNOWN
        if left and right and left[0].slot and left[0].slot == right[0].slot:
            return PathClass.PIX
        crossed = [self._vertex[name] for name in {edge.target for edge in left + right}]
        if all(isinstance(vertex, PcieSwitchVertex) for vertex in crossed):
            return PathClass.PIX if len(crossed) == 1 else PathClass.PXB
        if left and right and any(isinstance(v, HostBridgeVertex) and v.flat for v in crossed):
            return PathClass.UNKNOWN
        return PathClass.NODE if any(isinstance(v, NumaVertex) for v in crossed) else PathClass.PHB

    @cached_property
    def _rails(self) -> dict[str, tuple[str, ...]]:
        """GPUs that have the same nearest adapters divide them, in PCI order."""
        compute = [adapter for adapter in self._adapters if adapter.role is Role.COMPUTE]
        compute = [adapter for adapter in compute if not adapter.virtual_function] or compute
        compute = [adapter for adapter in compute if self.cabled(adapter.id)] or compute
        names = [adapter.id for adapter in sorted(compute, key=lambda adapter: adapter.pci_address or "")]
        groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for gpu in sorted(self._gpus, key=lambda gpu: gpu.pci_address or ""):
            groups[self.nearest(gpu.id, names)].append(gpu.id)
        rails = {}
        for adapters, gpus in groups.items():
            for place, name in enumerate(gpus):
                first, end = (len(adapters) * each // len(gpus) for each in (place, place + 1))
                rails[name] = adapters[first : max(end, first + 1)]
        return rails


def _least(values: Iterable[float | None]) -> float | None:
    return min((value for value in values if value is not None), default=None)
