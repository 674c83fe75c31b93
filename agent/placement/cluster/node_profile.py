"""What a host can give a job. Hosts that differ only in their names share one cached profile."""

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
    NodeVertex,
    PeerVertex,
    PortVertex,
    State,
    mark,
    worst,
)
from ..document import HostPlacement
from ..model.affinity import host_placement
from ..model.bandwidth import estimate
from ..model.faults import describe, faulty, is_unknown
from ..model.health import FAULT_FACTOR, health_of
from ..model.links import Bottleneck, LinkModel, links_of, members
from ..model.rails import egress, rails_of
from ..model.search import Ideal, best_set

FULL_MEMBER = 0x8000  # of a partition key. Two limited members cannot talk to each other.
_RECENT_PROFILES = 32  # outlive their last host, so that a flapping link costs nothing after its first flap
_MOST_CHOICES = 4096
_IDENTITY: dict[type, dict[str, Any]] = {
    GpuVertex: {"uuid": None, "serial": None, "minor": None, "cluster_uuid": None, "clique": None},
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

    internal: float  # among the GPUs of one host
    egress: float  # through their adapters
    nvlink: float  # into a multi-node NVLink domain
    inter_host: float  # of a ring that goes on to other hosts


class GpuSet:
    """One set of a profile's GPUs, as a bit mask, and what comes with it."""

    def __init__(self, graph: Graph, gpus: int) -> None:
        self._graph = graph
        links, health = links_of(graph), health_of(graph)
        self.gpus = gpus
        self.size = gpus.bit_count()
        self.internal = estimate(links, gpus).limit
        self.egress, self.adapters = egress(graph, gpus)
        self.nvlink = _into_switches(links, gpus)
        self.faults = health.faults(gpus)
        self.health = FAULT_FACTOR ** len(self.faults)
        self.single_host_health = health.factor(gpus)  # has the rails' bandwidth in it
        # One GPU has no ring inside the host: its `internal` is the way from host memory.
        self.inter_host = self.egress if self.size == 1 else min(self.internal, self.egress)

    def speed(self, ideal: Rates, single_host: bool) -> float:
        """Its share of the ideal bandwidth."""
        if single_host:
            return min(1, self.internal.rate / (ideal.internal or 1))
        return min(1, self.inter_host.rate / (ideal.inter_host or 1))

    def has_slow_link(self, single_host: bool) -> bool:
        """Whether a fault sets its pace, and not just its wiring or the GPUs that happen to be free."""
        if not self.internal.healthy and (single_host or self.size > 1):
            return True
        rails = rails_of(self._graph).gpu
        faults = [rails[bit].faults for bit in members(self.gpus)]
        return not single_host and (not self.egress.healthy or any(f and not is_unknown(f) for f in faults))

    @cached_property
    def placement(self) -> tuple[HostPlacement, list[str]]:
        return host_placement(self._graph, self.gpus)

    @cached_property
    def fault_reasons(self) -> list[str]:
        return list(dict.fromkeys(describe(fault[0]) for fault in self.faults))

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
        health = health_of(graph)
        models = Counter(gpu.model for gpu in graph.gpus if gpu.model)
        self.model = max(models, key=models.__getitem__, default="")
        self.size = len(graph.gpus)
        self.usable = health.usable
        self.whole = health.whole
        blockers = [each.blocker for each in health.gpu.values() if each.blocker]
        if not graph.gpus:  # as when the driver has never loaded
            blockers += faulty(graph.all(NodeVertex))
        self.blockers = list(dict.fromkeys(map(describe, blockers)))
        self._gpu_sets: dict[int, GpuSet] = {}
        self._choices: dict[tuple[int, int], GpuSet] = {}
        self._ideals: dict[int, Rates] = {}
        self._variants: WeakValueDictionary[tuple[FabricIssue, ...], NodeProfile] = WeakValueDictionary()
        if self.usable:
            # Paid for now, so that no request pays it for many profiles at once.
            self.gpu_set(self.usable)
            self.ideal(self.size)

    def gpu_set(self, gpus: int) -> GpuSet:
        if gpus not in self._gpu_sets:
            self._gpu_sets[gpus] = GpuSet(self.graph, gpus)
        return self._gpu_sets[gpus]

    def choose(self, free: int, size: int) -> GpuSet | None:
        """The best `size` of the free GPUs."""
        if free.bit_count() <= size:
            return self.gpu_set(free) if free.bit_count() == size else None
        if (free, size) not in self._choices:
            if len(self._choices) >= _MOST_CHOICES:
                self._choices.clear()
                self._gpu_sets.clear()
            self._choices[free, size] = self.gpu_set(best_set(self.graph, free, size).gpus)
        return self._choices[free, size]

    def ideal(self, size: int) -> Rates:
        """What that many GPUs would get if every link were as expected."""
        if size not in self._ideals:
            best = self.choose(self.usable, size)
            gpus = best.gpus if best else (1 << size) - 1
            nominal = self.graph.derived(Ideal)
            internal, sent = nominal.limit(size).rate, egress(self.graph, gpus, nominal=True)[0].rate
            inter_host = sent if size == 1 else min(internal, sent)
            self._ideals[size] = Rates(internal, sent, _into_switches(nominal.links, gpus).rate, inter_host)
        return self._ideals[size]

    def with_issues(self, issues: tuple[FabricIssue, ...]) -> "NodeProfile":
        if not issues or self is UNREPORTED:
            return self
        if (variant := self._variants.get(issues)) is None:
            graph = _apply_issues(self.graph, issues)
            variant = self._variants[issues] = self if graph == self.graph else NodeProfile(graph)
        return variant


UNREPORTED = NodeProfile(Graph())  # of a host whose agent has never answered


class NodeProfiles:
    """Each profile once, for as long as some host has it."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[object, NodeProfile] = WeakValueDictionary()
        self._recent: deque[NodeProfile] = deque(maxlen=_RECENT_PROFILES)

    def of(self, graph: Graph) -> NodeProfile:
        key = nodes, edges = tuple(map(_anonymous, graph.nodes)), graph.edges
        if (profile := self._known.get(key)) is None:
            profile = self._known[key] = NodeProfile(Graph(nodes=nodes, edges=edges))
            self._recent.append(profile)
        return profile


def _anonymous(vertex: AnyVertex) -> AnyVertex:
    if identity := _IDENTITY.get(type(vertex)):
        return replace(vertex, **identity)
    return PeerVertex(id=vertex.id, state=State.UP) if type(vertex) is PeerVertex else vertex


def _into_switches(links: LinkModel, gpus: int) -> Bottleneck:
    return min(links.budget.get(bit, Bottleneck(0, False, False, "")) for bit in members(gpus))


def _apply_issues(graph: Graph, issues: tuple[FabricIssue, ...]) -> Graph:
    by_component = {issue.component: issue for issue in issues}
    edges = [_lowered(edge, own) if (own := by_component.get(edge.id)) else edge for edge in graph.edges]
    node = by_component.get(NODE)
    marks = [Mark(NODE, check, node.state) for check in node.findings] if node else []
    return mark(replace(graph, edges=tuple(edges)), marks)


def _lowered(edge: Edge, issue: FabricIssue) -> Edge:
    state = worst([edge.state, issue.state])
    rates = [rate for rate in (edge.bandwidth, issue.bandwidth) if rate is not None]
    bandwidth = min(rates, default=None)
    if edge.state is State.UNUSED or (state, bandwidth) == (edge.state, edge.bandwidth):
        return edge
    return replace(
        edge,
        state=state,
        bandwidth=bandwidth,
        detail=issue.detail or edge.detail,
        findings=tuple(sorted({*edge.findings, *issue.findings})),
    )
