"""The names that a counters file may use, and the DCGM field and unit that each stands for."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from ....collectors.dcgm import fields

XID_COUNT, XID_TOTAL = "DCGM_EXP_XID_ERRORS_COUNT", "DCGM_EXP_XID_ERRORS_TOTAL"
HEALTH = "DCGM_EXP_GPU_HEALTH_STATUS"
_EVERY_SAMPLE = "it counts DCGM's own samples; use railwatch_gpu_throttled_seconds_total"
# The series that dcgm-exporter computes itself, and why those that are not served are not.
COMPUTED = {
    XID_COUNT: None,
    XID_TOTAL: None,
    HEALTH: None,
    "DCGM_EXP_CLOCK_EVENTS_COUNT": _EVERY_SAMPLE,
    "DCGM_EXP_CLOCK_EVENTS_TOTAL": _EVERY_SAMPLE,
    "DCGM_EXP_P2P_STATUS": "railwatch does not ask for peer access; use railwatch topology",
}

# DCGM 4.7's names for a value in base units, after DCGM_FI_DEV_, and the older field that has the value.
_IN_BASE_UNITS = {
    "BAR1_CAPACITY_BYTES": 90,
    "BAR1_USED_BYTES": 92,
    "BAR1_FREE_BYTES": 93,
    "SM_CLOCK_HERTZ": 100,
    "MEMORY_CLOCK_HERTZ": 101,
    "VIDEO_CLOCK_HERTZ": 102,
    "SM_APP_CLOCK_HERTZ": 110,
    "MEMORY_APP_CLOCK_HERTZ": 111,
    "SM_MAX_CLOCK_HERTZ": 113,
    "MEMORY_MAX_CLOCK_HERTZ": 114,
    "VIDEO_MAX_CLOCK_HERTZ": 115,
    "GPU_ENERGY_JOULES_TOTAL": 156,
    "FAN_SPEED_RATIO": 191,
    "GPU_UTIL_RATIO": 203,  # DCGM 4.6 alone had this name for the percentage
    "MEMORY_UTIL_RATIO": 204,
    "ENC_UTIL_RATIO": 206,
    "DEC_UTIL_RATIO": 207,
    "FB_CAPACITY_BYTES": 250,
    "FB_FREE_BYTES": 251,
    "FB_USED_BYTES": 252,
    "FB_RESERVED_BYTES": 253,
    "NVLINK_THROUGHPUT_BYTES_PER_SECOND": 449,
}

# dcgm-exporter 1.x's names, after dcgm_.
_FIRST_NAMES = {
    "sm_clock": 100,
    "memory_clock": 101,
    "memory_temp": 140,
    "gpu_temp": 150,
    "power_usage": 155,
    "total_energy_consumption": 156,
    "pcie_tx_throughput": 200,
    "pcie_rx_throughput": 201,
    "pcie_replay_counter": 202,
    "gpu_utilization": 203,
    "mem_copy_utilization": 204,
    "enc_utilization": 206,
    "dec_utilization": 207,
    "xid_errors": 230,
    "power_violation": 240,
    "thermal_violation": 241,
    "sync_boost_violation": 242,
    "board_limit_violation": 243,
    "low_util_violation": 244,
    "reliability_violation": 245,
    "fb_free": 251,
    "fb_used": 252,
    "ecc_sbe_volatile_total": 310,
    "ecc_dbe_volatile_total": 311,
    "ecc_sbe_aggregate_total": 312,
    "ecc_dbe_aggregate_total": 313,
    "retired_pages_sbe": 390,
    "retired_pages_dbe": 391,
    "retired_pages_pending": 392,
    "nvlink_flit_crc_error_count_total": 409,
    "nvlink_data_crc_error_count_total": 419,
    "nvlink_replay_error_count_total": 429,
    "nvlink_recovery_error_count_total": 439,
    "nvlink_bandwidth_total": 449,
    "fi_prof_gr_engine_active": 1001,
    "fi_prof_sm_active": 1002,
    "fi_prof_sm_occupancy": 1003,
    "fi_prof_pipe_tensor_active": 1004,
    "fi_prof_dram_active": 1005,
    "fi_prof_pcie_tx_bytes": 1009,
    "fi_prof_pcie_rx_bytes": 1010,
}


class Meaning(NamedTuple):
    field: fields.Field
    base_units: bool = False  # otherwise in the field's own unit


@cache
def meanings() -> Mapping[str, Meaning]:
    by_id = fields.by_id()
    return (
        {name: Meaning(field) for name, field in fields.by_name().items()}
        | {f"dcgm_{name}": Meaning(by_id[number]) for name, number in _FIRST_NAMES.items()}
        | {f"DCGM_FI_DEV_{name}": Meaning(by_id[number], True) for name, number in _IN_BASE_UNITS.items()}
    )
