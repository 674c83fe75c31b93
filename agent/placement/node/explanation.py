"""Say in plain words how fast a set of GPUs is, and what holds it back."""

from collections.abc import Iterable, Iterator

from ...topology.graph import EdgeKind, Graph
from ...topology.node.paths import paths_of
from ...topology.rates import gigabytes
from ...topology.words import abridged, listing, plural
from ..model.bandwidth import Estimate
from ..model.faults import FaultyParts, describe
from ..model.health import health_of
from ..model.links import Bottleneck, RouteKind, links_of, members
from ..model.mesh import islands

_MOST_FAULTS = 8
_ROUTES = {
    RouteKind.NVSWITCH: "through NVSwitch",
    RouteKind.NVLINK: "over direct NVLinks",
    RouteKind.MIXED: "over NVLink and PCIe",
    RouteKind.PCIE: "over PCIe",
}


def gpu_names(graph: Graph, gpus: int) -> list[str]:
    return [links_of(graph).gpu[bit].id for bit in members(gpus)]


def speed_reasons(graph: Graph, gpus: int, found: Estimate, ideal: Bottleneck) -> Iterator[str]:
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
    models = sorted({model for bit in members(gpus) if (model := links_of(graph).gpu[bit].model)})
    if len(models) > 1:
        yield f"The GPUs are of different models: {listing(models)}."


def _off_nvlink(graph: Graph, gpus: int) -> Iterator[str]:
    links = links_of(graph)
    switched = sum(links.budget) & gpus
    groups = islands(links, gpus)
    if not any(edge.kind is EdgeKind.NVLINK for edge in graph.edges):
        yield "The topology shows no NVLink."
    elif switched != gpus and (links.budget or not links.direct):
        yield f"No working NVLink reaches {listing(gpu_names(graph, gpus & ~switched))}."
    elif links.direct and len(groups) > 1:
        apart = listing(["+".join(gpu_names(graph, group)) for group in groups])
        yield f"No working NVLink joins {apart}, so every ring crosses PCIe."


def fault_reasons(graph: Graph, gpus: int, free: int, faults: Iterable[FaultyParts]) -> Iterator[str]:
    """What is wrong with the chosen parts, and with those that were passed over."""
    health = health_of(graph)
    own = dict.fromkeys(part for fault in faults for part in fault)
    yield from abridged([f"Lowers the score: {describe(part)}." for part in own], _MOST_FAULTS)
    if gpus.bit_count() > 1:
        others = health.faults(free)
    else:
        others = [fault for bit in members(free) for fault in health.gpu[bit].faults]
    avoided = dict.fromkeys(fault[0] for fault in others if fault[0] not in own)
    yield from abridged([f"Avoided: {describe(part)}." for part in avoided], _MOST_FAULTS)
    unusable = dict.fromkeys(each.blocker for each in health.gpu.values() if each.blocker)
    yield from abridged([f"Left out: {describe(part)}." for part in unusable], _MOST_FAULTS)
