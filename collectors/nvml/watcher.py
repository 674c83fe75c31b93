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
from .gateway import Refusal
from .protocol import NvmlUpdate, NvmlXid
from .watchdog import Watchdog

# A GPU is left alone for this many times as long as its last call took, up to so many intervals.
_REST_FACTOR, _LONGEST_REST = 100, 30


class Watcher:
    """A thread that sticks in a call is replaced. It keeps its lock, so the next one goes round that call."""

    def __init__(
        self,
        watchdog: Watchdog,
        slots: list[NvmlDevice],
        notify: Callable[[NvmlUpdate], None],
        interval: float,
    ) -> None:
        self._watchdog, self._slots, self._notify = watchdog, slots, notify
        self._interval, self._deadline = interval, watchdog.deadline
        self._waiting = threading.Lock()
        self._turn = 0  # a thread ends once this is no longer its own
        self._due = 0.0
        self._rests: dict[NvmlDevice, float] = {}  # until when
        self._replace()

    def on_alarm(self) -> None:
        if time.monotonic() < self._due:  # it came unstuck while the alarm waited its turn
            return
        self._replace()
        self._notify(NvmlUpdate())

    def stop(self) -> None:
        self._turn += 1

    def _replace(self) -> None:
        self._turn = turn = self._turn + 1
        start_thread(lambda: self._watch(turn))

    def _watch(self, turn: int) -> None:
        while turn == self._turn:
            self._set_alarm(self._interval + self._deadline)
            self._wait(time.monotonic() + self._interval)
            for slot in self._slots:
                rested = time.monotonic() >= self._rests.get(slot, 0)
                if turn == self._turn and rested and slot.lock.acquire(blocking=False):
                    try:
                        self._visit(slot, turn)
                    finally:
                        slot.lock.release()

    def _set_alarm(self, seconds: float) -> None:
        self._due = time.monotonic() + seconds
        signal.setitimer(signal.ITIMER_REAL, seconds)

    def _visit(self, slot: NvmlDevice, turn: int) -> None:
        self._set_alarm(self._deadline)
        changed = False
        with contextlib.suppress(Exception):  # the next sample meets the same trouble, and reports it
            changed = slot.visit()
        rest = min(self._watchdog.took(slot.device) * _REST_FACTOR, self._interval * _LONGEST_REST)
        self._rests[slot] = time.monotonic() + rest
        if changed or turn != self._turn:
            self._notify(NvmlUpdate())

    def _wait(self, until: float) -> None:
        if self._waiting.acquire(blocking=False):
            try:
                while (left := until - time.monotonic()) > 0:
                    event = self._watchdog.next_event(left)
                    if isinstance(event, Refusal):  # with a GPU lost it can fail at once, every time
                        break
                    self._report(event)
            finally:
                self._waiting.release()
        if (left := until - time.monotonic()) > 0.005:
            time.sleep(left)

    def _report(self, event: dict[str, Any]) -> None:
        if event["eventType"] & XID_EVENTS:
            known = {str(slot.index): slot.identity.pci_address for slot in self._slots if slot.identity}
            xid = NvmlXid(event["eventData"], known.get(event["device"], ""), number(event["gpuInstanceId"]))
            self._notify(NvmlUpdate(xid))
