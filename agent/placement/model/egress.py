"""How fast a set of GPUs can send to other hosts, and through which adapters.

A collective deals its data out evenly and waits for the last part. So the adapter that takes longest over its
share sets the pace of all: one rail at a quarter of its rate holds the whole host to a quarter.
"""

from collections import defaultdict
from collections.abc import Sequence

from ...topology.graph import Edge, Graph, State
from ...topology.node.paths import paths_of
from .links import Bottleneck, links_of, members
from .rails import rails_of

CABLE_EFFICIENCY = 0.95  # Azure's pass mark for a GPUDirect write on NDR is 380 of 400 Gb/s
PCIE_EFFICIENCY = 0.88  # large writes get 55.4 of Gen5 x16's 63 GB/s
# To rank what nobody has measured; never reported.
_UNRATED_CABLE = 12.5e9
_NO_ADAPTER = Bottleneck(1.25e9, True, True, "")


def egress(graph: Graph, gpus: int, nominal: bool = False) -> tuple[Bottleneck, tuple[str, ...]]:
    """With `nominal`, as if every link were as expected."""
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
