"""A GPU's registration with the NVLink fabric, and the five fields of the fabric's health mask."""

from collections.abc import Iterator

from .....collectors.readings.gpu import GpuSample, NvLinkState
from ....topology.graph import GpuVertex
from ...engine.observation import Evidence, Observation
from ...thresholds import Thresholds
from ..context import EvaluationContext
from ..recovery import FABRIC_ACTIONS, observe_recovery

_NOT_READY, _UNHEALTHY, _DEGRADED = "fabric_not_ready", "fabric_unhealthy", "fabric_degraded"
_REGISTRATION = "the registration of $device with the NVLink fabric"


def is_unassigned(context: EvaluationContext, sample: GpuSample) -> bool:
    """Where Fabric Manager activates partitions on demand, a GPU that is in none stays unregistered, and
    one that is a partition by itself has its links off."""
    if not _on_demand(context):
        return False
    if sample.fabric and sample.fabric.state != "completed":
        return True
    return all(link.state is NvLinkState.DOWN for link in sample.nvlinks)


def observe_fabric(
    context: EvaluationContext, gpu: GpuVertex, sample: GpuSample, thresholds: Thresholds
) -> Iterator[Observation]:
    def observe(check: str, evidence: Evidence, seconds: float = thresholds.settle) -> Observation:
        return Observation(check, gpu.id, evidence, pending_for=seconds, normal_at_boot=True, secondary=True)

    if (action := sample.recovery_action) and action in FABRIC_ACTIONS:
        yield observe_recovery(_DEGRADED, action, gpu.id, thresholds.settle)
    if (fabric := sample.fabric) is None:
        return
    if fabric.state != "completed":
        if not is_unassigned(context, sample):
            evidence = Evidence(
                "not_registered", f"{_REGISTRATION} has not completed", fabric.state, "completed"
            )
            yield observe(_NOT_READY, evidence, thresholds.training)
        return
    wrong = "" if fabric.misconfiguration == "none" else fabric.misconfiguration or ""
    if fabric.status:
        template = f"{_REGISTRATION} failed with NVML error $observed" + (" ($why)" if wrong else "")
        yield observe(
            _NOT_READY, Evidence("registration_failed", template, fabric.status, 0, details={"why": wrong})
        )
        return
    if wrong and not (wrong == "no_partition" and _on_demand(context)):
        template = "the NVLink fabric is misconfigured for $device: $observed"
        yield observe(_UNHEALTHY, Evidence("misconfigured", template, wrong, "none"))
    if fabric.route_unhealthy:
        template = "the NVLink fabric reports an unhealthy route for $device"
        yield observe(_UNHEALTHY, Evidence("route_unhealthy", template))
    if fabric.degraded:
        template = "the NVLink fabric reports reduced bandwidth for $device"
        yield observe(_DEGRADED, Evidence("reduced_bandwidth", template))
    # These two say that a recovery is under way, and end by themselves if it succeeds.
    for reason, recovering, template in (
        ("route_recovery", fabric.route_recovery, "the NVLink fabric is recovering a route for $device"),
        (
            "access_timeout",
            fabric.access_timeout,
            "the NVLink fabric is recovering $device from a timeout",
        ),
    ):
        if recovering:
            yield observe(_DEGRADED, Evidence(reason, template))
            stuck = observe(
                _UNHEALTHY, Evidence(reason, f"{template}, and the recovery is stuck"), thresholds.sustained
            )
            yield stuck._replace(noisy=True)


def _on_demand(context: EvaluationContext) -> bool:
    host = context.readings.host
    return bool(host and host.fabric_mode)
