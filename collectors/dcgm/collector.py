"""DCGM: the agent's side. Every call to libdcgm is made by the worker process."""

import time
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from ..child.parent import WorkerMessage
from ..common.clock import Clock
from ..common.errors import CollectorError
from ..gpu.collector import RELEASED, WORKER_SHARE, WorkerCollector, python_command
from ..gpu.report import DriverReport
from ..readings.dcgm import Dcgm, Switch
from ..readings.events import Event, EventKind
from ..readings.gpu import DriverState, Gpus, GpuState
from .address import parse_address
from .merge import fields_lacking
from .protocol import DcgmReport, DcgmRequest, DcgmXid, Failure, Sample, XidUpdate

REPLACE_SILENT_AFTER = 120.0  # libdcgm gives up on a frozen engine after 60 s; an embedded one never does
# DCGM 4 takes these from the kernel log as well as from NVML, and may file one of them twice.
_FILED_TWICE, _TWICE_WITHIN_MICROSECONDS = (79, 119, 120), 10_000_000


def worker_command(address: str, library: str | None = None) -> list[str]:
    """`address` is HOST:PORT, unix:PATH or "embedded"; anything else raises `InputError`."""
    parse_address(address)
    return python_command(f"{__package__}.worker", address=address, library=library)


class DcgmCollector(WorkerCollector[DcgmReport, XidUpdate]):
    """The engine is asked to sample every `interval` seconds. A release ends an embedded engine."""

    library = "DCGM"

    def __init__(
        self,
        command: Sequence[str],
        on_event: Callable[[Event], object],
        clock: Clock,
        interval: float = 10.0,
        deadline: float = 5.0,
        extra_fields: Iterable[int] = (),
        beside_nvml: Callable[[], bool] = lambda: False,
        nvml_reading: Callable[[], Gpus | None] = lambda: None,
    ) -> None:
        super().__init__(command, WorkerMessage[DcgmReport, XidUpdate], on_event, clock)
        self._interval, self._deadline = interval, deadline
        self._extra_fields = tuple(dict.fromkeys(extra_fields))
        self._beside_nvml, self._nvml_reading = beside_nvml, nvml_reading
        self._major: int | None = None
        self._silent_since: float | None = None
        self._last_error = ""
        self._totals = self._of_past_workers = Dcgm("", connections=0)
        self._switches: dict[int, Switch] = {}
        self._last_xids: dict[tuple[str, int | None, int | None], DcgmXid] = {}

    async def read(self) -> Dcgm:
        """Raise `CollectorError` if the engine cannot be read: no value is ever kept from an earlier read."""
        sample = None
        async with self._reading:
            try:
                if not self._released:
                    sample = await self._ask()
            except CollectorError as error:
                self._last_error = str(error)
                if not self._released:
                    raise
        if self._released or sample is None:
            return self.last_known()
        return self._complete(sample)

    def last_known(self) -> Dcgm:
        """Who the GPUs were, with no values. Merge it after a failed read, so that they read as unknown."""
        state = GpuState.RELEASED if self._released else GpuState.UNKNOWN
        if self._released:
            report = DriverReport(DriverState.RELEASED, RELEASED)
        elif self._silent_since is None:
            report = DriverReport(DriverState.FAILED, self._last_error)
        else:  # the engine's silence, or the worker's, says nothing of the driver
            report = DriverReport(DriverState.UNKNOWN, self._last_error, overdue=True)
        devices = self._inventory.all_in(state, report.detail)
        return replace(self._totals, gpus=self._gpus(report, devices, ()))

    async def _ask(self) -> Sample:
        until = time.monotonic() + self._deadline
        report = await self._request(until)
        if report.failure and report.failure.major not in (None, self._major):
            self._major = report.failure.major  # the next worker loads the library that matches
            self._supervisor.terminate(report.failure.detail, had_worked=False)
            self._supervisor.reset_backoff()
            if not self._released:
                report = await self._request(until)
        if report.sample:
            self._worked, self._silent_since = True, None
            return report.sample
        assert report.failure
        self._on_failure(report.failure)
        raise CollectorError(report.failure.detail)

    async def _request(self, until: float) -> DcgmReport:
        if not self._supervisor.running:
            self._worked, self._silent_since, self._of_past_workers = False, None, self._totals
        left = max(until - time.monotonic(), 0)
        worker_deadline = left * WORKER_SHARE
        request = DcgmRequest(
            self._clock.monotonic(),
            time.monotonic() + worker_deadline,
            worker_deadline,
            self._interval,
            self._extra_fields,
            self._major,
            fields_lacking(self._nvml_reading()) if self._beside_nvml() else None,
        )
        try:
            return await self._supervisor.ask(request, left)
        except TimeoutError:
            return DcgmReport(failure=Failure("the DCGM worker does not answer", silent=True))

    def _on_failure(self, failure: Failure) -> None:
        now = self._clock.monotonic()
        if not failure.silent:
            self._silent_since = None
        elif self._silent_since is None:
            self._silent_since = now
        if failure.final or (
            self._silent_since is not None and now - self._silent_since >= REPLACE_SILENT_AFTER
        ):
            self._supervisor.terminate(failure.detail, had_worked=self._worked)

    def _complete(self, sample: Sample) -> Dcgm:
        reading, report = sample.reading, sample.driver
        totals = self._totals = Dcgm(
            reading.version,
            connections=self._of_past_workers.connections + reading.connections,
            profiling_restarts=self._of_past_workers.profiling_restarts + reading.profiling_restarts,
        )
        if report.versions.driver:
            self._versions = report.versions
        devices, unidentified = self._inventory.merge(report.gpus)
        if report.driver is not DriverState.OK:
            devices, unidentified = self._inventory.all_in(GpuState.UNKNOWN, report.detail), ()
        return replace(
            reading,
            gpus=self._gpus(report, devices, unidentified),
            switches=() if "nvswitch" in reading.unavailable else self._with_vanished(reading.switches),
            connections=totals.connections,
            profiling_restarts=totals.profiling_restarts,
        )

    def _with_vanished(self, switches: Sequence[Switch]) -> tuple[Switch, ...]:
        gone = {n: Switch(n, up=False, pci_address=old.pci_address) for n, old in self._switches.items()}
        self._switches = gone | {switch.number: switch for switch in switches}
        return tuple(self._switches[number] for number in sorted(self._switches))

    def _on_notice(self, notice: XidUpdate) -> None:
        if not notice.xids:
            self._changed()
        for xid in notice.xids:
            if self._is_new(xid):
                event = Event(EventKind.XID, str(xid.code), xid.pci_address, xid.microseconds / 1e6, "dcgm")
                self._on_event(replace(event, gpu_instance=xid.gpu_instance))

    def _is_new(self, xid: DcgmXid) -> bool:
        """Each new connection repeats the engine's last Xid; after a repartition, under another instance."""
        if any(
            (old.microseconds, old.pci_address, old.code) == (xid.microseconds, xid.pci_address, xid.code)
            for old in self._last_xids.values()
        ):
            return False
        place = (xid.pci_address, xid.gpu_instance, xid.compute_instance)
        last, self._last_xids[place] = self._last_xids.get(place), xid
        if last is None or last.code != xid.code or xid.code not in _FILED_TWICE:
            return True
        return abs(xid.microseconds - last.microseconds) > _TWICE_WITHIN_MICROSECONDS
