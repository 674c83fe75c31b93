"""GPU performance monitoring: averages between two samples."""

import itertools
import time
from ctypes import c_void_p
from typing import Any, NamedTuple

import pynvml

from ..faults import Condition
from ..parts import HOPPER
from .abi import NvmlError, address, fill, number, put, require, valid, versioned
from .handles import DeviceHandle

_LEAST_INTERVAL = 0.1
_MIB = 1 << 20
# At full load: percentages, then PCIe traffic in MiB/s.
_FULL_LOAD = {2: 94, 3: 38, 4: 6, 5: 62, 6: 0, 7: 60, 9: 0, 10: 48, 11: 0, 12: 9, 13: 3}
_PCIE = {20: 2400, 21: 5200}
_GRAPHICS, _NVLINK_TOTALS, _FIRST_LINK = 1, (60, 61), 62


class _Sample(NamedTuple):
    device: DeviceHandle
    instance: int | None
    taken: float  # in real time


class SimulatedGpm:
    def __init__(self) -> None:
        self._samples: dict[int, _Sample | None] = {}
        self._handles = itertools.count(0x7D00 << 32, 16)

    def allocate(self, pointer: Any) -> None:
        sample = next(self._handles)
        put(pointer, sample, c_void_p)
        self._samples[sample] = None

    def free(self, sample: Any) -> None:
        valid(address(sample) in self._samples)
        del self._samples[address(sample)]

    def support(self, device: DeviceHandle, pointer: Any) -> None:
        support = versioned(pointer, {pynvml.NVML_GPM_SUPPORT_VERSION: pynvml.c_nvmlGpmSupport_t})
        support.isSupportedDevice = device.gpu.model.architecture >= HOPPER

    def sample(self, device: DeviceHandle, sample: Any, instance: int | None = None) -> None:
        require(device.gpu.model.architecture >= HOPPER)
        valid(address(sample) in self._samples)
        require(Condition.GPM_LAPSED not in device.gpu.conditions, pynvml.NVML_ERROR_UNKNOWN)
        self._samples[address(sample)] = _Sample(device, instance, time.monotonic())

    def mig_sample(self, device: DeviceHandle, instance: Any, sample: Any) -> None:
        valid(any(mig.instance.id == number(instance) for mig in device.gpu.mig_devices))
        self.sample(device, sample, number(instance))

    def metrics(self, pointer: Any) -> None:
        request = versioned(pointer, {pynvml.NVML_GPM_METRICS_GET_VERSION: pynvml.c_nvmlGpmMetricsGet_t})
        first, second = (self._samples.get(address(each)) for each in (request.sample1, request.sample2))
        if not first or not second or request.numMetrics > len(request.metrics):
            raise NvmlError(pynvml.NVML_ERROR_INVALID_ARGUMENT)
        # A manual clock may stand still while real time passes, or leap while it does not.
        valid(max(second.device.now - first.device.now, second.taken - first.taken) > _LEAST_INTERVAL)
        valid(_subject(first) == _subject(second))
        values = _averages(first, second)
        for metric in request.metrics[: request.numMetrics]:
            value = values.get(metric.metricId)
            code = pynvml.NVML_ERROR_NOT_SUPPORTED if value is None else pynvml.NVML_SUCCESS
            fill(metric, nvmlReturn=code, value=value or 0)


def _subject(sample: _Sample) -> object:
    gpu = sample.device.gpu
    partition = None if sample.instance is None else gpu.partition
    return gpu.number, gpu.card, gpu.started, sample.instance, partition


def _averages(first: _Sample, second: _Sample) -> dict[int, float]:
    gpu, end = second.device.gpu, second.device.now
    start = min(first.device.now, end - _LEAST_INTERVAL)
    before, after = gpu.load.totals(gpu.number, start), gpu.load.totals(gpu.number, end)
    level, busy = (after.work - before.work) / (end - start), (after.busy - before.busy) / (end - start)
    if second.instance is not None:
        level *= 1 - second.instance % 4 * 0.15
    values = {metric: max(full * level, 0.0) for metric, full in _FULL_LOAD.items()}
    values[_GRAPHICS] = min(max(99.0 * busy, 0), 100)
    if second.instance is None:
        values |= {metric: 0.3 + full * level for metric, full in _PCIE.items()}
    if not gpu.slot.mig:
        rates = [gpu.nvlink_rate(i) * level / _MIB if link.up else 0 for i, link in enumerate(gpu.nvlinks)]
        values |= dict.fromkeys(_NVLINK_TOTALS, sum(rates))
        values |= {_FIRST_LINK + 2 * index + way: rate for index, rate in enumerate(rates) for way in (0, 1)}
    return values
