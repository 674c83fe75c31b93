"""Choose among hosts that are good enough: in the fewest groups, and leaving the largest ones whole."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from math import inf

from ...common.sorting import natural
from .hosts import DOMAIN, LEAF
from .job import Candidate
from .network import SwitchNetwork

_CENTRES = 4


def split(candidates: Iterable[Candidate], level: int) -> dict[str, list[Candidate]]:
    groups = defaultdict(list)
    for candidate in candidates:
        groups[candidate.host.location[level]].append(candidate)
    return groups


def pack(candidates: Sequence[Candidate], count: int, level: int) -> list[Candidate]:
    """`count` of the hosts of one group of that level, where there are at least so many."""
    if level == DOMAIN or count == len(candidates):
        best = sorted(candidates, key=lambda each: (-each.score, each.host.free.bit_count(), each.host.order))
        return best[:count]
    groups = sorted(split(candidates, level + 1).items(), key=lambda each: (-len(each[1]), each[0]))
    parts = [part for _, part in groups]
    chosen: list[list[Candidate]] = []
    left = count
    while len(parts[0]) < left:
        chosen.append(parts.pop(0))
        left -= len(chosen[-1])
    chosen.append(tightest(parts, left, level + 1))
    shares = [*map(len, chosen[:-1]), left]
    if candidates[0].host.location.domain:
        shares = _evened([len(part) for part in chosen], count)
    return [each for part, share in zip(chosen, shares, strict=True) for each in pack(part, share, level + 1)]


def tightest(groups: Iterable[list[Candidate]], count: int, level: int) -> list[Candidate]:
    """Of the groups that hold `count` hosts: the one that takes the fewest leaves, then the fullest."""
    fitting = [group for group in groups if len(group) >= count]
    return min(
        fitting,
        key=lambda group: (
            _fewest(group, count, LEAF) if level < LEAF else 1,
            _fewest(group, count, DOMAIN) if group[0].host.location.domain else 1,
            len(group),
            group[0].host.location,
        ),
    )


def around(network: SwitchNetwork, candidates: Sequence[Candidate], count: int) -> Iterator[list[Candidate]]:
    """Where the fabric is not a tree, levels say little: take a large leaf group and those nearest to it."""
    groups = sorted(split(candidates, LEAF).values(), key=len, reverse=True)
    leaves = [group[0].host.leaves(group[0].gpu_set.adapters) for group in groups]
    for centre in leaves[:_CENTRES]:
        far = network.distances(centre)
        away = [min((far.get(leaf, inf) for leaf in own), default=inf) for own in leaves]
        nearest = sorted(range(len(groups)), key=away.__getitem__)
        yield [candidate for place in nearest for candidate in groups[place]][:count]


def in_rank_order(candidates: Iterable[Candidate]) -> list[Candidate]:
    """The hosts of a group follow each other, so that a ring leaves each group only once."""
    return sorted(candidates, key=lambda each: (*map(natural, each.host.location), each.host.order))


def _fewest(candidates: Sequence[Candidate], count: int, level: int) -> int:
    """How many groups of that level `count` hosts take at least."""
    sizes = sorted(map(len, split(candidates, level).values()), reverse=True)
    return bisect_left(list(accumulate(sizes)), count) + 1


def _evened(sizes: Sequence[int], count: int) -> list[int]:
    """The NVLink domain with the fewest hosts has the fewest adapters, and sets the pace."""
    shares = [0] * len(sizes)
    for done, place in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[place] = min(sizes[place], count // (len(sizes) - done))
        count -= shares[place]
    return shares
