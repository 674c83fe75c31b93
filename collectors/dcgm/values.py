"""Tells a measurement from the many things that DCGM gives in place of one."""

import math
import struct
from collections.abc import Iterator
from ctypes import sizeof
from enum import StrEnum
from typing import Any, NamedTuple

from ..readings.gpu import FAILED, NO_PERMISSION, UNSUPPORTED
from . import abi
from .abi import DcgmCode, Pair


class Gap(StrEnum):
    """Why there is no value."""

    UNKNOWN = "unknown"  # the engine's release has no such field
    UNSUPPORTED = "unsupported"
    NO_PERMISSION = "no_permission"
    FAILED = "failed"  # the engine would not watch it
    BLANK = "blank"  # the engine asked the driver and got nothing
    EMPTY = "empty"  # not sampled yet
    OLD = "old"
    LOST = "lost"

    @property
    def reason(self) -> str:
        """In the words of a reading's `unavailable`."""
        if self is Gap.NO_PERMISSION:
            return NO_PERMISSION
        return UNSUPPORTED if self in (Gap.UNKNOWN, Gap.UNSUPPORTED) else FAILED


class Row(NamedTuple):
    """One entity's fields, by id."""

    values: dict[int, Any]
    gaps: dict[int, Gap]


NO_ROW = Row({}, {})

_CODES: dict[int, Gap] = {
    DcgmCode.UNKNOWN_FIELD: Gap.UNKNOWN,
    DcgmCode.NO_DATA: Gap.EMPTY,
    DcgmCode.NOT_WATCHED: Gap.EMPTY,
    DcgmCode.GPU_LOST: Gap.LOST,
    DcgmCode.NO_PERMISSION: Gap.NO_PERMISSION,
    DcgmCode.NEEDS_ROOT: Gap.NO_PERMISSION,
    DcgmCode.NOT_SUPPORTED: Gap.UNSUPPORTED,
    DcgmCode.NO_MODULE: Gap.UNSUPPORTED,
    DcgmCode.NO_PROFILING: Gap.UNSUPPORTED,
    DcgmCode.MULTI_PASS: Gap.UNSUPPORTED,
    DcgmCode.MIXED_GPUS: Gap.UNSUPPORTED,
}
_SENTINELS: dict[int | float | str, Gap] = {
    base + step: gap
    for base in (abi.BLANK_INT32, abi.BLANK_INT64, abi.BLANK_FLOAT)
    for step, gap in enumerate((Gap.BLANK, Gap.UNSUPPORTED, Gap.UNSUPPORTED, Gap.NO_PERMISSION))
} | {
    "": Gap.BLANK,
    "<<<NULL>>>": Gap.BLANK,
    "<<<NOT_FOUND>>>": Gap.UNSUPPORTED,
    "<<<NOT_SUPPORTED>>>": Gap.UNSUPPORTED,
    "<<<NOT_PERM>>>": Gap.NO_PERMISSION,
}

# `abi.LatestValue` up to its payload's first 8 bytes. Member by member through ctypes costs far more.
_HEAD = struct.Struct("=4xIIHHi4xqq4088x")
_SIZE, _PAYLOAD = sizeof(abi.LatestValue), abi.LatestValue.value.offset
_FLOAT = struct.Struct("=d")
_LONGEST_TEXT = 256


def gap_for(code: int) -> Gap:
    return _CODES.get(code, Gap.FAILED)


def decode(buffer: memoryview) -> Iterator[tuple[Pair, int, int, Any]]:
    """Yield each value's entity, field, time in microseconds, and the number, text or `Gap`."""
    for place, (group, number, field, kind, status, time, integer) in enumerate(_HEAD.iter_unpack(buffer)):
        value: Any
        if status:  # DCGM 3 puts a plain 0 beside a bad status
            value = _CODES.get(status, Gap.BLANK)
        elif kind == abi.INTEGER or kind == abi.TIMESTAMP:
            value = _SENTINELS.get(integer, integer if integer < abi.BLANK_INT64 else Gap.BLANK)
        elif kind == abi.FLOAT:
            (real,) = _FLOAT.unpack_from(buffer, place * _SIZE + _PAYLOAD)
            value = _SENTINELS.get(real, real if -math.inf < real < abi.BLANK_FLOAT else Gap.BLANK)
        elif kind == abi.TEXT:
            start = place * _SIZE + _PAYLOAD
            text = bytes(buffer[start : start + _LONGEST_TEXT]).partition(b"\0")[0].decode(errors="replace")
            value = _SENTINELS.get(text, text)
        else:
            value = Gap.UNSUPPORTED
        yield (group, number), field, time, value
