"""Say in plain words how fast a set of GPUs is, and what holds it back."""

from collections.abc import Iterable, Iterator

from ...topology.graph import EdgeKind, Graph
from ...topology.node.paths import paths_of
from ...topology.rates import gigabytes
from ...topology.words import plural
from ..words import abridged, listing
from .bandwidth import Estimate
from .condition import condition_of
from .faults import Flaw, describe
from .links import Bottleneck, RouteKind, members, wiring_of
from .mesh import islands

_MOST_FAULTS = 8
_ROUTES = {
    RouteKind.NVSWITCH: "through NVSwitch",
    RouteKind.NVLINK: "over direct NVLinks",
    RouteKind.MIXED: "over NVLink and PCIe",
    RouteKind.PCIE: "over PCIe",
}


def names(graph: Graph, gpus: int) -> list[str]:
    return [wiring_of(graph).gpu[one].id for one in members(gpus)]


def speed(graph: Graph, gpus: int, found: Estimate, ideal: Bottleneck) -> Iterator[str]:
    limit = found.limit
    if found.route is RouteKind.HOST:
        subject = "One GPU has no all-reduce. Its bandwidth from host memory"
    else:
        subject = f"All-reduce runs {_ROUTES[found.route]}. Its bus bandwidth"
    if limit.assumed:
        yield f"{subject} cannot be estimated: the speed of {limit.edge or 'a PCIe link'} is not known."
    else:
        edge = graph.edge[limit.edge]
        link = edge.id + (f" ({edge.detail})" if edge.detail else "")
        if found.route is RouteKind.NVSWITCH and len(paths_of(graph).switch_links(edge.source)) > 1:
            link = f"the NVLinks of {edge.source}, among them {link}"
        yield f"{subject} is an estimated {gigabytes(limit.rate)}, limited by {link}."
    if found.route in (RouteKind.MIXED, RouteKind.PCIE):
        yield from _off_nvlink(graph, gpus)
    if limit.rate < ideal.rate and not ideal.assumed:
        size = plural(gpus.bit_count(), "GPU")
        yield f"Idle and healthy, this node would give {size} {gigabytes(ideal.rate)}."
    models = sorted({model for one in members(gpus) if (model := wiring_of(graph).gpu[one].model)})
    if len(models) > 1:
        yield f"The GPUs are of different models: {listing(models)}."


def _off_nvlink(graph: Graph, gpus: int) -> Iterator[str]:
    wiring = wiring_of(graph)
    switched = sum(wiring.budget) & gpus
    groups = islands(wiring, gpus)
    if not any(edge.kind is EdgeKind.NVLINK for edge in graph.edges):
        yield "The topology shows no NVLink."
    elif switched != gpus and (wiring.budget or not wiring.direct):
        yield f"No working NVLink reaches {listing(names(graph, gpus & ~switched))}."
    elif wiring.direct and len(groups) > 1:
        apart = listing(["+".join(names(graph, group)) for group in groups])
        yield f"No working NVLink joins {apart}, so every ring crosses PCIe."


def faults(graph: Graph, gpus: int, free: int, flaws: Iterable[Flaw]) -> Iterator[str]:
    """What is wrong with the chosen parts, and with those that were passed over."""
    condition = condition_of(graph)
    own = dict.fromkeys(part for flaw in flaws for part in flaw)
    yield from abridged([f"Lowers the score: {describe(part)}." for part in own], _MOST_FAULTS)
    others = condition.flaws(free) if gpus.bit_count() > 1 else _each_alone(graph, free)
    avoided = dict.fromkeys(flaw[0] for flaw in others if flaw[0] not in own)
    yield from abridged([f"Avoided: {describe(part)}." for part in avoided], _MOST_FAULTS)
    unusable = dict.fromkeys(each.obstacle for each in condition.gpu.values() if each.obstacle)
    yield from abridged([f"Left out: {describe(part)}." for part in unusable], _MOST_FAULTS)


def _each_alone(graph: Graph, gpus: int) -> list[Flaw]:
    return [flaw for one in members(gpus) for flaw in condition_of(graph).gpu[one].flaws]
