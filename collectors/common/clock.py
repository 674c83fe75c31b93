"""Time, as a value that callers hand in, so that a week can be simulated in seconds."""

import time

_LEAST_STEP = 1.0  # slewing is no step: it moves the monotonic clock too


class Clock:
    """The machine's own clocks."""

    def wall(self) -> float:
        """Unix time, for showing. It can jump."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds from an arbitrary start, for measuring. It never jumps."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class ManualClock(Clock):
    """Stands still until it is advanced."""

    def __init__(self, wall: float = 1_800_000_000.0) -> None:
        self._wall = wall
        self._monotonic = 0.0

    def wall(self) -> float:
        return self._wall

    def monotonic(self) -> float:
        return self._monotonic

    def sleep(self, seconds: float) -> None:
        self.advance(seconds)

    def advance(self, seconds: float) -> None:
        self._wall += seconds
        self._monotonic += seconds

    def jump(self, seconds: float) -> None:
        """Move the wall clock alone, as NTP does."""
        self._wall += seconds


class WallSteps:
    """For whoever remembers Unix times. Moved by each step of the wall clock, they keep their ages."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._offset = self._measure()

    def pending(self) -> float:
        """Seconds by which the clock has been stepped since the last `take`."""
        if abs(self._clock.wall() - self._clock.monotonic() - self._offset) < _LEAST_STEP:
            return 0.0
        step = self._measure() - self._offset
        return step if abs(step) >= _LEAST_STEP else 0.0

    def take(self) -> float:
        step = self.pending()
        self._offset += step
        return step

    def _measure(self) -> float:
        while True:  # a thread can be kept waiting between two reads of the clocks
            before, wall = self._clock.monotonic(), self._clock.wall()
            if self._clock.monotonic() - before < _LEAST_STEP / 100:
                return wall - before
