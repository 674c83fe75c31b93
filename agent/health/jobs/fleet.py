"""The cluster service's part: from every host's activity and findings to its jobs'."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...topology.cluster.model import host_of
from ..diagnosis import Diagnosis
from ..engine.check import Check
from ..finding import Finding
from ..thresholds import Thresholds
from .activity import Activity, JobFinding
from .grouping import JobMembers
from .job import Job, PathFault
from .monitor import JobMonitor, StoredJobFinding


class HostActivity(NamedTuple):
    activity: Activity
    received: float  # monotonic


class JobHost(NamedTuple):
    fresh: bool
    findings: Sequence[Finding]
    workloads: Sequence[str]  # those that have whole GPUs
    reported: HostActivity | None  # None from an agent of an earlier release
    timed_out: bool = False


class JobsView(NamedTuple):
    """By the job's id."""

    jobs: Mapping[str, Job] = {}
    diagnoses: Mapping[str, Diagnosis] = {}
    findings: tuple[JobFinding, ...] = ()  # less those of jobs within one node, which their agents raise
    stored: tuple[StoredJobFinding, ...] = ()


class FleetJobs:
    def __init__(
        self, thresholds: Thresholds, checks: Mapping[str, Check], stored: tuple[StoredJobFinding, ...] = ()
    ) -> None:
        self._remembered_for = 2 * thresholds.stall
        self._members = JobMembers()
        self._monitor = JobMonitor(thresholds, checks, stored)
        self._reported: dict[str, HostActivity] = {}

    def assess(
        self,
        hosts: Mapping[str, JobHost],
        fabric_findings: Sequence[Finding],
        pod_jobs: Mapping[str, str],
        wall: float,
        now: float,
    ) -> JobsView:
        self._follow(hosts, now)
        held = {name: host.workloads for name, host in hosts.items() if host.fresh}
        jobs = self._members.jobs(held, pod_jobs, now - self._remembered_for)
        in_fabric = defaultdict(list)
        for finding in fabric_findings:
            if not finding.check.startswith("agent_"):  # silence is judged by when it began
                for workload in finding.workloads:
                    in_fabric[workload].append(PathFault(host_of(finding.component), finding))

        def faults_of(job: Job) -> list[PathFault]:
            faults = {}
            for member in job.members:
                name = member.activity.id
                own = (PathFault(member.host, f) for f in hosts[member.host].findings if name in f.workloads)
                for each in (*own, *in_fabric.get(name, ())):
                    faults[each.host, each.finding.key] = each
            return [each for each in faults.values() if not each.finding.drill]

        self._monitor.assess(jobs, faults_of, wall, now)
        return JobsView(
            jobs,
            {name: self._monitor.diagnose(job) for name, job in jobs.items()},
            tuple(each for each in self._monitor.findings if not jobs[each.component].within_one_node),
            self._monitor.stored,
        )

    def _follow(self, hosts: Mapping[str, JobHost], now: float) -> None:
        for name in [name for name in self._reported if name not in hosts or not hosts[name].reported]:
            self._members.forget(name)
            del self._reported[name]
        for name, host in hosts.items():
            if host.reported and host.reported is not self._reported.get(name):
                self._reported[name] = host.reported
                self._members.update(name, host.reported.activity.workloads, host.reported.received)
            if not host.fresh:
                self._members.silence(name, now, host.timed_out)
