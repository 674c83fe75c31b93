"""Between samples: waits for Xids, and sees whether each GPU is still there. One wake-up an interval."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

from ..child.device_thread import start_thread
from .card import number
from .device import XID_EVENTS, NvmlDevice
from .gateway import NvmlFailure
from .protocol import NvmlUpdate, NvmlXid
from .watchdog import Watchdog

# A GPU is left alone for this many times as long as its last call took, up to so many intervals.
_COOLDOWN_FACTOR, _LONGEST_COOLDOWN = 100, 30
_ALARM_SLACK = 0.01  # an alarm that was set for the GPU before serves the next too


class Watcher:
    """A thread that sticks in a call is replaced. It keeps its lock, so the next one goes round that call."""

    def __init__(
        self,
        watchdog: Watchdog,
        gpus: list[NvmlDevice],
        notify: Callable[[NvmlUpdate], None],
        interval: float,
    ) -> None:
        self._watchdog, self._gpus, self._notify = watchdog, gpus, notify
        self._interval, self._deadline = interval, watchdog.deadline
        self._waiting = threading.Lock()
        self._generation = 0  # a thread ends once this is no longer its own
        self._due = 0.0
        self._next_polls: dict[NvmlDevice, float] = {}
        self._replace()

    def on_alarm(self) -> None:
        if time.monotonic() < self._due:  # it came unstuck while the alarm waited its turn
            return
        self._replace()
        self._notify(NvmlUpdate())

    def stop(self) -> None:
        self._generation += 1

    def _replace(self) -> None:
        self._generation = generation = self._generation + 1
        start_thread(lambda: self._watch(generation))

    def _watch(self, generation: int) -> None:
        while generation == self._generation:
            self._set_alarm(self._interval + self._deadline)
            self._wait(time.monotonic() + self._interval)
            for gpu in self._gpus:
                due = time.monotonic() >= self._next_polls.get(gpu, 0)
                if generation == self._generation and due and gpu.lock.acquire(blocking=False):
                    try:
                        self._poll(gpu, generation)
                    finally:
                        gpu.lock.release()

    def _set_alarm(self, seconds: float) -> None:
        self._due = time.monotonic() + seconds
        signal.setitimer(signal.ITIMER_REAL, seconds)

    def _poll(self, gpu: NvmlDevice, generation: int) -> None:
        if not 0 <= time.monotonic() + self._deadline - self._due < _ALARM_SLACK:
            self._set_alarm(self._deadline)
        changed = False
        with contextlib.suppress(Exception):  # the next sample meets the same trouble, and reports it
            changed = gpu.poll()
        cooldown = min(self._watchdog.took(gpu.device) * _COOLDOWN_FACTOR, self._interval * _LONGEST_COOLDOWN)
        self._next_polls[gpu] = time.monotonic() + cooldown
        if changed or generation != self._generation:
            self._notify(NvmlUpdate())

    def _wait(self, until: float) -> None:
        if self._waiting.acquire(blocking=False):
            try:
                while (left := until - time.monotonic()) > 0:
                    event = self._watchdog.next_event(left)
                    if isinstance(event, NvmlFailure):  # with a GPU lost it can fail at once, every time
                        break
                    self._report(event)
            finally:
                self._waiting.release()
        if (left := until - time.monotonic()) > 0.005:
            time.sleep(left)

    def _report(self, event: dict[str, Any]) -> None:
        if event["eventType"] & XID_EVENTS:
            for gpu in self._gpus:  # a link's error shows at its far end too
                gpu.expect_errors()
            known = {str(gpu.index): gpu.identity.pci_address for gpu in self._gpus if gpu.identity}
            xid = NvmlXid(event["eventData"], known.get(event["device"], ""), number(event["gpuInstanceId"]))
            self._notify(NvmlUpdate(xid))
