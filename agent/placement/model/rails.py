"""The adapters that each GPU's traffic leaves by, and how much of their bandwidth is left.

Node and cluster placement take every adapter from here, and only those of role compute are here.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...topology.graph import AdapterVertex, Edge, Graph, Part, Role, State
from ...topology.node.paths import PathClass, paths_of
from .faults import FaultyParts, faulty
from .links import Bottleneck, links_of, members

CABLE_EFFICIENCY = 0.95  # Azure's pass mark for a GPUDirect write on NDR is 380 of 400 Gb/s
PCIE_EFFICIENCY = 0.88  # large writes get 55.4 of Gen5 x16's 63 GB/s
# To rank what nobody has measured; never reported.
_UNRATED_CABLE = 12.5e9
_NO_ADAPTER = Bottleneck(1.25e9, True, True, "")


class Rail(NamedTuple):
    adapters: tuple[str, ...]  # the GPU's own, whatever their state
    working: tuple[str, ...]
    share: float  # of the bandwidth that they should have
    faults: FaultyParts


class RailAdapter(NamedTuple):
    device: str  # the kernel's name for what a job opens; empty if pods have it all
    share: float  # 0 if a job cannot use it
    faults: FaultyParts


class RailModel:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._paths = paths_of(graph)
        self.compute = [adapter for adapter in graph.adapters if adapter.role is Role.COMPUTE]
        cabled = [adapter for adapter in self.compute if self._paths.cabled(adapter.id)]
        physical = [adapter for adapter in cabled if not adapter.virtual_function]
        self.adapters = {adapter.id: self._evaluate(adapter) for adapter in physical or cabled}
        self.working = tuple(name for name, adapter in self.adapters.items() if adapter.share)
        self.gpu = {bit: self._rail(gpu.id) for bit, gpu in links_of(graph).gpu.items()}

    def assign(self, gpus: int) -> dict[int, tuple[str, ...]]:
        """For each GPU, its own adapters that work, else the nearest that does; none if none is near."""
        assigned = {bit: self.gpu[bit].working for bit in members(gpus)}
        for bit, own in assigned.items():
            if not own:
                used = [name for names in assigned.values() for name in names]
                assigned[bit] = self._nearest(links_of(self._graph).gpu[bit].id, used)
        return assigned

    def _rail(self, gpu: str) -> Rail:
        own = tuple(name for name in self._paths.rail(gpu) if name in self.adapters)
        # A GPU with no adapter of its own may end up on any of them.
        relied_on = [self.adapters[name] for name in own or self.adapters]
        return Rail(
            own,
            tuple(name for name in own if name in self.working),
            sum(adapter.share for adapter in relied_on) / len(relied_on) if relied_on else 1.0,
            tuple(part for adapter in relied_on for part in adapter.faults),
        )

    def _nearest(self, gpu: str, used: Sequence[str]) -> tuple[str, ...]:
        """The nearest working adapter whose place is known; of equals the healthiest, then the least used."""
        ranked = [
            (kind.distance, -adapter.share, len(adapter.faults), used.count(name), place, name)
            for place, (name, adapter) in enumerate(self.adapters.items())
            if adapter.share and (kind := self._paths.at_worst(gpu, name)) is not PathClass.UNKNOWN
        ]
        return (min(ranked)[-1],) if ranked else ()

    def _device(self, adapter: AdapterVertex) -> str:
        if not adapter.switchdev:
            return adapter.name or adapter.id
        # Only its virtual functions have GIDs, and those in pods are not in the graph.
        own = [a for a in self.compute if a.virtual_function and a.physical_function == adapter.pci_address]
        # One without a link comes up when a pod is given it.
        best = max((each for each in own if each.state.works), key=self._is_linked, default=None)
        return (best.name or best.id) if best else ""

    def _is_linked(self, adapter: AdapterVertex) -> bool:
        return any(cable.state.works for cable in self._paths.cables(adapter.id))

    def _evaluate(self, adapter: AdapterVertex) -> RailAdapter:
        vertex, device = self._graph.vertex, self._device(adapter)
        uplinks = self._paths.uplinks(adapter.id)
        above: list[Part] = [part for edge in uplinks for part in (edge, vertex[edge.target])]
        cables = [cable for cable in self._paths.cables(adapter.id) if cable.wired]
        faults = faulty([adapter, *above, *cables, *(vertex[cable.source] for cable in cables)])
        working = [cable for cable in cables if cable.state.works and vertex[cable.source].state.works]
        if not device or not adapter.state.works or any(part.state.broken for part in above):
            return RailAdapter(device, 0.0, faults)
        return RailAdapter(device, _share(uplinks, cables, working), faults)


def _share(uplinks: Sequence[Edge], cables: Sequence[Edge], working: Sequence[Edge]) -> float:
    """What the narrowest hop from the CPU to the far end of the cables carries, over what it should."""
    if cables and not working:
        return 0.0
    hops = [(edge.bandwidth, edge.expected_bandwidth) for edge in uplinks]
    if all(cable.bandwidth for cable in working):
        expected = sum(cable.expected_bandwidth or cable.bandwidth or 0 for cable in cables)
        hops.append((sum(cable.bandwidth or 0 for cable in working), expected))
    known = [(now, max(now, wanted)) for now, wanted in hops if now and wanted]
    return min(now for now, _ in known) / min(wanted for _, wanted in known) if known else 1.0


def rails_of(graph: Graph) -> RailModel:
    return graph.derived(RailModel)


def egress(graph: Graph, gpus: int, nominal: bool = False) -> tuple[Bottleneck, tuple[str, ...]]:
    """How fast the GPUs can send to other hosts, and by which adapters. `nominal` takes links as expected.

    A collective deals its data out evenly and waits for the last part, so one rail at a quarter of its rate
    holds the whole host to a quarter.
    """
    paths, rails = paths_of(graph), rails_of(graph)
    if not rails.adapters:
        return _NO_ADAPTER, ()
    # A GPU that has no adapter near it may send through any.
    if nominal:
        assigned = {bit: rails.gpu[bit].adapters or tuple(rails.adapters) for bit in members(gpus)}
    elif rails.working:
        assigned = {bit: names or rails.working for bit, names in rails.assign(gpus).items()}
    else:
        cables = (cable.id for name in rails.adapters for cable in paths.cables(name))
        return Bottleneck(0, False, False, next(cables, "")), ()
    shares: dict[str, float] = defaultdict(float)
    limits = []
    for bit, names in assigned.items():
        for name in names:
            shares[name] += 1 / len(names) / len(assigned)
        path = paths.pcie(links_of(graph).gpu[bit].id, names[0])
        limits += _pcie_limits(path.edges, PCIE_EFFICIENCY * len(assigned), nominal)
    for name, share in shares.items():
        in_use = [cable for cable in paths.cables(name) if (cable.wired if nominal else cable.state.works)]
        limits.append(_limit(in_use, CABLE_EFFICIENCY / share, nominal))
        limits += _pcie_limits(paths.uplinks(name)[:1], PCIE_EFFICIENCY / share, nominal)
    least = min(limits)
    # A cable of unknown speed may be the narrowest, whatever was assumed of it.
    unknown = next((limit for limit in limits if limit.assumed), None)
    return unknown.at(least.rate) if unknown else least, tuple(shares)


def _pcie_limits(edges: Sequence[Edge], scale: float, nominal: bool) -> list[Bottleneck]:
    return [_limit([edge], scale, nominal) for edge in edges if _rate(edge, nominal)]


def _rate(edge: Edge, nominal: bool) -> float | None:
    return (edge.expected_bandwidth or edge.bandwidth) if nominal else edge.bandwidth


def _limit(edges: list[Edge], scale: float, nominal: bool) -> Bottleneck:
    """Of links in parallel."""
    if not edges:
        return Bottleneck(0, True, True, "").at(scale * _UNRATED_CABLE)
    rates = [_rate(edge, nominal) for edge in edges]
    blamed = min(edges, key=lambda edge: edge.state is State.UP)
    limit = Bottleneck(0, blamed.state is State.UP, not all(rates), blamed.id)
    return limit.at(scale * sum(rate or _UNRATED_CABLE for rate in rates))
