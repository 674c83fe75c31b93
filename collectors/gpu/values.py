"""The driver's numbers, which NVML and DCGM give alike, as the values of a reading."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

Value = TypeVar("Value")

_UNKNOWN_PERFORMANCE_STATE = 32
_VERSION_PART = re.compile("[0-9]{1,9}")
_MISCONFIGURATIONS = {
    0: None,
    1: "none",
    2: "incorrect_system_guid",
    3: "incorrect_chassis_serial",
    4: "no_partition",
    5: "insufficient_nvlinks",
    6: "incompatible_gpu_firmware",
    7: "invalid_location",
    8: "invalid_gpu_state",
}


def ratio(percent: Any) -> float | None:
    return percent / 100 if percent is not None and 0 <= percent <= 100 else None


def scaled(value: Any, factor: float) -> float | None:
    return None if value is None else value * factor


def flag(value: Any) -> bool | None:
    return None if value is None else bool(value)


def known(values: Mapping[str, Value | None]) -> dict[str, Value]:
    return {key: value for key, value in values.items() if value is not None}


def profiled_share(share: float | None) -> float | None:
    """A quotient of two counters that are not read at one instant can pass 1 by a little."""
    return min(share, 1.0) if share is not None and 0 <= share <= 1.05 else None


def celsius(value: int | None) -> float | None:
    """A card without the sensor can answer 0."""
    return float(value) if value and -100 < value <= 200 else None


def absolute_limits(limits: Mapping[str, float]) -> dict[str, float]:
    """From Ada on a limit can be on the margin's scale, and no card shuts down at 30 degrees."""
    return {name: float(limit) for name, limit in limits.items() if 30 < limit <= 200}


def performance_state(value: int | None) -> int | None:
    return None if value == _UNKNOWN_PERFORMANCE_STATE else value


def fabric_health(mask: int) -> dict[str, Any]:
    """The members of an `NvLinkFabric` that its health mask holds. In each field, 0 means unsupported."""
    answers, configuration = {1: True, 2: False}, mask >> 8 & 0xF
    return {
        "degraded": answers.get(mask & 0x3),
        "route_recovery": answers.get(mask >> 2 & 0x3),
        "route_unhealthy": answers.get(mask >> 4 & 0x3),
        "access_timeout": answers.get(mask >> 6 & 0x3),
        "misconfiguration": _MISCONFIGURATIONS.get(configuration, f"code_{configuration}"),
    }


def label(text: str | None) -> str | None:
    return None if text in ("", "N/A") else text


def cuda_version(packed: int | None) -> str | None:
    return f"{packed // 1000}.{packed % 1000 // 10}" if packed else None


def release_of(version: str) -> tuple[int, ...]:
    """`580.126.09` as numbers that can be compared; (0,) if it has none."""
    return tuple(map(int, _VERSION_PART.findall(version)[:3])) or (0,)
