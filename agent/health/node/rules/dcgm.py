"""The incidents of DCGM's health watches that tell what no other reading does.

The rest are left to the checks that judge the same Xids, counters and flags with holds and rates. DCGM fails
a GPU for a single NVLink error, or for a count from months ago.
"""

from collections.abc import Collection

from .....collectors.readings.dcgm import Incident
from ....topology.graph import NODE, GpuVertex
from ..context import EvaluationContext, Observation, RuleResult, named
from .rule import Rule

# Of dcgmError_t.
_CORRUPT_INFOROM, _FAULTY_MEMORY, _NVLINK_CRC_RATE, _IMEX_UNHEALTHY, _ROW_REMAP_LIMIT = 9, 52, 70, 122, 132
_OF_GPU = {
    _CORRUPT_INFOROM: ("gpu_inforom_corrupt", "has a corrupt InfoROM"),
    _FAULTY_MEMORY: ("gpu_remap_failed", "has memory that the driver marks as unrepairable"),
    _ROW_REMAP_LIMIT: ("gpu_spare_rows_low", "has reached DCGM's limit of remapped memory rows"),
}
_CHECKS = (*(check for check, _ in _OF_GPU.values()), "imex_unhealthy")


def hold_findings(moment: EvaluationContext, verdict: RuleResult, checks: Collection[str]) -> None:
    """DCGM is silent, which is no news that what it reported is over. Without `--dcgm` nothing is held."""
    if "dcgm" in moment.statuses:
        verdict.cannot_tell(checks)


class DcgmIncidents(Rule):
    parts = ("gpus",)

    def look(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        dcgm = moment.readings.dcgm
        if dcgm is None or dcgm.incidents is None:
            hold_findings(moment, verdict, _CHECKS)
            return
        for incident in dcgm.incidents:
            if incident.code == _IMEX_UNHEALTHY:
                # A domain is short of a node whenever one reboots.
                summary, hold = (
                    "DCGM finds the IMEX daemon or its domain unhealthy",
                    self.thresholds.boot_grace,
                )
                verdict.add(
                    Observation("imex_unhealthy", NODE, NODE, summary, hold=hold, normal_at_boot=True)
                )
            elif gpu := moment.index.gpus.get(incident.entity.uuid or ""):
                self._of_gpu(moment, gpu, incident, verdict)

    def _of_gpu(
        self, moment: EvaluationContext, gpu: GpuVertex, incident: Incident, verdict: RuleResult
    ) -> None:
        if incident.code in _OF_GPU:
            check, words = _OF_GPU[incident.code]
            verdict.add(Observation(check, gpu.id, gpu.id, f"{named(gpu)} {words}"))
        elif incident.code == _NVLINK_CRC_RATE and _lacks_link_counters(moment, gpu):
            summary = f"the NVLinks of {named(gpu)} count CRC errors faster than DCGM's limit"
            verdict.add(Observation("nvlink_errors", gpu.id, gpu.id, summary, linger=self.thresholds.quiet))


def _lacks_link_counters(moment: EvaluationContext, gpu: GpuVertex) -> bool:
    """As when DCGM is the only source."""
    return any(
        vertex.id == gpu.id and not any(link.errors for link in sample.nvlinks)
        for vertex, sample in moment.samples
    )
