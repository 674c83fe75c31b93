"""Serves a link's or a counter's own series only while it has something to say.

increase() cannot see a series' first value. So a counter that rises appears at the count that it had before,
and keeps that for long enough to be scraped. Totals are always served, and rise at once.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass
from enum import Enum, auto

LEAD_IN = 75.0  # seconds; longer than a scrape interval of a minute
KEPT_FOR = 600.0


class Shown(Enum):
    """Which counters have series."""

    RISING = auto()  # those that have risen lately: an old node has counts on most links
    NONZERO = auto()  # what a counter has at first sight is taken for a rise
    ALL = auto()


@dataclass(slots=True)
class _Rise:
    before: int
    first: float
    last: float


class Counters:
    """The counters of one link, port or device, followed from snapshot to snapshot."""

    def __init__(self, shown: Shown) -> None:
        self._shown = shown
        self._counts: Mapping[str, int] = {}
        self._last_known: dict[str, int] = {}  # a counter that cannot be read is not forgotten
        self._rises: dict[str, _Rise] = {}

    def update(self, counts: Mapping[str, int], now: float) -> dict[str, int]:
        """Return how much each has risen. One that fell was reset."""
        increases = {}
        if counts is not self._counts and counts != self._counts:
            for name, count in counts.items():
                before = self._last_known.get(name)
                if before is None:
                    increases[name] = count if self._shown is Shown.NONZERO else 0
                    if increases[name]:
                        self._rises[name] = _Rise(count, -math.inf, now)
                elif count != before and count:
                    before = before if count > before else 0
                    increases[name] = count - before
                    if rise := self._rises.get(name):
                        rise.last = now
                    else:
                        self._rises[name] = _Rise(before, now, now)
            self._counts = counts
            self._last_known.update(counts)
        if self._rises and self._shown is Shown.RISING:
            self._rises = {name: r for name, r in self._rises.items() if abs(now - r.last) < KEPT_FOR}
        return increases

    @property
    def rising(self) -> Set[str]:
        return self._rises.keys()

    def series(self, now: float) -> Mapping[str, int]:
        if self._shown is Shown.ALL:
            return self._counts
        return {
            name: rise.before if 0 <= now - rise.first < LEAD_IN else self._counts[name]
            for name, rise in self._rises.items()
            if name in self._counts
        }


class CounterGroup:
    """The members of one total, such as a GPU's links."""

    def __init__(self, shown: Shown) -> None:
        self._shown = shown
        self._members: dict[int, Counters] = {}
        # Increases, not counts: so it neither falls nor jumps when a member goes, returns or is reset.
        self.totals: Counter[str] = Counter()

    def update(self, member: int, counts: Mapping[str, int], now: float) -> Counters:
        if (counters := self._members.get(member)) is None:
            counters = self._members[member] = Counters(self._shown)
        if increases := counters.update(counts, now):
            self.totals.update(increases)
        return counters


class RecentTrouble:
    """Keeps a part's series for a time after its trouble, so that they also show it recover."""

    def __init__(self) -> None:
        self._last: dict[Hashable, float] = {}

    def shows(self, part: Hashable, troubled: bool, now: float) -> bool:
        if troubled:
            if part not in self._last:  # parts are replaced, so the old ones must not pile up
                self._last = {each: last for each, last in self._last.items() if abs(now - last) < KEPT_FOR}
            self._last[part] = now
        return abs(now - self._last.get(part, math.inf)) < KEPT_FOR
