"""Workloads that run far from their GPUs."""

from ....topology.node.alignment import Misalignment, misalignments
from ..context import EvaluationContext, Observation, RuleResult
from .rule import Rule

_CHECK = "workload_misaligned"


class WorkloadAlignment(Rule):
    def look(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        if moment.readings.workloads is None:
            verdict.cannot_tell((_CHECK,))
        # A job's ranks are bound by one script, so its first GPU stands for them all.
        by_workload: dict[str, Misalignment] = {}
        for each in misalignments(moment.graph, moment.readings.workloads):
            by_workload.setdefault(each.workload, each)
        hold = self.thresholds.binding_grace
        for gpu, each in {each.gpu: each for each in by_workload.values()}.items():
            verdict.add(Observation(_CHECK, gpu, gpu, each.summary, each.action, hold=hold))
