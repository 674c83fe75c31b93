"""Which jobs a finding names: those that were there at its onset, although the fault may have killed them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from ...collectors.readings.host import Host
from ...collectors.readings.workloads import SourceState, Workload, Workloads
from ..health.engine.check import Area, Effect
from ..health.finding import Finding, Report
from ..health.node.checks import CHECKS
from ..history.records import Excuse, Incident
from ..topology.graph import Graph
from ..topology.node.tenancy import affected, footprints

_KEPT_FOR = 900.0  # seconds, which is longer than a fault is waited out
_SLACK = 15.0  # a job can be seen to end a sample before its fault is seen
_MOST_REMEMBERED = 256
_OF_PRESENT_JOBS = ("workload_misaligned", "port_congested")


class _Ended(NamedTuple):
    job: str
    parts: set[str]
    after: float  # the last sample before it began
    missed: float  # the first sample after it ended


class _Onset(NamedTuple):
    jobs: tuple[str, ...]
    until: float  # a finding that begins later than this is another fault


class HurtJobs:
    def __init__(self) -> None:
        self._sampled = -math.inf
        self._graph, self._workloads = Graph(), Workloads()
        self._running: dict[str, float] = {}  # each with the last sample before it
        self._ended: list[_Ended] = []
        self._onsets: dict[tuple[str, str], _Onset] = {}

    def resume(self, incidents: Iterable[Incident]) -> None:
        """The jobs of a fault from before this run are no longer to be seen."""
        for each in sorted(incidents, key=lambda each: each.opened):
            if each.excused is not Excuse.DRILL:
                self._onsets[each.key] = _Onset(each.workloads, each.closed or math.inf)

    def shift(self, seconds: float) -> None:
        self._sampled += seconds
        self._running = {job: after + seconds for job, after in self._running.items()}
        self._ended = [s._replace(after=s.after + seconds, missed=s.missed + seconds) for s in self._ended]
        self._onsets = {key: each._replace(until=each.until + seconds) for key, each in self._onsets.items()}

    def name(
        self, report: Report, graph: Graph, workloads: Workloads | None, now: float, host: Host | None = None
    ) -> Report:
        if workloads is not None:
            self._follow(graph, workloads, host.boot_time if host else None, now)
        findings = tuple(
            replace(each, workloads=self._jobs(each, graph, workloads)) for each in report.findings
        )
        firing = {each.key for each in findings}
        for key, onset in list(self._onsets.items()):
            if key in firing:
                self._onsets[key] = onset._replace(until=math.inf)
            elif len(self._onsets) > _MOST_REMEMBERED:
                del self._onsets[key]
            elif onset.until > now:
                self._onsets[key] = onset._replace(until=round(now, 3))
        return replace(report, findings=findings)

    def _follow(self, graph: Graph, workloads: Workloads, boot_time: float | None, now: float) -> None:
        running = {*(each.id for each in workloads.workloads), *workloads.unmatched_holders}
        self._ended = [each for each in self._ended if now - each.missed < _KEPT_FOR]
        self._ended += (
            _Ended(job, footprints(self._graph, self._workloads)[job], after, now)
            for job, after in self._running.items()
            if job not in running
        )
        if self._sampled == -math.inf:  # no sample tells when these began, and a logged fault may be older
            self._running = {each.id: _started(each, boot_time) for each in workloads.workloads}
        self._running = {job: self._running.get(job, self._sampled) for job in sorted(running)}
        self._graph, self._workloads = graph, workloads
        if _has_answered(workloads) or self._sampled > -math.inf:
            self._sampled = now

    def _jobs(self, finding: Finding, graph: Graph, workloads: Workloads | None) -> tuple[str, ...]:
        present = affected(graph, workloads, finding.component)
        onset = self._onsets.get(finding.key)
        if onset is None or finding.since > onset.until:
            onset = _Onset(self._at_onset(finding, present), math.inf)
            self._onsets.pop(finding.key, None)
            if onset.jobs or _has_answered(workloads):
                self._onsets[finding.key] = onset
        if finding.check in _OF_PRESENT_JOBS:
            return present or onset.jobs
        return tuple(dict.fromkeys((*onset.jobs, *present))) if _hurts_later_jobs(finding) else onset.jobs

    def _at_onset(self, finding: Finding, present: tuple[str, ...]) -> tuple[str, ...]:
        """A fault that was waited out is raised long after its job has ended, and the next has begun."""
        stays = [
            (each.job, each.after, each.missed) for each in self._ended if finding.component in each.parts
        ]
        stays += ((job, self._running[job], math.inf) for job in present)
        for slack in (0, _SLACK):
            if jobs := [
                job for job, after, missed in stays if after - slack <= finding.since <= missed + slack
            ]:
                return tuple(dict.fromkeys(jobs))
        return ()


def _started(workload: Workload, boot_time: float | None) -> float:
    known = [] if workload.mapped_at is None else [workload.mapped_at]
    if workload.first_process is not None and boot_time is not None:
        known.append(boot_time + workload.first_process)
    return min(known, default=-math.inf)


def _has_answered(workloads: Workloads | None) -> bool:
    return workloads is not None and all(each.state is not SourceState.STALE for each in workloads.sources)


def _hurts_later_jobs(finding: Finding) -> bool:
    """A slow part or a dead port holds up whoever comes next. What killed one job is not the next one's."""
    check = CHECKS[finding.check]
    return check.effect is Effect.DEGRADES or (check.effect is Effect.FAILS and check.area is Area.NETWORK)
