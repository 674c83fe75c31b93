"""GPUs through NVML: the agent's side. Every driver call is made by the worker process."""

import asyncio
import os
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

from ..child.parent import WorkerMessage
from ..child.supervisor import WorkerDownError
from ..common.clock import Clock
from ..gpu.collector import RELEASED, WORKER_SHARE, WorkerCollector, python_command
from ..gpu.report import DriverReport
from ..readings.events import Event, EventKind
from ..readings.gpu import DriverState, Gpus, GpuState
from .protocol import NvmlRequest, NvmlUpdate
from .repeats import Repeats

REPLACE_HUNG_AFTER = 120.0  # also a worker that does not answer
_UNRESPONSIVE = DriverReport(DriverState.UNKNOWN, "the NVML worker does not answer", overdue=True)


def worker_command(library: str | None = None, *, replay: Path | None = None) -> list[str]:
    return python_command(f"{__package__}.worker", library=library, replay=replay)


class NvmlCollector(WorkerCollector[DriverReport, NvmlUpdate]):
    """Between reads, the worker watches for Xids and lost GPUs."""

    library = "NVML"

    def __init__(
        self,
        command: Sequence[str],
        on_event: Callable[[Event], object],
        clock: Clock,
        deadline: float = 5.0,
        watch_interval: float = 1.5,  # a GPU that goes without an Xid is a finding within 2 s
        module_version: Callable[[], str | None] = lambda: None,
        hang_timeout: float = 45.0,
        per_link: bool = False,
    ) -> None:
        # For the locks in `exclusive`. A pipe is a file that needs no folder and that no stranger can open.
        unused, lock_file = os.pipe()
        os.close(unused)
        weakref.finalize(self, os.close, lock_file)
        limits = (f"--deadline={deadline * WORKER_SHARE}", f"--hang-timeout={hang_timeout}")
        command = [*command, *limits, f"--lock-file={lock_file}"]
        super().__init__(command, WorkerMessage[DriverReport, NvmlUpdate], on_event, clock, [lock_file])
        self._deadline, self._watch_interval, self._per_link = deadline, watch_interval, per_link
        self._terminated_for: DriverReport | None = None  # why the last worker was terminated
        self._module_version = module_version
        self._module: str | None = None
        self._repeats = Repeats()
        self._hung_since: float | None = None
        self._hung: DriverReport | None = None  # until a worker gets an answer from the driver
        self._xids_pending = False
        self._xid_pause: asyncio.TimerHandle | None = None

    async def read(self) -> Gpus:
        """Never raises for trouble with the driver: the reading's states say what it is."""
        async with self._reading:
            report = None if self._released else await self._ask()
        if report is None or self._released:
            self._hung = None
            report = DriverReport(DriverState.RELEASED, RELEASED)
        if report.versions.driver:
            self._versions = report.versions
        if report.gpus or report.driver is DriverState.OK:
            devices, unidentified = self._inventory.merge(report.gpus)
        else:
            state = GpuState.RELEASED if self._released else GpuState.UNKNOWN
            devices, unidentified = self._inventory.all_in(state, report.detail), ()
        return self._gpus(report, devices, unidentified)

    async def close(self) -> None:
        self._xids_pending = False
        await super().close()

    async def _ask(self) -> DriverReport:
        if (module := self._module_version()) != self._module:
            self._module = module
            self._supervisor.reset_backoff()  # a driver that was just loaded is worth trying at once
        if self._terminated_for and self._supervisor.backing_off:
            return self._terminated_for
        self._terminated_for = None
        now = self._clock.monotonic()
        if not self._supervisor.running:
            self._worked, self._hung_since = False, None
        answer_by = time.monotonic() + self._deadline * WORKER_SHARE
        request = NvmlRequest(now, answer_by, self._watch_interval, self._per_link, self._repeats.last)
        try:
            report = self._repeats.put_back(await self._supervisor.ask(request, self._deadline))
        except TimeoutError:
            report = _UNRESPONSIVE
        except WorkerDownError as error:
            return self._hung or DriverReport(DriverState.FAILED, str(error))
        if report.driver is DriverState.HUNG:
            self._hung = report
        elif report.driver is not DriverState.UNKNOWN:
            self._hung = None
        if report.driver is DriverState.HUNG or report is _UNRESPONSIVE:
            self._hung_since = now if self._hung_since is None else self._hung_since
            if now - self._hung_since < REPLACE_HUNG_AFTER:
                return self._hung or report
        elif report.driver in (DriverState.OK, DriverState.UNKNOWN):
            self._worked |= report.driver is DriverState.OK
            self._hung_since = None
            return self._hung or report
        # NVML does not recover within a process, and one that has ended holds no memory.
        self._terminated_for = self._hung or report
        self._supervisor.terminate(report.detail, had_worked=self._worked)
        return self._terminated_for

    def _on_notice(self, notice: NvmlUpdate) -> None:
        if (xid := notice.xid) is None:
            self._changed()
            return
        now = self._clock.wall()
        self._on_event(
            Event(EventKind.XID, str(xid.code), xid.pci_address, now, "nvml", gpu_instance=xid.gpu_instance)
        )
        self._xids_pending = True
        if self._xid_pause is None:
            self._signal_xids()

    def _signal_xids(self) -> None:
        """At once, but once a watch interval at most: a storm must not keep the agent reading."""
        self._xid_pause = None
        if self._xids_pending:
            self._xids_pending = False
            self._xid_pause = asyncio.get_running_loop().call_later(self._watch_interval, self._signal_xids)
            self._changed()
