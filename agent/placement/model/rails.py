"""The adapters that a GPU's traffic should leave by, and how much of their bandwidth is left."""

from collections.abc import Sequence
from typing import NamedTuple

from ...topology.graph import AdapterVertex, Edge, Graph, Part, Role
from ...topology.node.paths import PathClass, paths_of
from .faults import Flaw, faulty


class Rail(NamedTuple):
    working: tuple[str, ...]  # of the GPU's own adapters
    share: float  # of the bandwidth that they should have
    faults: Flaw


class _Adapter(NamedTuple):
    share: float
    faults: Flaw


class Rails:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._paths = paths_of(graph)
        compute = [a for a in graph.adapters if a.role is Role.COMPUTE and self._paths.cabled(a.id)]
        physical = [adapter for adapter in compute if not adapter.virtual_function]
        self._adapters = {adapter.id: self._judge(adapter.id) for adapter in physical or compute}
        self.working = tuple(name for name, adapter in self._adapters.items() if adapter.share)

    def of(self, gpu: str) -> Rail:
        own = [name for name in self._paths.rail(gpu) if name in self._adapters]
        # A GPU with no adapter of its own may end up on any of them.
        relied_on = [self._adapters[name] for name in own or self._adapters]
        return Rail(
            tuple(name for name in own if self._adapters[name].share),
            sum(adapter.share for adapter in relied_on) / len(relied_on) if relied_on else 1.0,
            tuple(part for adapter in relied_on for part in adapter.faults),
        )

    def stand_in(self, gpu: str, used: Sequence[str]) -> str | None:
        """The nearest working adapter whose place is known; of equals the healthiest, then the least used."""
        ranked = [
            (kind.distance, -adapter.share, len(adapter.faults), used.count(name), place, name)
            for place, (name, adapter) in enumerate(self._adapters.items())
            if adapter.share and (kind := self._paths.at_worst(gpu, name)) is not PathClass.UNKNOWN
        ]
        return min(ranked)[-1] if ranked else None

    def device(self, name: str) -> str | None:
        """The kernel's name for what a job opens. In switchdev mode, only virtual functions have GIDs."""
        adapter = next(each for each in self._graph.adapters if each.id == name)
        if not adapter.switchdev:
            return adapter.name or adapter.id
        functions = [
            each
            for each in self._graph.adapters
            if each.virtual_function and each.physical_function == adapter.pci_address
            if each.role is Role.COMPUTE and each.state.works
        ]
        # Those in pods are not in the graph. One that is down comes up when a pod is given it.
        best = max(functions, key=self._is_linked, default=None)
        return (best.name or best.id) if best else None

    def _is_linked(self, adapter: AdapterVertex) -> bool:
        return any(cable.state.works for cable in self._paths.cables(adapter.id))

    def _judge(self, name: str) -> _Adapter:
        vertex = self._graph.vertex
        uplinks = self._paths.uplinks(name)
        above: list[Part] = [part for edge in uplinks for part in (edge, vertex[edge.target])]
        cables = [cable for cable in self._paths.cables(name) if cable.wired]
        faults = faulty([vertex[name], *above, *cables, *(vertex[cable.source] for cable in cables)])
        working = [cable for cable in cables if cable.state.works and vertex[cable.source].state.works]
        cut_off = any(part.state.broken for part in above) or (cables and not working)
        if cut_off or not vertex[name].state.works or not self.device(name):
            return _Adapter(0.0, faults)
        return _Adapter(_share(uplinks, cables, working), faults)


def _share(uplinks: Sequence[Edge], cables: Sequence[Edge], working: Sequence[Edge]) -> float:
    """What the narrowest hop from the CPU to the far end of the cables carries, over what it should."""
    hops = [(edge.bandwidth, edge.expected_bandwidth) for edge in uplinks]
    if all(cable.bandwidth for cable in working):
        hops.append(
            (
                sum(cable.bandwidth or 0 for cable in working),
                sum(cable.expected_bandwidth or cable.bandwidth or 0 for cable in cables),
            )
        )
    known = [(now, max(now, wanted)) for now, wanted in hops if now and wanted]
    return min(now for now, _ in known) / min(wanted for _, wanted in known) if known else 1.0


def rails_of(graph: Graph) -> Rails:
    return graph.derived(Rails)
