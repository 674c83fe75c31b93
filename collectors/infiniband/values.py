"""Parsers for the attributes in /sys/class/infiniband. What cannot be understood is None."""

import re
from typing import NamedTuple

_RATE = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,3})?) Gb/sec(?: \(([0-9]{1,2})X(?: (\w+))?\))?")
_STATE = re.compile(r"([0-9]{1,2}):")
_GUID = re.compile(r"[0-9a-f]{4}(?::[0-9a-f]{4}){3}")
_BYTES_PER_GIGABIT = 125_000_000


class Rate(NamedTuple):
    bandwidth: float | None = None
    width: int | None = None
    speed: str | None = None


def parse_rate(text: str | None) -> Rate:
    """`400 Gb/sec (4X NDR)`. Older kernels leave SDR unnamed."""
    match = _RATE.match(text or "")
    if not match:
        return Rate()
    gigabits, width, speed = match.groups()
    return Rate(float(gigabits) * _BYTES_PER_GIGABIT, int(width) if width else None, speed)


def parse_state(text: str | None) -> int | None:
    """`4: ACTIVE`. State 0 means that the driver does not say."""
    match = _STATE.match(text or "")
    return int(match[1]) if match and int(match[1]) else None


def parse_guid(text: str | None) -> str | None:
    """`0002:c903:00f9:bfa0`. All zeros means that none was assigned."""
    if not text or not _GUID.fullmatch(text := text.lower()):
        return None
    digits = text.replace(":", "")
    return digits if digits.strip("0") else None


def parse_gid(text: str | None) -> tuple[str | None, str | None]:
    """The subnet prefix and the port GUID that make up a GID."""
    groups = (text or "").split(":")
    return parse_guid(":".join(groups[:4])), parse_guid(":".join(groups[4:]))
