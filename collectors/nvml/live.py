"""The gateway to the real library, through pynvml. Handles and buffers stay in here."""

import ctypes
import functools
import operator
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pynvml

from .gateway import Field, Gateway, NvmlCode, NvmlFailure, Query

_GPM_METRIC = struct.Struct(f"=IId{ctypes.sizeof(pynvml.c_nvmlGpmMetric_t) - 16}x")  # id, nvmlReturn, value
_PROCESS = struct.Struct("IQII")  # an nvmlProcessInfo_t
_PROCESS_SAMPLE = struct.Struct("IQI12x")  # an nvmlProcessUtilizationSample_t
_MOST_PROCESSES = 16_384
_MASK_WORDS = 64  # 4,096 CPUs

# An nvmlFieldValue_t is five words. The fourth, its kind, is valueType with nvmlReturn above it, so a failed
# field is in neither table. The fifth is a union, in which bits beyond a narrow member are rubbish.
_UNSIGNED_MASKS = {1: 2**32 - 1, 2: 2**64 - 1, 3: 2**64 - 1, 6: 2**16 - 1}
_OTHER_TYPES = {0: struct.Struct("<d"), 4: struct.Struct("<q"), 5: struct.Struct("<i")}


_member, _set_member = ctypes.Structure.__getattribute__, ctypes.Structure.__setattr__  # pynvml's are slow


def _members(record: Any, *names: str) -> dict[str, Any]:
    return {name: _member(record, name) for name in names}


def _numbers(record: Any) -> dict[str, Any]:
    return {name: _member(record, name) for name, _ in type(record)._fields_ if name != "version"}


def _processes(symbol: str, handle: Any, room: int = 16) -> list[dict[str, Any]]:
    """In one call as a rule. pynvml makes two, and drops the list if the first, for its size, succeeds."""
    count, records = ctypes.c_uint(room), (pynvml.c_nvmlProcessInfo_t * room)()
    status = pynvml._nvmlGetFunctionPointer(symbol)(handle, ctypes.byref(count), records)
    if status == pynvml.NVML_ERROR_INSUFFICIENT_SIZE and room < _MOST_PROCESSES:
        return _processes(symbol, handle, room * 4)
    if status:
        raise pynvml.NVMLError(status)
    return [
        {
            "pid": pid,
            "usedGpuMemory": used,
            "gpuInstanceId": gpu_instance,
            "computeInstanceId": compute_instance,
        }
        for pid, used, gpu_instance, compute_instance in _PROCESS.iter_unpack(
            bytes(records)[: count.value * _PROCESS.size]
        )
    ]


def _process_samples(handle: Any, since: int) -> list[dict[str, int]]:
    samples = b"".join(pynvml.nvmlDeviceGetProcessUtilization(handle, since))
    return [
        {"pid": pid, "timeStamp": at, "smUtil": busy}
        for pid, at, busy in _PROCESS_SAMPLE.iter_unpack(samples)
    ]


def _filling(call: str, record: Any, shape: Callable[[Any], Any] = _numbers) -> Callable[..., Any]:
    """A call that fills in a copy of `record`. Unpacking one is slow, so one seen before is looked up."""
    symbol, blank, copy = "nvmlDeviceGet" + call, bytes(record), type(record).from_buffer_copy
    unpack = functools.lru_cache(maxsize=64)(lambda content: shape(copy(content)))

    def get(handle: Any, *_: Any) -> Any:
        filled = copy(blank)
        if status := pynvml._nvmlGetFunctionPointer(symbol)(handle, ctypes.byref(filled)):
            return NvmlFailure(status)
        return unpack(bytes(filled))

    return get


def _mask(words: Any) -> str:
    return hex(sum(word << 64 * place for place, word in enumerate(words)))


def _fabric(record: Any) -> dict[str, Any]:
    answer = _numbers(record)
    # The state is one byte in C. pynvml reads four, three of them padding.
    return answer | {"clusterUuid": bytes(answer["clusterUuid"]).hex(), "state": answer["state"] & 0xFF}


def _licences(handle: Any) -> dict[str, Any]:
    answer = pynvml.nvmlDeviceGetGridLicensableFeatures(handle)
    features = answer.gridLicensableFeatures[: answer.licensableFeaturesCount]
    return _members(answer, "isGridLicenseSupported") | {"featureStates": [f.featureState for f in features]}


def _placement(handle: Any, gpu_instance: int) -> dict[str, Any]:
    instance = pynvml.nvmlDeviceGetGpuInstanceById(handle, gpu_instance)
    return _numbers(pynvml.nvmlGpuInstanceGetInfo(instance).placement)


# Calls on a device whose arguments or answers need shaping. Any other is `nvmlDeviceGet` + its name.
_DEVICE_CALLS: dict[str, Callable[..., Any]] = {
    "Attributes": lambda h: _numbers(pynvml.nvmlDeviceGetAttributes(h)),
    "ComputeRunningProcesses": lambda h: _processes("nvmlDeviceGetComputeRunningProcesses_v3", h),
    "CpuAffinity": lambda h: _mask(pynvml.nvmlDeviceGetCpuAffinity(h, _MASK_WORDS)),
    "GpmQueryDeviceSupport": lambda h: pynvml.nvmlGpmQueryDeviceSupport(h).isSupportedDevice,
    "GpuFabricInfo": _filling("GpuFabricInfo", pynvml.c_nvmlGpuFabricInfo_t(), _fabric),
    "GpuFabricInfoV": _filling("GpuFabricInfoV", pynvml.c_nvmlGpuFabricInfoV_t(), _fabric),
    "GpuInstancePlacement": _placement,
    "GraphicsRunningProcesses": lambda h: _processes("nvmlDeviceGetGraphicsRunningProcesses_v3", h),
    "GridLicensableFeatures": _licences,
    "MarginTemperature": _filling(
        "MarginTemperature",
        pynvml.c_nvmlMarginTemperature_v1_t(pynvml.nvmlMarginTemperature_v1),
        operator.attrgetter("marginTemperature"),
    ),
    "MemoryAffinity": lambda h: _mask(
        pynvml.nvmlDeviceGetMemoryAffinity(h, _MASK_WORDS, pynvml.NVML_AFFINITY_SCOPE_NODE)
    ),
    "MemoryInfo": _filling("MemoryInfo", pynvml.c_nvmlMemory_t()),
    "MemoryInfo_v2": _filling("MemoryInfo_v2", pynvml.c_nvmlMemory_v2_t(pynvml.nvmlMemory_v2)),
    # pynvml's default argument is one buffer, which all threads would share.
    "ModuleId": lambda h: pynvml.nvmlDeviceGetModuleId(h, ctypes.c_uint()),
    "NvLinkRemotePciInfo": lambda h, link: pynvml.nvmlDeviceGetNvLinkRemotePciInfo(h, link).busId,
    "PciInfo": lambda h: pynvml.nvmlDeviceGetPciInfo(h).busId,
    "ProcessUtilization": _process_samples,
    "RetiredPages": lambda h, cause: len(pynvml.nvmlDeviceGetRetiredPages(h, cause)),
    "RowRemapperHistogram": lambda h: _numbers(pynvml.nvmlDeviceGetRowRemapperHistogram(h)),
    "SramEccErrorStatus": _filling("SramEccErrorStatus", pynvml.c_nvmlEccSramErrorStatus_v1_t()),
    "TemperatureV": _filling(  # of sensor 0, the only one
        "TemperatureV",
        pynvml.c_nvmlTemperature_v1_t(pynvml.nvmlTemperature_v1),
        operator.attrgetter("temperature"),
    ),
    "UtilizationRates": _filling("UtilizationRates", pynvml.c_nvmlUtilization_t()),
}


def _getter(call: str) -> Callable[..., Any]:
    return _DEVICE_CALLS.get(call) or getattr(pynvml, "nvmlDeviceGet" + call)


@functools.lru_cache(maxsize=64)
def _getters(calls: tuple[Query, ...]) -> list[tuple[Callable[..., Any], Query]]:
    return [(_getter(call[0]), call[1:]) for call in calls]


@functools.lru_cache(maxsize=64)
def _field_request(fields: tuple[Field, ...]) -> tuple[Any, bytes]:
    """The array's type and contents. pynvml would fill it in anew each time, at 2 microseconds a field."""
    array = pynvml.c_nvmlFieldValue_t * len(fields)
    return array, b"".join(struct.pack("=II32x", *field) for field in fields)


@functools.cache
def _gpm_request(metrics: tuple[int, ...]) -> bytes:
    return b"".join(_GPM_METRIC.pack(metric, 0, 0.0) for metric in metrics)


def _field_value(kind: int, bits: int) -> Any:
    if kind in _UNSIGNED_MASKS:
        return bits & _UNSIGNED_MASKS[kind]
    if kind in _OTHER_TYPES:
        return _OTHER_TYPES[kind].unpack_from(bits.to_bytes(8, "little"))[0]
    return NvmlFailure(kind >> 32 or int(NvmlCode.NOT_SUPPORTED))


def _address(handle: Any) -> int | None:
    return ctypes.c_void_p.from_buffer_copy(handle).value


def withheld_gpus(dev: Path) -> int:
    """How many GPUs a device cgroup or a file mode closes to us. Opening one to see could block."""
    return sum(not os.access(path, os.R_OK | os.W_OK) for path in dev.glob("nvidia[0-9]*"))


class LiveGateway(Gateway):
    def __init__(self, library: str | None = None, dev: Path = Path("/dev")) -> None:
        self._library = library
        self._handles: dict[str, Any] = {}
        self._event_set: Any = None
        self._listening = False
        self._gpus: dict[int | None, str] = {}  # by handle
        self._gpm_samples: dict[tuple[str, int | None], list[Any]] = {}  # older, newer
        self._gpm_requests: dict[str, Any] = {}
        self._stateful_calls: dict[str, Callable[..., Any]] = {
            "Init": self._init,
            "Shutdown": lambda _: pynvml.nvmlShutdown(),
            "Count": lambda _: pynvml.nvmlDeviceGetCount(),
            "SystemGetDriverVersion": lambda _: pynvml.nvmlSystemGetDriverVersion(),
            "SystemGetNVMLVersion": lambda _: pynvml.nvmlSystemGetNVMLVersion(),
            "SystemGetCudaDriverVersion": lambda _: pynvml.nvmlSystemGetCudaDriverVersion(),
            "Withheld": lambda _: withheld_gpus(dev),
            "Handle": self._find,
            "EventSetCreate": self._create_event_set,
            "RegisterEvents": self._register_events,
            "GpmSampleGet": self._take_gpm_sample,
            "GpmMetricsGet": self._gpm_metrics,
            "GpmSampleFree": self._free_gpm_samples,
        }

    def ask(self, call: str, device: str, *arguments: Any) -> Any:
        try:
            if stateful := self._stateful_calls.get(call):
                return stateful(device, *arguments)
            return _getter(call)(self._handles[device], *arguments)
        except pynvml.NVMLError as error:
            return NvmlFailure(error.value)
        except UnicodeDecodeError as error:  # only calls whose answer is one string decode anything
            return error.object.decode(errors="replace")

    def ask_each(self, device: str, calls: tuple[Query, ...]) -> Iterator[Any]:
        handle = self._handles[device]
        for getter, arguments in _getters(calls):
            try:
                yield getter(handle, *arguments)
            except pynvml.NVMLError as error:
                yield NvmlFailure(error.value)

    def fields(self, device: str, fields: tuple[Field, ...]) -> list[Any]:
        array, request = _field_request(fields)
        values = array.from_buffer_copy(request)
        try:
            call = pynvml._nvmlGetFunctionPointer("nvmlDeviceGetFieldValues")
            status = call(self._handles[device], ctypes.c_int32(len(fields)), ctypes.byref(values))
        except pynvml.NVMLError as error:
            status = error.value
        if status:
            return [NvmlFailure(status)] * len(fields)
        words = memoryview(values).cast("B").cast("Q")
        kinds, bits = words[3::5].tolist(), words[4::5].tolist()
        try:
            return list(map(operator.and_, bits, map(_UNSIGNED_MASKS.__getitem__, kinds)))
        except KeyError:
            return list(map(_field_value, kinds, bits))

    def next_event(self, seconds: float) -> Any:
        if not self._listening:
            return NvmlFailure(NvmlCode.NOT_SUPPORTED)
        event = pynvml.c_nvmlEventData_t()
        try:  # pynvml would raise an exception for each timeout
            wait = pynvml._nvmlGetFunctionPointer("nvmlEventSetWait_v2")
            status = wait(self._event_set, ctypes.byref(event), round(seconds * 1000))
        except pynvml.NVMLError as error:
            status = error.value
        if status:
            return NvmlFailure(status)
        device = self._gpus.get(_address(event.device))
        return _members(event, "eventType", "eventData", "gpuInstanceId") | {"device": device}

    def _init(self, _: str) -> None:
        if self._library is not None:
            try:
                pynvml.nvmlLib = ctypes.CDLL(self._library)
            except OSError:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND) from None
        pynvml.nvmlInit()

    def _find(self, device: str) -> None:
        parent, _, index = device.rpartition("/")
        if parent:
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(self._handles[parent], int(index))
        else:
            handle = pynvml.nvmlDeviceGetHandleByIndex(int(index))
            self._gpus[_address(handle)] = device
        self._handles[device] = handle

    def _create_event_set(self, _: str) -> None:
        self._event_set = pynvml.nvmlEventSetCreate()

    def _register_events(self, device: str, kinds: int) -> None:
        pynvml.nvmlDeviceRegisterEvents(self._handles[device], kinds, self._event_set)
        self._listening = True

    def _take_gpm_sample(self, device: str, gpu_instance: int | None) -> None:
        samples = self._gpm_samples.setdefault((device, gpu_instance), [])
        while len(samples) < 2:
            samples.append(pynvml.nvmlGpmSampleAlloc())
        samples.reverse()
        if gpu_instance is None:
            pynvml.nvmlGpmSampleGet(self._handles[device], samples[1])
        else:
            pynvml.nvmlGpmMigSampleGet(self._handles[device], gpu_instance, samples[1])

    def _gpm_metrics(self, device: str, gpu_instance: int | None, metrics: tuple[int, ...]) -> dict[str, Any]:
        request = self._gpm_requests.get(device)
        if request is None:
            request = self._gpm_requests[device] = pynvml.c_nvmlGpmMetricsGet_t()
            request.version = pynvml.NVML_GPM_METRICS_GET_VERSION
        older, newer = self._gpm_samples[device, gpu_instance]
        for name, value in ("numMetrics", len(metrics)), ("sample1", older), ("sample2", newer):
            _set_member(request, name, value)
        entries = memoryview(_member(request, "metrics")).cast("B")[: len(metrics) * _GPM_METRIC.size]
        entries[:] = _gpm_request(metrics)
        pynvml.nvmlGpmMetricsGet(request)
        return {str(metric): [code, value] for metric, code, value in _GPM_METRIC.iter_unpack(entries)}

    def _free_gpm_samples(self, device: str, gpu_instance: int | None) -> None:
        for sample in self._gpm_samples.pop((device, gpu_instance), ()):
            pynvml.nvmlGpmSampleFree(sample)
