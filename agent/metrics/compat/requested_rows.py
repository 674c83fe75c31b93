"""Which of dcgm-exporter's rows the settings ask for, and which labels go with each."""

from typing import NamedTuple

from ...settings.compat import DCGM_EXPORTER, DCGM_EXPORTER_4_9, Compat
from .counters import LABEL, Counter, read_counters

# What dcgm-exporter serves unless given a file: up to 4.8, and from 4.9 on.
# After DCGM_FI_: the classic name and 4.9's. Then the type, the meaning, and the unit under each name.
_ROWS = (
    ("DEV_SM_CLOCK", "DEV_SM_CLOCK_HERTZ", "gauge", "Clock of the multiprocessors", "MHz", "hertz"),
    ("DEV_MEM_CLOCK", "DEV_MEMORY_CLOCK_HERTZ", "gauge", "Clock of the memory", "MHz", "hertz"),
    ("DEV_MEMORY_TEMP", "DEV_MEMORY_TEMP_CELSIUS", "gauge", "Degrees Celsius at the memory", "", ""),
    ("DEV_GPU_TEMP", "DEV_GPU_TEMP_CELSIUS", "gauge", "Degrees Celsius at the GPU's die", "", ""),
    ("DEV_POWER_USAGE", "DEV_BOARD_POWER_WATTS", "gauge", "Watts that the board draws", "", ""),
    ("DEV_TOTAL_ENERGY_CONSUMPTION", "DEV_GPU_ENERGY_JOULES_TOTAL", "counter",
     "Energy used since the driver loaded", "millijoules", "joules"),
    ("DEV_PCIE_REPLAY_COUNTER", "DEV_PCIE_REPLAY_TOTAL", "counter", "PCIe packets sent again", "", ""),
    ("DEV_GPU_UTIL", "DEV_GPU_UTIL_RATIO", "gauge", "Time in which a kernel ran", "0 to 100", "0 to 1"),
    ("DEV_MEM_COPY_UTIL", "DEV_MEMORY_UTIL_RATIO", "gauge",
     "Time in which memory was read or written", "0 to 100", "0 to 1"),
    ("DEV_ENC_UTIL", "DEV_ENC_UTIL_RATIO", "gauge", "How busy the video encoder is", "0 to 100", "0 to 1"),
    ("DEV_DEC_UTIL", "DEV_DEC_UTIL_RATIO", "gauge", "How busy the video decoder is", "0 to 100", "0 to 1"),
    ("DEV_XID_ERRORS", "DEV_XID_ERROR", "gauge", "Code of the latest Xid", "", ""),
    ("DEV_FB_TOTAL", "DEV_FB_CAPACITY_BYTES", "gauge", "All of the GPU's memory", "MiB", "bytes"),
    ("DEV_FB_FREE", "DEV_FB_FREE_BYTES", "gauge", "GPU memory left to allocate", "MiB", "bytes"),
    ("DEV_FB_USED", "DEV_FB_USED_BYTES", "gauge", "GPU memory that is allocated", "MiB", "bytes"),
    ("DEV_FB_RESERVED", "DEV_FB_RESERVED_BYTES", "gauge", "GPU memory that the driver keeps", "MiB", "bytes"),
    ("DEV_UNCORRECTABLE_REMAPPED_ROWS", "DEV_ROW_REMAP_UNCORRECTABLE_TOTAL", "counter",
     "Memory rows replaced after an uncorrectable error", "", ""),
    ("DEV_CORRECTABLE_REMAPPED_ROWS", "DEV_ROW_REMAP_CORRECTABLE_TOTAL", "counter",
     "Memory rows replaced after correctable errors", "", ""),
    ("DEV_ROW_REMAP_FAILURE", "DEV_ROW_REMAP_FAILED", "gauge", "1 if replacing a bad row failed", "", ""),
    ("DEV_NVLINK_BANDWIDTH_TOTAL", "DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND", "gauge",
     "Rate of all NVLinks, both ways together", "thousands of KiB a second", "bytes a second"),
    ("DEV_VGPU_LICENSE_STATUS", "DEV_VGPU_LICENSE_STATUS", "gauge", "1 if it holds a vGPU licence", "", ""),
    ("DRIVER_VERSION", "SYSTEM_DRIVER_VERSION", LABEL, "The driver's version", "", ""),
    ("PROF_GR_ENGINE_ACTIVE", "PROF_GR_ENGINE_UTIL_RATIO", "gauge",
     "Time in which the compute or graphics engine worked", "0 to 1", "0 to 1"),
    ("PROF_PIPE_TENSOR_ACTIVE", "PROF_TENSOR_UTIL_RATIO", "gauge",
     "Cycles in which any tensor core worked", "0 to 1", "0 to 1"),
    ("PROF_DRAM_ACTIVE", "PROF_DRAM_UTIL_RATIO", "gauge",
     "Cycles in which memory moved data", "0 to 1", "0 to 1"),
    ("PROF_PCIE_TX_BYTES", "PROF_PCIE_TX_BYTES", "gauge", "Bytes a second sent over PCIe", "", ""),
    ("PROF_PCIE_RX_BYTES", "PROF_PCIE_RX_BYTES", "gauge", "Bytes a second received over PCIe", "", ""),
)  # fmt: skip
_NOT_CLASSIC_DEFAULT = "DCGM_FI_DEV_FB_TOTAL"
_CLASSIC_TYPES = {"DEV_NVLINK_BANDWIDTH_TOTAL": "counter"}  # a rate, but declared a counter up to 4.8.2


def _counter(name: str, kind: str, meaning: str, unit: str) -> Counter:
    return Counter(f"DCGM_FI_{name}", kind, f"{meaning} ({unit})." if unit else f"{meaning}.")


TWINS = [
    (_counter(old, _CLASSIC_TYPES.get(old, kind), meaning, old_unit), _counter(new, kind, meaning, new_unit))
    for old, new, kind, meaning, old_unit, new_unit in _ROWS
]
CLASSIC = [old for old, _ in TWINS if old.name != _NOT_CLASSIC_DEFAULT]
RENAMED = [new for _, new in TWINS]


_HOST_LABELS = {"both": ("Hostname", "hostname"), "none": ()}
_TO_CLASSIC = {new.name: old for old, new in TWINS if old.name != new.name}
_TO_RENAMED = {old.name: new for old, new in TWINS if old.name != new.name}


class LabelStyle(NamedTuple):
    """The labels in which dcgm-exporter's releases differ."""

    host_labels: tuple[str, ...]
    label_rows: tuple[Counter, ...]


def requested(settings: Compat) -> dict[Counter, LabelStyle]:
    """Each name once. A name that both releases have gets the labels of both."""
    first: dict[str, Counter] = {}
    styles: dict[Counter, LabelStyle] = {}
    for host_label, counters in _lists(settings).items():
        chosen = settings.compat_host_label or host_label
        hosts = _HOST_LABELS.get(chosen, (chosen,))
        label_rows = [counter for counter in counters if counter.type == LABEL]
        for each in counters:
            counter = first.setdefault(each.name, each)
            so_far = styles.get(counter, LabelStyle((), ()))
            styles[counter] = LabelStyle(
                tuple(dict.fromkeys((*so_far.host_labels, *hosts))),
                tuple({row.name: row for row in (*so_far.label_rows, *label_rows)}.values()),
            )
    return styles


def _lists(settings: Compat) -> dict[str, list[Counter]]:
    """The rows of each release that is asked for, by that release's host label."""
    classic, renamed = DCGM_EXPORTER in settings.compat, DCGM_EXPORTER_4_9 in settings.compat
    if not settings.counters:
        return ({"Hostname": CLASSIC} if classic else {}) | ({"hostname": RENAMED} if renamed else {})
    counters = read_counters(settings.counters)
    if classic and renamed:
        return {"Hostname": _respelt(counters, _TO_CLASSIC), "hostname": _respelt(counters, _TO_RENAMED)}
    if not classic and not renamed:
        renamed = any(counter.name in _TO_CLASSIC for counter in counters)
    return {"hostname" if renamed else "Hostname": counters}


def _respelt(counters: list[Counter], twins: dict[str, Counter]) -> list[Counter]:
    own = {counter.name: counter for counter in counters}
    respelt = []
    for counter in counters:
        twin = twins.get(counter.name)
        if twin and (twin.type == LABEL) == (counter.type == LABEL):
            respelt.append(own.get(twin.name) or twin._replace(where=counter.where))
        else:
            respelt.append(counter)
    return respelt
