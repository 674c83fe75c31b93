"""The link graph of one node. Its JSON is the `graph` document, which networkx.node_link_graph loads.

The graph holds structure and health, and no load: an unchanged machine gives an equal graph from sample
to sample. Bandwidths are bytes per second, one way, at the link's data rate; None is "not known".

Vertices and edges share one space of ids, such as `gpu3` and `cable:mlx5_0/1`; docs/topology.md lists them.
A file that gives no addresses has its host bridges and switches numbered: root-0, switch-0.
At most one edge joins two vertices. An edge's source is the end farther from the CPU, but for a cable,
whose source is the port.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum
from functools import cached_property
from typing import Any, TypeVar, cast

import msgspec

from .rates import is_slow

SCHEMA = 1
NODE = "node"
NVSWITCHES = "nvswitches"


class State(StrEnum):
    """From best to worst."""

    UP = "up"
    DEGRADED = "degraded"  # works, below what is expected of it
    UNUSED = "unused"  # carries nothing for the host, by intent: no cable, set down, or given to a pod
    UNKNOWN = "unknown"  # cannot be asked: a hung or released GPU, a collector that is failing
    FAILED = "failed"  # a finding says not to use it
    DOWN = "down"  # gone, or without a link

    @property
    def works(self) -> bool:
        return self in (State.UP, State.DEGRADED)

    @property
    def broken(self) -> bool:
        return self in (State.FAILED, State.DOWN)


_RANK = {state: rank for rank, state in enumerate(State)}


def worst(states: Iterable[State]) -> State:
    return max(states, key=_RANK.__getitem__, default=State.UP)


class Role(StrEnum):
    COMPUTE = "compute"
    STORAGE = "storage"
    MANAGEMENT = "management"


class EdgeKind(StrEnum):
    PCIE = "pcie"
    NVLINK = "nvlink"
    C2C = "c2c"
    SOCKET = "socket"
    CABLE = "cable"
    INTERNAL = "internal"


class Part(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What vertices and edges have in common."""

    id: str
    state: State
    detail: str = ""  # for people: "Gen5 x8, expected x16"
    findings: tuple[str, ...] = ()  # names of the checks that are marked on it
    accepted: tuple[str, ...] = ()  # and of those whose fault an operator has accepted


class Vertex(Part, frozen=True, kw_only=True, tag_field="kind"):
    @property
    def kind(self) -> str:
        return cast(str, self.__struct_config__.tag)


class NodeVertex(Vertex, frozen=True, kw_only=True, tag="node"):
    cpu_vendor: str | None = None
    cpu_family: int | None = None
    cpu_model: int | None = None


class CpuCore(msgspec.Struct, frozen=True, array_like=True, gc=False):
    package: int
    cpus: tuple[int, ...]  # its hardware threads


class NumaVertex(Vertex, frozen=True, kw_only=True, tag="numa"):
    index: int
    cpus: tuple[int, ...] = ()
    cores: tuple[CpuCore, ...] = ()  # empty where the source does not say


class HostBridgeVertex(Vertex, frozen=True, kw_only=True, tag="host_bridge"):
    flat: bool = False  # made up by a hypervisor: hanging from it says nothing about where a device is


class PciVertex(Vertex, frozen=True, kw_only=True):
    pci_address: str | None = None


class PcieSwitchVertex(PciVertex, frozen=True, kw_only=True, tag="pcie_switch"):
    pass


class NvSwitchVertex(PciVertex, frozen=True, kw_only=True, tag="nvswitch"):
    pass


class GpuVertex(PciVertex, frozen=True, kw_only=True, tag="gpu"):
    index: int | None = None
    uuid: str | None = None
    serial: str | None = None  # as printed on the card
    minor: int | None = None  # N of /dev/nvidiaN
    model: str | None = None
    compute_capability: str | None = None  # "9.0"
    memory: int | None = None
    mig_enabled: bool = False
    cluster_uuid: str | None = None  # with the clique, its multi-node NVLink domain
    clique: int | None = None

    @property
    def lost(self) -> bool:
        """Gone, as against failed by a finding such as a hang or a missing driver."""
        return self.state is State.DOWN or "gpu_lost" in self.findings


class MigDevice(msgspec.Struct, frozen=True, gc=False):
    """A compute instance: what a workload is given."""

    uuid: str
    profile: str


class MigVertex(Vertex, frozen=True, kw_only=True, tag="mig"):
    gpu: str  # the id of its GPU
    gpu_instance: int
    profile: str  # "1g.10gb"
    devices: tuple[MigDevice, ...] = ()
    memory: int | None = None
    slices: int | None = None


class AdapterVertex(PciVertex, frozen=True, kw_only=True, tag="adapter"):
    """An RDMA device, or a PCI function that lacks its own. Those with one PCI slot are one card."""

    role: Role
    name: str | None = None  # as the kernel spells it, which the id may not
    guid: str | None = None
    model: str | None = None
    virtual_function: bool = False  # of a card in this machine; a VM cannot see the card
    physical_function: str | None = None  # the PCI address of a virtual function's parent
    switchdev: bool = False  # its ports are uplinks, which jobs reach through its virtual functions
    board_id: str | None = None
    pci_id: str | None = None  # vendor and device: "15b3:1021"


class PortVertex(Vertex, frozen=True, kw_only=True, tag="port"):
    adapter: str  # the id of its adapter
    number: int
    guid: str | None = None
    link_layer: str | None = None
    subnet_prefix: str | None = None
    partition_keys: tuple[int, ...] = ()
    interfaces: tuple[str, ...] = ()


class PeerVertex(Vertex, frozen=True, kw_only=True, tag="peer"):
    """The far end of a cable. A fabric scan finds it by the port's GUID; the node may also ask it itself."""

    port_guid: str | None = None
    # The last answer of the switch there, kept while the cable is down.
    switch_id: str | None = None  # its GUID in 16 hex digits, or its LLDP chassis id
    switch_name: str | None = None
    switch_port: str | None = None  # "17", or LLDP's "Ethernet1/17"


AnyVertex = (
    NodeVertex
    | NumaVertex
    | HostBridgeVertex
    | PcieSwitchVertex
    | NvSwitchVertex
    | GpuVertex
    | MigVertex
    | AdapterVertex
    | PortVertex
    | PeerVertex
)


class Edge(Part, frozen=True, kw_only=True):
    """A link. Its bandwidth is 0 when it is down, and None when that is not known."""

    source: str
    target: str
    kind: EdgeKind
    bandwidth: float | None
    expected_bandwidth: float | None
    estimated: bool = False  # the bandwidth is typical of such a link, and was not read from this one
    width: int | None = None  # PCIe or cable lanes in use, or NVLinks that are up
    expected_width: int | None = None
    generation: int | None = None  # of PCIe or NVLink
    expected_generation: int | None = None
    links: tuple[int, ...] = ()  # NVLink: the source GPU's link numbers, up or not
    slot: str | None = None  # PCIe: edges with one slot are functions of one card, and share one link
    acs_redirect: bool = False  # PCIe: the port above sends peer traffic to the host bridge
    admin_down: bool = False  # cable: unused only while its interface is set down, or a pod has it
    no_carrier: bool = False  # cable: down for want of a physical link, and not of a subnet manager

    @property
    def slow(self) -> bool:
        return is_slow(self.bandwidth, self.expected_bandwidth)

    @property
    def wired(self) -> bool:
        """False only for the cable of a port that is not known ever to have had one."""
        return self.admin_down or self.state is not State.UNUSED


_V = TypeVar("_V", bound=Vertex)
_P = TypeVar("_P", bound=Part)
_T = TypeVar("_T")


class Graph(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    schema: int = SCHEMA
    host: str = ""
    simulated: bool = False
    # networkx reads these three. The dict also keeps a Graph known to the garbage collector: msgspec hides
    # a struct that holds no container, and the cycles through `derived` would then never be freed.
    directed: bool = False
    multigraph: bool = False
    graph: dict[str, str] = {}
    nodes: tuple[AnyVertex, ...] = ()
    edges: tuple[Edge, ...] = ()

    @cached_property
    def vertex(self) -> dict[str, AnyVertex]:
        return {vertex.id: vertex for vertex in self.nodes}

    @cached_property
    def edge(self) -> dict[str, Edge]:
        return {edge.id: edge for edge in self.edges}

    @cached_property
    def gpus(self) -> tuple[GpuVertex, ...]:
        """In index order; those with no index come last."""
        return tuple(sorted(self.all(GpuVertex), key=lambda gpu: (gpu.index is None, gpu.index)))

    @cached_property
    def adapters(self) -> tuple[AdapterVertex, ...]:
        return self.all(AdapterVertex)

    def all(self, kind: type[_V]) -> tuple[_V, ...]:
        return tuple(vertex for vertex in self.nodes if isinstance(vertex, kind))

    def derived(self, make: Callable[["Graph"], _T]) -> _T:
        """`make(self)`, worked out once for this graph."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return cast(_T, self._derived[make])

    @cached_property
    def _derived(self) -> dict[object, Any]:
        return {}


class Mark(msgspec.Struct, frozen=True, gc=False):
    """A finding, as the graph sees it."""

    component: str  # the id of a vertex or an edge
    check: str
    state: State = State.UP  # the best that the component can now be; UP lowers nothing
    accepted: bool = False  # it raises no finding, but placement still counts it as a fault


def mark(graph: Graph, marks: Iterable[Mark]) -> Graph:
    """The graph with findings marked on it. A mark whose component is not in the graph lands on the node."""
    by_component: dict[str, list[Mark]] = {}
    for each in marks:
        if each.component in graph.vertex or each.component in graph.edge:
            by_component.setdefault(each.component, []).append(each)
        else:
            # One unlisted device must not take the whole node out of service.
            state = State.UP if each.state is State.UP else State.DEGRADED
            by_component.setdefault(NODE, []).append(Mark(NODE, each.check, state, each.accepted))
    if not by_component:
        return graph

    return msgspec.structs.replace(
        graph,
        nodes=tuple(marked(vertex, by_component) for vertex in graph.nodes),
        edges=tuple(marked(edge, by_component) for edge in graph.edges),
    )


def marked(part: _P, by_component: Mapping[str, Sequence[Mark]]) -> _P:
    if not (own := by_component.get(part.id)):
        return part
    return msgspec.structs.replace(
        part,
        state=worst([part.state, *(each.state for each in own)]),
        findings=tuple(sorted({*part.findings, *(each.check for each in own if not each.accepted)})),
        accepted=tuple(sorted({*part.accepted, *(each.check for each in own if each.accepted)})),
    )


class Load(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Bytes per second. `transmit` flows from the edge's source to its target."""

    transmit: float | None = None
    receive: float | None = None
    estimated: bool = False  # shared out from a total, or taken from another link's counter


_RESERVED = re.compile(r"node|nvswitches|(numa|gpu|nvswitch)\d+|(root|switch|gpu|nic)-.*|\.*")


def adapter_id(name: str) -> str:
    """An operator may give an adapter any name, `gpu0` and `a b` included."""
    safe = re.sub(r"[^A-Za-z0-9_.-]", lambda found: f"_{ord(found[0]):x}", name)
    return f"nic-{safe}" if _RESERVED.fullmatch(safe) else safe


def edge_id(kind: EdgeKind, source: str, target: str) -> str:
    if kind in (EdgeKind.NVLINK, EdgeKind.SOCKET):
        return f"{kind}:{source}-{target}"
    return f"{'in' if kind is EdgeKind.INTERNAL else kind}:{source}"
