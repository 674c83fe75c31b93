"""One reading of the GPUs from two sources. NVML's values win; DCGM adds what NVML lacks."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ..readings.dcgm import Dcgm
from ..readings.gpu import (
    NO_PERMISSION,
    UNSUPPORTED,
    DriverState,
    Gpu,
    Gpus,
    GpuSample,
    GpuState,
    MigInstance,
)
from .conversions import COUNTER_FIELDS, gauges_lacking

# Members of `GpuSample`, each with its name in `unavailable`.
_GAUGES = {
    "activity": "activity",
    "utilization": "utilization",
    "memory": "memory",
    "temperature": "temperature",
    "memory_temperature": "memory_temperature",
    "temperature_margin": "temperature_margin",
    "temperature_limits": None,
    "power": "power",
    "instant_power": None,
    "power_limit": "power_limit",
    "fan_speed": "fan_speed",
    "performance_state": "performance_state",
    "clocks": "clocks",
    "max_clocks": None,
    "clock_events": "clock_events",
    "recovery_action": "recovery_action",
    "fabric": "fabric",
}
# DCGM's counts are up to an interval older, and a counter that steps back reads as a reset. So they
# stand in for what NVML never gives, and not for what it has missed once.
_COUNTERS = {
    "energy": "energy",
    "throttled_seconds": "throttled_time",
    "ecc": "ecc",
    "bad_memory": "remapped_rows",
    "pcie": "pcie_replays",
}
_PERMANENT = (UNSUPPORTED, NO_PERMISSION)
_WHOLE = ("memory", "fabric")  # their parts make sense only together


def merge(nvml: Gpus | None, dcgm: Dcgm | None) -> Gpus | None:
    if dcgm is None:
        return nvml
    if nvml is None or nvml.driver is DriverState.NO_LIBRARY:
        return dcgm.gpus
    samples = {gpu.identity.uuid: gpu.sample for gpu in dcgm.gpus.devices if gpu.sample}
    return replace(nvml, devices=tuple(_gpu(gpu, samples.get(gpu.identity.uuid)) for gpu in nvml.devices))


def fields_lacking(nvml: Gpus | None) -> frozenset[int]:
    """The sampled fields that `merge` would use, for any GPU."""
    fields: set[int] = set()
    for gpu in nvml.devices if nvml else ():
        if gpu.sample:
            fields.update(gauges_lacking(gpu.sample))
            fields.update(id for member in _counters_lacking(gpu.sample) for id in COUNTER_FIELDS[member])
    return frozenset(fields)


def _counters_lacking(sample: GpuSample) -> dict[str, str]:
    return {member: name for member, name in _COUNTERS.items() if sample.unavailable.get(name) in _PERMANENT}


def _gpu(gpu: Gpu, other: GpuSample | None) -> Gpu:
    own = gpu.sample
    if gpu.state is not GpuState.OK or own is None or other is None:
        return gpu
    changes: dict[str, Any] = {}
    unavailable = dict(own.unavailable)
    for member, name in (_GAUGES | _counters_lacking(own)).items():
        mine, theirs = getattr(own, member), getattr(other, member)
        if mine == theirs or (member in _WHOLE and mine is not None):
            continue
        if (filled := _filled(mine, theirs)) != mine:
            changes[member] = filled
            if name and name not in other.unavailable:
                unavailable.pop(name, None)
    others = {instance.gpu_instance: instance for instance in other.mig_instances}
    instances = tuple(_instance(each, others.get(each.gpu_instance)) for each in own.mig_instances)
    if instances and all(instance.activity.busy for instance in instances):
        unavailable.pop("mig_activity", None)
    return replace(gpu, sample=replace(own, **changes, mig_instances=instances, unavailable=unavailable))


def _instance(own: MigInstance, other: MigInstance | None) -> MigInstance:
    if other is None:
        return own
    # Ids are used again after a repartition, which one source may have seen before the other.
    mine, theirs = ({device.uuid for device in each.devices} for each in (own, other))
    if (theirs and mine.isdisjoint(theirs)) or own.slices not in (None, other.slices):
        return own
    return replace(own, memory=own.memory or other.memory, activity=_filled(own.activity, other.activity))


def _filled(mine: Any, theirs: Any) -> Any:
    if isinstance(mine, dict):
        return mine | {key: value for key, value in theirs.items() if key not in mine}
    if isinstance(mine, Struct):
        members = mine.__struct_fields__
        return type(mine)(*(_filled(getattr(mine, name), getattr(theirs, name)) for name in members))
    return theirs if mine is None else mine
