"""What each Xid and SXid means, and how much it matters.

An Xid's class follows the action in NVIDIA's catalogue: a reset or a restart of the machine is critical, a
restart of the application is ignored, and what is left for support to look into is a warning.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from ....collectors.readings.events import Subcode


class XidClass(StrEnum):
    IGNORE = "ignore"  # counted, and nothing more: an application's own fault, or another Xid's companion
    WARNING = "warning"
    CRITICAL = "critical"


class XidInfo(NamedTuple):
    kind: XidClass
    meaning: str
    check: str | None = None  # where the driver's state shows the same fault, the check that they share


RECOVERY_XID = 154
_IGNORE, _WARNING, _CRITICAL = XidClass
_ECC, _NVLINK = "gpu_ecc_uncorrectable", "nvlink_down"
UNLISTED = XidInfo(_WARNING, "unknown code")
NVLINK5_XIDS = range(144, 151)  # each is judged by its subcode
_COPY_ENGINES = (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136))
_MEDIA_ENGINES = (68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139)

XIDS: Mapping[int, XidInfo] = {
    8: XidInfo(_IGNORE, "an engine stalled"),
    **dict.fromkeys((11, 25, 32, 69, 80), XidInfo(_IGNORE, "an application sent a bad command")),
    13: XidInfo(_IGNORE, "an application raised a graphics exception"),
    31: XidInfo(_IGNORE, "an application caused a page fault"),
    **dict.fromkeys((37, 66), XidInfo(_IGNORE, "software made a request that the firmware refused")),
    **dict.fromkeys((38, 44, 67), XidInfo(_WARNING, "a fault in switching contexts")),
    **dict.fromkeys(_COPY_ENGINES, XidInfo(_IGNORE, "a copy engine's exception ended an application")),
    43: XidInfo(_IGNORE, "a channel was stopped after an application's fault"),
    45: XidInfo(_IGNORE, "clean-up after a kill or an earlier error"),
    46: XidInfo(_CRITICAL, "the GPU timed out"),
    **dict.fromkeys((48, 171, 172), XidInfo(_CRITICAL, "a double-bit memory error", _ECC)),
    54: XidInfo(_CRITICAL, "auxiliary power is not connected"),
    60: XidInfo(_IGNORE, "a security engine's exception ended an application"),
    **dict.fromkeys((62, 169), XidInfo(_CRITICAL, "a micro-controller halted")),
    63: XidInfo(_WARNING, "a memory row was marked for remapping"),
    64: XidInfo(_CRITICAL, "a memory row could not be remapped", "gpu_remap_failed"),
    **dict.fromkeys(
        _MEDIA_ENGINES, XidInfo(_IGNORE, "a video or image engine's exception ended an application")
    ),
    74: XidInfo(_CRITICAL, "an NVLink error", _NVLINK),
    78: XidInfo(_WARNING, "a vGPU could not start"),
    79: XidInfo(_CRITICAL, "the GPU fell off the bus", "gpu_lost"),
    92: XidInfo(_WARNING, "many single-bit memory errors"),
    93: XidInfo(_WARNING, "the InfoROM has been erased too often"),
    94: XidInfo(_WARNING, "a memory error that was contained to one application"),
    95: XidInfo(_CRITICAL, "a memory error that could not be contained", _ECC),
    **dict.fromkeys((106, 107), XidInfo(_IGNORE, "a test message")),
    109: XidInfo(_CRITICAL, "a context switch timed out"),
    110: XidInfo(_CRITICAL, "a security fault"),
    119: XidInfo(_CRITICAL, "the GSP firmware timed out", "gpu_hung"),
    120: XidInfo(_CRITICAL, "the GSP firmware failed", "gpu_hung"),
    121: XidInfo(_WARNING, "a corrected error on the link to the CPU"),
    136: XidInfo(_CRITICAL, "link training failed", _NVLINK),
    137: XidInfo(_IGNORE, "an application broke NVLink's access rules"),
    140: XidInfo(_CRITICAL, "a memory error that was not recovered", _ECC),
    141: XidInfo(_WARNING, "an error on the fast path"),
    142: XidInfo(_WARNING, "a video encoder's exception"),
    143: XidInfo(_CRITICAL, "the GPU failed to initialise"),
    **dict.fromkeys(NVLINK5_XIDS, XidInfo(_WARNING, "an NVLink 5 error", _NVLINK)),
    151: XidInfo(_CRITICAL, "confidential computing failed to rotate its keys"),
    RECOVERY_XID: XidInfo(_IGNORE, "the recovery action changed, and is judged by itself"),
    155: XidInfo(_CRITICAL, "an NVLink software error", _NVLINK),
    156: XidInfo(_CRITICAL, "a resource was retired, which takes a reset"),
    157: XidInfo(_WARNING, "a resource could not be retired"),
    158: XidInfo(_CRITICAL, "a fatal timeout"),
    159: XidInfo(_WARNING, "an error in a transaction with the CPU"),
    160: XidInfo(_WARNING, "a memory channel was retired"),
    161: XidInfo(_WARNING, "a memory channel could not be retired"),
    162: XidInfo(_IGNORE, "power smoothing is on again"),
    **dict.fromkeys((163, 164, 165), XidInfo(_WARNING, "power smoothing is off, or is wearing out")),
    **dict.fromkeys((166, 170), XidInfo(_WARNING, "an error on an encrypted NVLink")),
    167: XidInfo(_CRITICAL, "a fatal PCIe timeout"),
    168: XidInfo(_WARNING, "the GPU has less memory than it should"),
    173: XidInfo(_CRITICAL, "the link to the CPU failed"),
    174: XidInfo(_IGNORE, "a process was killed when its channel was reset"),
    175: XidInfo(_WARNING, "an error in the memory subsystem"),
    176: XidInfo(_WARNING, "corrected PCIe errors"),
}

# fmt: off
SXIDS: Mapping[int, XidInfo] = {
    **dict.fromkeys(
        (11012, 11021, 11022, 11023, 12021, 12023, 15008, 15011, 19049, 19055, 19057, 19059, 19062, 19065,
         19068, 19071, 24001, 24002, 24003),
        XidInfo(_IGNORE, "a corrected single-bit error")),
    **dict.fromkeys((20001, 22013), XidInfo(_IGNORE, "a replay or an interrupt on a link")),
    **dict.fromkeys((20009, 20012), XidInfo(_WARNING, "a burst of errors or a broken connection on a link")),
    **dict.fromkeys((10001, 10002, 10003), XidInfo(_WARNING, "an error in the host's access")),
    10004: XidInfo(_WARNING, "the switch overheated"),
    10005: XidInfo(_IGNORE, "the switch has cooled"),
    **dict.fromkeys((11004, 12028), XidInfo(_WARNING, "an access or privilege error")),
    19084: XidInfo(_WARNING, "a heartbeat timed out"),
    **dict.fromkeys(
        (11001, 11009, 11013, 11018, 11019, 11020, 12001, 12002, 12022, 12024, 12025, 12026, 12027, 12030,
         12031, 12032, 14017, 15001, 15006, 15009, 15010, 15012, 15013, 19047, 19048, 19054, 19056, 19058,
         19060, 19061, 19063, 19064, 19066, 19067, 19069, 19070, 22012, 24004, 24005, 24006, 24007),
        XidInfo(_CRITICAL, "a double-bit, parity, routing or credit error")),
    20034: XidInfo(_CRITICAL, "a link fell out of the up state"),
    **dict.fromkeys(
        (12020, 22003, 22011, *range(23001, 23018)),
        XidInfo(_CRITICAL, "a sequence, link controller or crossbar error")),
}
# fmt: on

_HARMLESS_BITS = 1 << 0 | 1 << 23 | 1 << 30
_SECONDARY_BITS = 1 << 1 | 1 << 20


def class_of_xid_74(subcode: Subcode | None) -> XidClass:
    """Its seven registers tell a link's own fault from a harmless one, and from a secondary one."""
    if subcode is None:
        return _CRITICAL
    first, *others = subcode.registers
    if not first or any(others) or first & ~(_HARMLESS_BITS | _SECONDARY_BITS):
        return _CRITICAL
    return _WARNING if first & _SECONDARY_BITS else _IGNORE


class _StatusBits(NamedTuple):
    reset: int = 0
    harmless: int = 0  # no lasting effect, unless an Xid 154 follows


# By the start of the unit's name.
_NVLINK5_BITS = {
    "SAW_MVB": _StatusBits(reset=0x12, harmless=0x24),
    "RLW_REMAP": _StatusBits(reset=0xC0, harmless=0x300),
    "RLW_RSPCOL": _StatusBits(reset=0x2, harmless=0x1),
    "RLW_RXPIPE": _StatusBits(harmless=0x8),  # comes with an application's Xid 137
    "RLW_SRC_TRACK": _StatusBits(reset=0x31, harmless=0xE),
    "RLW_TAGSTATE": _StatusBits(reset=0x120002, harmless=0x10001),
    "TLW_": _StatusBits(reset=0x4, harmless=0x1),
}
_HARMLESS_IN_ANY_UNIT = 1 << 31
# A firmware event's status is a number, not a set of bits.
_FIRMWARE_EVENTS = {3: _IGNORE} | dict.fromkeys((1, 4, 5, 7), _CRITICAL)
_LINK_DOWN_UNITS = ("NETIR_LINK_EVT", "NETIR_LINK_DOWN")
_REASONS_WITHOUT_RESET = (0x26, 0x28)  # the line says Fatal, yet the catalogue asks for no action


def class_of_nvlink5(subcode: Subcode | None, fatal: bool) -> XidClass:
    if subcode is None:
        return _CRITICAL if fatal else _WARNING
    unit, status = subcode.unit, subcode.registers[0]
    if unit.startswith(_LINK_DOWN_UNITS) and subcode.reason in _REASONS_WITHOUT_RESET:
        return _WARNING
    if fatal:
        return _CRITICAL
    if unit == "NETIR_MFDE_EVENT":
        return _FIRMWARE_EVENTS.get(status, _WARNING)
    bits = next((bits for name, bits in _NVLINK5_BITS.items() if unit.startswith(name)), _StatusBits())
    if status & bits.reset:
        return _CRITICAL
    return _IGNORE if status and not status & ~(bits.harmless | _HARMLESS_IN_ANY_UNIT) else _WARNING
