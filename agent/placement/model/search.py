"""Find the best set of free GPUs, in bounded time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from ...topology.graph import Graph
from .bandwidth import estimate
from .health import health_of
from .links import Bottleneck, LinkModel, RouteKind, links_of, members
from .mesh import islands
from .symmetry import distinct_sets

# How many sets one search may weigh. A set in a mesh costs more; 70 is every choice of 4 from 8.
MOST_SETS = 500
MOST_MESH_SETS = 70

Criterion = Callable[[int], float]  # of a set of GPUs; more is better


class SearchResult(NamedTuple):
    gpus: int
    exhaustive: bool


def best_set(graph: Graph, free: int, size: int) -> SearchResult:
    links, health = links_of(graph), health_of(graph)
    kinds = {bit: (_budget(links, bit), *health.kind(bit)) for bit in members(free)}
    return _search(links, free, size, kinds, criteria(graph, free))


def criteria(graph: Graph, free: int) -> list[Criterion]:
    """What makes one set better than another, weightiest first. Lower indexes settle what is left."""
    links = links_of(graph)
    estimated = cache(partial(estimate, links))

    def fewest_of(parts: Iterable[int]) -> Criterion:
        """The link between CPUs is shared with every other job, and its speed is only an estimate."""
        over_pcie = (RouteKind.PCIE, RouteKind.MIXED)
        return lambda gpus: -sum(bool(p & gpus) for p in parts) if estimated(gpus).route in over_pcie else 0

    return [
        lambda gpus: estimated(gpus).limit.rate,
        health_of(graph).factor,
        fewest_of(links.packages.values()),
        fewest_of(links.numa.values()),
        lambda gpus: _nvlink_within(links, free & ~gpus),
        lambda gpus: _closeness(links, free & ~gpus),
        lambda gpus: _closeness(links, gpus),
    ]


def best_of(sets: Sequence[int], by: Sequence[Criterion]) -> int:
    for criterion in by:
        if len(sets) > 1:
            values = [criterion(gpus) for gpus in sets]
            top = max(values)
            sets = [gpus for gpus, value in zip(sets, values, strict=True) if value == top]
    return min(sets)


class Ideal:
    """The bandwidth that a node would give a job if it were idle and every link were as expected."""

    def __init__(self, graph: Graph) -> None:
        self.links = LinkModel(graph, nominal=True)
        self._known: dict[int, Bottleneck] = {}

    def limit(self, size: int) -> Bottleneck:
        if size not in self._known:
            kinds = {bit: (_budget(self.links, bit),) for bit in self.links.gpu}
            by: list[Criterion] = [lambda gpus: estimate(self.links, gpus).limit.rate]
            found = _search(self.links, self.links.everything, size, kinds, by)
            self._known[size] = estimate(self.links, found.gpus).limit
        return self._known[size]


def _budget(links: LinkModel, bit: int) -> float:
    return links.budget[bit].rate if bit in links.budget else 0


def _nvlink_within(links: LinkModel, gpus: int) -> float:
    """The NVLink bandwidth of every pair of these GPUs, summed. Through a switch a pair gets the lesser's."""
    budgets = sorted((_budget(links, bit) for bit in members(gpus)), reverse=True)
    direct = sum(limit.rate for pair, limit in links.direct.items() if pair & gpus == pair)
    return direct + sum(wider * budget for wider, budget in enumerate(budgets))


def _closeness(links: LinkModel, gpus: int) -> int:
    """Grows with each pair of these GPUs that shares a PCIe switch, a host bridge or a NUMA node."""
    return sum((group & gpus).bit_count() ** 2 for group in links.groups)


def _search(
    links: LinkModel, free: int, size: int, kinds: Mapping[int, tuple[float, ...]], by: Sequence[Criterion]
) -> SearchResult:
    meshed = any(far.bit_count() > 1 for far in links.neighbours.values())
    most = MOST_MESH_SETS if meshed else MOST_SETS
    if sets := distinct_sets(links, free, size, kinds, most):
        return SearchResult(best_of(sets, by), exhaustive=True)
    seeds = list(islice(dict.fromkeys(_likely_sets(links, free, size, kinds)), most // 2))
    return SearchResult(_improve(best_of(seeds, by), free, by, most - len(seeds)), exhaustive=False)


def _likely_sets(
    links: LinkModel, free: int, size: int, kinds: Mapping[int, tuple[float, ...]]
) -> Iterator[int]:
    """The best GPUs taken singly, of the machine and of each branch; then runs of NVLink neighbours."""
    by_kind = sorted(members(free), key=kinds.__getitem__, reverse=True)
    by_host_link = sorted(by_kind, key=lambda bit: links.host_link[bit].rate, reverse=True)
    by_island = [
        bit
        for island in sorted(islands(links, free), key=int.bit_count, reverse=True)
        for bit in members(island)
    ]
    for group in reversed(links.groups):
        if (group & free).bit_count() >= size:
            for order in (by_kind, by_host_link, by_island):
                yield sum(islice((bit for bit in order if bit & group), size))
    for first in range(len(by_island) - size + 1):
        yield sum(by_island[first : first + size])


def _improve(best: int, free: int, by: Sequence[Criterion], tries: int) -> int:
    """Swap one GPU at a time for as long as that helps, or until the tries are spent."""
    while tries > 0:
        swaps = (best ^ out ^ into for into in members(free & ~best) for out in members(best))
        near = list(islice(swaps, tries))
        tries -= len(near)
        if (better := best_of([best, *near], by)) == best:
            break
        best = better
    return best
