"""The calls that tell what the jobs use of a device: processes, utilisation and memory."""

from functools import lru_cache
from typing import Any

import pynvml

from .. import jobs
from ..node import SimulatedNode
from ..parts import MIG_PROFILES
from .abi import NOT_AN_INSTANCE, at, fill, put_list, require, versioned
from .handles import DeviceHandle

_MIB = 1 << 20


@lru_cache(maxsize=2)
def _cache(node: SimulatedNode, round_number: int, idle: bool) -> dict[int, list[jobs.SimulatedProcess]]:
    """Processes by GPU, which the first call in each round of jobs fills in."""
    return {}


def _processes(device: DeviceHandle) -> list[jobs.SimulatedProcess]:
    round_number, age, job_round = device.node.load.position(device.now)
    by_gpu = _cache(device.node, round_number, age >= job_round.length)
    if device.gpu.number not in by_gpu:
        running = [process for job in jobs.running(device.node, device.now) for process in job.processes]
        by_gpu.update({gpu.number: [p for p in running if p.gpu == gpu.number] for gpu in device.node.gpus})
    return by_gpu[device.gpu.number]


def running_processes(device: DeviceHandle, count: Any, array: Any) -> None:
    items: list[dict[str, object]] = []
    for process in _processes(device):
        if device.mig in (None, mig := process.mig_device):
            item: dict[str, object] = {"pid": process.pid, "usedGpuMemory": process.gpu_memory_mib * _MIB}
            item["gpuInstanceId"] = mig.instance.id if mig else NOT_AN_INSTANCE
            item["computeInstanceId"] = mig.compute_instance if mig else NOT_AN_INSTANCE
            items.append(item)
    put_list(array, count, pynvml.c_nvmlProcessInfo_v3_t, items)


def _busy_percent(device: DeviceHandle) -> tuple[int, int]:
    require(not device.gpu.slot.mig)
    if device.gpu.spinning(device.now):
        return 100, 0
    level = device.gpu.level(device.now)
    return min(round(level * 135), 100), round(level * 55)  # a GPU that is far from its limit is "100% busy"


def process_utilization(device: DeviceHandle, array: Any, count: Any, since: Any) -> None:
    gpu, memory = _busy_percent(device)
    items: list[dict[str, object]] = [
        {"pid": process.pid, "timeStamp": device.timestamp, "smUtil": gpu, "memUtil": memory}
        for process in _processes(device)
    ]
    require(items, pynvml.NVML_ERROR_NOT_FOUND)
    put_list(array, count, pynvml.c_nvmlProcessUtilizationSample_t, items)


def utilization(device: DeviceHandle, pointer: Any) -> None:
    gpu, memory = _busy_percent(device)
    fill(at(pointer, pynvml.c_nvmlUtilization_t), gpu=gpu, memory=memory)


def _memory(device: DeviceHandle) -> tuple[int, int, int]:
    """Total, reserved and used. A MIG device shows its whole GPU instance's."""
    gpu, mig = device.gpu, device.mig
    instances = {mig.instance} if mig else {each.instance for each in gpu.mig_devices}
    used = sum(MIG_PROFILES[instance.profile].idle_mib for instance in instances)
    used += sum(
        p.gpu_memory_mib for p in _processes(device) if not p.mig_device or p.mig_device.instance in instances
    )
    if mig:
        return MIG_PROFILES[mig.instance.profile].memory_mib * _MIB, 0, used * _MIB
    return gpu.model.memory_mib * _MIB, gpu.model.reserved_mib * _MIB, used * _MIB


def memory_v1(device: DeviceHandle, pointer: Any) -> None:
    total, reserved, used = _memory(device)
    fill(at(pointer, pynvml.c_nvmlMemory_t), total=total, used=reserved + used, free=total - reserved - used)


def memory_v2(device: DeviceHandle, pointer: Any) -> None:
    total, reserved, used = _memory(device)
    memory = versioned(pointer, {pynvml.nvmlMemory_v2: pynvml.c_nvmlMemory_v2_t})
    fill(memory, total=total, reserved=reserved, used=used, free=total - reserved - used)
