"""A stand-in for libnvidia-ml.so.1, to be set as `pynvml.nvmlLib`."""

import itertools
import threading
import time
from collections.abc import Callable
from ctypes import c_int, c_void_p
from pathlib import Path
from typing import Any

import pynvml

from ....collectors.pci_address import normalize
from ..exchange import StateReader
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
    "nvmlDeviceGetC2cModeInfoV": 545,
    "nvmlDeviceGetNumaNodeId": 550,
    "nvmlDeviceGetGpuFabricInfoV": 550,
    "nvmlDeviceGetSramEccErrorStatus": 550,
    "nvmlDeviceGetTemperatureV": 565,
    "nvmlDeviceGetMarginTemperature": 570,
}
_TROUBLE = {Condition.HUNG, Condition.CALL_SECONDS, Condition.LOST, Condition.UNBOUND}
_FIELD_VALUES = "nvmlDeviceGetFieldValues"
_HANGS_ALONE = {
    _FIELD_VALUES: Condition.HUNG_IN_FIELDS,
    "nvmlGpmSampleGet": Condition.HUNG_IN_GPM,
    "nvmlGpmMigSampleGet": Condition.HUNG_IN_GPM,
}


class _EventSet:
    def __init__(self) -> None:
        self.heard: dict[int, int] = {}  # by GPU, the number of the last Xid that is not news


class SimulatedNvml:
    def __init__(self, directory: Path) -> None:
        self._follower = StateReader(directory)
        self._node = SimulatedNode(self._follower.state())
        self._lock = self._follower.lock
        self._driver_lock = threading.Lock()  # held for as long as a call of a slow driver takes
        self._users = 0
        self._event_sets: dict[int, _EventSet] = {}
        self._event_set_handles = itertools.count(0x7C00 << 32, 16)
        cpu = self._follower.cpu_total() if self._node.state.account_cpu else None
        calls = self._calls()
        for kind in ("nvmlGpm", _FIELD_VALUES):
            detector = OverlapDetector(directory, kind)
            calls |= {
                name: detector.watch(name, call) for name, call in calls.items() if name.startswith(kind)
            }
        for name, call in calls.items():
            if self._node.machine.driver_version[0] >= _INTRODUCED.get(name, 0):
                setattr(self, name, _export(call, cpu))
        self.nvmlErrorString = lambda code: str(
            pynvml.NVMLError._errcode_to_string.get(abi.number(code), "Unknown Error")
        ).encode()

    def _calls(self) -> dict[str, Call]:
        machine, gpm = self._node.machine, SimulatedGpm()
        on_gpu: dict[str, Call] = {
            **{f"nvmlDeviceGet{name}": call for name, call in GPU_CALLS.items()},
            "nvmlDeviceRegisterEvents": self._register,
            "nvmlGpmQueryDeviceSupport": gpm.support,
            "nvmlGpmSampleGet": gpm.sample,
            "nvmlGpmMigSampleGet": gpm.mig_sample,
        }
        on_either = {f"nvmlDeviceGet{name}": call for name, call in MIG_CALLS.items()}
        on_either["nvmlDeviceIsMigDeviceHandle"] = lambda device, out: abi.put(out, bool(device.mig))
        on_driver: dict[str, Call] = {
            "nvmlSystemGetDriverVersion": lambda out, size: abi.put_text(out, size, machine.driver),
            "nvmlSystemGetNVMLVersion": lambda out, size: abi.put_text(
                out, size, f"{machine.cuda // 1000}.{machine.driver}"
            ),
            "nvmlSystemGetCudaDriverVersion": lambda out: abi.put(out, machine.cuda, c_int),
            "nvmlSystemGetCudaDriverVersion_v2": lambda out: abi.put(out, machine.cuda, c_int),
            "nvmlDeviceGetCount_v2": lambda out: abi.put(out, len(self._node.counted_gpus)),
            "nvmlDeviceGetHandleByIndex_v2": self._by_index,
            "nvmlDeviceGetHandleByUUID": self._by_uuid,
            "nvmlDeviceGetHandleByPciBusId_v2": self._by_address,
            "nvmlEventSetCreate": self._create_event_set,
            "nvmlEventSetWait_v2": self._wait,
            "nvmlEventSetFree": lambda events: valid(self._event_sets.pop(abi.address(events), None)),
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
        if self._follower.state() is not self._node.state:
            with self._lock:
                if (state := self._follower.state()) is not self._node.state:
                    self._node = SimulatedNode(state)
        return self._node

    def _block_while(self, hung: Callable[[SimulatedNode], bool]) -> SimulatedNode:
        self._follower.wait_for(lambda: (node := self._current()).state.closed or not hung(node))
        return self._current()

    def _driver(self) -> SimulatedNode:
        """The node, once its driver answers."""
        node = self._current()
        if node.holds or node.state.closed:
            if Condition.HUNG in node.holds and not node.state.closed:
                node = self._block_while(lambda node: Condition.HUNG in node.holds)
            require(not node.state.closed, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
            require(Condition.DRIVER_ERROR not in node.holds, int(node.holds.get(Condition.DRIVER_ERROR, 0)))
        return node

    def _reach(self, gpu: SimulatedGpu) -> SimulatedNode:
        """The node, once a GPU answers."""
        slot = gpu.number
        if Condition.HUNG in gpu.holds:
            self._block_while(lambda node: Condition.HUNG in node.gpus[slot].holds)
        if seconds := gpu.holds.get(Condition.CALL_SECONDS):
            self._follower.wait_for(
                lambda: Condition.CALL_SECONDS not in self._current().gpus[slot].holds, seconds
            )
        node = self._driver()
        holds = node.gpus[slot].holds
        require(Condition.LOST not in holds and Condition.UNBOUND not in holds, pynvml.NVML_ERROR_GPU_IS_LOST)
        return node

    def _on_driver(self, call: Call) -> Call:
        def checked(*arguments: Any) -> None:
            require(self._users, pynvml.NVML_ERROR_UNINITIALIZED)
            self._driver()
            call(*arguments)

        return checked

    def _take_time(self, node: SimulatedNode, fields: int) -> None:
        each = node.holds.get(Condition.CALL_SECONDS, node.state.call_seconds)
        if seconds := each + fields * node.state.field_seconds:
            with self._driver_lock:
                time.sleep(seconds)

    def _on_device(self, name: str, call: Call, *, takes_mig: bool) -> Call:
        hang = _HANGS_ALONE.get(name)

        def checked(device: Any, *arguments: Any) -> None:
            require(self._users, pynvml.NVML_ERROR_UNINITIALIZED)
            self._take_time(self._current(), abi.number(arguments[0]) if name == _FIELD_VALUES else 0)
            now, node, value = self._follower.now(), self._driver(), abi.address(device)
            gpu = gpu_of(node, value)
            if hang in gpu.holds or not _TROUBLE.isdisjoint(gpu.holds):
                self._block_while(lambda node: hang in node.gpus[gpu.number].holds)
                node = self._reach(gpu)
                now, gpu = self._follower.now(), node.gpus[gpu.number]
            mig = mig_of(gpu, value)
            valid(takes_mig or not mig)
            call(DeviceHandle(node, gpu, mig, now), *arguments)

        return checked

    def _init(self, flags: Any = 0) -> None:
        self._driver()
        with self._lock:
            self._users += 1

    def _shutdown(self) -> None:
        if Condition.HUNG in self._current().holds:
            self._block_while(lambda node: Condition.HUNG in node.holds)
        with self._lock:
            require(self._users, pynvml.NVML_ERROR_UNINITIALIZED)
            self._users -= 1

    def _by_index(self, index: Any, out: Any) -> None:
        gpus = self._node.counted_gpus
        valid(0 <= abi.number(index) < len(gpus))
        self._give({handle(gpu := gpus[abi.number(index)]): gpu}, out)

    def _by_uuid(self, uuid: Any, out: Any) -> None:
        wanted, gpus = abi.text(uuid), self._node.counted_gpus
        found = {handle(gpu): gpu for gpu in gpus if gpu.uuid == wanted}
        found |= {handle(gpu, mig): gpu for gpu in gpus for mig in gpu.mig_devices if mig.uuid == wanted}
        self._give(found, out)

    def _by_address(self, bus_id: Any, out: Any) -> None:
        wanted = normalize(abi.text(bus_id))
        self._give({handle(gpu): gpu for gpu in self._node.counted_gpus if gpu.address == wanted}, out)

    def _give(self, found: dict[int, SimulatedGpu], out: Any) -> None:
        require(found, pynvml.NVML_ERROR_NOT_FOUND)
        value, gpu = found.popitem()
        self._take_time(self._reach(gpu), fields=0)
        abi.put(out, value, c_void_p)

    def _create_event_set(self, out: Any) -> None:
        value = next(self._event_set_handles)
        abi.put(out, value, c_void_p)
        self._event_sets[value] = _EventSet()

    def _event_set(self, events: Any) -> _EventSet:
        valid(abi.address(events) in self._event_sets)
        return self._event_sets[abi.address(events)]

    def _register(self, device: DeviceHandle, types: Any, events: Any) -> None:
        require(not abi.number(types) & ~SUPPORTED_EVENTS)
        if abi.number(types) & pynvml.nvmlEventTypeXidCriticalError:
            xids = device.node.state.xids
            self._event_set(events).heard.setdefault(device.gpu.number, xids[-1].number if xids else 0)

    def _wait(self, events: Any, out: Any, milliseconds: Any) -> None:
        heard = self._event_set(events).heard

        def news() -> XidEvent | None:
            xids = self._follower.state().xids
            return next((xid for xid in xids if xid.number > heard.get(xid.gpu, xid.number)), None)

        self._follower.wait_for(
            lambda: news() or self._follower.state().closed, abi.number(milliseconds) / 1000
        )
        node = self._driver()
        with self._lock:
            if not (xid := news()):
                raise NvmlError(pynvml.NVML_ERROR_TIMEOUT)
            heard[xid.gpu] = xid.number
        abi.fill(
            data := abi.at(out, pynvml.c_nvmlEventData_t),
            eventType=pynvml.nvmlEventTypeXidCriticalError,
            eventData=xid.code,
            gpuInstanceId=NOT_AN_INSTANCE,
            computeInstanceId=NOT_AN_INSTANCE,
        )
        c_void_p.from_buffer(data).value = handle(node.gpus[xid.gpu])


def _export(call: Call, cpu: "memoryview[float] | None") -> Callable[..., int]:
    """A function that returns a code as C does. Callers can set `restype` and `argtypes` on it."""

    def plain(*arguments: Any) -> int:
        try:
            call(*arguments)
        except NvmlError as error:
            return int(error.args[0])
        return 0

    if cpu is None:
        return plain
    clock = time.thread_time

    def accounted(*arguments: Any) -> int:
        start = clock()
        code = plain(*arguments)
        spent = clock() - start
        cpu[0] += spent  # the interpreter does not switch threads within this statement
        return code

    return accounted
