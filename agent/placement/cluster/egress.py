"""How fast a set of GPUs can send to other hosts, and through which adapters.

A collective deals its data out evenly and waits for the last part. So the adapter that takes longest over its
share sets the pace of all: one rail at a quarter of its rate holds the whole host to a quarter.
"""

from collections import defaultdict

from ...topology.graph import Edge, Graph, Role, State
from ...topology.node.paths import paths_of
from ..model.condition import condition_of
from ..model.links import Bottleneck, members, wiring_of
from ..model.rails import rails_of

CABLE_EFFICIENCY = 0.95  # Azure's pass mark for a GPUDirect write on NDR is 380 of 400 Gb/s
PCIE_EFFICIENCY = 0.88  # large writes get 55.4 of Gen5 x16's 63 GB/s
# To rank what nobody has measured; never reported.
_UNRATED_CABLE = 12.5e9
_NO_ADAPTER = Bottleneck(1.25e9, True, True, "")


def egress(graph: Graph, gpus: int, nominal: bool = False) -> tuple[Bottleneck, tuple[str, ...]]:
    """With `nominal`, as if every link were as expected."""
    paths = paths_of(graph)
    compute = [each.id for each in graph.adapters if each.role is Role.COMPUTE and paths.cabled(each.id)]
    if not compute:
        return _NO_ADAPTER, ()
    given = _adapters(graph, gpus, compute, nominal)
    if not all(given.values()):
        cables = [cable.id for name in compute for cable in paths.cables(name)]
        return Bottleneck(0, False, False, cables[0] if cables else ""), ()
    shares: dict[str, float] = defaultdict(float)
    limits = []
    for gpu, names in given.items():
        for name in names:
            shares[name] += 1 / len(names) / len(given)
        if rated := [edge for edge in paths.pcie(gpu, names[0]).edges if _rate(edge, nominal)]:
            limits += [_limit([edge], PCIE_EFFICIENCY * len(given), nominal) for edge in rated]
    for name, share in shares.items():
        cables_up = [cable for cable in paths.cables(name) if _counts(cable, nominal)]
        limits.append(_limit(cables_up, CABLE_EFFICIENCY / share, nominal))
        own = [edge for edge in paths.uplinks(name)[:1] if _rate(edge, nominal)]
        limits += [_limit([edge], PCIE_EFFICIENCY / share, nominal) for edge in own]
    least = min(limits)
    # A cable of unknown speed may be the narrowest, whatever was assumed of it.
    unknown = next((limit for limit in limits if limit.assumed), None)
    return unknown.at(least.rate) if unknown else least, tuple(shares)


def _adapters(graph: Graph, gpus: int, compute: list[str], nominal: bool) -> dict[str, tuple[str, ...]]:
    """A GPU's own, else the nearest that works. One whose place is unknown may use any."""
    paths, gpu = paths_of(graph), wiring_of(graph).gpu
    if nominal:
        return {gpu[one].id: paths.rail(gpu[one].id) or tuple(compute) for one in members(gpus)}
    given = {gpu[one].id: condition_of(graph).gpu[one].rail.working for one in members(gpus)}
    for name in [name for name, own in given.items() if not own]:
        stand_in = rails_of(graph).stand_in(name, [each for own in given.values() for each in own])
        given[name] = (stand_in,) if stand_in else rails_of(graph).working
    return given


def _counts(cable: Edge, nominal: bool) -> bool:
    return cable.wired if nominal else cable.state.works


def _rate(edge: Edge, nominal: bool) -> float | None:
    return (edge.expected_bandwidth or edge.bandwidth) if nominal else edge.bandwidth


def _limit(edges: list[Edge], scale: float, nominal: bool) -> Bottleneck:
    """Of links side by side."""
    rates = [_rate(edge, nominal) for edge in edges]
    blamed = min(edges, key=lambda edge: edge.state is State.UP, default=None)
    limit = Bottleneck(
        0, not blamed or blamed.state is State.UP, not rates or not all(rates), blamed.id if blamed else ""
    )
    return limit.at(scale * (sum(rate or _UNRATED_CABLE for rate in rates) or _UNRATED_CABLE))
