"""GPU errors and wear."""

from ....collectors.readings.gpu import RECOVERY_ACTIONS, NvLinkFabric
from .scopes import sample_part

_ACTION_CODES = {action: code for code, action in enumerate(RECOVERY_ACTIONS)}
_ECC = sample_part(lambda sample: sample.ecc)
_BAD_MEMORY = sample_part(lambda sample: sample.bad_memory)
_PCIE = sample_part(lambda sample: sample.pcie)
_FABRIC = sample_part(lambda sample: sample.fabric)


def _conditions(fabric: NvLinkFabric) -> dict[str, bool | None]:
    return {
        "route_recovery": fabric.route_recovery,
        "route_unhealthy": fabric.route_unhealthy,
        "access_timeout": fabric.access_timeout,
        "misconfigured": None if fabric.misconfiguration is None else fabric.misconfiguration != "none",
    }


METRICS = (
    sample_part(lambda sample: sample.recovery_action).gauge(
        "gpu_recovery_action",
        "What the driver asks for: "
        + ", ".join(f"{code} {name}" for name, code in _ACTION_CODES.items())
        + ".",
        _ACTION_CODES.get,
    ),
    _ECC.gauge("gpu_ecc_enabled", "Whether ECC is on.", lambda ecc: ecc.enabled),
    _ECC.counter(
        "gpu_ecc_errors_total",
        "Memory errors since the driver loaded: correctable, uncorrectable.",
        lambda ecc: ecc.volatile,
        by="type",
    ),
    _ECC.counter(
        "gpu_ecc_lifetime_errors_total",
        "Memory errors in the GPU's life.",
        lambda ecc: ecc.lifetime,
        by="type",
    ),
    _ECC.counter(
        "gpu_sram_lifetime_errors_total",
        "SRAM errors in the GPU's life: correctable, uncorrectable_parity, uncorrectable_secded.",
        lambda ecc: ecc.sram_lifetime,
        by="type",
    ),
    _ECC.gauge(
        "gpu_sram_threshold_exceeded",
        "Whether SRAM errors have passed NVIDIA's threshold for a return.",
        lambda ecc: ecc.sram_threshold_exceeded,
    ),
    _BAD_MEMORY.counter(
        "gpu_remapped_rows_total",
        "Memory rows replaced by spares, by the type of error.",
        lambda bad: bad.remapped_rows,
        by="type",
    ),
    _BAD_MEMORY.gauge(
        "gpu_row_remap_pending", "Whether a remap waits for a reset.", lambda bad: bad.remap_pending
    ),
    _BAD_MEMORY.gauge(
        "gpu_row_remap_failed",
        "Whether a remap has failed, which is a condition for a return.",
        lambda bad: bad.remap_failed,
    ),
    _BAD_MEMORY.gauge(
        "gpu_memory_banks",
        "Memory banks by their spare rows: max, high, partial, low, none. A count of 0 is left out.",
        lambda bad: {rows: banks for rows, banks in bad.banks_by_spare_rows.items() if banks},
        by="spare_rows",
    ),
    _BAD_MEMORY.counter(
        "gpu_retired_pages_total",
        "Memory pages retired, by the type of error. GPUs before A100.",
        lambda bad: bad.retired_pages,
        by="type",
    ),
    _BAD_MEMORY.gauge(
        "gpu_page_retirement_pending",
        "Whether a page's retirement waits for a reset.",
        lambda bad: bad.retirement_pending,
    ),
    _PCIE.gauge(
        "gpu_pcie_generation",
        "PCIe generation in use. An idle GPU may lower it.",
        lambda pcie: pcie.generation,
    ),
    _PCIE.gauge(
        "gpu_pcie_max_generation", "The highest that GPU and slot share.", lambda pcie: pcie.max_generation
    ),
    _PCIE.gauge("gpu_pcie_lanes", "PCIe lanes in use, as the driver sees them.", lambda pcie: pcie.width),
    _PCIE.gauge("gpu_pcie_max_lanes", "The most lanes that the link can use.", lambda pcie: pcie.max_width),
    _PCIE.counter("gpu_pcie_replays_total", "PCIe packets sent again.", lambda pcie: pcie.replays),
    _PCIE.counter(
        "gpu_pcie_recoveries_total", "Times that the PCIe link retrained.", lambda pcie: pcie.recoveries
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
