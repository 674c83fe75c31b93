"""How long to wait before trying again what has failed."""

import math
import random
from collections.abc import Sequence


def doubling(first: float, longest: float) -> tuple[float, ...]:
    """Exponential delays: `doubling(5, 30)` is 5, 10, 20 and 30."""
    return (first, *doubling(2 * first, longest)) if first < longest else (longest,)


class Backoff:
    """Takes the next of `delays` at each failure in a row. The last one repeats."""

    def __init__(self, delays: Sequence[float]) -> None:
        self._delays = delays
        self.reset()

    def reset(self) -> None:
        self.failures = 0
        self._retry_at = -math.inf

    def next_delay(self) -> float:
        """Count a failure, and return the seconds to wait after it."""
        self.failures += 1
        return self._delays[min(self.failures, len(self._delays)) - 1]

    def next_jittered_delay(self) -> float:
        """From half of it to all of it, so that clients which failed together do not retry together."""
        return self.next_delay() * random.uniform(0.5, 1)

    def fail(self, now: float) -> None:
        """For a caller that polls `due` in place of sleeping."""
        self._retry_at = now + self.next_delay()

    def due(self, now: float) -> bool:
        return now >= self._retry_at
