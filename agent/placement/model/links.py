"""A node's links as the bandwidth model sees them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import combinations
from typing import NamedTuple

from ...topology import rates
from ...topology.graph import Edge, EdgeKind, Graph, HostBridgeVertex, State
from ...topology.node.paths import paths_of

# The share of a link's data rate that a large all-reduce gets. These are NCCL's own allowances:
# 20 of an NVLink's 25 GB/s, and 24 of Gen4 x16's 31.5. The graph's figure for a socket link is one already.
EFFICIENCY = {EdgeKind.NVLINK: 0.8, EdgeKind.C2C: 0.8, EdgeKind.PCIE: 0.76, EdgeKind.SOCKET: 1.0}
HOST_BRIDGE_EFFICIENCY = 5 / 6  # on top of that, for traffic between GPUs that turns round in a CPU
# To rank a link whose speed nobody knows: Gen3 x16, the slowest socket link that NCCL knows (which
# is slower than that), one NVLink. Never reported.
ASSUMED = {
    EdgeKind.PCIE: 16 * rates.PCIE_LANE[3],
    EdgeKind.SOCKET: 6e9,
    EdgeKind.NVLINK: rates.COMMON_NVLINK,
    EdgeKind.C2C: rates.COMMON_NVLINK,
}


class RouteKind(StrEnum):
    HOST = "host"  # one GPU: from host memory
    NVSWITCH = "nvswitch"
    NVLINK = "nvlink"
    MIXED = "mixed"  # NVLink inside groups of GPUs, PCIe between the groups
    PCIE = "pcie"


class Bottleneck(NamedTuple):
    """A rate and the link that sets it. Of equal rates, the least is the one whose link has a fault."""

    rate: float
    healthy: bool
    assumed: bool
    edge: str  # empty for a GPU of whose links the graph knows nothing

    @property
    def known_rate(self) -> float | None:
        return None if self.assumed else float(self.rate)

    def at(self, rate: float) -> "Bottleneck":
        """Rates are whole MB/s, so that sets which are equally fast compare equal."""
        return Bottleneck(round(rate, -6), *self[1:])


_UNKNOWN_LINK = Bottleneck(0, True, True, "").at(ASSUMED[EdgeKind.PCIE] * EFFICIENCY[EdgeKind.PCIE])


def members(gpus: int) -> Iterator[int]:
    """Each GPU of a set as a set of its own, lowest first."""
    while gpus:
        yield (lowest := gpus & -gpus)
        gpus ^= lowest


def host_path(graph: Graph, gpu: str) -> list[Edge]:
    """The edges from a GPU to its CPU. Where there is a C2C link, data does not take the PCIe link."""
    paths = paths_of(graph)
    return [c2c] if (c2c := paths.c2c(gpu)) else paths.climb(gpu)


class LinkModel:
    """The links as they are, or with `nominal` as they should be."""

    def __init__(self, graph: Graph, nominal: bool = False) -> None:
        self._graph = graph
        self._nominal = nominal
        self.gpu = {1 << place: gpu for place, gpu in enumerate(graph.gpus)}
        self.bit_of = {gpu.id: bit for bit, gpu in self.gpu.items()}
        self.everything = sum(self.gpu)
        self.host_link: dict[int, Bottleneck] = {}  # by GPU, the narrowest link from host memory
        self.budget: dict[int, Bottleneck] = {}  # by GPU, all its working links to NVSwitches together
        self.direct: dict[int, Bottleneck] = {}  # by pair of GPUs, their working NVLinks
        self.neighbours = dict.fromkeys(self.gpu, 0)  # by GPU, the far ends of those
        # By the set of GPUs below each fork of the PCIe tree, the narrowest link up to the next fork.
        # Smaller sets come first, so each comes before those that hold it.
        self.uplink: dict[int, Bottleneck] = {}
        self.numa: dict[str, int] = defaultdict(int)  # the GPUs of each NUMA node
        self.packages: dict[int | str, int] = defaultdict(int)  # of each CPU package, or else NUMA node
        self.socket: dict[tuple[str, str], Bottleneck] = {}
        self._add_nvlinks()
        self._add_tree()
        self.groups = [group for group in self.uplink if group not in self.gpu]

    def _limit(self, edge: Edge, share: float = 1.0) -> Bottleneck:
        if self._nominal:
            known = edge.expected_bandwidth or edge.bandwidth or None
        else:
            known = edge.expected_bandwidth if edge.bandwidth is None else edge.bandwidth
        rate = ASSUMED[edge.kind] if known is None else known
        if edge.state.broken and not self._nominal:
            rate = 0
        rate *= EFFICIENCY[edge.kind] * share
        return Bottleneck(round(rate, -6), edge.state is State.UP, known is None, edge.id)

    def _carries(self, edge: Edge) -> bool:
        if self._nominal:
            return edge.state is not State.UNUSED
        return edge.state.works and not self._graph.vertex[edge.target].state.broken

    def _add_nvlinks(self) -> None:
        paths = paths_of(self._graph)
        for bit, gpu in self.gpu.items():
            if budget := self._budget(paths.switch_links(gpu.id)):
                self.budget[bit] = budget
            for edge in paths.nvlinks(gpu.id):
                peer = self.bit_of.get(edge.target, bit)
                if peer != bit and self._carries(edge):
                    self.direct[bit | peer] = self._limit(edge)
                    self.neighbours[bit] |= peer
                    self.neighbours[peer] |= bit

    def _budget(self, edges: Sequence[Edge]) -> Bottleneck | None:
        working = [self._limit(edge) for edge in edges if self._carries(edge)]
        if not working:
            return None
        dead = [Bottleneck(0, False, False, edge.id) for edge in edges if not self._carries(edge)]
        blamed = min(dead or working, key=lambda limit: limit.healthy)
        assumed = any(limit.assumed for limit in working)
        return blamed._replace(rate=sum(limit.rate for limit in working), assumed=assumed)

    def _add_tree(self) -> None:
        paths = paths_of(self._graph)
        below: dict[str, int] = defaultdict(int)
        above: dict[str, Edge] = {}
        for bit, gpu in self.gpu.items():
            below[gpu.id] = bit
            path = host_path(self._graph, gpu.id)
            for edge in path:
                below[edge.target] |= bit
            real = [edge for edge in path if edge.kind is not EdgeKind.INTERNAL]
            above |= {edge.source: edge for edge in real}
            self.host_link[bit] = min(map(self._limit, real), default=_UNKNOWN_LINK)
            if numa := paths.numa(gpu.id):
                self.numa[numa.id] |= bit
                self.packages[numa.cores[0].package if numa.cores else numa.id] |= bit
        limits: dict[int, list[Bottleneck]] = {group: [] for group in (*below.values(), self.everything)}
        for source, edge in above.items():
            turns = isinstance(self._graph.vertex[edge.target], HostBridgeVertex)
            limits[below[source]].append(self._limit(edge, HOST_BRIDGE_EFFICIENCY if turns else 1.0))
        for group in sorted(limits, key=int.bit_count):
            unlimited = _UNKNOWN_LINK if group in self.gpu else _UNKNOWN_LINK._replace(rate=float("inf"))
            self.uplink[group] = min(limits[group], default=unlimited)
        for a, b in combinations(self.numa, 2):
            if link := paths.direct_link(a, b):
                self.socket[a, b] = self.socket[b, a] = self._limit(link)


def links_of(graph: Graph) -> LinkModel:
    return graph.derived(LinkModel)
