"""The processes on a GPU. Their names are not read: users choose them."""

from collections.abc import Sequence
from typing import Any

from ..readings.gpu import UNSUPPORTED, GpuProcess
from .card import Card, number, reason_for
from .gateway import NvmlFailure

LISTS = _COMPUTE, _GRAPHICS = ("ComputeRunningProcesses",), ("GraphicsRunningProcesses",)


class Processes:
    def __init__(self, card: Card) -> None:
        self._card = card
        self._last_seen = 0  # the driver's time of its newest utilisation sample
        self._utilization_supported = True

    def read(self, mig_devices: Sequence[Card]) -> tuple[GpuProcess, ...] | None:
        listed = self._card.get("processes", _COMPUTE)
        if listed is None:
            # Under MIG the whole GPU's list needs privilege, while that of a device may not.
            lists = [each for card in mig_devices if (each := card.get(None, _COMPUTE)) is not None]
            if not lists:
                return None
            if len(lists) == len(mig_devices):
                self._card.note("processes", None)
            listed = [process for each in lists for process in each]
        graphics = self._card.get(None, _GRAPHICS) or []
        unique = {
            (each["pid"], number(each["gpuInstanceId"]), number(each["computeInstanceId"])): each
            for each in (*graphics, *listed)
        }
        busy = self._utilization() if unique and not mig_devices else None
        return tuple(
            GpuProcess(
                pid=pid,
                memory=number(process["usedGpuMemory"]),
                utilization=None if busy is None else busy.get(pid, 0.0),  # idle ones are left out
                gpu_instance=gpu_instance,
                compute_instance=compute_instance,
            )
            for (pid, gpu_instance, compute_instance), process in unique.items()
        )

    def reset(self) -> None:
        self._utilization_supported = True

    def _utilization(self) -> dict[int, float] | None:
        """Each process's mean share of the SMs since the last read."""
        if not self._utilization_supported:
            return None
        samples: Any = self._card.gateway.ask("ProcessUtilization", self._card.device, self._last_seen)
        if isinstance(samples, NvmlFailure):
            self._utilization_supported = reason_for(samples) != UNSUPPORTED
            return None
        by_pid: dict[int, list[int]] = {}
        for sample in samples:
            if sample["pid"] and sample["smUtil"] <= 100:
                by_pid.setdefault(sample["pid"], []).append(sample["smUtil"])
                self._last_seen = max(self._last_seen, sample["timeStamp"])
        return {pid: sum(values) / len(values) / 100 for pid, values in by_pid.items()} or None
