"""The calls that take a device handle, by the name that follows `nvmlDeviceGet`."""

from collections.abc import Callable, Iterable
from ctypes import c_ulonglong, c_void_p
from typing import Any

import pynvml

from ..faults import Condition
from ..parts import ADA, MIG_PROFILES
from . import fields, links, usage
from .abi import at, fill, number, one_of, put, put_all, put_text, require, valid, versioned
from .handles import DeviceHandle, handle

Call = Callable[..., None]
SUPPORTED_EVENTS = 0xF19C
_UNSUPPORTED = ("FanSpeed", "RetiredPages", "RetiredPagesPendingStatus", "GridLicensableFeatures_v4")


def _scalar(answer: Callable[..., float], kind: Any = pynvml.c_uint) -> Call:
    """A call whose last argument receives a number, and whose others are numbers."""
    return lambda device, *arguments: put(arguments[-1], answer(device, *map(number, arguments[:-1])), kind)


def _text(answer: Callable[..., str]) -> Call:
    return lambda device, *arguments: put_text(
        arguments[-2], arguments[-1], answer(device, *map(number, arguments[:-2]))
    )


def _field(field: int, kind: Any = pynvml.c_uint) -> Call:
    return _scalar(lambda device: fields.value(device, field), kind)


def _fails(code: int) -> Call:
    return lambda *_: require(False, code)


def _affinity(bits: Callable[[DeviceHandle], Iterable[int]]) -> Call:
    def call(device: DeviceHandle, size: Any, words: Any, scope: Any = 0) -> None:
        mask = sum(1 << bit for bit in bits(device))
        count = number(size)
        at(words, c_ulonglong * count)[:] = [mask >> 64 * word & 2**64 - 1 for word in range(count)]

    return call


def _cpus(device: DeviceHandle) -> list[int]:
    spans = device.gpu.machine.processors.cpu_ranges(device.gpu.slot.numa_node)
    return [cpu for span in spans for cpu in span]


def _codec_utilization(device: DeviceHandle, *pointers: Any) -> None:
    require(not device.gpu.slot.mig)
    put_all(pointers, (0, 200_000))


def _temperature(device: DeviceHandle, sensor: int) -> int:
    valid(sensor == pynvml.NVML_TEMPERATURE_GPU)
    return device.gpu.celsius(device.now)


def _temperature_v(device: DeviceHandle, pointer: Any) -> None:
    struct = versioned(pointer, {pynvml.nvmlTemperature_v1: pynvml.c_nvmlTemperature_v1_t})
    struct.temperature = _temperature(device, struct.sensorType)


def _margin(device: DeviceHandle, pointer: Any) -> None:
    struct = versioned(pointer, {pynvml.nvmlMarginTemperature_v1: pynvml.c_nvmlMarginTemperature_v1_t})
    require(device.gpu.model.architecture >= ADA)
    struct.marginTemperature = device.gpu.model.max_celsius - device.gpu.celsius(device.now)


def _threshold(device: DeviceHandle, kind: int) -> int:
    model = device.gpu.model
    limits = (model.shutdown_celsius, model.slowdown_celsius, 95 if model.hbm else None, model.max_celsius)
    return int(one_of(kind, limits))


def _saves_power(device: DeviceHandle) -> bool:
    return bool(device.gpu.model.idle_generation) and device.gpu.idle(device.now)


def _clock(device: DeviceHandle, kind: int) -> int:
    model, sm = device.gpu.model, device.gpu.sm_mhz(device.now)
    memory = 405 if _saves_power(device) else model.memory_mhz
    return int(one_of(kind, (sm, sm, memory, max(model.video_mhz * sm // model.sm_mhz, 765))))


def _max_clock(device: DeviceHandle, kind: int) -> int:
    model = device.gpu.model
    return int(one_of(kind, (model.sm_mhz, model.sm_mhz, model.memory_mhz, model.video_mhz)))


def _sram(device: DeviceHandle, pointer: Any) -> None:
    gpu, lifetime = device.gpu, device.gpu.lifetime("sram_parity", device.now)
    fill(
        versioned(pointer, {pynvml.nvmlEccSramErrorStatus_v1: pynvml.c_nvmlEccSramErrorStatus_v1_t}),
        aggregateUncParity=lifetime,
        aggregateUncBucketSm=lifetime,
        volatileUncParity=gpu.volatile("sram_parity", device.now),
        bThresholdExceeded=Condition.SRAM_THRESHOLD in gpu.conditions,
    )


def _histogram(device: DeviceHandle, pointer: Any) -> None:
    gpu = device.gpu
    rows = fields.value(device, 142) + fields.value(device, 143)
    low, none = (2, 1) if Condition.SPARE_ROWS_LOW in gpu.conditions else (0, 0)
    high = max(rows - 7 * low - 8 * none, 0)  # a bank has 8 spare rows
    histogram = at(pointer, pynvml.c_nvmlRowRemapperHistogramValues)
    fill(histogram, max=gpu.model.banks - high - low - none, high=high, partial=0, low=low, none=none)


def _mig_mode(device: DeviceHandle, *pointers: Any) -> None:
    require(device.gpu.model.hbm)
    put_all(pointers, [bool(device.gpu.slot.mig)] * 2)


def _mig_handle(device: DeviceHandle, index: int) -> int:
    require(device.gpu.model.hbm)
    valid(index < 7)
    require(index < len(device.gpu.mig_devices), pynvml.NVML_ERROR_NOT_FOUND)
    return handle(device.gpu, device.gpu.mig_devices[index])


def _mig(device: DeviceHandle) -> Any:
    require(device.mig)
    return device.mig


def _attributes(device: DeviceHandle, pointer: Any) -> None:
    mig = _mig(device)
    profile = MIG_PROFILES[mig.instance.profile]
    fill(
        at(pointer, pynvml.c_nvmlDeviceAttributes),
        multiprocessorCount=profile.multiprocessors * mig.slices // profile.slices,
        sharedCopyEngineCount=profile.slices,
        sharedDecoderCount=profile.slices,
        sharedJpegCount=profile.slices,
        gpuInstanceSliceCount=profile.slices,
        computeInstanceSliceCount=mig.slices,
        memorySizeMB=profile.memory_mib,
    )


# These also take a MIG device's handle.
MIG_CALLS: dict[str, Call] = {
    "UUID": _text(lambda d: d.mig.uuid if d.mig else d.gpu.uuid),
    "Name": _text(lambda d: f"{d.gpu.model.name} MIG {d.mig.profile}" if d.mig else d.gpu.model.name),
    "Index": _scalar(lambda d: d.mig.index_in_gpu if d.mig else d.node.enumerated_gpus.index(d.gpu)),
    "MemoryInfo": usage.memory_v1,
    "MemoryInfo_v2": usage.memory_v2,
    "ComputeRunningProcesses_v3": usage.running_processes,
    "GraphicsRunningProcesses_v3": lambda d, count, array: put(count, 0),
    "GpuInstanceId": _scalar(lambda d: _mig(d).instance.id),
    "ComputeInstanceId": _scalar(lambda d: _mig(d).compute_instance),
    "Attributes_v2": _attributes,
}
GPU_CALLS: dict[str, Call] = {
    "Serial": _text(lambda d: d.gpu.serial),
    "VbiosVersion": _text(lambda d: d.gpu.model.vbios),
    "InforomImageVersion": _text(lambda d: d.gpu.model.inforom),
    "InforomVersion": _text(
        lambda d, kind: one_of(
            kind, ("2.1" if d.gpu.model.architecture >= ADA else "2.0", d.gpu.model.ecc_object)
        )
    ),
    "Brand": _scalar(lambda d: pynvml.NVML_BRAND_NVIDIA),
    "Architecture": _scalar(lambda d: d.gpu.model.architecture),
    "CudaComputeCapability": lambda d, *pointers: put_all(pointers, d.gpu.model.compute_capability),
    "MinorNumber": _scalar(lambda d: d.gpu.slot.minor),
    "ModuleId": _scalar(lambda d: d.gpu.slot.module_id),
    "PciInfo_v3": lambda d, pointer: links.pci_info(
        pointer, d.gpu.address, d.gpu.model.card.device, d.gpu.model.subsystem
    ),
    "CpuAffinity": _affinity(_cpus),
    "MemoryAffinity": _affinity(lambda d: [d.gpu.slot.numa_node]),
    "UtilizationRates": usage.utilization,
    "EncoderUtilization": _codec_utilization,
    "DecoderUtilization": _codec_utilization,
    "ProcessUtilization": usage.process_utilization,
    "Temperature": _scalar(_temperature),
    "TemperatureV": _temperature_v,
    "MarginTemperature": _margin,
    "TemperatureThreshold": _scalar(_threshold),
    "PowerUsage": _field(186),
    "EnforcedPowerLimit": _field(190),
    "TotalEnergyConsumption": _field(83, c_ulonglong),
    "PerformanceState": _scalar(lambda d: 8 if _saves_power(d) else 0),
    "ClockInfo": _scalar(_clock),
    "MaxClockInfo": _scalar(_max_clock),
    "CurrentClocksEventReasons": _scalar(lambda d: d.gpu.clock_events(d.now), c_ulonglong),
    "CurrentClocksThrottleReasons": _scalar(lambda d: d.gpu.clock_events(d.now), c_ulonglong),
    "EccMode": lambda d, *pointers: put_all(pointers, (1, 1)),
    "TotalEccErrors": _scalar(
        lambda d, kind, lifetime: fields.value(d, 3 + kind + 2 * lifetime), c_ulonglong
    ),
    "SramEccErrorStatus": _sram,
    "RemappedRows": lambda d, *pointers: put_all(
        pointers, [fields.value(d, field) for field in range(142, 146)]
    ),
    "RowRemapperHistogram": _histogram,
    "CurrPcieLinkGeneration": _scalar(lambda d: d.node.gpu_link(d.gpu, d.now).generation),
    "CurrPcieLinkWidth": _scalar(lambda d: d.node.gpu_link(d.gpu, d.now).width),
    "MaxPcieLinkGeneration": _scalar(lambda d: d.node.pcie_link(d.gpu.model.card, {}).generation),
    "MaxPcieLinkWidth": _scalar(lambda d: d.gpu.model.card.width),
    "PcieReplayCounter": _field(94),
    "NvLinkState": _scalar(lambda d, link: fields.value(d, 165, links.nvlink(d, link))),
    "NvLinkVersion": _scalar(lambda d, link: fields.value(d, 166, links.nvlink(d, link))),
    "NvLinkRemoteDeviceType": _scalar(links.remote_type),
    "NvLinkRemotePciInfo_v2": links.remote_pci_info,
    "NvLinkErrorCounter": _scalar(links.errors, c_ulonglong),
    "GpuFabricInfo": lambda d, pointer: links.fabric(d, at(pointer, pynvml.c_nvmlGpuFabricInfo_t)),
    "GpuFabricInfoV": links.fabric_v,
    "MigMode": _mig_mode,
    "MaxMigDeviceCount": _scalar(lambda d: 7 if d.gpu.model.hbm else 0),
    "MigDeviceHandleByIndex": _scalar(_mig_handle, c_void_p),
    "GpuInstanceById": _fails(pynvml.NVML_ERROR_NO_PERMISSION),
    "SupportedEventTypes": _scalar(lambda d: SUPPORTED_EVENTS, c_ulonglong),
    "FieldValues": fields.field_values,
    **dict.fromkeys(_UNSUPPORTED, _fails(pynvml.NVML_ERROR_NOT_SUPPORTED)),
}
