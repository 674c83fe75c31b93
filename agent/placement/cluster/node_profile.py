"""What a host can give a job. Hosts that differ only in their names share one Shape, and its answers."""

from collections import Counter, deque
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

from ...topology.graph import (
    NODE,
    AdapterVertex,
    AnyVertex,
    Edge,
    GpuVertex,
    Graph,
    Mark,
    MigVertex,
    PeerVertex,
    PortVertex,
    State,
    mark,
    worst,
)
from ..document import HostPlacement
from ..model.bandwidth import estimate
from ..model.condition import FLAW_FACTOR, condition_of
from ..model.faults import describe
from ..model.links import Bottleneck, LinkModel, members, wiring_of
from ..node.affinity import equip
from ..node.allocatable import Allocatable
from ..node.search import Ideal, best_set
from ..request import IDLE, PlacementRequest
from .egress import egress

FULL_MEMBER = 0x8000  # of a partition key. Two limited members cannot talk to each other.
_RECENT_SHAPES = 32  # outlive their last host, so that a flapping link costs nothing after its first flap
_MOST_CHOICES = 4096
_IDENTITY: dict[type, dict[str, Any]] = {
    GpuVertex: {"uuid": None, "minor": None, "cluster_uuid": None, "clique": None},
    MigVertex: {"devices": ()},
    AdapterVertex: {"guid": None},
    PortVertex: {"guid": None, "subnet_prefix": None, "interfaces": ()},
}


class FabricIssue(NamedTuple):
    """What the fabric knows of a host's cable, or of the host, and its agent may not."""

    component: str  # in the host's own graph
    state: State
    bandwidth: float | None = None
    detail: str = ""
    findings: tuple[str, ...] = ()


class Rates(NamedTuple):
    """Bus bandwidths, in bytes per second."""

    inside: float  # among the GPUs of one host
    egress: float  # through their adapters
    nvlink: float  # into a multi-node NVLink domain


class GpuSet:
    """One set of a shape's GPUs, as a bit mask, and what comes with it."""

    def __init__(self, graph: Graph, gpus: int) -> None:
        self._graph = graph
        wiring, condition = wiring_of(graph), condition_of(graph)
        self.gpus = gpus
        self.size = gpus.bit_count()
        self.inside = estimate(wiring, gpus).limit
        self.egress, self.adapters = egress(graph, gpus)
        self.nvlink = _into_switches(wiring, gpus)
        self.flaws = condition.flaws(gpus)
        self.health = FLAW_FACTOR ** len(self.flaws)
        self.health_alone = condition.health(gpus)  # has the rails' bandwidth in it
        # One GPU has no ring inside the host: its `inside` is the way from host memory.
        self.across = self.egress if self.size == 1 else min(self.inside, self.egress)

    @cached_property
    def entry(self) -> tuple[HostPlacement, list[str]]:
        return equip(self._graph, self.gpus, ())

    @cached_property
    def faults(self) -> list[str]:
        return list(dict.fromkeys(describe(flaw[0]) for flaw in self.flaws))

    @cached_property
    def partitions(self) -> frozenset[int]:
        """Those of which every adapter is a full member."""
        ports = self._graph.all(PortVertex)
        keys = [
            frozenset(key for port in ports if port.adapter == name for key in port.partition_keys)
            for name in self.adapters
        ]
        return frozenset.intersection(*keys) if keys else frozenset()


class NodeProfile:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        condition = condition_of(graph)
        models = Counter(gpu.model for gpu in graph.gpus if gpu.model)
        self.model = max(models, key=models.__getitem__, default="")
        self.size = len(graph.gpus)
        self.usable = condition.usable
        self.whole = Allocatable(graph, PlacementRequest(), IDLE).whole
        obstacles = [each.obstacle for each in condition.gpu.values() if each.obstacle]
        self.obstacles = list(dict.fromkeys(map(describe, obstacles)))
        self._offers: dict[int, GpuSet] = {}
        self._choices: dict[tuple[int, int], GpuSet] = {}
        self._ideals: dict[int, Rates] = {}
        self._variants: WeakValueDictionary[tuple[FabricIssue, ...], NodeProfile] = WeakValueDictionary()
        if self.usable:
            # Paid for now, so that no request pays it for many shapes at once.
            self.offer(self.usable)
            self.ideal(self.size)

    def offer(self, gpus: int) -> GpuSet:
        if gpus not in self._offers:
            self._offers[gpus] = GpuSet(self.graph, gpus)
        return self._offers[gpus]

    def choose(self, free: int, size: int) -> GpuSet | None:
        """The best `size` of the free GPUs."""
        if free.bit_count() <= size:
            return self.offer(free) if free.bit_count() == size else None
        if (free, size) not in self._choices:
            if len(self._choices) >= _MOST_CHOICES:
                self._choices.clear()
                self._offers.clear()
            self._choices[free, size] = self.offer(best_set(self.graph, free, size).gpus)
        return self._choices[free, size]

    def ideal(self, size: int) -> Rates:
        """What that many GPUs would get if every link were as expected."""
        if size not in self._ideals:
            best = self.choose(self.usable, size)
            gpus = best.gpus if best else (1 << size) - 1
            self._ideals[size] = Rates(
                self.graph.derived(Ideal).limit(size).rate,
                egress(self.graph, gpus, nominal=True)[0].rate,
                _into_switches(self._nominal, gpus).rate,
            )
        return self._ideals[size]

    @cached_property
    def _nominal(self) -> LinkModel:
        return LinkModel(self.graph, nominal=True)

    def troubled(self, troubles: tuple[FabricIssue, ...]) -> "NodeProfile":
        if not troubles:
            return self
        if (variant := self._variants.get(troubles)) is None:
            graph = _with_troubles(self.graph, troubles)
            variant = self._variants[troubles] = self if graph == self.graph else NodeProfile(graph)
        return variant


class NodeProfiles:
    """Each shape once, for as long as some host has it."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[object, NodeProfile] = WeakValueDictionary()
        self._recent: deque[NodeProfile] = deque(maxlen=_RECENT_SHAPES)

    def of(self, graph: Graph) -> NodeProfile:
        key = nodes, edges = tuple(map(_nameless, graph.nodes)), graph.edges
        if (shape := self._known.get(key)) is None:
            shape = self._known[key] = NodeProfile(Graph(nodes=nodes, edges=edges))
            self._recent.append(shape)
        return shape


def _nameless(vertex: AnyVertex) -> AnyVertex:
    if identity := _IDENTITY.get(type(vertex)):
        return replace(vertex, **identity)
    return PeerVertex(id=vertex.id, state=State.UP) if type(vertex) is PeerVertex else vertex


def _into_switches(wiring: LinkModel, gpus: int) -> Bottleneck:
    return min(wiring.budget.get(one, Bottleneck(0, False, False, "")) for one in members(gpus))


def _with_troubles(graph: Graph, troubles: tuple[FabricIssue, ...]) -> Graph:
    by_component = {trouble.component: trouble for trouble in troubles}
    edges = [_lowered(edge, own) if (own := by_component.get(edge.id)) else edge for edge in graph.edges]
    node = by_component.get(NODE)
    marks = [Mark(NODE, check, node.state) for check in node.findings] if node else []
    return mark(replace(graph, edges=tuple(edges)), marks)


def _lowered(edge: Edge, trouble: FabricIssue) -> Edge:
    state = worst([edge.state, trouble.state])
    rates = [rate for rate in (edge.bandwidth, trouble.bandwidth) if rate is not None]
    bandwidth = min(rates, default=None)
    if edge.state is State.UNUSED or (state, bandwidth) == (edge.state, edge.bandwidth):
        return edge
    return replace(
        edge,
        state=state,
        bandwidth=bandwidth,
        detail=trouble.detail or edge.detail,
        findings=tuple(sorted({*edge.findings, *trouble.findings})),
    )
