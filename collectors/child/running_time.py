"""A clock for judging others by: it stands still while this process is stopped or starved."""

import time
from collections.abc import Callable

from .lane import start_thread


class RunningTime:
    """Seconds, counted by a thread that wakes every `tick` and calls `on_tick`. A late tick counts as two."""

    def __init__(self, tick: float, on_tick: Callable[[], None] = lambda: None) -> None:
        self._tick, self._on_tick = tick, on_tick
        self._last = (time.monotonic(), 0.0)  # when the last tick was, and the count then
        start_thread(self._run)

    def now(self) -> float:
        ticked, count = self._last
        return count + min(time.monotonic() - ticked, 2 * self._tick)

    def _run(self) -> None:
        while True:
            time.sleep(self._tick)
            self._last = (time.monotonic(), self.now())
            self._on_tick()
