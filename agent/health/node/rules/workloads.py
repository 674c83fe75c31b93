"""Workloads that run far from their GPUs."""

from ....topology.node.alignment import Misalignment, MisalignmentKind, misalignments
from ...engine.observation import Evidence, Observation, Outcomes, Unknown
from ..context import EvaluationContext, Rule

_CHECK = "workload_misaligned"
_TEMPLATES = {
    MisalignmentKind.CPU: "$workload runs on the CPUs of {far}, but $id is on {near}",
    MisalignmentKind.MEMORY: "$workload has its memory on {far}, but $id is on {near}",
    MisalignmentKind.ADAPTER: "$workload sends $id's traffic through $observed on another CPU "
    "socket, though $expected is local and working",
}


class WorkloadAlignment(Rule):
    def evaluate(self, context: EvaluationContext) -> Outcomes:
        if context.readings.workloads is None:
            yield Unknown((_CHECK,))
        # A job's ranks are bound by one script, so its first GPU stands for them all.
        by_workload: dict[str, Misalignment] = {}
        for each in misalignments(context.graph, context.readings.workloads):
            by_workload.setdefault(each.workload, each)
        for gpu, each in {each.gpu: each for each in by_workload.values()}.items():
            yield Observation(
                _CHECK, gpu, _evidence(each), each.action, pending_for=self.thresholds.binding_grace
            )


def _evidence(found: Misalignment) -> Evidence:
    template = _TEMPLATES[found.kind].format(
        far="NUMA nodes $observed" if found.far[1:] else "NUMA node $observed",
        near="NUMA nodes $expected" if found.near[1:] else "NUMA node $expected",
    )
    far, near = ", ".join(found.far), ", ".join(found.near)
    return Evidence(f"far_{found.kind}", template, far, near, details={"workload": found.workload})
