"""Between samples: waits for Xids, and sees whether each GPU is still there. One wake-up an interval."""

import math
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
        self._due = math.inf  # by then the thread should be back from its call
        self._next_polls: dict[NvmlDevice, float] = {}
        self._replace()
        watchdog.after_tick = self._replace_if_stuck

    def stop(self) -> None:
        self._generation += 1
        self._due = math.inf

    def _replace_if_stuck(self) -> None:
        if time.monotonic() >= self._due:
            self._replace()
            self._notify(NvmlUpdate())

    def _replace(self) -> None:
        self.stop()
        generation = self._generation
        start_thread(lambda: self._watch(generation))

    def _watch(self, generation: int) -> None:
        while generation == self._generation:
            until = time.monotonic() + self._interval
            self._due = until + self._deadline
            self._wait(until)
            for gpu in self._gpus:
                now = time.monotonic()
                due = generation == self._generation and now >= self._next_polls.get(gpu, 0)
                if due and gpu.lock.acquire(blocking=False):
                    self._due = now + self._deadline
                    self._poll(gpu, generation)

    def _poll(self, gpu: NvmlDevice, generation: int) -> None:
        try:
            changed = gpu.poll()
        except Exception:  # the next sample meets the same trouble, and reports it
            changed = False
        finally:
            gpu.lock.release()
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
