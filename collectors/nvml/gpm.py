"""Activity from GPU Performance Monitoring (Hopper on): the difference between two samples."""

import time
from typing import Any

from ..gpu.values import profiled_share
from ..readings.gpu import FAILED, UNSUPPORTED, Activity
from .card import Card, number, reason_for
from .gateway import NvmlFailure

_SPACING = 0.105  # NVML wants the samples more than 100 ms apart
_SHARES = {
    "graphics": 1,
    "sm": 2,
    "sm_occupancy": 3,
    "tensor": 5,
    "dram": 10,
    "fp64": 11,
    "fp32": 12,
    "fp16": 13,
}
_MIB_PER_SECOND = {"pcie_transmit": 20, "pcie_receive": 21, "nvlink_receive": 60, "nvlink_transmit": 61}
_METRICS = (*_SHARES.values(), *_MIB_PER_SECOND.values())
_NAMES = {str(metric): name for name, metric in (_SHARES | _MIB_PER_SECOND).items()}
_NO_ACTIVITY = Activity()


class Gpm:
    """Of a whole GPU, or of one GPU instance. A read with no earlier sample to compare with is empty."""

    def __init__(self, card: Card, gpu_instance: int | None = None) -> None:
        self._card = card
        self._instance = gpu_instance
        self._what = "activity" if gpu_instance is None else "mig_activity"
        self._baseline_time: float | None = None

    def read(self, utilization: float | None = None) -> Activity:
        card = self._card
        failures = len(card.failures)
        if not card.cached("gpm", lambda: card.get(None, ("GpmQueryDeviceSupport",))):
            card.note(self._what, FAILED if len(card.failures) > failures else UNSUPPORTED)
            return _NO_ACTIVITY
        baseline_time = self._baseline_time
        if baseline_time is not None and (wait := baseline_time + _SPACING - time.monotonic()) > 0:
            time.sleep(wait)
        if not self._take_sample() or baseline_time is None:
            return _NO_ACTIVITY
        answer = card.gateway.ask("GpmMetricsGet", card.device, self._instance, _METRICS)
        if isinstance(answer, NvmlFailure):
            return self._lapsed(reason_for(answer))
        activity = _activity(answer)
        # Profiling that has lapsed can read zero throughout, and report success, on a busy GPU:
        # https://github.com/NVIDIA/dcgm-exporter/issues/662
        if activity == _NO_ACTIVITY or ((utilization or 0) >= 0.5 and not any(activity.busy.values())):
            return self._lapsed(FAILED)
        return activity

    def restart(self) -> None:
        """Free the samples."""
        self._baseline_time = None
        self._card.gateway.ask("GpmSampleFree", self._card.device, self._instance)

    def _take_sample(self) -> bool:
        if self._card.get(self._what, ("GpmSampleGet", self._instance)):
            self._baseline_time = time.monotonic()
            return True
        self.restart()
        return False

    def _lapsed(self, reason: str) -> Activity:
        self.restart()
        self._take_sample()
        self._card.note(self._what, reason)
        return _NO_ACTIVITY


def _activity(answer: dict[str, Any]) -> Activity:
    shares, rates = {}, {}
    for metric, (code, value) in answer.items():
        name = _NAMES.get(metric)
        if code or name is None:
            continue
        if name in _SHARES:
            if (share := profiled_share(value / 100)) is not None:
                shares[name] = share
        elif number(value) is not None and value >= 0:
            rates[name] = value * 2**20
    occupancy = shares.pop("sm_occupancy", None)
    return Activity(shares, occupancy, **rates)
