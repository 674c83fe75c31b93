"""When one GPU is sampled, and what is said of it while a sample is late."""

import functools
from typing import NamedTuple

from msgspec.structs import replace

from ..child.device_thread import DeviceThread
from ..gpu.report import GpuReport
from ..readings.gpu import GpuState
from .device import NvmlDevice
from .gateway import LateCallError
from .protocol import NvmlRequest
from .watchdog import Watchdog

NO_ANSWER = "a call to the driver has not returned"
TOO_SLOW = "the driver is slow to answer"
_SLOW_SHARE = 0.25  # of the deadline


class Attempt(NamedTuple):
    report: GpuReport | None  # None if it cannot be used
    began: float  # by the watchdog's clock
    ended: float
    hangs: int = 0  # of the GPU, before it began

    @property
    def seconds(self) -> float:
        return self.ended - self.began


class Schedule:
    """After two slow samples in a row a GPU is left alone for as long as the second took."""

    def __init__(self, gpu: NvmlDevice, thread: DeviceThread[Attempt], watchdog: Watchdog) -> None:
        self.gpu, self.thread = gpu, thread
        self.overdue = False  # as of the last report
        self._watchdog = watchdog
        self._last = Attempt(None, 0.0, 0.0)
        self._asked_at = 0.0  # by the agent's clock
        self._cooldown = 0.0

    def start(self, request: NvmlRequest, *, register: bool, only_if_changed: bool) -> None:
        if self.thread.busy or self._watchdog.stalled(self.gpu.device):  # the watcher's call
            return
        age = self._watchdog.now() - self._last.ended
        if self._last_still_holds():
            cooling_down = age < self._cooldown and request.now - self._asked_at < 2 * self._cooldown
            if cooling_down or (only_if_changed and age < self._watchdog.hang_timeout):
                return
        self._asked_at = request.now
        self.thread.start(functools.partial(self._attempt, request.now, register=register))

    def finish(self, request: NvmlRequest, until: float) -> GpuReport:
        self.overdue = False
        if not self.thread.busy:
            return self._report_without_sample()
        late = self.thread.overdue
        try:
            attempt = self.thread.finish(until)
        except TimeoutError:
            return self._report_without_sample()
        self._cooldown = attempt.seconds if self._is_slow(attempt) and self._is_slow(self._last) else 0.0
        self._last = attempt
        if attempt.report:
            return replace(attempt.report, late=True) if late else attempt.report
        if late:
            self.start(request, register=False, only_if_changed=False)
            return self.finish(request, until)
        return self._report_without_sample()

    def _attempt(self, now: float, *, register: bool) -> Attempt:
        gpu, watchdog = self.gpu, self._watchdog
        began, hangs = watchdog.now(), watchdog.hangs(gpu.device)
        try:
            report = gpu.sample(now, register=register, last_took=self._cooldown)
        except LateCallError:
            return Attempt(None, began, began)
        except TimeoutError:
            report = gpu.report(GpuState.HUNG, NO_ANSWER)
        except Exception as error:  # an answer of a shape that nobody expected costs this GPU alone
            report = gpu.report(GpuState.UNKNOWN, f"cannot understand the driver's answer: {error!r}")
        if watchdog.hangs(gpu.device) > hangs:  # some of its values are from before the hang
            return Attempt(None, began, began)
        return Attempt(report, began, watchdog.now(), hangs)

    def _is_slow(self, attempt: Attempt) -> bool:
        return attempt.seconds > self._watchdog.deadline * _SLOW_SHARE

    def _last_still_holds(self) -> bool:
        """The watcher may have seen the GPU go, come back or hang."""
        report = self._last.report
        if report is None or self._watchdog.hangs(self.gpu.device) > self._last.hangs:
            return False
        return (report.state is GpuState.LOST) == (self.gpu.absence is not None)

    def _report_without_sample(self) -> GpuReport:
        """The last sample of a GPU that is known to be slow stands for a while, if calls go on returning."""
        gpu, watchdog, last = self.gpu, self._watchdog, self._last
        if watchdog.hung(gpu.device):
            return gpu.report(GpuState.HUNG, NO_ANSWER)
        now = watchdog.now()
        limit = watchdog.deadline if self.thread.busy else watchdog.stall_timeout
        stalled = watchdog.waited(gpu.device) >= limit
        expected = not self.thread.busy or self._is_slow(last)
        fresh = now - last.ended < watchdog.hang_timeout
        if last.report and self._last_still_holds() and expected and fresh and not stalled:
            return replace(last.report, late=True)
        self.overdue = True
        return gpu.report(GpuState.UNKNOWN, NO_ANSWER if stalled else TOO_SLOW)
