"""A graph under construction. Live discovery and every reader build on it, so all spell ids alike."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any, Self

from msgspec.structs import replace

from ...common.sorting import natural
from .. import rates
from ..graph import (
    NODE,
    AnyVertex,
    CpuCore,
    Edge,
    EdgeKind,
    Graph,
    HostBridgeVertex,
    NodeVertex,
    NumaVertex,
    PcieSwitchVertex,
    PeerVertex,
    PortVertex,
    Role,
    State,
    edge_id,
)
from .roles import roles_of

_KIND_ORDER = {kind: place for place, kind in enumerate(AnyVertex.__args__)}


class Draft:
    def __init__(self, node: NodeVertex | None = None) -> None:
        self.node = node or NodeVertex(id=NODE, state=State.UP)
        self.vertices: dict[str, AnyVertex] = {}
        self.edges: dict[str, Edge] = {}
        self._has_roles = False

    @classmethod
    def with_cpu(cls, vendor: str | None, family: int | None, model: int | None) -> Self:
        return cls(NodeVertex(id=NODE, state=State.UP, cpu_vendor=vendor, cpu_family=family, cpu_model=model))

    def add(self, vertex: AnyVertex) -> str:
        self.vertices[vertex.id] = vertex
        return vertex.id

    def link(
        self,
        kind: EdgeKind,
        source: str,
        target: str,
        bandwidth: float | None = None,
        state: State = State.UP,
        **fields: Any,
    ) -> None:
        """Add an edge. It is expected to be as it is, unless `fields` say otherwise."""
        fields.setdefault("expected_bandwidth", bandwidth)
        fields.setdefault("expected_width", fields.get("width"))
        fields.setdefault("expected_generation", fields.get("generation"))
        name = edge_id(kind, source, target)
        self.edges[name] = Edge(
            id=name, source=source, target=target, kind=kind, state=state, bandwidth=bandwidth, **fields
        )

    def numa(self, index: int, cpus: Iterable[int] = (), cores: Iterable[CpuCore] = ()) -> str:
        name = f"numa{index}"
        if name not in self.vertices:
            self.add(NumaVertex(id=name, state=State.UP, index=index, cpus=tuple(cpus), cores=tuple(cores)))
        return name

    def host_bridge(self, label: str, numa: str | None, flat: bool = False) -> str:
        name = self.add(HostBridgeVertex(id=f"root-{label}", state=State.UP, flat=flat))
        if numa:
            self.link(EdgeKind.INTERNAL, name, numa)
        return name

    def pcie_switch(self, address: str) -> PcieSwitchVertex:
        switch = PcieSwitchVertex(id=f"switch-{address}", state=State.UP, pci_address=address)
        self.add(switch)
        return switch

    def port(self, adapter: str, number: int, state: State = State.UP, **fields: Any) -> tuple[str, str]:
        """Add a port and the far end of its cable, and return both ids."""
        port = self.add(
            PortVertex(id=f"{adapter}/{number}", state=state, adapter=adapter, number=number, **fields)
        )
        self.link(EdgeKind.INTERNAL, port, adapter)
        far = state if state in (State.UP, State.UNUSED) else State.UNKNOWN
        return port, self.add(PeerVertex(id=f"{port}/peer", state=far, port_guid=fields.get("guid")))

    def nvlinks(
        self, source: str, target: str, count: int, capability: str | None, expected: int = 0
    ) -> None:
        """Add NVLinks of which a file gives the number but not the speed."""
        rate, expected = rates.typical_nvlink(capability), max(count, expected)
        self.link(
            EdgeKind.C2C if isinstance(self.vertices[target], NumaVertex) else EdgeKind.NVLINK,
            source,
            target,
            count * rate,
            State.UP if count == expected else State.DEGRADED if count else State.DOWN,
            expected_bandwidth=expected * rate,
            expected_width=expected,
            estimated=True,
            width=count,
            generation=rates.nvlink_generation(capability),
            detail=rates.count_links(count, expected),
        )

    def so_far(self) -> Graph:
        return Graph(nodes=(self.node, *self.vertices.values()), edges=tuple(self.edges.values()))

    def remove(self, device: str) -> None:
        """Take a device out, with its ports and their links."""
        self.vertices = {name: v for name, v in self.vertices.items() if name.partition("/")[0] != device}
        self.edges = {name: edge for name, edge in self.edges.items() if edge.source in self.vertices}

    def assign_roles(self, configured: Mapping[str, Role], settled: Mapping[str, Role]) -> None:
        for adapter, role in roles_of(self.so_far(), configured, settled).items():
            self.add(replace(self.vertices[adapter], role=role))
        self._has_roles = True

    def finish(self, host: str = "", simulated: bool = False) -> Graph:
        bandwidth = rates.socket_bandwidth(self.node.cpu_vendor, self.node.cpu_model)
        # A Grace machine has dozens of NUMA nodes that are only memory; no path crosses them.
        used = {edge.target for edge in self.edges.values()}
        numas = [v for v in self.vertices.values() if isinstance(v, NumaVertex) and (v.cpus or v.id in used)]
        for a, b in combinations(sorted(numas, key=lambda numa: numa.index), 2):
            self.link(EdgeKind.SOCKET, a.id, b.id, bandwidth, estimated=bandwidth is not None)
        if not self._has_roles:
            self.assign_roles({}, {})
        nodes = sorted(
            self.vertices.values(), key=lambda vertex: (_KIND_ORDER[type(vertex)], natural(vertex.id))
        )
        edges = sorted(self.edges.values(), key=lambda edge: natural(edge.id))
        return Graph(host=host, simulated=simulated, nodes=(self.node, *nodes), edges=tuple(edges))
