"""DCGM's fields as the readings that NVML gives: the same members, in base units."""

import contextlib
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from ..cpu_sets import members
from ..gpu.report import Versions
from ..gpu.values import (
    absolute_limits,
    celsius,
    cuda_version,
    fabric_health,
    flag,
    known,
    label,
    performance_state,
    profiled_share,
    ratio,
    scaled,
)
from ..pci_address import normalize
from ..readings.gpu import (
    RECOVERY_ACTIONS,
    Activity,
    BadMemory,
    Ecc,
    GpuIdentity,
    GpuPcie,
    GpuSample,
    Memory,
    MigInstance,
    NvLink,
    NvLinkFabric,
)
from .values import Row

Values = Mapping[int, Any]

DRIVER_VERSION, NVML_VERSION, CUDA_VERSION = 1, 2, 5
NAME, BRAND, NVML_INDEX, SERIAL, UUID, MINOR, BUS_ID, CAPABILITY, VBIOS = 50, 51, 52, 53, 54, 55, 57, 63, 85
MIG_MODE, SM_CLOCK, CLOCK_EVENTS, MEMORY_TEMPERATURE, TEMPERATURE, MARGIN = 67, 100, 112, 140, 150, 153
POWER, ENERGY, INSTANT_POWER, POWER_LIMIT, PERFORMANCE_STATE, FAN = 155, 156, 157, 164, 190, 191
UTILIZATION, XID, RECOVERY_ACTION = 203, 230, 1523
MEMORY = (250, 252, 251, 253)  # MiB: total, used, free, reserved
_INFOROM = {"image": 82, "oem": 56, "ecc": 80, "power": 81}
_CPU_MASKS = (70, 71, 72, 73)
_UTILIZATIONS = {"gpu": UTILIZATION, "memory": 204, "encoder": 206, "decoder": 207}  # percent
_LIMITS = {"shutdown": 159, "slowdown": 158, "memory_max": 151, "gpu_max": 152}
_CLOCKS = {"sm": SM_CLOCK, "memory": 101, "video": 102}
_MAX_CLOCKS = {"sm": 113, "memory": 114, "video": 115}
_THROTTLES = {
    "power_cap": 240,
    "thermal": 241,
    "sync_boost": 242,
    "board_limit": 243,
    "low_utilization": 244,
    "reliability": 245,
}
_ECC_ENABLED, _SRAM_EXCEEDED = 300, 346
_VOLATILE = {"correctable": 310, "uncorrectable": 311}
_LIFETIME = {"correctable": 312, "uncorrectable": 313}
_BANKS = {"max": 385, "high": 386, "partial": 387, "low": 388, "none": 389}
_RETIRED = {"correctable": 390, "uncorrectable": 391}
_REMAPPED = {"correctable": 394, "uncorrectable": 393}
_RETIREMENT_PENDING, _REMAP_FAILED, _REMAP_PENDING = 392, 395, 396
_REPLAYS, _MAX_GENERATION, _MAX_WIDTH, _GENERATION, _WIDTH = 202, 235, 236, 237, 238
_FABRIC = _FABRIC_STATUS, _FABRIC_ERROR, _CLUSTER, _CLIQUE, _FABRIC_HEALTH = 170, 171, 172, 173, 174
BUSY = {"graphics": 1001, "sm": 1002, "tensor": 1004, "dram": 1005, "fp64": 1006, "fp32": 1007, "fp16": 1008}
_OCCUPANCY = 1003
_RATES = {"pcie_transmit": 1009, "pcie_receive": 1010, "nvlink_transmit": 1011, "nvlink_receive": 1012}

STATIC_FIELDS = (
    *(DRIVER_VERSION, NVML_VERSION, CUDA_VERSION, NAME, BRAND, SERIAL, MINOR, CAPABILITY, VBIOS),
    *(*_INFOROM.values(), *_CPU_MASKS, *_LIMITS.values(), *_MAX_CLOCKS.values(), _MAX_GENERATION, _MAX_WIDTH),
)
# By member of `GpuSample`: its field, or its keys' fields, or the fields that make it together.
GAUGE_FIELDS: Mapping[str, int | Mapping[str, int] | tuple[int, ...]] = {
    "utilization": _UTILIZATIONS,
    "memory": MEMORY,
    "temperature": TEMPERATURE,
    "memory_temperature": MEMORY_TEMPERATURE,
    "temperature_margin": MARGIN,
    "power": POWER,
    "instant_power": INSTANT_POWER,
    "power_limit": POWER_LIMIT,
    "fan_speed": FAN,
    "performance_state": PERFORMANCE_STATE,
    "clocks": _CLOCKS,
    "clock_events": CLOCK_EVENTS,
    "recovery_action": RECOVERY_ACTION,
    "fabric": _FABRIC,
}
COUNTER_FIELDS = {
    "energy": (ENERGY,),
    "throttled_seconds": tuple(_THROTTLES.values()),
    "ecc": (_ECC_ENABLED, _SRAM_EXCEEDED, *_VOLATILE.values(), *_LIFETIME.values()),
    "bad_memory": (
        *(*_BANKS.values(), *_RETIRED.values(), *_REMAPPED.values()),
        *(_RETIREMENT_PENDING, _REMAP_FAILED, _REMAP_PENDING),
    ),
    "pcie": (_REPLAYS, _GENERATION, _WIDTH),
}


def _ids(fields: int | Mapping[str, int] | tuple[int, ...]) -> tuple[int, ...]:
    if isinstance(fields, Mapping):
        return tuple(fields.values())
    return (fields,) if isinstance(fields, int) else fields


SAMPLE_FIELDS = (
    *(UUID, BUS_ID, NVML_INDEX, MIG_MODE),
    *(id for fields in (*GAUGE_FIELDS.values(), *COUNTER_FIELDS.values()) for id in _ids(fields)),
)
PROFILING_FIELDS = tuple(sorted((*BUSY.values(), _OCCUPANCY, *_RATES.values())))

# The names that NVML's collector gives to what is missing.
_UNAVAILABLE = {
    UTILIZATION: "utilization",
    MEMORY[0]: "memory",
    TEMPERATURE: "temperature",
    MEMORY_TEMPERATURE: "memory_temperature",
    POWER: "power",
    POWER_LIMIT: "power_limit",
    ENERGY: "energy",
    FAN: "fan_speed",
    PERFORMANCE_STATE: "performance_state",
    SM_CLOCK: "clocks",
    CLOCK_EVENTS: "clock_events",
    _THROTTLES["power_cap"]: "throttled_time",
    _VOLATILE["correctable"]: "ecc",
    _REMAPPED["correctable"]: "remapped_rows",
    _RETIRED["correctable"]: "retired_pages",
    _WIDTH: "pcie_link",
    _REPLAYS: "pcie_replays",
    _FABRIC_STATUS: "fabric",
    RECOVERY_ACTION: "recovery_action",
}
# By compute capability, or by its major.
_ARCHITECTURES = {
    "3": "kepler",
    "5": "maxwell",
    "6": "pascal",
    "7": "volta",
    "7.5": "turing",
    "8": "ampere",
    "8.9": "ada",
    "9": "hopper",
    "10.0": "blackwell",
    "10.3": "blackwell",
    "12": "blackwell",
}
_FABRIC_STATES = {1: "not_started", 2: "in_progress", 3: "completed", 4: "completed"}
_FABRIC_READY = 3


def pick(values: Values, table: Mapping[str, int]) -> dict[str, Any]:
    return {name: values[field] for name, field in table.items() if field in values}


def _times(values: Values, table: Mapping[str, int], factor: float) -> dict[str, float]:
    return {name: values[field] * factor for name, field in table.items() if field in values}


def gauges_lacking(sample: GpuSample) -> Iterator[int]:
    """The fields of the gauges that the sample does not have."""
    for member, fields in GAUGE_FIELDS.items():
        value = getattr(sample, member)
        if isinstance(fields, Mapping):
            yield from (id for key, id in fields.items() if key not in value)
        elif value is None:
            yield from _ids(fields)
    if any(instance.memory is None for instance in sample.mig_instances):
        yield from MEMORY


def versions(values: Values) -> Versions:
    return Versions(
        values.get(DRIVER_VERSION), values.get(NVML_VERSION), cuda_version(values.get(CUDA_VERSION))
    )


def identity(number: int, values: Values) -> GpuIdentity:
    major, minor = divmod(values.get(CAPABILITY, 0), 1 << 16)
    capability = f"{major}.{minor}"
    mask = sum(values.get(field, 0) % 2**64 << 64 * word for word, field in enumerate(_CPU_MASKS))
    return GpuIdentity(
        uuid=values[UUID],
        index=values.get(NVML_INDEX, number),
        pci_address=normalize(values.get(BUS_ID, "")) or "",
        name=values.get(NAME, ""),
        serial=label(values.get(SERIAL)),
        minor=values.get(MINOR),
        architecture=_ARCHITECTURES.get(capability) or _ARCHITECTURES.get(str(major)),
        compute_capability=capability if major else None,
        brand=values.get(BRAND),
        vbios=label(values.get(VBIOS)),
        inforom=known({part: label(version) for part, version in pick(values, _INFOROM).items()}),
        cpus=members(mask),
    )


def memory(values: Values) -> Memory | None:
    total, used, free, reserved = (values[field] * 2**20 if field in values else None for field in MEMORY)
    return Memory(total, used, free, reserved) if total and used is not None and free is not None else None


def activity(values: Values, *, whole_gpu: bool = True) -> Activity:
    """Asked of a MIG instance, a rate is blank or else the whole GPU's."""
    rates = {name: rate for name, rate in _times(values, _RATES, 1.0).items() if whole_gpu and rate >= 0}
    return Activity(
        busy=known({unit: profiled_share(share) for unit, share in pick(values, BUSY).items()}),
        sm_occupancy=profiled_share(values.get(_OCCUPANCY)),
        **rates,
    )


def _fabric(values: Values) -> NvLinkFabric | None:
    status = values.get(_FABRIC_STATUS, 0)
    if (state := _FABRIC_STATES.get(status)) != "completed":
        return NvLinkFabric(state) if state else None
    cluster = None
    with contextlib.suppress(ValueError):
        # A lone HGX board reports the all-zero cluster, which would join every node in one domain.
        if status == _FABRIC_READY and (parsed := uuid.UUID(values.get(_CLUSTER, ""))).int:
            cluster = str(parsed)
    return NvLinkFabric(
        state,
        status=0 if status == _FABRIC_READY else values.get(_FABRIC_ERROR),
        cluster_uuid=cluster,
        clique=values.get(_CLIQUE) if cluster else None,
        **fabric_health(values.get(_FABRIC_HEALTH, 0)),
    )


def sample(
    row: Row,
    profiled: Activity,
    nvlinks: tuple[NvLink, ...],
    mig_instances: tuple[MigInstance, ...],
    unavailable: dict[str, str],
) -> GpuSample:
    values, get = row.values, row.values.get
    temperature, margin = celsius(get(TEMPERATURE)), scaled(get(MARGIN), 1.0)
    limits = absolute_limits(pick(values, _LIMITS))
    if margin is None and temperature is not None and "gpu_max" in limits:
        margin = limits["gpu_max"] - temperature
    action = get(RECOVERY_ACTION, -1)
    missing = {name: row.gaps[field].reason for field, name in _UNAVAILABLE.items() if field in row.gaps}
    return GpuSample(
        utilization=known({name: ratio(percent) for name, percent in pick(values, _UTILIZATIONS).items()}),
        activity=profiled,
        memory=memory(values),
        temperature=temperature,
        memory_temperature=celsius(get(MEMORY_TEMPERATURE)),
        temperature_margin=margin,
        temperature_limits=limits,
        power=get(POWER),
        instant_power=get(INSTANT_POWER),
        power_limit=get(POWER_LIMIT),
        energy=values[ENERGY] / 1000 if ENERGY in values else None,
        fan_speed=scaled(get(FAN), 0.01),
        performance_state=performance_state(get(PERFORMANCE_STATE)),
        clocks=_times(values, _CLOCKS, 1e6),
        max_clocks=_times(values, _MAX_CLOCKS, 1e6),
        clock_events=get(CLOCK_EVENTS),
        throttled_seconds={name: nanoseconds / 1e9 for name, nanoseconds in pick(values, _THROTTLES).items()},
        ecc=Ecc(
            enabled=flag(get(_ECC_ENABLED)),
            volatile=pick(values, _VOLATILE),
            lifetime=pick(values, _LIFETIME),
            sram_threshold_exceeded=flag(get(_SRAM_EXCEEDED)),
        ),
        bad_memory=BadMemory(
            remapped_rows=pick(values, _REMAPPED),
            remap_pending=flag(get(_REMAP_PENDING)),
            remap_failed=flag(get(_REMAP_FAILED)),
            banks_by_spare_rows=pick(values, _BANKS),
            retired_pages=pick(values, _RETIRED),
            retirement_pending=flag(get(_RETIREMENT_PENDING)),
        ),
        pcie=GpuPcie(
            generation=get(_GENERATION) or None,
            max_generation=get(_MAX_GENERATION) or None,
            width=get(_WIDTH) or None,
            max_width=get(_MAX_WIDTH) or None,
            replays=get(_REPLAYS),
        ),
        recovery_action=RECOVERY_ACTIONS[action] if 0 <= action < len(RECOVERY_ACTIONS) else None,
        fabric=_fabric(values),
        nvlinks=nvlinks,
        mig_enabled=flag(get(MIG_MODE)),
        mig_instances=mig_instances,
        unavailable=missing | unavailable,
    )
