"""What the agent cannot see. Not knowing is never reported as healthy."""

from typing import NamedTuple

from .....collectors.readings.gpu import DriverState, GpuState
from .....collectors.readings.node import CollectorState, CollectorStatus
from ....topology.graph import NODE, EdgeKind, Graph, State
from ..context import SOURCES, EvaluationContext, Observation, RuleResult
from .gpu_presence import driver_fault, given_to_guests
from .rule import Rule

_FAILING = (CollectorState.FAILED, CollectorState.STALE)
_LOG = "kernel_log"


class BlindSpot(NamedTuple):
    words: str
    serious: bool = True  # a fault could hide in it, so the node's status is unknown


def blind_spots(moment: EvaluationContext) -> list[BlindSpot]:
    spots = [BlindSpot(_why(moment, part)) for part in SOURCES if moment.lacks(part)]
    if (gpus := moment.readings.gpus) and not moment.has_none("gpus"):
        if gpus.driver is DriverState.RELEASED:
            spots.append(BlindSpot("the GPUs are released"))
        elif gpus.driver is DriverState.OK and gpus.overdue and gpus.unidentified:
            spots.append(BlindSpot("the driver has yet to open every GPU"))
        elif gpus.withheld:
            spots.append(BlindSpot(f"this process may not open {gpus.withheld} of the GPUs"))
        elif gpus.driver is not DriverState.OK and not _only_guests(moment):
            spots.append(BlindSpot(f"the GPUs cannot be read: {gpus.detail or gpus.driver}"))
        elif silent := [v.id for v, gpu in moment.gpus if gpu.state in (GpuState.HUNG, GpuState.UNKNOWN)]:
            spots.append(BlindSpot(f"no reading of {', '.join(silent)}"))
    if ports := _silent_ports(moment):
        spots.append(BlindSpot(f"no reading of {ports}"))
    if (log := moment.statuses.get(_LOG)) and log.state is not CollectorState.OK:
        words = "the kernel log is not read, so SXids, adapter errors and earlier Xids are not seen"
        spots.append(BlindSpot(words, log.state in _FAILING and not _never_allowed(log)))
    return spots


def _silent_ports(moment: EvaluationContext) -> str:
    return moment.graph.derived(_unknown_ports) if moment.readings.rdma else ""


def _unknown_gpus(moment: EvaluationContext) -> str:
    """Those that a working driver gives no sample of, and that no finding accounts for."""
    if not moment.readings.gpus or moment.readings.gpus.driver is not DriverState.OK:
        return ""
    failed = {component for check, component in moment.standing if check in ("gpu_hung", "gpu_lost")}
    return ", ".join(v.id for v, gpu in moment.gpus if gpu.state is GpuState.UNKNOWN and v.id not in failed)


def _unknown_ports(graph: Graph) -> str:
    return ", ".join(e.source for e in graph.edges if e.kind is EdgeKind.CABLE and e.state is State.UNKNOWN)


def _why(moment: EvaluationContext, part: str) -> str:
    name = next((name for name in SOURCES[part] if name in moment.statuses), SOURCES[part][0])
    status = moment.statuses.get(name)
    return f"the {name} collector has no reading" + (f": {status.detail}" if status and status.detail else "")


def _never_allowed(status: CollectorStatus) -> bool:
    """Reading the kernel log needs a privilege that a site may withhold. NVML still reports Xids."""
    return status.name == _LOG and status.state is CollectorState.FAILED and status.last_success is None


def _only_guests(moment: EvaluationContext) -> bool:
    guests = given_to_guests(moment)
    return bool(guests) and all(gpu.pci_address in guests for gpu in moment.graph.gpus)


class FailingCollectors(Rule):
    def look(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        failing = [s for s in moment.readings.collectors if s.state in _FAILING and not _never_allowed(s)]
        if failing and (driver_fault(moment) or _only_guests(moment)):
            failing = [status for status in failing if status.name not in SOURCES["gpus"]]
        if any(status.state is CollectorState.STALE and status.duration is None for status in failing):
            verdict.cannot_tell(("collector_failing",))  # the first reads are still under way
            return
        if names := [status.name for status in failing]:
            summary = f"the {', '.join(names)} collector{'s fail' if names[1:] else ' fails'}"
        elif ports := _silent_ports(moment):
            summary = f"the infiniband collector gets no answer from {ports}"
        elif gpus := _unknown_gpus(moment):
            summary = f"{gpus} cannot be read in time"
        else:
            return
        hold = self.thresholds.collector_grace
        verdict.add(Observation("collector_failing", NODE, NODE, summary, hold=hold, normal_at_boot=True))
