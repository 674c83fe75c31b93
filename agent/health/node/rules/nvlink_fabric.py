"""A GPU's registration with the NVLink fabric, and the five fields of the fabric's health mask."""

from collections.abc import Iterator

from .....collectors.readings.gpu import GpuSample, NvLinkFabric, NvLinkState
from ....topology.graph import GpuVertex
from ...thresholds import Thresholds
from ..context import EvaluationContext, Observation, named
from ..recovery import FABRIC_ACTIONS, recovery_sign


def is_unassigned(moment: EvaluationContext, sample: GpuSample) -> bool:
    """Where Fabric Manager activates partitions on demand, a GPU that is in none stays unregistered, and
    one that is a partition by itself has its links off."""
    if not _on_demand(moment):
        return False
    if sample.fabric and sample.fabric.state != "completed":
        return True
    return all(link.state is NvLinkState.DOWN for link in sample.nvlinks)


def fabric_signs(
    moment: EvaluationContext, gpu: GpuVertex, sample: GpuSample, thresholds: Thresholds
) -> Iterator[Observation]:
    def sign(check: str, summary: str, hold: float = thresholds.settle, noisy: bool = False) -> Observation:
        return Observation(
            check, gpu.id, gpu.id, summary, hold=hold, noisy=noisy, normal_at_boot=True, echo=True
        )

    fabric, who = sample.fabric, named(gpu)
    if (action := sample.recovery_action) and action in FABRIC_ACTIONS:
        yield recovery_sign("fabric_degraded", action, gpu.id, who, thresholds.settle)
    if fabric is None:
        return
    registration = f"the registration of {who} with the fabric"
    if fabric.state != "completed":
        if not is_unassigned(moment, sample):
            yield sign("fabric_not_ready", f"{registration} has not completed", thresholds.training)
        return
    misconfiguration = _misconfiguration(fabric)
    if fabric.status:
        why = f" ({misconfiguration})" if misconfiguration else ""
        yield sign("fabric_not_ready", f"{registration} failed with NVML error {fabric.status}{why}")
        return
    if misconfiguration and not (fabric.misconfiguration == "no_partition" and _on_demand(moment)):
        yield sign("fabric_unhealthy", f"the fabric is wrongly configured for {who}: {misconfiguration}")
    if fabric.route_unhealthy:
        yield sign("fabric_unhealthy", f"the fabric reports an unhealthy route for {who}")
    if fabric.degraded:
        yield sign("fabric_degraded", f"the fabric reports reduced bandwidth for {who}")
    # These two say that a recovery is under way, and end by themselves if it succeeds.
    for recovering, what in ((fabric.route_recovery, "a route"), (fabric.access_timeout, "from a timeout")):
        if recovering:
            summary = f"the fabric is recovering {what} for {who}"
            yield sign("fabric_degraded", summary)
            yield sign(
                "fabric_unhealthy", f"{summary}, and does not finish", thresholds.sustained, noisy=True
            )


def _on_demand(moment: EvaluationContext) -> bool:
    host = moment.readings.host
    return bool(host and host.fabric_mode)


def _misconfiguration(fabric: NvLinkFabric) -> str | None:
    return None if fabric.misconfiguration in (None, "none") else fabric.misconfiguration
