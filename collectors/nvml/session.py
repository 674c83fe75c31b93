"""Inside the worker: opens the driver, and samples the GPUs, each against the deadline."""

import time
from collections.abc import Callable
from typing import Any, Literal

from msgspec.structs import replace

from ..child.device_thread import DeviceThread, SharedThread
from ..gpu.report import DriverReport, GpuReport, Versions
from ..gpu.values import cuda_version
from ..readings.gpu import DriverState, GpuState
from .card import Card
from .device import CUT_OFF, NvmlDevice
from .exclusive import ExclusiveGateway
from .gateway import SYSTEM, Gateway, LateCallError, NvmlCode, NvmlFailure, Unanswered
from .protocol import NvmlRequest, NvmlUpdate
from .schedule import NO_ANSWER, TOO_SLOW, Schedule
from .watchdog import Watchdog
from .watcher import Watcher

_DRIVER_STATES: dict[int, DriverState] = {
    NvmlCode.LIBRARY_NOT_FOUND: DriverState.NO_LIBRARY,
    NvmlCode.DRIVER_NOT_LOADED: DriverState.NOT_LOADED,
    NvmlCode.LIB_RM_VERSION_MISMATCH: DriverState.MISMATCH,
}
_Count = int | NvmlFailure | Literal["hung", "late"]
_IN_TURN_SECONDS = 0.2  # after this long the GPUs that are left are sampled at once


class NvmlSession:
    """Its methods run on the main thread, which never calls the driver itself; `close` excepted."""

    def __init__(
        self,
        gateway: Gateway,
        notify: Callable[[NvmlUpdate], None],
        deadline: float,
        hang_timeout: float,
        lock_file: int,
    ) -> None:
        self._watchdog = Watchdog(gateway, self._changed, deadline, hang_timeout)
        self._gateway = ExclusiveGateway(self._watchdog, lock_file)
        self._notify = notify
        self._open = False
        self._versions = Versions()
        self._withheld = 0
        self._shared = SharedThread()
        self._system: DeviceThread[_Count] = DeviceThread(self._changed)
        self._gpus: list[NvmlDevice] = []
        self._schedules: list[Schedule] = []
        self._watcher: Watcher | None = None

    def read(self, request: NvmlRequest) -> DriverReport:
        self._gateway.begin_read()
        # A slow start must leave the GPUs some time.
        until = max(request.answer_by, time.monotonic() + self._watchdog.deadline / 2)
        # The read that a late sample brings about must not make a slow driver's other GPUs be asked again.
        collecting = any(schedule.thread.returned_late for schedule in self._schedules)
        # Once the watcher waits on the event set, it alone adds to it.
        register = self._watcher is None
        self._system.start(self._count)
        for schedule in self._schedules:
            schedule.start(request, register=register, only_if_changed=collecting)
        self._run_jobs()
        count: _Count
        try:
            count = self._system.finish(until)
        except TimeoutError:
            count = "late"
        if isinstance(count, int) and count > len(self._gpus):
            for index in range(len(self._gpus), count):
                gpu = NvmlDevice(self._gateway, index, self._versions.driver, per_link=request.per_link)
                schedule = Schedule(gpu, DeviceThread(self._changed), self._watchdog)
                self._gpus.append(gpu)
                self._schedules.append(schedule)
                schedule.start(request, register=register, only_if_changed=False)
            self._run_jobs()
            until = max(until, time.monotonic() + self._watchdog.deadline / 4)  # after a slow nvmlInit
        report = self._report(count, tuple(each.finish(request, until) for each in self._schedules))
        late = [each.gpu.device for each in self._schedules[: len(report.gpus)] if each.overdue]
        self._gateway.end_read(_unanswered(report, count, late))
        if self._watcher is None and self._gpus:
            self._watcher = Watcher(self._watchdog, self._gpus, self._notify, request.watch_interval)
        overdue = report.driver is DriverState.UNKNOWN or (report.driver is DriverState.OK and bool(late))
        return replace(report, overdue=overdue, withheld=self._withheld)

    def close(self) -> None:
        """Shut NVML down once no GPU is being asked. With one hung this does not return."""
        if self._watcher is not None:
            self._watcher.stop()
        for gpu in self._gpus:
            gpu.lock.acquire()
            gpu.close()
        if self._open:
            self._gateway.ask("Shutdown", SYSTEM)

    def _run_jobs(self) -> None:
        threads: list[DeviceThread[Any]] = [self._system, *[schedule.thread for schedule in self._schedules]]
        self._shared.run(threads, min(_IN_TURN_SECONDS, self._watchdog.deadline / 8))

    def _changed(self) -> None:
        self._notify(NvmlUpdate())

    def _count(self) -> _Count:
        try:
            return self._open_and_count()
        except TimeoutError:  # these two come from a replay
            return "hung"
        except LateCallError:
            return "late"

    def _open_and_count(self) -> int | NvmlFailure:
        if not self._open:
            if isinstance(failure := self._gateway.ask("Init", SYSTEM), NvmlFailure):
                return failure
            self._open = True
            system = Card(self._gateway, SYSTEM)
            system.get(None, ("EventSetCreate",))
            self._withheld = system.get(None, ("Withheld",)) or 0
            self._versions = Versions(
                driver=system.get(None, ("SystemGetDriverVersion",)),
                nvml=system.get(None, ("SystemGetNVMLVersion",)),
                cuda=cuda_version(system.get(None, ("SystemGetCudaDriverVersion",))),
            )
        count: int | NvmlFailure = self._gateway.ask("Count", SYSTEM)
        return count

    def _report(self, count: _Count, reports: tuple[GpuReport, ...]) -> DriverReport:
        versions = self._versions
        if isinstance(count, int):
            reports = reports[:count]  # a GPU that leaves the driver's list takes the last index with it
        if any(gpu.state is GpuState.OK for gpu in reports):
            return DriverReport(DriverState.OK, "", versions, reports)
        counted = self._gpus[: len(reports)]
        absences = [gpu.absence for gpu in counted if gpu.absence and gpu.absence.error in CUT_OFF]
        failure = absences[0] if reports and len(absences) == len(reports) else count
        if isinstance(failure, NvmlFailure):
            return DriverReport(_DRIVER_STATES.get(failure.error, DriverState.FAILED), str(failure), versions)
        waiting = [each for each in self._schedules[: len(reports)] if each.overdue]
        if self._is_hung(count, waiting, reports):
            late = {each.gpu.index for each in waiting}
            hung = (
                replace(s, state=GpuState.HUNG, detail=NO_ANSWER) if s.index in late else s for s in reports
            )
            return DriverReport(DriverState.HUNG, NO_ANSWER, versions, tuple(hung))
        if count == "late" or waiting:
            return DriverReport(DriverState.UNKNOWN, TOO_SLOW, versions, reports)
        return DriverReport(DriverState.OK, "", versions, reports)

    def _is_hung(self, count: _Count, waiting: list[Schedule], reports: tuple[GpuReport, ...]) -> bool:
        """Of a driver that has given no GPU's sample."""
        if waiting or count == "late":
            return self._watchdog.silent() and all(self._watchdog.stalled(e.gpu.device) for e in waiting)
        return count == "hung" or any(gpu.state is GpuState.HUNG for gpu in reports)


def _unanswered(report: DriverReport, count: _Count, late: list[str]) -> Unanswered:
    why: dict[str, Literal["hung", "late"]] = dict.fromkeys(late, "late")
    why |= {str(gpu.index): "hung" for gpu in report.gpus if gpu.state is GpuState.HUNG}
    if isinstance(count, str):
        why[SYSTEM] = "hung" if report.driver is DriverState.HUNG else "late"
    return why
