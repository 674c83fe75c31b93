"""Whom each finding hurts. A job that a fault killed is gone from the readings, yet is the one to name."""

from typing import NamedTuple

from msgspec.structs import replace

from ...collectors.readings.workloads import Workloads
from ..health.finding import Finding, Report
from ..topology.graph import Graph
from ..topology.node.tenancy import affected, footprints

_KEPT_FOR = 600.0  # seconds, which is longer than a fault is waited out
_SLACK = 15.0  # a job can be seen to end a sample before its fault is seen


class _Ended(NamedTuple):
    time: float  # when it was first missed
    job: str
    parts: set[str]


class HurtJobs:
    def __init__(self) -> None:
        self._graph, self._running = Graph(), Workloads()
        self._ended: list[_Ended] = []
        self._named: dict[tuple[str, str], tuple[str, ...]] = {}

    def name(self, report: Report, graph: Graph, workloads: Workloads | None, now: float) -> Report:
        if workloads is not None:
            running = {each.id for each in workloads.workloads}
            if gone := tuple(each for each in self._running.workloads if each.id not in running):
                self._ended += (
                    _Ended(now, *each) for each in footprints(self._graph, Workloads(gone)).items()
                )
            self._graph, self._running = graph, workloads
        findings = tuple(
            replace(each, workloads=affected(graph, workloads, each.component) or self._ended_by(each))
            for each in report.findings
        )
        self._named = {(each.check, each.component): each.workloads for each in findings}
        self._ended = [each for each in self._ended if now - each.time < _KEPT_FOR]
        return replace(report, findings=findings)

    def _ended_by(self, finding: Finding) -> tuple[str, ...]:
        if (named := self._named.get((finding.check, finding.component))) is not None:
            return named
        # A fault that was waited out is raised long after its job has ended.
        since = [each for each in self._ended if each.time >= finding.since - _SLACK]
        return tuple(dict.fromkeys(each.job for each in since if finding.component in each.parts))
