"""Most of a report seldom changes, so the worker leaves out what the agent has.

The agent keeps the same objects for what has not changed, so that whoever reads them can skip them.
"""

import operator
import time

from msgspec.structs import replace

from ..gpu.report import DriverReport, GpuReport
from ..readings.gpu import GpuSample

_MEMBERS = (
    *("nvlinks", "ecc", "bad_memory", "pcie", "fabric"),
    *("temperature_limits", "margin_limits", "max_clocks", "unavailable"),
)
_members = operator.attrgetter(*_MEMBERS)
_BLANKS = {name: getattr(GpuSample(), name) for name in _MEMBERS}


class Repeats:
    """One at each end of the pipe. The agent says which report it last took, so a lost one does no harm."""

    def __init__(self) -> None:
        self.last = 0  # the number of that report
        self._gpus: dict[int, GpuReport] = {}

    def leave_out(self, report: DriverReport, taken: int) -> DriverReport:
        gpus = tuple(map(self._abridged, report.gpus)) if taken == self.last else report.gpus
        self._remember(report, time.monotonic_ns())  # no earlier worker has used that number
        return replace(report, gpus=gpus, number=self.last)

    def put_back(self, report: DriverReport) -> DriverReport:
        report = replace(report, gpus=tuple(map(self._whole, report.gpus)))
        self._remember(report, report.number)
        return report

    def _abridged(self, gpu: GpuReport) -> GpuReport:
        last = self._gpus.get(gpu.index)
        if not (gpu.sample and last and last.sample):
            return gpu
        if (gpu.identity, _members(gpu.sample)) != (last.identity, _members(last.sample)):
            return gpu
        return replace(gpu, identity=None, sample=replace(gpu.sample, **_BLANKS), abridged=True)

    def _whole(self, gpu: GpuReport) -> GpuReport:
        last = self._gpus.get(gpu.index)
        if not (gpu.sample and last and last.sample):
            return gpu
        kept = dict(zip(_MEMBERS, _members(last.sample), strict=True))
        if not gpu.abridged:
            kept = {name: value for name, value in kept.items() if value == getattr(gpu.sample, name)}
        identity = last.identity if gpu.abridged or gpu.identity == last.identity else gpu.identity
        return replace(gpu, identity=identity, sample=replace(gpu.sample, **kept), abridged=False)

    def _remember(self, report: DriverReport, number: int) -> None:
        self.last = number
        self._gpus = {gpu.index: gpu for gpu in report.gpus}
