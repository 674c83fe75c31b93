"""What a rule is given, and what it answers."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ....collectors.readings.gpu import Gpu, GpuSample
from ....collectors.readings.node import CollectorState, CollectorStatus, Readings
from ...topology.graph import NODE, AdapterVertex, Edge, EdgeKind, GpuVertex, Graph, PciVertex, State
from .stored import ActiveFinding

Key = tuple[str, str]  # a check and a component

# The collectors that can supply each part of the readings.
SOURCES = {
    "host": ("host",),
    "numa": ("numa",),
    "pci": ("pcie",),
    "gpus": ("nvml", "dcgm"),
    "rdma": ("infiniband",),
    "network": ("netlink",),
}


class Observation(NamedTuple):
    """A check's condition holds just now."""

    check: str
    component: str
    device: str
    summary: str
    action: str = ""
    parts: tuple[str, ...] = ()  # what it lowers, where that is not its component
    hold: float = 0  # how long it must be seen to last, even if it is there at the first look
    noisy: bool = (
        False  # it comes and goes on sound hardware, so it takes several looks and leaves the status alone
    )
    linger: float = 0
    normal_at_boot: bool = False
    echo: bool = False  # it could be no more than the echo of another device's fault
    since: float | None = None  # where the evidence has a time of its own


@dataclass(slots=True)
class RuleResult:
    signs: list[Observation] = field(default_factory=list)
    blind: set[tuple[str, str | None]] = field(default_factory=set)

    def add(self, sign: Observation) -> None:
        self.signs.append(sign)

    def cannot_tell(self, checks: Iterable[str], device: str | None = None) -> None:
        """Hold these checks as they stand, on one device or on all."""
        self.blind.update([(check, device) for check in checks])

    def is_blind(self, check: str, device: str) -> bool:
        # A finding on the node rests on all of its devices.
        return any(name == check and (on in (None, device) or device == NODE) for name, on in self.blind)


class GraphIndex:
    """Look-ups in one graph. Use `graph.derived(Index)`."""

    def __init__(self, graph: Graph) -> None:
        self.at: dict[str, PciVertex] = {
            v.pci_address: v for v in graph.nodes if isinstance(v, PciVertex) and v.pci_address
        }
        self.gpus = {gpu.uuid: gpu for gpu in graph.gpus if gpu.uuid}
        self.adapters = {a.name: a for a in graph.adapters if a.state.works and not a.virtual_function}
        self.edges: dict[EdgeKind, list[Edge]] = defaultdict(list)
        self.lowered: dict[EdgeKind, list[Edge]] = defaultdict(list)
        for edge in graph.edges:
            self.edges[edge.kind].append(edge)
            if edge.state in (State.DEGRADED, State.DOWN):
                self.lowered[edge.kind].append(edge)


@dataclass(slots=True)
class EvaluationContext:
    readings: Readings
    graph: Graph
    wall: float
    now: float  # monotonic
    standing: Mapping[Key, ActiveFinding]
    fresh: Collection[str] = ()  # the parts that were read since the last moment
    uptime: float | None = None
    accepted_gpus: int | None = None
    logged: tuple[Observation, ...] = ()  # the signs of latched events
    index: GraphIndex = field(init=False)
    statuses: dict[str, CollectorStatus] = field(init=False)
    gpus: list[tuple[GpuVertex, Gpu]] = field(init=False)
    samples: list[tuple[GpuVertex, GpuSample]] = field(init=False)

    def __post_init__(self) -> None:
        self.index = self.graph.derived(GraphIndex)
        self.statuses = {status.name: status for status in self.readings.collectors}
        listed = self.readings.gpus.devices if self.readings.gpus else ()
        self.gpus = [(vertex, gpu) for gpu in listed if (vertex := self.index.gpus.get(gpu.identity.uuid))]
        self.samples = [(vertex, gpu.sample) for vertex, gpu in self.gpus if gpu.sample]

    def has_none(self, part: str) -> bool:
        """The machine has nothing of the kind, or the operator has turned its collectors off."""
        sources = [self.statuses[name] for name in SOURCES[part] if name in self.statuses]
        return bool(self.statuses) and all(source.state is CollectorState.ABSENT for source in sources)

    def lacks(self, part: str) -> bool:
        return getattr(self.readings, part) is None and not self.has_none(part)

    def hold_silent_gpus(self, verdict: RuleResult, checks: Collection[str]) -> None:
        if self.has_none("gpus"):
            return
        if not self.samples:
            verdict.cannot_tell(checks)
        elif len(self.samples) < len(self.graph.gpus):
            for name in {gpu.id for gpu in self.graph.gpus} - {gpu.id for gpu, _ in self.samples}:
                verdict.cannot_tell(checks, name)


def serial_of(graph: Graph, device: str) -> str | None:
    """What tells a card from its replacement."""
    vertex = graph.vertex.get(device)
    if isinstance(vertex, GpuVertex):
        return vertex.uuid
    return vertex.guid if isinstance(vertex, AdapterVertex) else None


def named(vertex: PciVertex) -> str:
    """A device as a technician needs it."""
    address = vertex.pci_address
    return f"{vertex.id} ({address})" if address and address not in vertex.id else vertex.id
