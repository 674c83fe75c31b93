"""A stand-in for libnvidia-ml.so.1, to be set as `pynvml.nvmlLib`."""

import itertools
import threading
import time
from collections.abc import Callable
from ctypes import c_int, c_void_p
from pathlib import Path
from typing import Any

import pynvml

from ..exchange import CPU_SECONDS, FIELD_VALUES, StateReader
from ..faults import Condition
from ..gpu import SimulatedGpu
from ..node import SimulatedNode
from ..state import XidEvent
from . import abi
from .abi import NOT_AN_INSTANCE, NvmlError, require, valid
from .devices import GPU_CALLS, MIG_CALLS, SUPPORTED_EVENTS, Call
from .gpm import SimulatedGpm
from .handles import DeviceHandle, gpu_of, handle, mig_of
from .overlaps import OverlapDetector

# The first driver series with each symbol that an older simulated driver lacks.
_INTRODUCED = {
    "nvmlDeviceGetGpuFabricInfoV": 550,
    "nvmlDeviceGetSramEccErrorStatus": 550,
    "nvmlDeviceGetTemperatureV": 565,
    "nvmlDeviceGetMarginTemperature": 570,
}
_CALL_FAULTS = {Condition.HUNG, Condition.CALL_SECONDS, Condition.LOST, Condition.UNBOUND}
_FIELD_VALUES = "nvmlDeviceGetFieldValues"
_HANGS_ALONE = {
    _FIELD_VALUES: Condition.HUNG_IN_FIELDS,
    "nvmlGpmSampleGet": Condition.HUNG_IN_GPM,
    "nvmlGpmMigSampleGet": Condition.HUNG_IN_GPM,
}


_EventSet = dict[int, int]  # by GPU, the number of the last Xid that it has been given


class SimulatedNvml:
    def __init__(self, directory: Path) -> None:
        self._reader = StateReader(directory)
        self._node = SimulatedNode(self._reader.state())
        self._lock = self._reader.lock
        self._driver_lock = threading.Lock()  # held for as long as a call of a slow driver takes
        self._users = 0
        self._event_sets: dict[int, _EventSet] = {}
        self._event_set_handles = itertools.count(0x7C00 << 32, 16)
        self._totals = self._reader.totals() if self._node.state.account_cpu else None
        calls = self._calls()
        for kind in ("nvmlGpm", _FIELD_VALUES):
            detector = OverlapDetector(directory, kind)
            calls |= {
                name: detector.watch(name, call) for name, call in calls.items() if name.startswith(kind)
            }
        for name, call in calls.items():
            if self._node.machine.driver_version[0] >= _INTRODUCED.get(name, 0):
                setattr(self, name, _export(call, self._totals))
        self.nvmlErrorString = lambda code: str(
            pynvml.NVMLError._errcode_to_string.get(abi.number(code), "Unknown Error")
        ).encode()

    def _calls(self) -> dict[str, Call]:
        machine, gpm = self._node.machine, SimulatedGpm()
        nvml_version = f"{machine.cuda // 1000}.{machine.driver}"
        on_gpu: dict[str, Call] = {
            **{f"nvmlDeviceGet{name}": call for name, call in GPU_CALLS.items()},
            "nvmlDeviceRegisterEvents": self._register,
            "nvmlGpmQueryDeviceSupport": gpm.support,
            "nvmlGpmSampleGet": gpm.sample,
            "nvmlGpmMigSampleGet": gpm.mig_sample,
        }
        on_either = {f"nvmlDeviceGet{name}": call for name, call in MIG_CALLS.items()}
        on_driver: dict[str, Call] = {
            "nvmlSystemGetDriverVersion": lambda out, size: abi.put_text(out, size, machine.driver),
            "nvmlSystemGetNVMLVersion": lambda out, size: abi.put_text(out, size, nvml_version),
            "nvmlSystemGetCudaDriverVersion": lambda out: abi.put(out, machine.cuda, c_int),
            "nvmlSystemGetCudaDriverVersion_v2": lambda out: abi.put(out, machine.cuda, c_int),
            "nvmlDeviceGetCount_v2": lambda out: abi.put(out, len(self._node.enumerated_gpus)),
            "nvmlDeviceGetHandleByIndex_v2": self._by_index,
            "nvmlEventSetCreate": self._create_event_set,
            "nvmlEventSetWait_v2": self._wait,
            "nvmlGpmSampleAlloc": gpm.allocate,
            "nvmlGpmSampleFree": gpm.free,
            "nvmlGpmMetricsGet": gpm.metrics,
        }
        return {
            "nvmlInit_v2": self._init,
            "nvmlInitWithFlags": self._init,
            "nvmlShutdown": self._shutdown,
            **{name: self._on_driver(call) for name, call in on_driver.items()},
            **{name: self._on_device(name, call, takes_mig=False) for name, call in on_gpu.items()},
            **{name: self._on_device(name, call, takes_mig=True) for name, call in on_either.items()},
        }

    def _current(self) -> SimulatedNode:
        if self._reader.state() is not self._node.state:
            with self._lock:
                if (state := self._reader.state()) is not self._node.state:
                    self._node = SimulatedNode(state)
        return self._node

    def _block_while(self, hung: Callable[[SimulatedNode], bool]) -> SimulatedNode:
        self._reader.wait_for(lambda: (node := self._current()).state.closed or not hung(node))
        return self._current()

    def _wait_for_driver(self) -> SimulatedNode:
        """The node, once its driver answers."""
        node = self._current()
        if Condition.HUNG in node.conditions and not node.state.closed:
            node = self._block_while(lambda node: Condition.HUNG in node.conditions)
        require(not node.state.closed, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        if code := node.conditions.get(Condition.DRIVER_ERROR):
            raise NvmlError(int(code))
        return node

    def _wait_for_gpu(self, gpu: SimulatedGpu) -> SimulatedNode:
        """The node, once a GPU answers."""
        slot = gpu.number
        if Condition.HUNG in gpu.conditions:
            self._block_while(lambda node: Condition.HUNG in node.gpus[slot].conditions)
        if seconds := gpu.conditions.get(Condition.CALL_SECONDS):
            self._reader.wait_for(
                lambda: Condition.CALL_SECONDS not in self._current().gpus[slot].conditions, seconds
            )
        node = self._wait_for_driver()
        conditions = node.gpus[slot].conditions
        require(
            Condition.LOST not in conditions and Condition.UNBOUND not in conditions,
            pynvml.NVML_ERROR_GPU_IS_LOST,
        )
        return node

    def _on_driver(self, call: Call) -> Call:
        def checked(*arguments: Any) -> None:
            require(self._users, pynvml.NVML_ERROR_UNINITIALIZED)
            self._wait_for_driver()
            call(*arguments)

        return checked

    def _delay(self, node: SimulatedNode, fields: int) -> None:
        each = node.conditions.get(Condition.CALL_SECONDS, node.state.call_seconds)
        if seconds := each + fields * node.state.field_seconds:
            with self._driver_lock:
                time.sleep(seconds)

    def _on_device(self, name: str, call: Call, *, takes_mig: bool) -> Call:
        hang = _HANGS_ALONE.get(name)

        def checked(device: Any, *arguments: Any) -> None:
            require(self._users, pynvml.NVML_ERROR_UNINITIALIZED)
            fields = abi.number(arguments[0]) if name == _FIELD_VALUES else 0
            if fields and self._totals is not None:
                self._totals[FIELD_VALUES] += fields
            self._delay(self._current(), fields)
            now, node, value = self._reader.now(), self._wait_for_driver(), abi.address(device)
            gpu = gpu_of(node, value)
            if hang in gpu.conditions or not _CALL_FAULTS.isdisjoint(gpu.conditions):
                self._block_while(lambda node: hang in node.gpus[gpu.number].conditions)
                node = self._wait_for_gpu(gpu)
                now, gpu = self._reader.now(), node.gpus[gpu.number]
            mig = mig_of(gpu, value)
            valid(takes_mig or not mig)
            call(DeviceHandle(node, gpu, mig, now), *arguments)

        return checked

    def _init(self, flags: Any = 0) -> None:
        self._wait_for_driver()
        with self._lock:
            self._users += 1

    def _shutdown(self) -> None:
        if Condition.HUNG in self._current().conditions:
            self._block_while(lambda node: Condition.HUNG in node.conditions)
        with self._lock:
            require(self._users, pynvml.NVML_ERROR_UNINITIALIZED)
            self._users -= 1

    def _by_index(self, index: Any, out: Any) -> None:
        gpus = self._node.enumerated_gpus
        valid(0 <= abi.number(index) < len(gpus))
        gpu = gpus[abi.number(index)]
        self._delay(self._wait_for_gpu(gpu), fields=0)
        abi.put(out, handle(gpu), c_void_p)

    def _create_event_set(self, out: Any) -> None:
        value = next(self._event_set_handles)
        abi.put(out, value, c_void_p)
        self._event_sets[value] = {}

    def _event_set(self, events: Any) -> _EventSet:
        valid(abi.address(events) in self._event_sets)
        return self._event_sets[abi.address(events)]

    def _register(self, device: DeviceHandle, types: Any, events: Any) -> None:
        require(not abi.number(types) & ~SUPPORTED_EVENTS)
        if abi.number(types) & pynvml.nvmlEventTypeXidCriticalError:
            xids = device.node.state.xids
            self._event_set(events).setdefault(device.gpu.number, xids[-1].number if xids else 0)

    def _wait(self, events: Any, out: Any, milliseconds: Any) -> None:
        delivered = self._event_set(events)

        def next_xid() -> XidEvent | None:
            xids = self._reader.state().xids
            return next((xid for xid in xids if xid.number > delivered.get(xid.gpu, xid.number)), None)

        timeout = abi.number(milliseconds) / 1000
        self._reader.wait_for(lambda: next_xid() or self._reader.state().closed, timeout)
        node = self._wait_for_driver()
        with self._lock:
            if not (xid := next_xid()):
                raise NvmlError(pynvml.NVML_ERROR_TIMEOUT)
            delivered[xid.gpu] = xid.number
        data = abi.at(out, pynvml.c_nvmlEventData_t)
        abi.fill(data, eventType=pynvml.nvmlEventTypeXidCriticalError, eventData=xid.code)
        data.gpuInstanceId = data.computeInstanceId = NOT_AN_INSTANCE
        c_void_p.from_buffer(data).value = handle(node.gpus[xid.gpu])


def _export(call: Call, totals: "memoryview[float] | None") -> Callable[..., int]:
    """A function that returns a code as C does. Callers can set `restype` and `argtypes` on it."""

    def plain(*arguments: Any) -> int:
        try:
            call(*arguments)
        except NvmlError as error:
            return int(error.args[0])
        return 0

    if totals is None:
        return plain
    clock = time.thread_time

    def accounted(*arguments: Any) -> int:
        start = clock()
        code = plain(*arguments)
        spent = clock() - start
        totals[CPU_SECONDS] += spent  # the interpreter does not switch threads within this statement
        return code

    return accounted
