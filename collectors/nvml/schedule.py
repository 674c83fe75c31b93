"""When one GPU is sampled, and what is said of it while a sample is late."""

import functools
from typing import NamedTuple

from msgspec.structs import replace

from ..child.device_thread import DeviceThread
from ..gpu.report import SlotReport
from ..readings.gpu import GpuState
from .device import NvmlDevice
from .gateway import LateCallError
from .protocol import NvmlRequest
from .watchdog import Watchdog

NO_ANSWER = "a call to the driver has not returned"
TOO_SLOW = "the driver is slow to answer"
_SLOW_SHARE = 0.25  # of the deadline


class Attempt(NamedTuple):
    report: SlotReport | None  # None if it cannot be used
    began: float  # by the watchdog's clock
    ended: float
    hangs: int = 0  # of the GPU, before it began

    @property
    def seconds(self) -> float:
        return self.ended - self.began


class Schedule:
    """After two slow samples in a row a GPU is left alone for as long as the second took."""

    def __init__(self, slot: NvmlDevice, lane: DeviceThread[Attempt], watchdog: Watchdog) -> None:
        self.slot, self.lane = slot, lane
        self.overdue = False  # as of the last report
        self._watchdog = watchdog
        self._last = Attempt(None, 0.0, 0.0)
        self._asked_at = 0.0  # by the agent's clock
        self._rest = 0.0

    def start(self, request: NvmlRequest, *, register: bool, only_if_changed: bool) -> None:
        if self.lane.busy or self._watchdog.stalled(self.slot.device):  # the watcher's call
            return
        last, now = self._last, self._watchdog.now()
        if self._last_still_holds():
            resting = now - last.ended < self._rest and request.now - self._asked_at < 2 * self._rest
            if resting or (only_if_changed and now - last.ended < self._watchdog.hang_timeout):
                return
        self._asked_at = request.now
        self.lane.start(functools.partial(self._attempt, request.now, register=register))

    def finish(self, request: NvmlRequest, until: float) -> SlotReport:
        self.overdue = False
        if not self.lane.busy:
            return self._meanwhile()
        late = self.lane.overdue
        try:
            attempt = self.lane.finish(until)
        except TimeoutError:
            return self._meanwhile()
        self._rest = attempt.seconds if self._is_slow(attempt) and self._is_slow(self._last) else 0.0
        self._last = attempt
        if attempt.report:
            return replace(attempt.report, late=True) if late else attempt.report
        if late:
            self.start(request, register=False, only_if_changed=False)
            return self.finish(request, until)
        return self._meanwhile()

    def _attempt(self, now: float, *, register: bool) -> Attempt:
        slot, watchdog = self.slot, self._watchdog
        began, hangs = watchdog.now(), watchdog.hangs(slot.device)
        try:
            report = slot.sample(now, register=register, last_took=self._rest)
        except LateCallError:
            return Attempt(None, began, began)
        except TimeoutError:
            report = slot.report(GpuState.HUNG, NO_ANSWER)
        except Exception as error:  # an answer of a shape that nobody expected costs this GPU alone
            report = slot.report(GpuState.UNKNOWN, f"cannot understand the driver's answer: {error!r}")
        if watchdog.hangs(slot.device) > hangs:  # some of its values are from before the hang
            return Attempt(None, began, began)
        return Attempt(report, began, watchdog.now(), hangs)

    def _is_slow(self, attempt: Attempt) -> bool:
        return attempt.seconds > self._watchdog.deadline * _SLOW_SHARE

    def _last_still_holds(self) -> bool:
        """The watcher may have seen the GPU go, come back or hang."""
        report = self._last.report
        if report is None or self._watchdog.hangs(self.slot.device) > self._last.hangs:
            return False
        return (report.state is GpuState.LOST) == (self.slot.absence is not None)

    def _meanwhile(self) -> SlotReport:
        """The last sample of a GPU that is known to be slow stands for a while, if calls go on returning."""
        slot, watchdog, last = self.slot, self._watchdog, self._last
        if watchdog.hung(slot.device):
            return slot.report(GpuState.HUNG, NO_ANSWER)
        now = watchdog.now()
        stalled = watchdog.waited(slot.device) >= (watchdog.deadline if self.lane.busy else watchdog.patience)
        expected = not self.lane.busy or self._is_slow(last)
        fresh = now - last.ended < watchdog.hang_timeout
        if last.report and self._last_still_holds() and expected and fresh and not stalled:
            return replace(last.report, late=True)
        self.overdue = True
        return slot.report(GpuState.UNKNOWN, NO_ANSWER if stalled else TOO_SLOW)
