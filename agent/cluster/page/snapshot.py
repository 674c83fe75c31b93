"""All that the page shows of the fleet at one time. It never changes, so a thread may read it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import msgspec

from ....collectors.readings.fabric import SwitchCounters
from ...common.sorting import natural
from ...health.cluster.cabling import Cabling
from ...health.cluster.causes import Stranded
from ...health.cluster.jobs import AffectedJobs
from ...health.finding import Finding
from ...health.jobs.activity import JobFinding
from ...health.jobs.grouping import pod_job
from ...health.maintenance import Maintenance
from ...health.thresholds import Thresholds
from ...history.query import Rank
from ...placement.cluster.document import NodeScore
from ...protocol import Allocations
from ...topology.cluster.model import Fabric, Level
from ..documents import HostReadmission
from ..view import HostView

_UNPLACED_PER_GROUP = 32
_MOST_CLOSE_GROUPS, _MOST_CLOSE_HOSTS = 4, 64


class PageSnapshot(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    ready: bool
    simulated: bool
    fabric: Fabric
    hosts: Mapping[str, HostView]
    scores: Mapping[str, NodeScore]
    fabric_findings: tuple[Finding, ...]
    stranded: tuple[Stranded, ...]
    blind_spots: tuple[str, ...]
    packed_graphs: Mapping[str, bytes]
    allocations: Mapping[str, Allocations]
    switch_counters: tuple[SwitchCounters, ...]
    pod_jobs: Mapping[str, str]
    job_findings: Sequence[JobFinding]
    maintenance: Mapping[str, Maintenance]
    readmissions: Mapping[str, HostReadmission]
    host_ranking: Sequence[Rank]

    def jobs_of(self, workloads: Iterable[str]) -> list[str]:
        """The pods of a Kubernetes job are one job."""
        return sorted({pod_job(workload, self.pod_jobs) for workload in workloads})

    def is_behind_dead_switch(self, host: str | None, finding: Finding) -> bool:
        """The page lists a dead switch as one fault, however many ports it takes down."""
        return finding.check == "port_down" and (host, finding.device) in self._stranded_devices

    @cached_property
    def _stranded_devices(self) -> set[tuple[str, str]]:
        return {(each.host, each.device) for each in self.stranded}

    @cached_property
    def group_of(self) -> dict[str, str]:
        """The leaf group of every host that an agent, the fabric or a list of agents names.

        Hosts that nothing places are divided into groups named ~1, ~2 and so on, which no real one can be.
        """
        placed = {name: host.levels[Level.LEAF] for name, host in self.fabric.hosts.items() if host.placed}
        others = sorted({*self.fabric.hosts, *self.hosts, *self.scores} - placed.keys(), key=natural)
        return placed | {name: f"~{place // _UNPLACED_PER_GROUP + 1}" for place, name in enumerate(others)}

    @cached_property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(self.group_of.values()))

    @property
    def wide(self) -> bool:
        """Whether the fleet is too large for all its cables to be drawn at once."""
        return len(self.groups) > _MOST_CLOSE_GROUPS or len(self.group_of) > _MOST_CLOSE_HOSTS

    @cached_property
    def jobs(self) -> AffectedJobs:
        """Which jobs use a part, by the rule that gives a finding its workloads."""
        cabling = Cabling(Thresholds())
        cabling.update(self.fabric)
        jobs = AffectedJobs(cabling)
        for host in self.hosts.values():
            jobs.update(host.name, host.workloads)
        return jobs
