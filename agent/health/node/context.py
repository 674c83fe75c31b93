"""What a node's rules are given at each evaluation, and what the monitor asks of them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ....collectors.readings.gpu import Gpu, GpuSample
from ....collectors.readings.node import CollectorState, CollectorStatus, Readings
from ...topology.graph import AdapterVertex, Edge, EdgeKind, GpuVertex, Graph, PciVertex, State
from ..engine.check import Area
from ..engine.counter_windows import WindowsByDevice
from ..engine.observation import Key, Observation, Outcomes, Unknown
from ..engine.records import ActiveFinding
from ..engine.tracker import Presence
from ..thresholds import Thresholds
from .checks import CHECKS

# The collectors that can supply each part of the readings.
SOURCES = {
    "host": ("host",),
    "numa": ("numa",),
    "pci": ("pcie",),
    "gpus": ("nvml", "dcgm"),
    "rdma": ("infiniband",),
    "network": ("netlink",),
}


class GraphIndex:
    """Look-ups in one graph. Use `graph.derived(GraphIndex)`."""

    def __init__(self, graph: Graph) -> None:
        self.at: dict[str, PciVertex] = {
            v.pci_address: v for v in graph.nodes if isinstance(v, PciVertex) and v.pci_address
        }
        self.gpus = {gpu.uuid: gpu for gpu in graph.gpus if gpu.uuid}
        self.adapters = {a.name: a for a in graph.adapters if a.state.works and not a.virtual_function}
        self.cables = [edge for edge in graph.edges if edge.kind is EdgeKind.CABLE]
        self.impaired_nvlinks = [
            edge
            for kind in (EdgeKind.NVLINK, EdgeKind.C2C)
            for edge in graph.edges
            if edge.kind is kind and edge.state in (State.DEGRADED, State.DOWN)
        ]


@dataclass(slots=True)
class EvaluationContext:
    readings: Readings
    graph: Graph
    wall: float
    now: float  # monotonic
    active: Mapping[Key, ActiveFinding]
    fresh: Collection[str] = ()  # the parts that were read since the last evaluation
    uptime: float | None = None
    booting: bool = False  # within `boot_grace` of the boot
    accepted: Collection[Key] = ()  # faults that are silent for as long as their evidence stays
    accepted_gpus: int | None = None
    logged: tuple[Observation, ...] = ()  # of latched events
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

    def serial_of(self, device: str) -> str | None:
        vertex = self.graph.vertex.get(device)
        if isinstance(vertex, GpuVertex):
            return vertex.uuid
        return vertex.guid if isinstance(vertex, AdapterVertex) else None

    def presence(self, finding: ActiveFinding) -> Presence:
        part = self.graph.vertex.get(finding.component) or self.graph.edge.get(finding.component)
        if part is None:
            unread = self.lacks("pci") or self.lacks("gpus") or self.lacks("rdma")
            return Presence.UNREADABLE if unread else Presence.GONE
        if isinstance(part, Edge) and part.state is State.UNUSED:
            return Presence.GONE  # no link will come whose steadiness is worth waiting for
        device = self.graph.vertex.get(finding.device)
        no_counters = (device is not None and device.state is State.UNKNOWN) or (
            CHECKS[finding.check].area is Area.PCIE and self.lacks("pci")
        )
        return Presence.UNREADABLE if finding.keep_firing_for and no_counters else Presence.PRESENT

    def logged_devices(self, *checks: str) -> dict[str, float | None]:
        """The devices that have a latched event of these checks, and since when."""
        return {each.device: each.since for each in self.logged if each.check in checks}

    def awaits_sample(self, device: str) -> bool:
        is_gpu = isinstance(self.graph.vertex.get(device), GpuVertex)
        return is_gpu and bool(self.samples) and "gpus" not in self.fresh

    def unread_gpus(self, checks: Collection[str]) -> Outcomes:
        if self.has_none("gpus"):
            return
        if not self.samples:
            yield Unknown(checks)
        elif len(self.samples) < len(self.graph.gpus):
            for name in {gpu.id for gpu in self.graph.gpus} - {gpu.id for gpu, _ in self.samples}:
                yield Unknown(checks, name)


class Rule(ABC):
    """Judges some of the checks. It is made anew at each boot."""

    # Its last result is reused until one of these is read again, or the graph or the latches change.
    parts: tuple[str, ...] = ()

    def __init__(self, thresholds: Thresholds) -> None:
        self.thresholds = thresholds
        self.windows = WindowsByDevice()

    @abstractmethod
    def evaluate(self, context: EvaluationContext) -> Outcomes: ...
