"""GPUs: identity, load, temperature, power and clocks."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from ....collectors.readings.gpu import CLOCK_EVENTS, GpuIdentity, Gpus, GpuSample, GpuState
from ...snapshot import Snapshot
from ..model import Labels, Scope
from .scopes import GPU_LABELS, GPU_SAMPLE, gpus, sample_part

# The driver's other reasons say only that the GPU is idle or that its clocks were set.
_THROTTLE_REASONS = ("power_cap", "hw_slowdown", "sw_thermal", "hw_thermal", "hw_power_brake")


@lru_cache(maxsize=64)
def _throttled(mask: int | None) -> dict[str, bool]:
    return {} if mask is None else {reason: bool(mask & CLOCK_EVENTS[reason]) for reason in _THROTTLE_REASONS}


def _throttled_seconds(sample: GpuSample) -> dict[str, float]:
    seconds = sample.throttled_seconds
    return {reason: seconds[reason] for reason in (*_THROTTLE_REASONS, "thermal") if reason in seconds}


def _states(snapshot: Snapshot) -> Iterator[tuple[Labels, GpuState]]:
    """The graph also has the GPUs that were gone before the agent started, some with no UUID."""
    if not snapshot.readings.gpus:
        return
    answered = set()
    for labels, gpu in gpus(snapshot):
        answered.add(gpu.identity.uuid)
        yield labels, gpu.state
    for vertex in snapshot.graph.gpus:
        if vertex.uuid not in answered and (vertex.index is not None or vertex.uuid):
            index = "" if vertex.index is None else str(vertex.index)
            yield (index, vertex.uuid or ""), GpuState.LOST if vertex.lost else GpuState.UNKNOWN


def _process_count(sample: GpuSample) -> int | None:
    return None if sample.processes is None else len(sample.processes)


_STATE = Scope(GPU_LABELS, _states)
_DRIVER: Scope[Gpus] = Scope(
    (), lambda s: [((), replace(s.readings.gpus, devices=()))] if s.readings.gpus else []
)
_IDENTITY: Scope[GpuIdentity] = Scope(
    GPU_LABELS, lambda s: [(labels, gpu.identity) for labels, gpu in gpus(s)]
)
_MEMORY = sample_part(lambda sample: sample.memory)

METRICS = (
    _DRIVER.info(
        "gpu_driver_info",
        "Versions and state: ok, no_library, not_loaded, mismatch, unknown, hung, failed, released.",
        state=lambda gpus: gpus.driver,
        driver_version=lambda gpus: gpus.driver_version,
        nvml_version=lambda gpus: gpus.nvml_version,
        cuda_version=lambda gpus: gpus.cuda_version,
    ),
    _DRIVER.gauge(
        "gpus_unidentified",
        "GPUs that the driver counts but that have never given their UUID.",
        lambda gpus: len(gpus.unidentified),
    ),
    _DRIVER.counter(
        "gpu_worker_restarts_total",
        "Times that the process which calls the driver was started again.",
        lambda gpus: gpus.worker_restarts,
    ),
    _DRIVER.gauge(
        "gpu_workers_stuck", "Worker processes that the driver will not let end.", lambda g: g.stuck_workers
    ),
    _STATE.gauge(
        "gpu_up",
        "Whether the GPU answers. A GPU that has vanished keeps this series, at 0.",
        lambda state: state is GpuState.OK,
    ),
    _STATE.gauge(
        "gpu_state",
        "1 for the GPU's state: ok, lost, hung, released, or unknown while it gives no sample in time.",
        lambda state: {state: 1},
        by="state",
    ),
    _IDENTITY.info(
        "gpu_info",
        "The GPU's identity. minor is N of /dev/nvidiaN, which need not be the index.",
        model=lambda identity: identity.name,
        pci_address=lambda identity: identity.pci_address,
        serial=lambda identity: identity.serial,
        minor=lambda identity: identity.minor,
        module_id=lambda identity: identity.module_id,
        architecture=lambda identity: identity.architecture,
        vbios=lambda identity: identity.vbios,
    ),
    sample_part(lambda sample: sample.unavailable).gauge(
        "gpu_field_unavailable",
        "1 for each thing that the driver did not give, and why: unsupported, no_permission or failed.",
        lambda reasons: dict.fromkeys(reasons.items(), 1),
        by=("field", "reason"),
    ),
    GPU_SAMPLE.gauge(
        "gpu_utilization_ratio",
        "Share of time in which at least one kernel ran. Absent in MIG mode.",
        lambda sample: sample.utilization.get("gpu"),
    ),
    GPU_SAMPLE.gauge(
        "gpu_memory_utilization_ratio",
        "Share of time in which memory was read or written; not the share that is allocated.",
        lambda sample: sample.utilization.get("memory"),
    ),
    GPU_SAMPLE.gauge(
        "gpu_encoder_utilization_ratio", "Load of the video encoders.", lambda s: s.utilization.get("encoder")
    ),
    GPU_SAMPLE.gauge(
        "gpu_decoder_utilization_ratio", "Load of the video decoders.", lambda s: s.utilization.get("decoder")
    ),
    GPU_SAMPLE.gauge(
        "gpu_activity_ratio",
        "Share of the last interval in which a unit was busy: graphics, sm, tensor, dram, fp64, fp32, fp16.",
        lambda sample: sample.activity.busy,
        by="unit",
    ),
    GPU_SAMPLE.gauge(
        "gpu_sm_occupancy_ratio",
        "Resident warps against the most that the multiprocessors can hold.",
        lambda sample: sample.activity.sm_occupancy,
    ),
    GPU_SAMPLE.gauge("gpu_processes", "Processes that compute on the GPU.", _process_count),
    _MEMORY.gauge("gpu_memory_total_bytes", "Memory that the GPU has.", lambda memory: memory.total),
    _MEMORY.gauge(
        "gpu_memory_used_bytes", "Allocated memory, without the driver's reserve.", lambda m: m.used
    ),
    _MEMORY.gauge("gpu_memory_free_bytes", "Memory that can still be allocated.", lambda memory: memory.free),
    _MEMORY.gauge(
        "gpu_memory_reserved_bytes", "Memory kept by the driver and firmware.", lambda m: m.reserved
    ),
    GPU_SAMPLE.gauge("gpu_temperature_celsius", "Temperature of the GPU die.", lambda s: s.temperature),
    GPU_SAMPLE.gauge(
        "gpu_memory_temperature_celsius", "Temperature of the GPU's memory.", lambda s: s.memory_temperature
    ),
    GPU_SAMPLE.gauge(
        "gpu_temperature_margin_celsius",
        "Degrees left before the GPU slows itself.",
        lambda sample: sample.temperature_margin,
    ),
    sample_part(lambda sample: sample.temperature_limits).gauge(
        "gpu_temperature_limit_celsius",
        "Temperature limits: gpu_max, memory_max, slowdown, shutdown.",
        dict,
        by="limit",
    ),
    sample_part(lambda s: None if s.temperature_limits else s.margin_limits).gauge(
        "gpu_temperature_margin_limit_celsius",
        "The same limits on the margin's scale, from a driver that gives no absolute ones.",
        dict,
        by="limit",
    ),
    GPU_SAMPLE.gauge(
        "gpu_fan_speed_ratio", "Fan speed against its maximum.", lambda sample: sample.fan_speed
    ),
    GPU_SAMPLE.gauge(
        "gpu_power_watts", "Power drawn by the board: a one-second average after A100.", lambda s: s.power
    ),
    GPU_SAMPLE.gauge(
        "gpu_module_power_watts",
        "Power drawn by the Grace module that holds the GPU. GPUs of one module repeat the value.",
        lambda sample: sample.module_power,
    ),
    GPU_SAMPLE.gauge("gpu_power_limit_watts", "The power limit in force.", lambda sample: sample.power_limit),
    GPU_SAMPLE.counter("gpu_energy_joules_total", "Energy used since the driver loaded.", lambda s: s.energy),
    GPU_SAMPLE.gauge(
        "gpu_performance_state", "From 0, the fastest, to 15.", lambda sample: sample.performance_state
    ),
    GPU_SAMPLE.gauge("gpu_clock_hertz", "Clocks: sm, memory, video.", lambda s: s.clocks, by="clock"),
    sample_part(lambda s: s.max_clocks).gauge("gpu_clock_max_hertz", "The clocks' maxima.", dict, by="clock"),
    GPU_SAMPLE.gauge(
        "gpu_throttled",
        "Whether a reason holds the clocks down at this instant. power_cap is routine under load.",
        lambda sample: _throttled(sample.clock_events),
        by="reason",
    ),
    GPU_SAMPLE.counter(
        "gpu_throttled_seconds_total",
        "Time for which a reason held the clocks down. It also catches episodes between samples.",
        _throttled_seconds,
        by="reason",
    ),
    GPU_SAMPLE.gauge(
        "gpu_pcie_transmit_bytes_per_second",
        "PCIe traffic from the GPU over the last interval. The driver has no counter that does not wrap.",
        lambda sample: sample.activity.pcie_transmit,
    ),
    GPU_SAMPLE.gauge(
        "gpu_pcie_receive_bytes_per_second",
        "PCIe traffic to the GPU over the last interval.",
        lambda sample: sample.activity.pcie_receive,
    ),
)
