"""What a machine should look like: what it has shown, and what its operator says.

The caller keeps an `Expected`, hands it to the builder, and replaces it with `learn(expected, graph)`
whenever the builder returns a new graph. It is stored as JSON, so its fields keep their names.
"""

from collections.abc import Iterable, Mapping
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from ..graph import (
    AdapterVertex,
    AnyVertex,
    Edge,
    EdgeKind,
    GpuVertex,
    Graph,
    MigVertex,
    NodeVertex,
    NumaVertex,
    NvSwitchVertex,
    PeerVertex,
    PortVertex,
    Role,
    State,
    Vertex,
    edge_id,
)
from .roles import is_removable

Device = GpuVertex | AdapterVertex | NvSwitchVertex
_V = TypeVar("_V", bound=Vertex)


class Configured(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The operator's settings, which override all evidence. Keys are shell patterns."""

    gpus: int | None = None
    nvlinks: int | None = None  # on each GPU
    port_bandwidth: dict[str, float] = {}  # by adapter or port; 0 says that it has no cable
    compute_bandwidth: float | None = None  # of the compute ports that no pattern names
    roles: dict[str, Role] = {}  # by adapter


class Expected(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    nodes: tuple[AnyVertex, ...] = ()  # what should exist, as last seen
    edges: tuple[Edge, ...] = ()  # each link at the best that it has shown
    # `shortfall.lowered` sets these three.
    accepted: tuple[str, ...] = ()  # edges that are held to their own best only, not to siblings or maxima
    accepted_functions: tuple[str, ...] = ()  # PCI addresses at which no RDMA device is expected
    accepted_roles: dict[str, Role] = {}  # by PCI address: what was no rail when the loss of one was accepted
    configured: Configured = Configured()


def place_of(device: Device) -> str:
    """What stays the same when a reboot renumbers devices, or a card is replaced."""
    return f"{device.kind} {device.pci_address or device.id}"


def learn(expected: Expected, graph: Graph) -> Expected:
    """Add what an unmarked graph shows. Returns `expected` itself when that is nothing new."""
    known = recall(expected, {v.id: v for v in graph.nodes if isinstance(v, Device)})
    nodes = {vertex.id: vertex for vertex in known.nodes if not _is_former_port(vertex, graph)}
    edges = {edge.id: edge for edge in known.edges if edge.source in nodes}
    for vertex in graph.nodes:
        if _lasting(vertex, graph) and (vertex.state.works or vertex.id not in nodes):
            nodes[vertex.id] = _plain(vertex)
    for edge in graph.edges:
        if edge.kind is EdgeKind.SOCKET or edge.source not in nodes or edge.target not in nodes:
            continue
        best = edges.get(edge.id)
        if edge.state.works and (best is None or (edge.bandwidth or 0) >= (best.bandwidth or 0)):
            edges[edge.id] = as_shown(edge)
        elif edge.kind is EdgeKind.PCIE:
            edges[edge.id] = replace(best or as_shown(edge), target=edge.target)
    working = {adapter.pci_address for adapter in graph.adapters if adapter.state.works}
    learned = replace(
        known,
        nodes=tuple(nodes.values()),
        edges=tuple(edges.values()),
        accepted=tuple(name for name in known.accepted if name in edges),
        accepted_functions=tuple(each for each in known.accepted_functions if each not in working),
    )
    return expected if learned == expected else learned


def recall(expected: Expected, present: Mapping[str, Device]) -> Expected:
    """The evidence under today's ids, less the links of cards that another model has replaced."""
    by_place = _by_place(present.values())
    by_serial = {serial: device for device in present.values() if (serial := serial_of(device))}
    names: dict[str, str] = {}
    replaced, moved = set(), _second_views(expected, by_place)
    for old in expected.nodes:
        if not isinstance(old, Device) or old.id in moved:
            continue
        if now := by_place.get(place_of(old)):
            names[old.id] = now.id
            if _model(old) and _model(now) and _model(old) != _model(now):
                replaced.add(old.id)
        elif serial_of(old) in by_serial:
            moved.add(old.id)
        elif old.id in present:
            names[old.id] = by_address(old)

    def rename(name: str) -> str:
        head, slash, rest = name.partition("/")
        return names.get(head, head) + slash + rest

    nodes = {
        rename(vertex.id): renamed(vertex, rename(vertex.id))
        for vertex in expected.nodes
        if vertex.id.partition("/")[0] not in moved
    }
    edges, accepted, stale = [], [], moved | replaced
    for edge in expected.edges:
        source, target = rename(edge.source), rename(edge.target)
        if {edge.source.partition("/")[0], edge.target} & stale or not {source, target} <= nodes.keys():
            continue
        edges.append(replace(edge, id=edge_id(edge.kind, source, target), source=source, target=target))
        if edge.id in expected.accepted:
            accepted.append(edges[-1].id)
    changed = {old.pci_address for old in expected.nodes if isinstance(old, Device) and old.id in replaced}
    return replace(
        expected,
        nodes=tuple(nodes.values()),
        edges=tuple(edges),
        accepted=tuple(sorted(accepted)),
        accepted_roles={at: role for at, role in expected.accepted_roles.items() if at not in changed},
    )


def renumbered(expected: Expected, graph: Graph) -> list[tuple[Device, Device]]:
    """Each device whose id in the graph is not the one that it had, as it was and as it is."""
    now = _by_place(graph.nodes)
    views = _second_views(expected, now)
    pairs = ((old, now.get(place_of(old))) for old in expected.nodes if isinstance(old, Device))
    return [(old, new) for old, new in pairs if new and new.id != old.id and old.id not in views]


def _by_place(vertices: Iterable[AnyVertex]) -> dict[str, Device]:
    """A sub-function has its parent's address."""
    return {
        place_of(vertex): vertex
        for vertex in vertices
        if isinstance(vertex, Device) and not (isinstance(vertex, AdapterVertex) and vertex.virtual_function)
    }


def _second_views(expected: Expected, now: Mapping[str, Device]) -> set[str]:
    """Devices that shared a PCI function with the one that is there now, as smi0 does with mlx5_0."""
    known = [vertex for vertex in expected.nodes if isinstance(vertex, Device)]
    held = {place_of(old) for old in known if place_of(old) in now and now[place_of(old)].id == old.id}
    return {old.id for old in known if place_of(old) in held and now[place_of(old)].id != old.id}


def _is_former_port(vertex: AnyVertex, graph: Graph) -> bool:
    """A port, or its far end, that an adapter which answers no longer lists."""
    if not isinstance(vertex, PortVertex | PeerVertex) or vertex.id in graph.vertex:
        return False
    owner = graph.vertex.get(vertex.id.partition("/")[0])
    return isinstance(owner, AdapterVertex) and owner.state.works and bool(owner.guid)


def by_address(device: Device) -> str:
    """The id of a device whose usual one is unknown, or has passed to another."""
    return f"{'nic' if isinstance(device, AdapterVertex) else device.kind}-{device.pci_address}"


def _model(device: Device) -> str | None:
    return None if isinstance(device, NvSwitchVertex) else device.model


def serial_of(device: Device) -> str | None:
    if isinstance(device, GpuVertex):
        return device.uuid
    # The functions of one card may share a GUID, and a virtual one may have zeros for it.
    if isinstance(device, AdapterVertex) and (device.guid or "").strip("0:"):
        return f"{device.guid} {(device.pci_address or '')[-1:]}"
    return None


def renamed(vertex: _V, name: str) -> _V:
    if name == vertex.id:
        return vertex
    if isinstance(vertex, PortVertex):
        return replace(vertex, id=name, adapter=name.partition("/")[0])
    if isinstance(vertex, GpuVertex):
        return replace(vertex, id=name, index=None, minor=None)
    return replace(vertex, id=name)


def _lasting(vertex: AnyVertex, graph: Graph) -> bool:
    """MIG instances and virtual functions come and go in routine work."""
    owner = graph.vertex[vertex.id.partition("/")[0]]
    if isinstance(owner, AdapterVertex) and (owner.virtual_function or is_removable(owner)):
        return False
    if isinstance(vertex, PortVertex | PeerVertex):
        return owner.state is not State.DOWN
    return not (isinstance(vertex, NodeVertex | MigVertex) or vertex.state is State.DOWN)


def _plain(vertex: AnyVertex) -> AnyVertex:
    vertex = replace(vertex, state=State.UP, detail="", findings=())
    return replace(vertex, cores=()) if isinstance(vertex, NumaVertex) else vertex


def as_shown(edge: Edge) -> Edge:
    return replace(
        edge,
        state=State.UP,
        detail="",
        findings=(),
        admin_down=False,
        no_carrier=False,
        expected_bandwidth=None,
        expected_width=None,
        expected_generation=None,
    )


class Baseline:
    def __init__(self, expected: Expected, present: Mapping[str, Device]) -> None:
        known = recall(expected, present)
        self.graph = Graph(nodes=known.nodes, edges=known.edges)
        self.best = self.graph.edge
        self.accepted = frozenset(known.accepted)
        self.configured = known.configured
