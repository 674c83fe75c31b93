"""nvmlDeviceGetFieldValues. The call succeeds whatever becomes of each field."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import pynvml

from ..faults import Condition
from ..machines import MACHINES
from ..parts import ADA, AMPERE, BLACKWELL, HOPPER
from .abi import NvmlError, at, number, require, valid
from .handles import DeviceHandle

_QUESTION, _ANSWER = struct.Struct("=II32x"), struct.Struct("=qqIIq")
_UINT, _ULL, _INT = 1, 3, 5
_ALL_LINKS = 0xFFFFFFFF
_NO_BER = 15 << 8 | 255
_RENUMBERED = (580, 95)  # a guess: the ids moved somewhere in the 580 series, after 580.65
_PACKET_BYTES, _OVERHEAD = 256, 1.0625


class FieldQuery:
    """One call's device, with what its fields share."""

    def __init__(self, device: DeviceHandle) -> None:
        self.node, self.gpu, _, self.now = device
        self._bytes: list[float] = []

    def link(self, scope: int) -> int:
        valid(scope < self.gpu.model.nvlinks)
        return scope

    def carried(self, scope: int) -> float:
        if not self._bytes:
            gpu, work = self.gpu, self.gpu.work(self.now)
            self._bytes = [gpu.nvlink_bytes(link, self.now, work) for link in range(gpu.model.nvlinks)]
        return sum(self._bytes) if scope == _ALL_LINKS else self._bytes[self.link(scope)]

    def errors(self, counter: str, scope: int) -> int:
        return self.gpu.nvlinks[self.link(scope)].errors.count(counter, self.gpu.started, self.now)

    def all_errors(self, counter: str) -> int:
        return sum(self.errors(counter, link) for link in range(self.gpu.model.nvlinks))

    def if_up(self, scope: int, value: int) -> int:
        require(self.gpu.nvlinks[self.link(scope)].up)
        return value

    def remote_link(self, scope: int) -> int:
        bridged = self.gpu.slot.bridged_to is not None
        return self.if_up(scope, scope if bridged else 8 * self.gpu.number + scope % 5)

    def ber(self, scope: int) -> int:
        exponent = self.gpu.nvlinks[self.link(scope)].errors.conditions.get(Condition.BER_EXPONENT)
        return 3 << 8 | int(exponent) if exponent else _NO_BER

    def nanoseconds(self, condition: Condition) -> float:
        return self.gpu.faults.seconds(condition, self.gpu.started, self.now) * 1e9

    def milliwatts(self, scope: int) -> float:
        if scope == 0:
            return self.gpu.watts(self.now) * 1000
        require(scope == 1 and self.gpu.slot.memory_node is not None)
        module = [gpu for gpu in self.node.gpus if gpu.slot.numa_node == self.gpu.slot.numa_node]
        return (135 + sum(gpu.watts(self.now) for gpu in module)) * 1000

    def ecc(self, uncorrectable: bool, lifetime: bool) -> int:
        count = self.gpu.lifetime if lifetime else self.gpu.volatile
        names = ("dram_uncorrectable", "sram_parity") if uncorrectable else ("dram_correctable",)
        return sum(count(name, self.now) for name in names)


_Field = tuple[int, Callable[[FieldQuery, int], float]]  # the value's type, and the value for a scope
Fields = dict[int, _Field]


def _fixed(value: int, kind: int = _UINT) -> _Field:
    return kind, lambda b, scope: value


_EVERY_GPU: Fields = {
    1: _fixed(1),
    2: _fixed(1),
    3: (_ULL, lambda b, _: b.ecc(uncorrectable=False, lifetime=False)),
    4: (_ULL, lambda b, _: b.ecc(uncorrectable=True, lifetime=False)),
    5: (_ULL, lambda b, _: b.ecc(uncorrectable=False, lifetime=True)),
    6: (_ULL, lambda b, _: b.ecc(uncorrectable=True, lifetime=True)),
    74: (_ULL, lambda b, _: b.gpu.capped_seconds(b.now) * 1e9),
    75: (_ULL, lambda b, _: b.nanoseconds(Condition.SW_THERMAL)),
    **dict.fromkeys((76, 77, 78, 79), _fixed(0, _ULL)),
    83: (_ULL, lambda b, _: b.gpu.joules(b.now) * 1000),
    94: (_UINT, lambda b, _: b.gpu.pcie_replays(b.now)),
    95: _fixed(0),
    169: _fixed(0),
    173: (_ULL, lambda b, _: b.gpu.volatile("aer_correctable", b.now)),
    179: _fixed(0, _ULL),
    180: (_ULL, lambda b, _: b.gpu.volatile("aer_fatal", b.now)),
    186: (_UINT, FieldQuery.milliwatts),
    **dict.fromkeys((188, 189, 190, 192), (_UINT, lambda b, _: b.gpu.model.limit_watts * 1000)),
}
_ROW_REMAPPING: Fields = {
    142: (_UINT, lambda b, _: b.gpu.lifetime("rows_correctable", b.now)),
    143: (_UINT, lambda b, _: b.gpu.lifetime("rows_uncorrectable", b.now)),
    144: (_UINT, lambda b, _: Condition.REMAP_PENDING in b.gpu.conditions),
    145: (_UINT, lambda b, _: Condition.REMAP_FAILED in b.gpu.conditions),
}
_FROM_ADA: Fields = {
    185: (_UINT, FieldQuery.milliwatts),
    193: (_INT, lambda b, _: b.gpu.model.max_celsius - b.gpu.model.shutdown_celsius),
    194: (_INT, lambda b, _: b.gpu.model.max_celsius - b.gpu.model.slowdown_celsius),
    196: _fixed(0, _INT),
}
_NVLINK: Fields = {
    90: (_UINT, lambda b, _: b.gpu.model.nvlink_mbps),
    91: (_UINT, lambda b, _: b.gpu.model.nvlinks),
    **dict.fromkeys((138, 139), (_ULL, lambda b, scope: b.carried(scope) / 1024)),
    **dict.fromkeys((140, 141), (_ULL, lambda b, scope: b.carried(scope) * _OVERHEAD / 1024)),
    146: (_UINT, FieldQuery.remote_link),
    147: (_UINT, lambda b, _: sum(link.up for link in b.gpu.nvlinks if b.gpu.slot.bridged_to is None)),
    164: (_UINT, lambda b, scope: b.if_up(scope, b.gpu.model.nvlink_mbps)),
    165: (_UINT, lambda b, scope: b.gpu.nvlinks[b.link(scope)].up),
    166: (_UINT, lambda b, scope: b.if_up(scope, b.gpu.model.nvlink_version)),
}
_NVLINK_3: Fields = {
    38: (_ULL, lambda b, _: b.all_errors("crc")),
    45: _fixed(0, _ULL),
    52: (_ULL, lambda b, _: b.all_errors("replay")),
    59: (_ULL, lambda b, _: b.all_errors("recovery")),
}
_NVLINK_4: Fields = {
    **dict.fromkeys(range(32, 60), _fixed(0, _ULL)),  # the old counters answer, but never count
    161: (_ULL, lambda b, scope: b.errors("replay", scope)),
    162: (_ULL, lambda b, scope: b.errors("recovery", scope)),
    163: (_ULL, lambda b, scope: b.errors("crc", scope)),
}
_NVLINK_5: Fields = {
    **dict.fromkeys((201, 203), (_ULL, lambda b, scope: b.carried(b.link(scope)) / _PACKET_BYTES)),
    **dict.fromkeys((202, 204), (_ULL, lambda b, scope: b.carried(b.link(scope)))),
    **dict.fromkeys((206, 207, 209, 210, 211, 212, 214), (_ULL, lambda b, scope: b.errors("other", scope))),
    208: (_ULL, lambda b, scope: b.errors("replay", scope)),
    **dict.fromkeys((213, 215), (_ULL, lambda b, scope: b.errors("recovery", scope))),
    **dict.fromkeys((219, 221), (_ULL, lambda b, scope: b.errors("crc", scope))),
    **dict.fromkeys((220, 222), (_ULL, FieldQuery.ber)),
}
_C2C: Fields = {170: _fixed(5), 171: _fixed(1), 172: _fixed(44712)}
_SLOWDOWNS = (Condition.SW_THERMAL, Condition.HW_THERMAL, Condition.POWER_BRAKE)


def _slowdown(condition: Condition) -> _Field:
    return _ULL, lambda b, _: b.nanoseconds(condition)


def _forbidden(query: FieldQuery, scope: int) -> float:
    raise NvmlError(pynvml.NVML_ERROR_NO_PERMISSION)


@cache
def _fields(machine_name: str, mig: bool) -> Fields:
    machine = MACHINES[machine_name]
    model, driver = machine.gpu_model, machine.driver_version
    slowdowns, smoothing = (269, 251) if driver >= _RENUMBERED else (251, 269)
    fields = dict(_EVERY_GPU)
    if not mig:
        fields |= _ROW_REMAPPING
    if model.hbm:
        fields[82] = _UINT, lambda b, _: b.gpu.memory_celsius(b.now)
    if model.architecture >= ADA:
        fields |= _FROM_ADA
    if model.architecture >= HOPPER:
        fields[195] = _fixed(0, _INT)
    if driver >= (565,):
        fields[230] = _UINT, lambda b, _: b.gpu.conditions.get(Condition.RECOVERY_ACTION, 0)
    if driver >= (575,):
        fields |= {slowdowns + offset: _slowdown(each) for offset, each in enumerate(_SLOWDOWNS)}
    if model.architecture >= BLACKWELL:
        fields |= dict.fromkeys(range(smoothing, smoothing + 3), (_UINT, _forbidden))
    if machine.gpus[0].memory_node is not None:
        fields |= _C2C
    if model.nvlinks and not mig:
        fields |= _NVLINK | {AMPERE: _NVLINK_3, HOPPER: _NVLINK_4, BLACKWELL: _NVLINK_5}[model.architecture]
    return fields


def value(device: DeviceHandle, field: int, scope: int = 0) -> int:
    """A field's value, for the calls that give the same one."""
    fields = _fields(device.gpu.machine.name, bool(device.gpu.slot.mig))
    require(field in fields)
    return int(fields[field][1](FieldQuery(device), scope))


def field_values(device: DeviceHandle, count: Any, values: Any) -> None:
    valid(number(count) > 0)
    memory = at(values, ctypes.c_char * (_QUESTION.size * number(count)))
    fields, query = _fields(device.gpu.machine.name, bool(device.gpu.slot.mig)), FieldQuery(device)
    timestamp = device.timestamp
    for position, (field, scope) in enumerate(_QUESTION.iter_unpack(memory)):
        kind, code, answer = 0, pynvml.NVML_ERROR_NOT_SUPPORTED, 0
        if field in fields:
            kind, compute = fields[field]
            try:
                code, answer = pynvml.NVML_SUCCESS, int(compute(query, scope))
            except NvmlError as error:
                code = error.args[0]
        _ANSWER.pack_into(memory, position * _QUESTION.size + 8, timestamp, 20, kind, code, answer)
