"""How much all-reduce a mesh of direct NVLinks carries: as many rings as fit on it in parallel."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from .links import Bottleneck, LinkModel, members

LARGEST_MESH = 8  # the DGX-1's. Rings are not sought in a larger one, which gets the relay's rate.
MOST_RINGS = 64  # a mesh with more is so dense that only each GPU's own links limit it
_TINY = 1e-9


def islands(links: LinkModel, gpus: int) -> list[int]:
    """The set, split into groups that direct NVLinks within it hold together."""
    found = []
    while gpus:
        island = fresh = gpus & -gpus
        while fresh:
            reached = 0
            for bit in members(fresh):
                reached |= links.neighbours[bit]
            fresh = reached & gpus & ~island
            island |= fresh
        found.append(island)
        gpus ^= island
    return found


def mesh_limit(links: LinkModel, island: int) -> Bottleneck:
    if island in links.direct:
        return links.direct[island]
    direct = {pair: limit for pair, limit in links.direct.items() if pair & island == pair}
    relay = _relay(direct, island)
    if island.bit_count() > LARGEST_MESH:
        return relay
    rings = list(islice(_rings(links, island), MOST_RINGS + 1))
    if not rings:
        return relay
    packed = _narrowest_gpu(direct, island) if len(rings) > MOST_RINGS else _pack(direct, rings)
    return packed if packed.rate >= relay.rate else relay


def _relay(direct: Mapping[int, Bottleneck], island: int) -> Bottleneck:
    """One ring that goes out and back along the widest spanning tree, with GPUs passing traffic on."""
    joined = {bit: bit for bit in members(island)}
    for pair in sorted(direct, key=direct.__getitem__, reverse=True):
        a, b = (joined[bit] for bit in members(pair))
        if a | b == island:
            break
        if a != b:
            joined |= dict.fromkeys(members(a | b), a | b)
    return direct[pair]


def _rings(links: LinkModel, island: int) -> Iterator[tuple[int, ...]]:
    """Every cycle through all of the GPUs, as its links, in one direction only."""
    start = island & -island

    def extend(last: int, left: int, ends: int, walked: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        if not left:
            yield (*walked, last | start)
        elif left & ends:
            for step in members(links.neighbours[last] & left):
                yield from extend(step, left ^ step, ends, (*walked, last | step))

    ends = links.neighbours[start] & island
    for first in members(ends):
        ends ^= first
        yield from extend(first, island ^ start ^ first, ends, (start | first,))


def _narrowest_gpu(direct: Mapping[int, Bottleneck], island: int) -> Bottleneck:
    return min(in_parallel([direct[pair] for pair in direct if pair & bit]) for bit in members(island))


def in_parallel(limits: Sequence[Bottleneck]) -> Bottleneck:
    """Links that share a load. The one with a fault takes the blame, else the narrowest."""
    blamed = min(limits, key=lambda limit: (limit.healthy, limit))
    total = blamed.at(sum(limit.rate for limit in limits))
    return total._replace(assumed=any(limit.assumed for limit in limits))


def _pack(direct: Mapping[int, Bottleneck], rings: Sequence[tuple[int, ...]]) -> Bottleneck:
    """Give each ring a rate so that the total is greatest and no link is overfull: the simplex method.

    A row is a link and a column a ring, until a pivot swaps them. The last row holds the objective, and the
    last column what room is left. Choosing the lowest label each time (Bland's rule) rules out cycling.
    """
    limits = list(direct.values())
    table = [[float(pair in ring) for ring in rings] + [limit.rate / 1e9] for pair, limit in direct.items()]
    table.append([-1.0] * len(rings) + [0.0])
    columns = list(range(len(rings)))
    rows = list(range(len(rings), len(rings) + len(limits)))
    while gains := [(label, at) for at, label in enumerate(columns) if table[-1][at] < -_TINY]:
        _, column = min(gains)
        *_, row = min(
            (round(line[-1] / line[column], 9), rows[at], at)
            for at, line in enumerate(table[:-1])
            if line[column] > _TINY
        )
        _pivot(table, row, column)
        rows[row], columns[column] = columns[column], rows[row]
    spare = {label for label, line in zip(rows, table, strict=False) if line[-1] > _TINY}
    full = [limit for label, limit in enumerate(limits, len(rings)) if label not in spare]
    # Links are full duplex, so every ring also runs backwards.
    return in_parallel(full).at(2 * table[-1][-1] * 1e9)


def _pivot(table: list[list[float]], row: int, column: int) -> None:
    pivot, table[row][column] = table[row][column], 1.0
    lead = table[row] = [value / pivot for value in table[row]]
    for at, line in enumerate(table):
        if at != row and (factor := line[column]):
            line[column] = 0.0
            table[at] = [value - factor * other for value, other in zip(line, lead, strict=True)]
