"""The incidents of DCGM's health watches that tell what no other reading does.

The rest are left to the checks that judge the same Xids, counters and flags over time. DCGM fails a GPU
for a single NVLink error, or for a count from months ago.
"""

from collections.abc import Collection

from .....collectors.readings.dcgm import Incident
from ....topology.graph import NODE, GpuVertex
from ...engine.observation import Evidence, Observation, Outcomes, Unknown
from ..context import EvaluationContext, Rule

# Of dcgmError_t.
_CORRUPT_INFOROM, _FAULTY_MEMORY, _NVLINK_CRC_RATE, _IMEX_UNHEALTHY, _ROW_REMAP_LIMIT = 9, 52, 70, 122, 132
_OF_GPU = {
    _CORRUPT_INFOROM: ("gpu_inforom_corrupt", Evidence("corrupt_inforom", "$device has a corrupt InfoROM")),
    _FAULTY_MEMORY: (
        "gpu_remap_failed",
        Evidence("unrepairable_memory", "$device has memory that the driver marks as unrepairable"),
    ),
    _ROW_REMAP_LIMIT: (
        "gpu_spare_rows_low",
        Evidence("remap_limit", "$device has reached DCGM's limit of remapped memory rows"),
    ),
}
_CHECKS = (*(check for check, _ in _OF_GPU.values()), "imex_unhealthy")


def keep_findings(context: EvaluationContext, checks: Collection[str]) -> Outcomes:
    """DCGM is silent, which does not mean that what it reported is over. Without `--dcgm` nothing is held."""
    if "dcgm" in context.statuses:
        yield Unknown(checks)


class DcgmIncidents(Rule):
    parts = ("gpus",)

    def evaluate(self, context: EvaluationContext) -> Outcomes:
        dcgm = context.readings.dcgm
        if dcgm is None or dcgm.incidents is None:
            yield from keep_findings(context, _CHECKS)
            return
        for incident in dcgm.incidents:
            if incident.code == _IMEX_UNHEALTHY:
                # A domain is short of a node whenever one reboots.
                evidence = Evidence("imex", "DCGM reports that the IMEX daemon or its domain is unhealthy")
                grace = self.thresholds.boot_grace
                yield Observation("imex_unhealthy", NODE, evidence, pending_for=grace, normal_at_boot=True)
            elif gpu := context.index.gpus.get(incident.entity.uuid or ""):
                yield from self._of_gpu(context, gpu, incident)

    def _of_gpu(self, context: EvaluationContext, gpu: GpuVertex, incident: Incident) -> Outcomes:
        if incident.code in _OF_GPU:
            check, evidence = _OF_GPU[incident.code]
            yield Observation(check, gpu.id, evidence)
        elif incident.code == _NVLINK_CRC_RATE and _lacks_link_counters(context, gpu):
            evidence = Evidence(
                "dcgm_crc_rate", "the NVLinks of $device report CRC errors above DCGM's rate limit"
            )
            yield Observation("nvlink_errors", gpu.id, evidence, keep_firing_for=self.thresholds.quiet)


def _lacks_link_counters(context: EvaluationContext, gpu: GpuVertex) -> bool:
    """As when DCGM is the only source."""
    return any(
        vertex.id == gpu.id and not any(link.errors for link in sample.nvlinks)
        for vertex, sample in context.samples
    )
