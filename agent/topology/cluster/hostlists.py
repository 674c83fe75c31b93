"""Slurm's lists of names: `gpu[000-015,020]`."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import product

from ClusterShell.RangeSet import RangeSet, RangeSetException

from ...common.sorting import natural

MAX_NAMES = 1 << 16
_LONGEST_NAME = 255

_RANGES = r"\[[0-9]{1,18}(?:-[0-9]{1,18})?(?:,[0-9]{1,18}(?:-[0-9]{1,18})?)*\]"
_PATTERN = re.compile(rf"(?:[A-Za-z0-9_.-]|{_RANGES}){{1,255}}")
_NUMBERED = re.compile(r"(.*[^0-9])([0-9]{1,9})")


def fold(names: Iterable[str]) -> str:
    """Only a number that ends a name is folded: older Slurm takes nothing after a bracket."""
    numbers: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for name in sorted(names, key=natural):
        found = _NUMBERED.fullmatch(name)
        numbers[found[1] if found else name, bool(found)].append(found[2] if found else "")
    return ",".join(
        f"{stem}[{RangeSet.fromlist(own)}]" if len(own) > 1 else stem + own[0]
        for (stem, _), own in numbers.items()
    )


def expand(listed: str) -> list[str]:
    """In the order written, each name once. Raises ValueError."""
    names: list[str] = []
    for word in re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", listed):
        pattern = "".join(word.split())
        if not _PATTERN.fullmatch(pattern):
            raise ValueError(f"{word[:60]!r} is not a name, or a list such as gpu[000-015]")
        if len(names) + math.prod(map(_count, re.findall(_RANGES, pattern))) > MAX_NAMES:
            raise ValueError(f"{listed[:60]!r} stands for more than {MAX_NAMES:,} names")
        if len(re.sub(_RANGES, _widest, pattern)) > _LONGEST_NAME:
            raise ValueError(f"{word[:60]!r} stands for names of more than {_LONGEST_NAME} characters")
        try:
            names += map("".join, product(*map(_choices, re.split(f"({_RANGES})", pattern))))
        except RangeSetException as error:
            raise ValueError(f"{word[:60]!r} is not a list of names: {str(error)[:80]}") from None
    return list(dict.fromkeys(names))


def _choices(piece: str) -> list[str]:
    """Not NodeSet: it reads gpu1[8-11] as gpu[18-111], where Slurm means gpu18, gpu19, gpu110 and gpu111."""
    return list(RangeSet(piece[1:-1]).striter()) if piece.startswith("[") else [piece]


def _widest(ranges: re.Match[str]) -> str:
    return str(max(re.findall("[0-9]+", ranges[0]), key=len))


def _count(ranges: str) -> int:
    spans = (span.split("-") for span in ranges.strip("[]").split(","))
    return sum(abs(int(span[-1]) - int(span[0])) + 1 for span in spans)
