"""What the agent cannot see. Not knowing is never reported as healthy."""

from typing import NamedTuple

from .....collectors.readings.gpu import FAILED, DriverState, GpuState
from .....collectors.readings.node import CollectorState, CollectorStatus
from ....topology.graph import NODE, State
from ...engine.observation import Evidence, Observation, Outcomes, Unknown
from ..context import SOURCES, EvaluationContext, Rule
from .gpu_presence import driver_fault, passed_through

_FAILING = (CollectorState.FAILED, CollectorState.STALE)
_LOG = "kernel_log"


class BlindSpot(NamedTuple):
    words: str
    serious: bool = True  # a fault could hide in it, so the node's status is unknown


def blind_spots(context: EvaluationContext) -> list[BlindSpot]:
    spots = [BlindSpot(_why(context, part)) for part in SOURCES if context.lacks(part)]
    if (gpus := context.readings.gpus) and not context.has_none("gpus"):
        if gpus.driver is DriverState.RELEASED:
            spots.append(BlindSpot("the GPUs are released"))
        elif gpus.driver is DriverState.OK and gpus.overdue and gpus.unidentified:
            spots.append(BlindSpot("the driver has yet to open every GPU"))
        elif gpus.withheld:
            spots.append(BlindSpot(f"this process may not open {gpus.withheld} of the GPUs"))
        elif gpus.driver is not DriverState.OK and not _only_passthrough(context):
            spots.append(BlindSpot(f"the GPUs cannot be read: {gpus.detail or gpus.driver}"))
        elif silent := [v.id for v, gpu in context.gpus if gpu.state in (GpuState.HUNG, GpuState.UNKNOWN)]:
            spots.append(BlindSpot(f"no reading of {', '.join(silent)}"))
    if unread := [gpu.id for gpu, sample in context.samples if sample.unavailable.get("nvlink") == FAILED]:
        spots.append(BlindSpot(f"no reading of the NVLinks of {', '.join(unread)}"))
    if ports := _silent_ports(context):
        spots.append(BlindSpot(f"no reading of {ports}"))
    if (log := context.statuses.get(_LOG)) and log.state is not CollectorState.OK:
        words = "the kernel log is not read, so SXids, adapter errors and earlier Xids are not seen"
        spots.append(BlindSpot(words, log.state in _FAILING and not _never_allowed(log)))
    return spots


def _silent_ports(context: EvaluationContext) -> str:
    cables = context.index.cables if context.readings.rdma else ()
    return ", ".join(cable.source for cable in cables if cable.state is State.UNKNOWN)


def _unknown_gpus(context: EvaluationContext) -> str:
    """Those that a working driver gives no sample of, and that no finding accounts for."""
    if not context.readings.gpus or context.readings.gpus.driver is not DriverState.OK:
        return ""
    failed = {component for check, component in context.active if check in ("gpu_hung", "gpu_lost")}
    return ", ".join(v.id for v, gpu in context.gpus if gpu.state is GpuState.UNKNOWN and v.id not in failed)


def _why(context: EvaluationContext, part: str) -> str:
    name = next((name for name in SOURCES[part] if name in context.statuses), SOURCES[part][0])
    status = context.statuses.get(name)
    return f"the {name} collector has no reading" + (f": {status.detail}" if status and status.detail else "")


def _never_allowed(status: CollectorStatus) -> bool:
    """Reading the kernel log needs a privilege that a site may withhold. NVML still reports Xids."""
    return status.name == _LOG and status.state is CollectorState.FAILED and status.last_success is None


def _only_passthrough(context: EvaluationContext) -> bool:
    passthrough = passed_through(context)
    return bool(passthrough) and all(gpu.pci_address in passthrough for gpu in context.graph.gpus)


class FailingCollectors(Rule):
    def evaluate(self, context: EvaluationContext) -> Outcomes:
        failing = [s for s in context.readings.collectors if s.state in _FAILING and not _never_allowed(s)]
        if failing and (driver_fault(context) or _only_passthrough(context)):
            failing = [status for status in failing if status.name not in SOURCES["gpus"]]
        if any(status.state is CollectorState.STALE and status.duration is None for status in failing):
            yield Unknown(("collector_failing",))  # the first reads are still under way
            return
        if names := [status.name for status in failing]:
            template = f"the $observed {'collectors are' if names[1:] else 'collector is'} failing"
            evidence = Evidence("collector_fails", template, ", ".join(names))
        elif ports := _silent_ports(context):
            evidence = Evidence(
                "ports_unread", "the infiniband collector gets no response from $observed", ports
            )
        elif gpus := _unknown_gpus(context):
            evidence = Evidence("gpus_unread", "reading $observed timed out", gpus)
        else:
            return
        grace = self.thresholds.collector_grace
        yield Observation("collector_failing", NODE, evidence, pending_for=grace, normal_at_boot=True)
