"""What the faults of one component add up to, now and over time."""

import math
from collections.abc import Callable, Collection, Iterable
from itertools import pairwise

from .aging import BaselineErrors
from .faults import FAULTS, Condition
from .state import Episode

Conditions = dict[Condition, float]


class Timeline:
    def __init__(
        self, episodes: Iterable[Episode], targets: Collection[str], baseline: BaselineErrors | None = None
    ) -> None:
        self._baseline = baseline
        self._episodes = [(each, FAULTS[each.fault]) for each in episodes if each.target in targets]
        self.conditions: Conditions = {}
        self.since: dict[Condition, float] = {}
        for episode, fault in self._episodes:
            if episode.end is None:
                for condition, value in fault.conditions.items():
                    self.conditions[condition] = min(value, self.conditions.get(condition, value))
                    self.since.setdefault(condition, episode.start)
        self._counters = {name for _, fault in self._episodes for name in (*fault.adds, *fault.rates)}

    def changes(self, condition: Condition) -> int:
        """How many times a condition has begun or ended."""
        episodes = (episode for episode, fault in self._episodes if condition in fault.conditions)
        return sum(1 if episode.end is None else 2 for episode in episodes)

    def onsets(self, condition: Condition) -> int:
        return sum(condition in fault.conditions for _, fault in self._episodes)

    def count(self, counter: str, since: float, now: float) -> int:
        """What age and faults have added to a counter that was zero at `since`."""
        total = self._baseline.count(counter, since, now) if self._baseline else 0
        if counter not in self._counters:
            return total
        for episode, fault in self._episodes:
            if episode.start >= since:
                total += fault.adds.get(counter, 0)
            first = max(since - episode.start, 0)
            last = max((now if episode.end is None else min(episode.end, now)) - episode.start, first)
            seconds = last - first + ((last**2 - first**2) / (2 * fault.ramp) if fault.ramp else 0)
            total += int(fault.rates.get(counter, 0) * seconds + 1e-9)
        return total

    def integral(
        self, condition: Condition, usual: float, total: Callable[[float], float], since: float, now: float
    ) -> float:
        """How much `total` has grown, with each stretch of time weighted by the condition's value then."""
        return self.weighted(lambda conditions: conditions.get(condition, usual), total, since, now)

    def weighted(
        self, weight: Callable[[Conditions], float], total: Callable[[float], float], since: float, now: float
    ) -> float:
        spans = [
            (episode.start, math.inf if episode.end is None else episode.end, fault)
            for episode, fault in self._episodes
            if weight(fault.conditions) != weight({})
        ]
        inner = {edge for *span, _ in spans for edge in span if since < edge < now}
        parts = []
        for left, right in pairwise(sorted({since, max(now, since), *inner})):
            weights = (
                weight(fault.conditions) for start, end, fault in spans if start <= left and right <= end
            )
            parts.append(min(weights, default=weight({})) * (total(right) - total(left)))
        return sum(parts)

    def seconds(self, condition: Condition, since: float, now: float) -> float:
        return self.integral(condition, 0, float, since, now)
