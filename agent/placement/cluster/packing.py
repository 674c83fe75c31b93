"""Choose among hosts that are good enough: in the fewest groups, and leaving the largest ones whole."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import inf

from .hosts import DOMAIN, LEAF
from .job import Candidate
from .network import SwitchNetwork

_CENTRES = 4


def split(picks: Iterable[Candidate], level: int) -> dict[str, list[Candidate]]:
    groups = defaultdict(list)
    for pick in picks:
        groups[pick.host.spot[level]].append(pick)
    return groups


def pack(picks: Sequence[Candidate], count: int, level: int) -> list[Candidate]:
    """`count` of the hosts of one group of that level, where there are at least so many."""
    if level == DOMAIN or count == len(picks):
        return sorted(picks, key=lambda each: (-each.merit, each.host.free.bit_count(), each.host.order))[
            :count
        ]
    groups = sorted(split(picks, level + 1).items(), key=lambda each: (-len(each[1]), each[0]))
    parts = [part for _, part in groups]
    chosen: list[list[Candidate]] = []
    left = count
    while len(parts[0]) < left:
        chosen.append(parts.pop(0))
        left -= len(chosen[-1])
    chosen.append(tightest(parts, left, level + 1))
    shares = [*map(len, chosen[:-1]), left]
    if picks[0].host.spot.domain:
        shares = _evened([len(part) for part in chosen], count)
    return [pick for part, share in zip(chosen, shares, strict=True) for pick in pack(part, share, level + 1)]


def tightest(groups: Iterable[list[Candidate]], count: int, level: int) -> list[Candidate]:
    """Of the groups that hold `count` hosts: the one that takes the fewest leaves, then the fullest."""
    fitting = [group for group in groups if len(group) >= count]
    return min(
        fitting,
        key=lambda group: (
            _fewest(group, count, LEAF) if level < LEAF else 1,
            _fewest(group, count, DOMAIN) if group[0].host.spot.domain else 1,
            len(group),
            group[0].host.spot,
        ),
    )


def around(network: SwitchNetwork, picks: Sequence[Candidate], count: int) -> Iterator[list[Candidate]]:
    """Where the fabric is not a tree, levels say little: take a large leaf group and those nearest to it."""
    groups = sorted(split(picks, LEAF).values(), key=len, reverse=True)
    leaves = [group[0].host.leaves(group[0].offer.adapters) for group in groups]
    for centre in leaves[:_CENTRES]:
        far = network.distances(centre)
        away = [min((far.get(leaf, inf) for leaf in own), default=inf) for own in leaves]
        nearest = sorted(range(len(groups)), key=away.__getitem__)
        yield [pick for place in nearest for pick in groups[place]][:count]


def in_rank_order(picks: Iterable[Candidate]) -> list[Candidate]:
    """The hosts of a group follow each other, so that a ring leaves each group only once."""
    return sorted(picks, key=lambda pick: (*((len(name), name) for name in pick.host.spot), pick.host.order))


def _fewest(picks: Sequence[Candidate], count: int, level: int) -> int:
    sizes = sorted(map(len, split(picks, level).values()), reverse=True)
    used = 0
    while count > 0:
        count -= sizes[used]
        used += 1
    return used


def _evened(rooms: Sequence[int], count: int) -> list[int]:
    """The NVLink domain with the fewest hosts has the fewest adapters, and sets the pace."""
    shares = [0] * len(rooms)
    for done, place in enumerate(sorted(range(len(rooms)), key=rooms.__getitem__)):
        shares[place] = min(rooms[place], count // (len(rooms) - done))
        count -= shares[place]
    return shares
