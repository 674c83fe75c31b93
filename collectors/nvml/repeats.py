"""NVLinks are most of a report and seldom change, so the worker leaves out those that the agent has."""

import time

from msgspec.structs import replace

from ..gpu.report import DriverReport, GpuReport
from ..readings.gpu import NvLink


class Repeats:
    """One at each end of the pipe. The agent says which report it last took, so a lost one does no harm."""

    def __init__(self) -> None:
        self.last = 0  # the number of that report
        self._nvlinks: dict[int, tuple[NvLink, ...]] = {}

    def leave_out(self, report: DriverReport, taken: int) -> DriverReport:
        known = self._nvlinks if taken == self.last else {}
        self._remember(report, time.monotonic_ns())  # no earlier worker has used that number
        gpus = [
            replace(gpu, sample=replace(gpu.sample, nvlinks=()), same_nvlinks=True)
            if gpu.sample and gpu.sample.nvlinks == known.get(gpu.index)
            else gpu
            for gpu in report.gpus
        ]
        return replace(report, gpus=tuple(gpus), number=self.last)

    def put_back(self, report: DriverReport) -> DriverReport:
        report = replace(report, gpus=tuple(map(self._whole, report.gpus)))
        self._remember(report, report.number)
        return report

    def _whole(self, gpu: GpuReport) -> GpuReport:
        if not (gpu.sample and gpu.same_nvlinks):
            return gpu
        return replace(gpu, sample=replace(gpu.sample, nvlinks=self._nvlinks[gpu.index]), same_nvlinks=False)

    def _remember(self, report: DriverReport, number: int) -> None:
        self.last = number
        self._nvlinks = {gpu.index: gpu.sample.nvlinks for gpu in report.gpus if gpu.sample}
