"""Times every call into the driver, and tells a hung GPU from a hung driver and from a slow one."""

import threading
import time
from collections.abc import Callable
from typing import Any

import msgspec

from ..child.device_thread import start_thread
from ..common.timer import Timer
from .gateway import SYSTEM, Field, Gateway, GatewayWrapper, NvmlFailure, Query


class RunningTime:
    """A clock that stands still while this process is stopped or starved, which is not the driver's fault.

    A thread ticks every `period`, and a tick that is late counts as two at most.
    """

    def __init__(self, period: float, on_tick: Callable[[], None]) -> None:
        self._period, self._on_tick = period, on_tick
        self._longest = 2 * period
        self._last = (time.monotonic(), 0.0)  # when the last tick was, and the count then
        self._timer = Timer(period)
        self._timer.set(period)
        start_thread(self._run)

    def now(self) -> float:
        ticked, count = self._last
        since = time.monotonic() - ticked
        return count + (since if since < self._longest else self._longest)

    def tick(self) -> None:
        self._last = (time.monotonic(), self.now())
        self._on_tick()

    def skip_tick(self) -> None:
        """From a thread that is awake anyway, so that the one that ticks can sleep on."""
        self._last = (time.monotonic(), self.now())
        self._timer.set(1.8 * self._period)

    def _run(self) -> None:
        while True:
            self._timer.wait()
            self.tick()


_FIRMWARE_XIDS = (119, 120)  # the GSP firmware has timed out or failed
_CACHED = ("Handle", "UUID")  # an answer to these need not have come from the kernel
_TIMED_AS_ONE = 0.01  # seconds within which calls in a row are, while no other is in flight


class _Call(msgspec.Struct, gc=False):
    began: float
    counted_from: float  # until then the whole driver was silent
    hung: bool = False


class Watchdog(GatewayWrapper):
    """A GPU has one call in flight at most. It is stalled once that has taken `stall_timeout`.

    A GPU is hung when its call has taken `hang_timeout`, and the driver still answers promptly for another.
    A call that waits for the driver's global lock never meets that, since no later call gets past it.
    """

    def __init__(
        self, inner: Gateway, on_hang: Callable[[], None], deadline: float, hang_timeout: float
    ) -> None:
        super().__init__(inner)
        self.deadline, self.hang_timeout = deadline, hang_timeout
        self.stall_timeout = min(deadline, hang_timeout) / 2
        self.after_tick: Callable[[], None] = lambda: None  # ticks come whenever a call is stuck
        self._on_hang = on_hang
        self._lock = threading.Lock()
        self._calls: dict[str, _Call] = {}  # by GPU
        self._took: dict[str, float] = {}
        self._hangs: dict[str, int] = {}
        self._firmware_failed: dict[str, float] = {}
        self._answered = 0.0
        self._was_silent = False
        self._admitting = threading.Event()
        self._admitting.set()
        self._time = RunningTime(min(self.stall_timeout / 2, hang_timeout / 10, 1.0), self._on_tick)
        self.now = self._time.now

    def ask(self, call: str, device: str, *arguments: Any) -> Any:
        gpu, from_kernel = self._begin(device), False
        try:
            answer = self._inner.ask(call, device, *arguments)
            from_kernel = gpu != SYSTEM and call not in _CACHED and type(answer) is not NvmlFailure
            return answer
        finally:
            self._end(gpu, from_kernel)

    def ask_each(self, device: str, calls: tuple[Query, ...]) -> list[Any]:
        answers: list[Any] = []
        pending, count = iter(self._inner.ask_each(device, calls)), len(calls)
        while len(answers) < count:
            gpu, from_kernel = self._begin(device), False
            try:
                until = time.monotonic() + _TIMED_AS_ONE
                for answer in pending:
                    answers.append(answer)
                    if len(self._calls) > 1 or time.monotonic() > until:
                        break
                from_kernel = calls[len(answers) - 1][0] not in _CACHED and type(answer) is not NvmlFailure
            finally:
                self._end(gpu, from_kernel)
        return answers

    def fields(self, device: str, fields: tuple[Field, ...]) -> list[Any]:
        gpu = self._begin(device)
        try:
            return self._inner.fields(device, fields)
        finally:
            self._end(gpu, from_kernel=False)

    def next_event(self, seconds: float) -> Any:
        if not self._calls and not self._was_silent and self._admitting.is_set():
            self._time.skip_tick()  # it would find nothing
        event = self._inner.next_event(seconds)
        if not isinstance(event, NvmlFailure) and event["eventData"] in _FIRMWARE_XIDS:
            self._firmware_failed[event["device"]] = self.now()
        return event

    def waited(self, gpu: str) -> float:
        """For how long its call has been in flight."""
        call = self._calls.get(gpu)
        return self.now() - call.began if call else 0.0

    def took(self, gpu: str) -> float:
        """The length of its last call."""
        return self._took.get(gpu, 0.0)

    def stalled(self, gpu: str) -> bool:
        return self.waited(gpu) >= self.stall_timeout

    def hung(self, gpu: str) -> bool:
        call = self._calls.get(gpu)
        return call is not None and call.hung

    def hangs(self, gpu: str) -> int:
        """How many of its calls have hung."""
        return self._hangs.get(gpu, 0)

    def silent(self) -> bool:
        """Whether a call has waited `hang_timeout`, in which time the driver has answered for no GPU."""
        with self._lock:
            calls = [call for call in self._calls.values() if not call.hung] or list(self._calls.values())
            now = self.now()
            began = min((call.began for call in calls), default=now)
            return now - max(began, self._answered) >= self.hang_timeout

    def _begin(self, device: str) -> str:
        if not self._admitting.is_set():
            self._admitting.wait()
        gpu = device.partition("/")[0]
        with self._lock:
            now = self.now()
            self._calls[gpu] = _Call(now, now)
        return gpu

    def _end(self, gpu: str, from_kernel: bool) -> None:
        found = False
        with self._lock:
            now, began = self.now(), self._calls.pop(gpu).began
            self._took[gpu] = now - began
            if self._calls and now - max(began, self._answered) >= self.stall_timeout:
                for call in self._calls.values():  # the driver has come back, and these may be next
                    call.counted_from = now
            elif self._calls and from_kernel and now - began < self.stall_timeout:
                for other, call in self._calls.items():
                    if other != SYSTEM and now - call.counted_from >= self.hang_timeout:
                        found |= self._mark_hung(other, call)
            if from_kernel:
                self._answered = now
        if found:
            self._on_hang()

    def _mark_hung(self, gpu: str, call: _Call) -> bool:
        if call.hung:
            return False
        call.hung = True
        self._hangs[gpu] = self.hangs(gpu) + 1
        return True

    def _on_tick(self) -> None:
        found = suspect = False
        with self._lock:
            now = self.now()
            for gpu, call in self._calls.items():
                xid = self._firmware_failed.get(gpu)
                if xid is not None and call.began - xid < self.hang_timeout and self.stalled(gpu):
                    found |= self._mark_hung(gpu, call)
                suspect |= not call.hung and 0.5 < (now - call.counted_from) / self.hang_timeout < 1
        # A lock that is unfair could let our own calls starve one, so every other tick is left to it.
        if suspect and self._admitting.is_set():
            self._admitting.clear()
        else:
            self._admitting.set()
        was_silent, self._was_silent = self._was_silent, self.silent()
        if found or (self._was_silent and not was_silent):
            self._on_hang()
        self.after_tick()
