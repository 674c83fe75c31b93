"""Every set of GPUs that could be the best, leaving out those that are only copies of another.

Two choices below one fork of the PCIe tree look the same from outside if they hold GPUs of the same kinds, on
the same NUMA nodes, behind an equally narrow link. Only the one that leaves more together needs keeping. So
the 12,870 ways to take 8 GPUs of a healthy DGX-2 come down to a handful.
"""

from collections.abc import Hashable, Mapping
from itertools import combinations
from math import comb, inf

from .links import LinkModel, members

MOST_JOINS = 30_000  # of two partial choices, in one search

# How many GPUs; how many of each kind, as the digits of one number; their NUMA nodes; the narrowest link.
_Signature = tuple[int, int, int, float]
# Minus the closeness of the GPUs left behind; minus that of those chosen; the chosen. Less is better.
_Choices = dict[_Signature, tuple[int, int, int]]
_NOTHING: _Choices = {(0, 0, 0, inf): (0, 0, 0)}


class _TooManyError(Exception):
    pass


def distinct_sets(
    links: LinkModel, free: int, size: int, kinds: Mapping[int, Hashable], most: int
) -> list[int]:
    """Empty if there are more than `most`. GPUs of one kind differ in nothing but their place in the tree."""
    if size == 1:
        return list(members(free))
    if any(pair & free == pair for pair in links.direct):
        # With direct NVLinks it matters which GPU is which.
        few = comb(free.bit_count(), size) <= most
        return [sum(chosen) for chosen in combinations(members(free), size)] if few else []
    try:
        found = _TreeWalk(links, free, size, kinds).complete_sets()
    except _TooManyError:
        return []
    return found if len(found) <= most else []


class _TreeWalk:
    def __init__(self, links: LinkModel, free: int, size: int, kinds: Mapping[int, Hashable]) -> None:
        self._links = links
        self._free = free
        self._size = size
        self._joins = 0
        digit = {kind: (size + 1) ** place for place, kind in enumerate(dict.fromkeys(kinds.values()))}
        self._digit = {bit: digit[kind] for bit, kind in kinds.items()}

    def complete_sets(self) -> list[int]:
        complete = []
        pending: dict[int, _Choices] = {}
        for group, uplink in self._links.uplink.items():
            if not group & self._free:
                continue
            choices = self._one_gpu(group) if group in self._links.gpu else self._fork(group, pending)
            free_here = (group & self._free).bit_count()
            passed_up = pending[group] = _Choices()
            for (count, kinds, numa, narrowest), (rest, own, gpus) in choices.items():
                if count == self._size:
                    complete.append(gpus)
                    continue
                # The rest of the set is elsewhere, so its rings cross this uplink.
                signature = (count, kinds, numa, min(narrowest, uplink.rate) if count else inf)
                choice = (rest - (free_here - count) ** 2, own - count**2, gpus)
                passed_up[signature] = min(choice, passed_up.get(signature, choice))
        return complete

    def _one_gpu(self, bit: int) -> _Choices:
        numa = sum(group for group in self._links.numa.values() if group & bit)
        return _NOTHING | {(1, self._digit[bit], numa, inf): (0, 0, bit)}

    def _fork(self, group: int, pending: dict[int, _Choices]) -> _Choices:
        choices, elsewhere = _NOTHING, self._free
        for branch in [branch for branch in pending if branch & group]:
            elsewhere &= ~branch
            choices = self._join(choices, pending.pop(branch), self._size - elsewhere.bit_count())
        return choices

    def _join(self, left: _Choices, right: _Choices, fewest: int) -> _Choices:
        self._joins += len(left) * len(right)
        if self._joins > MOST_JOINS:
            raise _TooManyError
        joined: _Choices = {}
        for (count, kinds, numa, narrowest), (rest, own, gpus) in left.items():
            for (count2, kinds2, numa2, narrowest2), (rest2, own2, gpus2) in right.items():
                if fewest <= count + count2 <= self._size:
                    signature = (count + count2, kinds + kinds2, numa | numa2, min(narrowest, narrowest2))
                    choice = (rest + rest2, own + own2, gpus | gpus2)
                    joined[signature] = min(choice, joined.get(signature, choice))
        return joined
