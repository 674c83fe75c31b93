"""OpenTelemetry's hw.* names, for the metrics that have one. The rest keep their Prometheus names."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from ..model import Kind, Metric


class Instrument(Enum):
    GAUGE = auto()
    COUNTER = auto()
    UP_DOWN_COUNTER = auto()


class Convention(NamedTuple):
    name: str
    unit: str
    instrument: Instrument
    attributes: Mapping[str, str] = {}


_GAUGE, _COUNTER, _LEVEL = Instrument.GAUGE, Instrument.COUNTER, Instrument.UP_DOWN_COUNTER
_GPU, _NETWORK = {"hw.type": "gpu"}, {"hw.type": "network"}
_OUT, _IN = {"network.io.direction": "transmit"}, {"network.io.direction": "receive"}

# The counters that the agent keeps itself, and that so begin at 0 whenever it starts.
AGENTS_OWN = (
    "process_cpu_seconds_total",
    "railwatch_collector_failures_total",
    "railwatch_dcgm_connections_total",
    "railwatch_dcgm_profiling_restarts_total",
    "railwatch_gpu_nvlink_errors_total",
    "railwatch_gpu_worker_restarts_total",
    "railwatch_infiniband_port_errors_total",
    "railwatch_infiniband_read_failures_total",
    "railwatch_kernel_log_overruns_total",
    "railwatch_otlp_exports_total",
    "railwatch_otlp_log_records_total",
)

HARDWARE = {
    "railwatch_gpu_up": Convention("hw.status", "1", _LEVEL, _GPU | {"hw.state": "ok"}),
    "railwatch_gpu_utilization_ratio": Convention(
        "hw.gpu.utilization", "1", _GAUGE, {"hw.gpu.task": "general"}
    ),
    "railwatch_gpu_encoder_utilization_ratio": Convention(
        "hw.gpu.utilization", "1", _GAUGE, {"hw.gpu.task": "encoder"}
    ),
    "railwatch_gpu_decoder_utilization_ratio": Convention(
        "hw.gpu.utilization", "1", _GAUGE, {"hw.gpu.task": "decoder"}
    ),
    "railwatch_gpu_memory_used_bytes": Convention("hw.gpu.memory.usage", "By", _LEVEL),
    "railwatch_gpu_memory_total_bytes": Convention("hw.gpu.memory.limit", "By", _LEVEL),
    "railwatch_gpu_temperature_celsius": Convention(
        "hw.temperature", "Cel", _GAUGE, {"hw.sensor_location": "gpu"}
    ),
    "railwatch_gpu_memory_temperature_celsius": Convention(
        "hw.temperature", "Cel", _GAUGE, {"hw.sensor_location": "memory"}
    ),
    "railwatch_gpu_temperature_limit_celsius": Convention("hw.temperature.limit", "Cel", _GAUGE),
    "railwatch_gpu_power_watts": Convention("hw.power", "W", _GAUGE, _GPU),
    "railwatch_gpu_energy_joules_total": Convention("hw.energy", "J", _COUNTER, _GPU),
    "railwatch_gpu_ecc_errors_total": Convention("hw.errors", "{error}", _COUNTER, _GPU),
    "railwatch_infiniband_up": Convention("hw.network.up", "1", _LEVEL),
    "railwatch_infiniband_rate_bytes_per_second": Convention("hw.network.bandwidth.limit", "By/s", _LEVEL),
    "railwatch_infiniband_transmit_bytes_total": Convention("hw.network.io", "By", _COUNTER, _OUT),
    "railwatch_infiniband_receive_bytes_total": Convention("hw.network.io", "By", _COUNTER, _IN),
    "railwatch_infiniband_transmit_packets_total": Convention(
        "hw.network.packets", "{packet}", _COUNTER, _OUT
    ),
    "railwatch_infiniband_receive_packets_total": Convention("hw.network.packets", "{packet}", _COUNTER, _IN),
    "railwatch_infiniband_errors_total": Convention("hw.errors", "{error}", _COUNTER, _NETWORK),
}

# Labels that the conventions spell otherwise, with the values that they spell otherwise.
_ATTRIBUTES: dict[str, tuple[str, dict[str, str]]] = {
    "type": ("error.type", {"correctable": "corrected", "uncorrectable": "uncorrected"}),
    "counter": ("error.type", {}),
    "limit": ("hw.limit_type", {"slowdown": "high.degraded", "shutdown": "high.critical"}),
}

# A gauge with unit "1" gets _ratio appended on its way back to Prometheus, so states have no unit.
_UNITS = {
    "_bytes_per_second": "By/s",
    "_bytes": "By",
    "_seconds": "s",
    "_celsius": "Cel",
    "_watts": "W",
    "_joules": "J",
    "_hertz": "Hz",
    "_ratio": "1",
}


def convention(metric: Metric) -> Convention:
    if metric.name in HARDWARE:
        return HARDWARE[metric.name]
    name = metric.name.removesuffix("_total")
    unit = next((unit for suffix, unit in _UNITS.items() if name.endswith(suffix)), "")
    return Convention(name, unit, _COUNTER if metric.kind is Kind.COUNTER else _GAUGE)


def hardware_attributes(metric: Metric, labels: dict[str, str]) -> dict[str, str]:
    """A hw.* point keeps the labels that identify its device, so that it joins with the other metrics."""
    name = f"{labels['device']}/{labels['port']}" if "port" in labels else f"gpu{labels.get('gpu', '')}"
    attributes = {"hw.id": labels.get("uuid", name), "hw.name": name}
    for label, value in labels.items():
        attribute, values = _ATTRIBUTES.get(label, (label, {}))
        attributes[attribute] = values.get(value, value)
    return attributes | dict(HARDWARE[metric.name].attributes)
