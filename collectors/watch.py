"""The watch on the kernel between samples: one thread, which wakes once a second unless it is paused."""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Callable

from .common.timer import Timer

INTERVAL = 1.0
_LATE = 0.1


class Watch:
    """Calls each `is_quiet` every second, and its `wake` unless it returns true.

    `is_quiet` may stick in a driver. While the thread is late, the event loop calls every `wake` in its
    place, so one collector's trouble does not blind another. `wake` must not block.
    """

    def __init__(self) -> None:
        self._members: dict[Callable[[], None], Callable[[], bool]] = {}
        self._alarm: Timer | None = None  # a thread ends once this is no longer its own
        self._polling = threading.Event()
        self._polling.set()
        self._notifier: int | None = None
        self._on_resume: Callable[[], None] = lambda: None

    @property
    def paused(self) -> bool:
        return not self._polling.is_set()

    def add(self, is_quiet: Callable[[], bool], wake: Callable[[], None]) -> None:
        self._members = {**self._members, wake: is_quiet}
        if self._alarm is None:
            alarm = self._alarm = Timer(INTERVAL)
            os.set_blocking(alarm.fileno(), False)
            asyncio.get_running_loop().add_reader(alarm, self._on_alarm, alarm)
            threading.Thread(target=self._run, args=(alarm,), daemon=True).start()

    def remove(self, wake: Callable[[], None]) -> None:
        self._members = {each: is_quiet for each, is_quiet in self._members.items() if each != wake}
        if self._alarm and not self._members:
            asyncio.get_running_loop().remove_reader(self._alarm)
            self._alarm = None
        self.resume()

    def pause(self, notifier: int | None, on_resume: Callable[[], None] = lambda: None) -> None:
        """Stop once every member is quiet, until `resume` or until `notifier`, now ours, is readable.

        Raises OSError if the notifier cannot be waited for, as /dev/null cannot.
        """
        if notifier is not None:
            try:
                asyncio.get_running_loop().add_reader(notifier, self.resume)
            except OSError:
                os.close(notifier)
                raise
        self._notifier, self._on_resume = notifier, on_resume
        self._polling.clear()

    def resume(self) -> None:
        if self._notifier is not None:
            asyncio.get_running_loop().remove_reader(self._notifier)
            os.close(self._notifier)
            self._notifier = None
            self._on_resume()
        self._polling.set()

    def _run(self, alarm: Timer) -> None:
        may_stop = False
        while alarm is self._alarm:
            if may_stop and self.paused:
                alarm.set(0)
                self._polling.wait()
                alarm.set(_LATE)
            else:
                rest = INTERVAL - time.monotonic() % INTERVAL
                alarm.set(rest + _LATE)
                time.sleep(rest)
            # Only a round that began after the pause has seen all that the notifier will not tell.
            was_paused = self.paused
            may_stop = self._poll() and was_paused

    def _poll(self) -> bool:
        all_quiet = True
        for wake, is_quiet in self._members.items():
            try:
                quiet = is_quiet()
            except Exception:  # the collector's own thread meets the same trouble, and reports it
                quiet = False
            if not quiet:
                all_quiet = False
                wake()
        return all_quiet

    def _on_alarm(self, alarm: Timer) -> None:
        with contextlib.suppress(BlockingIOError):  # the thread has come back and set it again
            alarm.wait()
            for wake in self._members:
                wake()
