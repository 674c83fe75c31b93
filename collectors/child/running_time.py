"""A clock for judging others by: it stands still while this process is stopped or starved."""

import time
from collections.abc import Callable

from .device_thread import start_thread


class RunningTime:
    """Seconds, counted by a thread that ticks every `period`. A tick that is late counts as two at most."""

    def __init__(self, period: float, on_tick: Callable[[], None] = lambda: None) -> None:
        self._period, self._on_tick = period, on_tick
        self._last = (time.monotonic(), 0.0)  # when the last tick was, and the count then
        start_thread(self._run)

    def now(self) -> float:
        ticked, count = self._last
        return count + min(time.monotonic() - ticked, 2 * self._period)

    def tick(self) -> None:
        self._last = (time.monotonic(), self.now())
        self._on_tick()

    def _run(self) -> None:
        while True:
            time.sleep(self._period)
            self.tick()
