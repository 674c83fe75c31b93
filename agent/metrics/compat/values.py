"""How each DCGM field is found in a snapshot, and the unit that DCGM gives it in."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from ....collectors.dcgm import fields
from ....collectors.readings.dcgm import RawValue
from ....collectors.readings.gpu import FAILED, RECOVERY_ACTIONS
from .devices import NO_SAMPLE, ExportedDevice, bus_id
from .names import Meaning

Read = Callable[[ExportedDevice], Any]

GPU_UTILIZATION, MEMORY_USED, XID = 203, 252, 230
_LINK_RATES = {fields.by_name()[f"DCGM_FI_DEV_NVLINK_BANDWIDTH_L{link}"].id: link for link in range(18)}
NVLINK_RATES = frozenset([449, *_LINK_RATES])
_VIOLATIONS = {
    240: "power_cap",
    241: "thermal",
    242: "sync_boost",
    243: "board_limit",
    244: "low_utilization",
    245: "reliability",
    1420: "power_cap",
    1421: "sync_boost",
    1422: "sw_thermal",
    1423: "hw_thermal",
    1424: "hw_power_brake",
}
# Which of these NVML counts depends on the GPU and the driver, so DCGM is asked for them too.
NVLINK_ERRORS = {
    409: "crc",
    419: "crc_data",
    429: "replay",
    439: "recovery",
    497: "crc",
    498: "recovery",
    499: "replay",
}
_FABRIC_STATES = {"not_started": 1, "in_progress": 2, "completed": 3}
_FABRIC_FAILED = 4
_XIDS_BEFORE_START = 300.0  # seconds; enough that a restart does not lose one
_VIRTUAL_BRANDS = ("Grid", "Virtual", "Cloud Gaming")


class _Unit(NamedTuple):
    size: float  # in base units
    whole: Callable[[float], int]  # `round` undoes our own conversion; `int` is where DCGM truncates


_UNITS = (
    dict.fromkeys((100, 101, 102, 110, 111, 113, 114, 115), _Unit(1e6, round))
    | dict.fromkeys((90, 92, 93, 250, 251, 252, 253), _Unit(2**20, int))
    | dict.fromkeys((191, 203, 204, 206, 207), _Unit(0.01, round))
    | dict.fromkeys((1009, 1010, 1011, 1012), _Unit(1, int))
    | dict.fromkeys(_VIOLATIONS, _Unit(1e-9, round))
    | dict.fromkeys(NVLINK_RATES, _Unit(1024 * 1000, int))
    | {156: _Unit(0.001, round)}
)


def _keyed(path: str, keys: dict[int, str]) -> dict[int, Read]:
    mapping = attrgetter(path)

    def reader(key: str) -> Read:
        return lambda device: mapping(device).get(key)

    return {number: reader(key) for number, key in keys.items()}


def _members(path: str, names: dict[int, str]) -> dict[int, Read]:
    return {number: attrgetter(f"{path}.{name}") for number, name in names.items()}


def _link_rate(link: int) -> Read:
    return lambda device: device.nvlink_rates.get(link)


def _nvlink_errors(number: int, kind: str) -> Read:
    def read(device: ExportedDevice) -> RawValue | None:
        counts = [link.errors[kind] for link in device.sample.nvlinks if kind in link.errors]
        if counts:
            return sum(counts)
        # DCGM's count is older. In place of one that NVML has missed once, it would read as a reset.
        gaps = device.sample.unavailable
        missed = device.sample is NO_SAMPLE or FAILED in (gaps.get("nvlink"), gaps.get("nvlink_errors"))
        return None if missed else device.dcgm.get(number)

    return read


def _nvlink_rate(device: ExportedDevice) -> float | None:
    if device.nvlink_rates:
        return sum(device.nvlink_rates.values())
    # Until there are two samples of the counters, the driver's own average of the same payload serves.
    sent, received = device.sample.activity.nvlink_transmit, device.sample.activity.nvlink_receive
    return None if sent is None or received is None else sent + received


def _utilization(device: ExportedDevice) -> float | None:
    return device.share.utilization if device.share else device.sample.utilization.get("gpu")


def _memory_used(device: ExportedDevice) -> int | None:
    if device.share:
        return device.share.memory
    return device.memory.used if device.memory else None


def _used_ratio(device: ExportedDevice) -> float | None:
    memory = device.memory
    usable = memory.total - (memory.reserved or 0) if memory else 0
    return memory.used / usable if memory and usable > 0 else None


def _compute_capability(device: ExportedDevice) -> int | None:
    major, _, minor = (device.identity.compute_capability or "").partition(".")
    return int(major) << 16 | int(minor) if minor else None


def _licensed(device: ExportedDevice) -> bool | None:
    """DCGM gives 0 for a physical card. A virtual one that does not answer must not look unlicensed."""
    brand = device.identity.brand
    if device.sample.vgpu_licensed is not None or device.sample is NO_SAMPLE or brand is None:
        return device.sample.vgpu_licensed
    return None if any(word in brand for word in _VIRTUAL_BRANDS) else False


def _fabric_state(device: ExportedDevice) -> int | None:
    fabric = device.sample.fabric
    if fabric is None:
        return None
    return _FABRIC_FAILED if fabric.status else _FABRIC_STATES.get(fabric.state)


def _recovery_action(device: ExportedDevice) -> int | None:
    action = device.sample.recovery_action
    return RECOVERY_ACTIONS.index(action) if action in RECOVERY_ACTIONS else None


def latest_xid(device: ExportedDevice) -> int | None:
    """The kernel log goes back to boot, but an Xid from long before the start would page for old news."""
    usage = device.snapshot.usage
    events = [
        tally.last
        for tally in device.xids
        if not device.instance or tally.last.gpu_instance in (None, device.gpu_instance)
        if usage is None or (tally.last.time or 0) >= usage.start_time - _XIDS_BEFORE_START
    ]
    if not events:
        return None
    # Of Xids logged at one instant, the later line counts.
    order = {(event.device, event.code): n for n, event in enumerate(device.snapshot.readings.events.recent)}
    return int(max(events, key=lambda e: (e.time or 0, order.get((e.device, e.code), -1))).code)


# By field id, in base units. A field that is not here can come only from DCGM.
READERS: dict[int, Read] = {
    **_members("gpus", {1: "driver_version", 2: "nvml_version"}),
    4: lambda device: len(device.gpus.devices),
    **_members("identity", {50: "name", 51: "brand", 52: "index", 53: "serial", 54: "uuid"}),
    **_members("identity", {55: "minor", 85: "vbios"}),
    **_keyed("identity.inforom", {56: "oem", 80: "ecc", 81: "power", 82: "image"}),
    57: lambda device: bus_id(device.identity) or None,
    63: _compute_capability,
    **_members("sample", {67: "mig_enabled", 112: "clock_events", 190: "performance_state"}),
    **_keyed("sample.clocks", {100: "sm", 101: "memory", 102: "video"}),
    **_keyed("sample.max_clocks", {113: "sm", 114: "memory", 115: "video"}),
    **_members("sample", {140: "memory_temperature", 150: "temperature", 153: "temperature_margin"}),
    **_keyed("sample.temperature_limits", {151: "memory_max", 152: "gpu_max"}),
    **_keyed("sample.temperature_limits", {158: "slowdown", 159: "shutdown"}),
    **_members("sample", {155: "power", 156: "energy", 157: "instant_power", 164: "power_limit"}),
    170: _fabric_state,
    191: attrgetter("sample.fan_speed"),
    **_members("sample.pcie", {202: "replays", 235: "max_generation", 236: "max_width"}),
    **_members("sample.pcie", {237: "generation", 238: "width"}),
    GPU_UTILIZATION: _utilization,
    **_keyed("sample.utilization", {204: "memory", 206: "encoder", 207: "decoder"}),
    XID: latest_xid,
    **_keyed("sample.throttled_seconds", _VIOLATIONS),
    250: lambda device: device.memory.total if device.memory else None,
    251: lambda device: device.memory.free if device.memory else None,
    253: lambda device: device.memory.reserved if device.memory else None,
    MEMORY_USED: _memory_used,
    254: _used_ratio,
    **_members("sample.ecc", {300: "enabled", 346: "sram_threshold_exceeded"}),
    **_keyed("sample.ecc.volatile", {310: "correctable", 311: "uncorrectable"}),
    **_keyed("sample.ecc.lifetime", {312: "correctable", 313: "uncorrectable"}),
    **_keyed(
        "sample.bad_memory.banks_by_spare_rows",
        {385: "max", 386: "high", 387: "partial", 388: "low", 389: "none"},
    ),
    **_keyed("sample.bad_memory.retired_pages", {390: "correctable", 391: "uncorrectable"}),
    **_keyed("sample.bad_memory.remapped_rows", {393: "uncorrectable", 394: "correctable"}),
    **_members("sample.bad_memory", {392: "retirement_pending", 395: "remap_failed", 396: "remap_pending"}),
    **{number: _nvlink_errors(number, kind) for number, kind in NVLINK_ERRORS.items()},
    **{number: _link_rate(link) for number, link in _LINK_RATES.items()},
    449: _nvlink_rate,
    526: _licensed,
    **_keyed("activity.busy", {1001: "graphics", 1002: "sm", 1004: "tensor", 1005: "dram"}),
    **_keyed("activity.busy", {1006: "fp64", 1007: "fp32", 1008: "fp16"}),
    1003: attrgetter("activity.sm_occupancy"),
    **_members("sample.activity", {1009: "pcie_transmit", 1010: "pcie_receive"}),
    **_members("sample.activity", {1011: "nvlink_transmit", 1012: "nvlink_receive"}),
    1523: _recovery_action,
}


def getter(meaning: Meaning) -> Callable[[Any], Any]:
    """Takes an `ExportedDevice`; or, for a field that only DCGM supplies, anything that has `dcgm` values."""
    number = meaning.field.id
    read, unit = READERS.get(number), _UNITS.get(number)
    if read is None:
        factor = int(unit.size) if unit and meaning.base_units else 1
        return lambda row: None if (value := row.dcgm.get(number)) is None else value * factor
    if unit is None or meaning.base_units:
        return read
    size, whole = unit
    return lambda device: None if (value := read(device)) is None else whole(value / size)


def label_getter(meaning: Meaning) -> Callable[[Any], str]:
    get = getter(meaning)
    fractional = meaning.field.type is fields.ValueType.FLOAT or meaning.base_units

    def text(row: Any) -> str:
        value = get(row)
        if value is None or isinstance(value, str):
            return value or ""
        return f"{value:f}" if fractional and isinstance(value, float) else str(int(value))

    return text
