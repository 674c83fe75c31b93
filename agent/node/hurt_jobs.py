"""Whom each finding hurts. A job that a fault killed is gone from the readings, yet is the one to name."""

from collections import deque
from typing import NamedTuple

from msgspec.structs import replace

from ...collectors.readings.workloads import Workloads
from ..health.finding import Finding, Report
from ..topology.graph import Graph
from ..topology.tenancy import affected

_ENDINGS_KEPT = 16
_SLACK = 15.0  # seconds: a job can be seen to end a sample before its fault is seen


class _Ending(NamedTuple):
    time: float  # when the jobs were first missed
    graph: Graph  # as it was while they ran
    jobs: Workloads


class HurtJobs:
    def __init__(self) -> None:
        self._graph, self._running = Graph(), Workloads()
        self._endings: deque[_Ending] = deque(maxlen=_ENDINGS_KEPT)
        self._named: dict[tuple[str, str], tuple[str, ...]] = {}

    def name(self, report: Report, graph: Graph, workloads: Workloads | None, now: float) -> Report:
        if workloads is not None:
            running = {each.id for each in workloads.workloads}
            if ended := tuple(each for each in self._running.workloads if each.id not in running):
                self._endings.append(_Ending(now, self._graph, Workloads(ended)))
            self._graph, self._running = graph, workloads
        findings = tuple(
            replace(each, workloads=affected(graph, workloads, each.component) or self._ended_by(each))
            for each in report.findings
        )
        self._named = {(each.check, each.component): each.workloads for each in findings}
        return replace(report, findings=findings)

    def _ended_by(self, finding: Finding) -> tuple[str, ...]:
        if (named := self._named.get((finding.check, finding.component))) is not None:
            return named
        # A fault that was waited out is raised long after its job has ended.
        endings = (each for each in self._endings if each.time >= finding.since - _SLACK)
        jobs = (job for each in endings for job in affected(each.graph, each.jobs, finding.component))
        return tuple(dict.fromkeys(jobs))
