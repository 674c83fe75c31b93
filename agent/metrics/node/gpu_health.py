"""GPU errors and wear."""

from ....collectors.readings.gpu import RECOVERY_ACTIONS, GpuSample, NvLinkFabric
from ..model import Scope
from .scopes import GPU_LABELS, GPU_SAMPLE, gpu_samples

_ACTION_CODES = {action: code for code, action in enumerate(RECOVERY_ACTIONS)}


def _recovery_action(sample: GpuSample) -> int | None:
    return _ACTION_CODES.get(sample.recovery_action or "")


_FABRIC: Scope[NvLinkFabric] = Scope(
    GPU_LABELS, lambda snapshot: [(labels, s.fabric) for labels, s in gpu_samples(snapshot) if s.fabric]
)


def _conditions(fabric: NvLinkFabric) -> dict[str, bool | None]:
    return {
        "route_recovery": fabric.route_recovery,
        "route_unhealthy": fabric.route_unhealthy,
        "access_timeout": fabric.access_timeout,
        "misconfigured": None if fabric.misconfiguration is None else fabric.misconfiguration != "none",
    }


METRICS = (
    GPU_SAMPLE.gauge(
        "gpu_recovery_action",
        "What the driver asks for: "
        + ", ".join(f"{code} {name}" for name, code in _ACTION_CODES.items())
        + ".",
        _recovery_action,
    ),
    GPU_SAMPLE.gauge("gpu_ecc_enabled", "Whether ECC is on.", lambda sample: sample.ecc.enabled),
    GPU_SAMPLE.counter(
        "gpu_ecc_errors_total",
        "Memory errors since the driver loaded: correctable, uncorrectable.",
        lambda sample: sample.ecc.volatile,
        by="type",
    ),
    GPU_SAMPLE.counter(
        "gpu_ecc_lifetime_errors_total",
        "Memory errors in the GPU's life.",
        lambda s: s.ecc.lifetime,
        by="type",
    ),
    GPU_SAMPLE.counter(
        "gpu_sram_lifetime_errors_total",
        "SRAM errors in the GPU's life: correctable, uncorrectable_parity, uncorrectable_secded.",
        lambda sample: sample.ecc.sram_lifetime,
        by="type",
    ),
    GPU_SAMPLE.gauge(
        "gpu_sram_threshold_exceeded",
        "Whether SRAM errors have passed NVIDIA's threshold for a return.",
        lambda sample: sample.ecc.sram_threshold_exceeded,
    ),
    GPU_SAMPLE.counter(
        "gpu_remapped_rows_total",
        "Memory rows replaced by spares, by the type of error.",
        lambda sample: sample.bad_memory.remapped_rows,
        by="type",
    ),
    GPU_SAMPLE.gauge(
        "gpu_row_remap_pending", "Whether a remap waits for a reset.", lambda s: s.bad_memory.remap_pending
    ),
    GPU_SAMPLE.gauge(
        "gpu_row_remap_failed",
        "Whether a remap has failed, which is a condition for a return.",
        lambda sample: sample.bad_memory.remap_failed,
    ),
    GPU_SAMPLE.gauge(
        "gpu_memory_banks",
        "Memory banks by their spare rows: max, high, partial, low, none. A count of 0 is left out.",
        lambda sample: {
            rows: banks for rows, banks in sample.bad_memory.banks_by_spare_rows.items() if banks
        },
        by="spare_rows",
    ),
    GPU_SAMPLE.counter(
        "gpu_retired_pages_total",
        "Memory pages retired, by the type of error. GPUs before A100.",
        lambda sample: sample.bad_memory.retired_pages,
        by="type",
    ),
    GPU_SAMPLE.gauge(
        "gpu_page_retirement_pending",
        "Whether a page's retirement waits for a reset.",
        lambda sample: sample.bad_memory.retirement_pending,
    ),
    GPU_SAMPLE.gauge(
        "gpu_pcie_generation",
        "PCIe generation in use. An idle GPU may lower it.",
        lambda s: s.pcie.generation,
    ),
    GPU_SAMPLE.gauge(
        "gpu_pcie_max_generation", "The highest that GPU and slot share.", lambda s: s.pcie.max_generation
    ),
    GPU_SAMPLE.gauge("gpu_pcie_lanes", "PCIe lanes in use, as the driver sees them.", lambda s: s.pcie.width),
    GPU_SAMPLE.gauge(
        "gpu_pcie_max_lanes", "The most lanes that the link can use.", lambda s: s.pcie.max_width
    ),
    GPU_SAMPLE.counter("gpu_pcie_replays_total", "PCIe packets sent again.", lambda s: s.pcie.replays),
    GPU_SAMPLE.counter(
        "gpu_pcie_recoveries_total", "Times that the PCIe link retrained.", lambda s: s.pcie.recoveries
    ),
    _FABRIC.info(
        "gpu_fabric_info",
        "Registration with the NVLink fabric. Only a multi-node domain has a cluster UUID and a clique.",
        state=lambda fabric: fabric.state,
        status=lambda fabric: fabric.status,
        cluster_uuid=lambda fabric: fabric.cluster_uuid,
        clique=lambda fabric: fabric.clique,
    ),
    _FABRIC.gauge(
        "gpu_fabric_degraded", "Whether the NVLink fabric reports less bandwidth.", lambda f: f.degraded
    ),
    _FABRIC.gauge(
        "gpu_fabric_condition",
        "Whether the NVLink fabric reports: route_recovery, route_unhealthy, access_timeout, misconfigured.",
        _conditions,
        by="condition",
    ),
)
