"""Finds events in the kernel's messages.

Every pattern is anchored at the start of the message. Later on come names that users choose, of processes,
files and cgroups, and those may imitate anything.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial

from msgspec.structs import replace

from .. import pci_address
from ..readings.events import Event, EventKind, RecoveryChange, Subcode
from ..readings.gpu import RECOVERY_ACTIONS
from .lines import Line

# A line with none of these holds no event, and need not be decoded.
MARKERS = (b"NVRM: ", b"SXid", b"mlx5_", b"PCIe Bus Error", b"[Hardware Error]")

_LONGEST_MESSAGE = 1024  # as in the kernel
_ADDRESS = r"(?P<address>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[01][0-9a-fA-F](?:\.[0-7])?)"
_FALLEN_OFF_BUS = "79"
_SAME_FALL_WITHIN = 60.0
_MOST_GPUS = 256

# Drivers have named the GPU as (0000:03:00), as (PCI:0000:03:00) with or without its MIG instances, by its
# bus alone, and not at all. An Xid counts in every form, with the address if there is one.
_XID = (
    rf"Xid ?(?:\((?:(?:PCI:)?{_ADDRESS})?(?: GPU-I:(?P<instance>\d{{1,4}}))?[^)]{{0,64}}\))?"
    r":? +(?P<code>\d{1,5})\b"
)
_DRIVER = r"NVRM: (?:GPU\d{1,3} )?"
# A process name may stand before these, but its 15 characters are too few to imitate them.
_WORD = "0x[0-9a-f]{1,8}"
_NVLINK = re.compile(rf"on link \d+ ?\(({_WORD}(?:, {_WORD}){{6}})\)", re.ASCII)
_NVLINK5 = re.compile(
    r"(?:, (?P<unit>[A-Z0-9_/]+) *)? (?P<severity>Fatal|Nonfatal) +XC\d+ +i\d+ +Link "
    rf"(?:-?\d+ \((?P<interrupt>{_WORD}) (?P<status>{_WORD}))?",
    re.ASCII,
)
_RECOVERY = re.compile(rf"recovery action changed from ({_WORD}) \([^)]*\) to ({_WORD})", re.ASCII)
_PROCESS_NAME = re.compile(r"(?<=, name=)(?:(?:\\x[0-9a-f]{2}|[^\\]|\\(?!x)){0,15}(?=, )|[^,]*)")
_SXID_SEVERITIES = {"Fatal": True, "Non-fatal": False}
_MLX5_CODES = {
    "Port module event[error]": "module_error",
    "Cable unplugged": "cable_unplugged",
    "Detected insufficient power": "insufficient_power",
    "High temperature on sensors": "high_temperature",
    "device's health compromised": "health_compromised",
    "Fatal error": "fatal_error",
    "health recovery failed": "recovery_failed",
    "health recovery flow aborted": "recovery_failed",
    "Driver is in error state": "recovery_failed",  # a second failure, too soon to be recovered
    "health recovery succeeded": "recovered",
    "health revovery succeded": "recovered",  # as it was first spelt
    "firmware version: ": "firmware_started",
    "timeout. Will cause a leak": "command_timeout",
    ") op_mod(": "command_failed",  # ACCESS_REG(0x805) op_mod(0x1) failed
}
# Linux 6.8 changed "Corrected" to "Correctable". The last three are the firmware's words.
_AER_CODES = {
    "Corrected": "correctable",
    "Correctable": "correctable",
    "Uncorrected (Non-Fatal)": "nonfatal",
    "Uncorrectable (Non-Fatal)": "nonfatal",
    "Uncorrected (Fatal)": "fatal",
    "Uncorrectable (Fatal)": "fatal",
    "corrected": "correctable",
    "recoverable": "nonfatal",
    "fatal": "fatal",
}
_AER_SEVERITY = f"(?P<severity>{'|'.join(map(re.escape, _AER_CODES))})"
_FIRMWARE = r"\{\d+\}\[Hardware Error\]: +"
_NOT_RESPONDING = "fallen off the bus and is not responding"

_Match = re.Match[str]


class MessageParser:
    """Takes a log's lines in order, since one event can span several."""

    def __init__(self) -> None:
        # The earlier line that the last event needed, if it needed one.
        self.opening_line: Line | None = None
        self._opened: tuple[Line, float | None, _Match] | None = None
        self._fallen_at: dict[str, float | None] = {}
        self._failed_adapters: set[str] = set()
        self._line = Line("", "")
        self._time: float | None = None
        rules: dict[str, Callable[[_Match], Event | None]] = {
            _DRIVER + _XID: self._xid,
            rf"{_DRIVER}GPU (?:at )?(?:PCI:)?{_ADDRESS}(?:: GPU)? has fallen off the bus": self._off_bus,
            rf"{_DRIVER}knvlink\w+: Getting peer\d+(?:'s)? postRxDetLinkMask failed": partial(
                self._nvlink, "detection_failed"
            ),
            rf"{_DRIVER}knvlink\w+: Failed to update Rx Detect Link mask": partial(
                self._nvlink, "link_mask_failed"
            ),
            rf"NVRM: The NVIDIA GPU {_ADDRESS}": self._missing_at_start,
            rf" *NVRM: (?:system has )?{_NOT_RESPONDING}": self._not_responding,
            # Severity and Data lines repeat the code of the line before them.
            rf"(?:nvidia-nvswitch\d+: )?SXid \(PCI:{_ADDRESS}\): (?P<code>\d{{1,5}}), "
            r"(?!Severity |Data \{)(?P<severity>Fatal|Non-fatal)?": self._sxid,
            # The root port's "AER: ... error received" line announces this one, and is not counted.
            rf"[\w-]* ?{_ADDRESS}: (?:AER: )?PCIe Bus Error: severity={_AER_SEVERITY}": self._aer,
            rf"mlx5_core {_ADDRESS}[: ]|mlx5_\w+:\d+:\(pid \d+\): ": self._mlx5,
            rf"{_FIRMWARE}Error \d+, type: {_AER_SEVERITY}": self._open,
            rf"{_FIRMWARE}device_id: {_ADDRESS}": self._firmware_aer,
        }
        self._rules = [(re.compile(pattern, re.ASCII).match, rule) for pattern, rule in rules.items()]

    def parse(self, line: Line, time: float | None) -> Event | None:
        self._line, self._time, self.opening_line = line, time, None
        for matches, rule in self._rules:
            if match := matches(line.message):
                return rule(match)
        return None

    def _event(self, kind: EventKind, code: str, match: _Match, fatal: bool | None = None) -> Event:
        message = self._line.message[:_LONGEST_MESSAGE].strip()
        device = _device(match.groupdict().get("address"))
        return Event(kind, code, device, self._time, "kernel", message, fatal)

    def _xid(self, match: _Match) -> Event:
        code, instance = int(match["code"]), match["instance"]
        event = self._event(EventKind.XID, str(code), match)
        if event.code == _FALLEN_OFF_BUS:
            self._record_fallen(match)
        return _with_details(replace(event, gpu_instance=int(instance) if instance else None), code)

    def _nvlink(self, code: str, match: _Match) -> Event:
        return self._event(EventKind.NVLINK, code, match)

    def _timestamp(self) -> float | None:
        return self._line.time if self._line.uptime is None else self._line.uptime

    def _record_fallen(self, match: _Match) -> None:
        if len(self._fallen_at) == _MOST_GPUS:
            self._fallen_at.clear()
        self._fallen_at[_device(match["address"])] = self._timestamp()

    def _off_bus(self, match: _Match) -> Event | None:
        """The driver says this after Xid 79, and sometimes instead of it."""
        device, now = _device(match["address"]), self._timestamp()
        if device in self._fallen_at:
            before = self._fallen_at[device]
            if before is None or now is None or abs(now - before) <= _SAME_FALL_WITHIN:
                return None
        self._record_fallen(match)
        return self._event(EventKind.XID, _FALLEN_OFF_BUS, match)

    def _open(self, match: _Match) -> None:
        self._opened = (self._line, self._time, match)

    def _close(self, group: str) -> _Match | None:
        """The earlier line that this one completes, if it gave `group`."""
        opened, self._opened = self._opened, None
        if not opened or group not in opened[2].re.groupindex:
            return None
        # dmesg dates only the first line of a message.
        self.opening_line, self._time, match = opened
        self._line = self.opening_line._replace(message=self._line.message)
        return match

    def _missing_at_start(self, match: _Match) -> Event | None:
        """Three lines, which /dev/kmsg holds as one record. The first also begins other complaints."""
        if _NOT_RESPONDING in match.string:
            return self._off_bus(match)
        self._open(match)
        return None

    def _not_responding(self, _: _Match) -> Event | None:
        opening = self._close("address")
        return self._off_bus(opening) if opening else None

    def _sxid(self, match: _Match) -> Event:
        return self._event(EventKind.SXID, match["code"], match, _SXID_SEVERITIES.get(match["severity"]))

    def _mlx5(self, match: _Match) -> Event | None:
        code = next((code for words, code in _MLX5_CODES.items() if words in match.string), None)
        device = _device(match["address"])
        if code in ("fatal_error", "recovery_failed"):
            self._failed_adapters.add(device)
        elif code == "firmware_started":
            # Every probe says this. After a failure it is the only word of a recovery by an older kernel,
            # or by loading the driver again.
            if device not in self._failed_adapters:
                return None
            self._failed_adapters.remove(device)
        return self._event(EventKind.MLX5, code, match) if code else None

    def _aer(self, match: _Match, severity: str | None = None) -> Event:
        code = _AER_CODES[severity or match["severity"]]
        return self._event(EventKind.AER, code, match, None if code == "correctable" else code == "fatal")

    def _firmware_aer(self, match: _Match) -> Event | None:
        """On a server whose firmware handles AER first, the severity and the device are lines apart."""
        opening = self._close("severity")
        return self._aer(match, opening["severity"]) if opening else None


def _with_details(event: Event, xid: int) -> Event:
    """Add what an Xid's text says beyond its number: an NVLink error's subcode, or a new recovery action."""
    if xid == 74 and (match := _NVLINK.search(event.message)):
        return replace(event, subcode=Subcode(tuple(int(register, 16) for register in match[1].split(", "))))
    if xid == 154 and (match := _RECOVERY.search(event.message)):
        return replace(event, recovery=RecoveryChange(_action(match[1]), _action(match[2])))
    if 144 <= xid <= 150 and (match := _NVLINK5.search(event.message)):
        subcode = None
        if match["status"]:
            reason = int(match["interrupt"], 16) >> 20 & 0x3F
            subcode = Subcode((int(match["status"], 16),), match["unit"] or "", reason)
        return replace(event, fatal=match["severity"] == "Fatal", subcode=subcode)
    return event


def _action(word: str) -> str:
    code = int(word, 16)
    return RECOVERY_ACTIONS[code] if code < len(RECOVERY_ACTIONS) else f"code_{code}"


@lru_cache(maxsize=_MOST_GPUS)
def _device(address: str | None) -> str:
    return pci_address.normalize(address or "") or ""


def without_process_name(message: str) -> str:
    return _PROCESS_NAME.sub("<removed>", message, count=1)
