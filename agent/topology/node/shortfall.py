"""Hardware that is gone or slow, and that the operator has said is no longer to be expected."""

from collections.abc import Callable, Collection, Iterable, Mapping

import msgspec
from msgspec.structs import replace

from ..graph import AdapterVertex, Edge, Graph, Role, State
from .expected import Configured, Device, Expected, as_shown, place_of, serial_of
from .paths import paths_of
from .roles import configured_role


class Shortfall(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    gone: tuple[Device, ...] = ()
    edges: tuple[Edge, ...] = ()  # as they were when accepted
    roles: dict[str, Role] = {}  # by PCI address: what was no rail when the loss of one was accepted

    def renamed(self, new_id: Callable[[str], str]) -> "Shortfall":
        edges = (
            replace(e, id=new_id(e.id), source=new_id(e.source), target=new_id(e.target)) for e in self.edges
        )
        return replace(self, edges=tuple(edges))


def of(graph: Graph, ids: Collection[str], configured: Configured) -> Shortfall | None:
    """Of these parts of an unmarked graph. What cannot be asked just now is no shortfall."""
    gone = {v.id: v for v in graph.nodes if v.id in ids and isinstance(v, Device) and v.state is State.DOWN}
    edges = tuple(
        as_shown(edge)
        for edge in graph.edges
        if edge.id in ids
        and edge.state in (State.DEGRADED, State.DOWN)
        and gone.keys().isdisjoint((edge.source.partition("/")[0], edge.target))
    )
    if not (gone or edges):
        return None
    return Shortfall(
        gone=tuple(gone.values()), edges=edges, roles=_roles_to_keep(graph, ids, configured.roles)
    )


def lowered(expected: Expected, shortfalls: Iterable[Shortfall]) -> Expected:
    for each in shortfalls:
        places = set(map(place_of, each.gone))
        gone = {v.id for v in expected.nodes if isinstance(v, Device) and place_of(v) in places}
        nodes = tuple(vertex for vertex in expected.nodes if vertex.id.partition("/")[0] not in gone)
        kept = {vertex.id for vertex in nodes}
        edges = {edge.id: edge for edge in expected.edges}
        for edge in each.edges:  # a PCIe link's upper end has another name when the bus is renumbered
            edges[edge.id] = replace(edge, target=edges.get(edge.id, edge).target)
        edges = {name: edge for name, edge in edges.items() if edge.source in kept and edge.target in kept}
        functions = {d.pci_address for d in each.gone if isinstance(d, AdapterVertex) and d.pci_address}
        expected = replace(
            expected,
            nodes=nodes,
            edges=tuple(edges.values()),
            accepted=tuple(sorted(edges.keys() & {*expected.accepted, *(edge.id for edge in each.edges)})),
            accepted_functions=tuple(sorted(functions.union(expected.accepted_functions))),
            accepted_roles=expected.accepted_roles | each.roles,
        )
    return expected


def has_improved(shortfall: Shortfall, graph: Graph) -> bool:
    """A device is back, in its slot or in another, or a link is faster than it was."""
    for edge in shortfall.edges:
        now = graph.edge.get(edge.id)
        if now and now.state.works and (now.bandwidth or 0) > (edge.bandwidth or 0):
            return True
    names = {name for each in shortfall.gone for name in (place_of(each), serial_of(each)) if name}
    return bool(names) and any(
        isinstance(each, Device)
        and each.state.works
        and not names.isdisjoint((place_of(each), serial_of(each)))
        for each in graph.nodes
    )


def _roles_to_keep(graph: Graph, ids: Collection[str], configured: Mapping[str, Role]) -> dict[str, Role]:
    """Once lost rails are forgotten, the front end would be the best that is left, and take their place."""
    paths = paths_of(graph)
    rails = [adapter for adapter in graph.adapters if adapter.role is Role.COMPUTE]
    parts = (part for rail in rails for part in (rail, *paths.cables(rail.id)))
    lost = any(part.state is State.DOWN and part.id in ids for part in parts)
    if not lost or Role.COMPUTE in configured.values():
        return {}
    return {
        adapter.pci_address: adapter.role
        for adapter in graph.adapters
        if adapter.pci_address
        and adapter.role is not Role.COMPUTE
        and not configured_role(adapter, configured)
    }
