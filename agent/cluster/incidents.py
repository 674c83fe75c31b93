"""Records the incidents that only the cluster service can see: the fabric's, and hosts that go silent."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from ...collectors.common.clock import WallSteps
from ..health.finding import Finding, Severity, Status
from ..history.history import History
from ..history.recorder import LONGEST_DOUBT, Recorder, incident_of, is_of_running_job, job_incident
from ..history.records import Incident
from ..topology.cluster.model import host_id, host_of
from .registry import TargetRegistry
from .state import ClusterState
from .view import HostView

_SILENT = "agent_silent"
_PERIOD = 0.25


class ClusterIncidents:
    def __init__(self, history: History, fleet: ClusterState, registry: TargetRegistry, grace: float) -> None:
        """A host may be silent for `grace` seconds, as while its agent restarts."""
        self._history, self._fleet, self._registry, self._grace = history, fleet, registry, grace
        self._steps = WallSteps(history.clock)
        self._doubt_until = history.clock.monotonic() + LONGEST_DOUBT
        self._recorder = Recorder()
        self._silent_since: dict[str, float] = {}

    async def __aenter__(self) -> None:
        await self._history.open("fabric", self._resume)

    def _resume(self, recent: list[Incident]) -> None:
        self._recorder = Recorder(recent)

    async def __aexit__(self, *_: object) -> None:
        await self._history.close()

    async def run(self) -> None:
        await self._fleet.changed(-1)
        revision = -1
        while True:
            if self._fleet.revision != revision or self._silent_since or self._recorder.inherited:
                revision = self._fleet.revision
                self._record(self._history.clock.wall())
            await asyncio.sleep(_PERIOD)

    def _record(self, now: float) -> None:
        changed = []
        if step := self._steps.take():
            self._silent_since = {host: since + step for host, since in self._silent_since.items()}
            changed += self._recorder.shift(step)
        of_jobs = (job_incident(each, None, "fabric") for each in self._fleet.job_findings)
        faults = [*self._of_the_fabric(), *self._silences(now), *of_jobs]
        changed += self._recorder.update(faults, now, self._is_undecided)
        self._history.add(*map(self._judged, changed))

    def _of_the_fabric(self) -> Iterator[Incident]:
        fleet, behind = self._fleet, defaultdict(list)
        for each in fleet.aggregate.stranded:
            behind[each.switch].append(each.host)
        simulated = fleet.simulated
        shown = {each.key: each.workloads for each in fleet.fabric_findings}
        for finding in fleet.aggregate.itemized:
            host = host_of(finding.component)
            if finding.check != _SILENT or finding.component.startswith("agent:"):
                incident = incident_of(finding, host, "fabric", fleet.maintenance.current.get(host or ""))
                hosts = tuple(dict.fromkeys(behind[finding.component]))
                later = tuple(job for job in shown.get(finding.key, ()) if ":" in job)  # less `and 3 more`
                yield replace(incident, hosts=hosts, later_workloads=later, simulated=simulated)

    def _silences(self, now: float) -> Iterator[Incident]:
        """From the hosts, since their findings are inhibited, aggregated, or end with a list's entry."""
        hosts = self._fleet.hosts  # which lacks those that have not answered since the start
        silent = (name for name in self._registry.urls() if name not in hosts or not hosts[name].fresh)
        self._silent_since = {name: self._silent_since.get(name, now) for name in silent}
        for name, since in self._silent_since.items():
            if now - since >= self._grace:
                host = hosts.get(name) or HostView(name=name, fresh=False, status=Status.UNKNOWN)
                incident = incident_of(
                    _silence(host, since), name, "fabric", self._fleet.maintenance.current.get(name)
                )
                yield replace(incident, simulated=host.simulated)

    def _is_undecided(self, incident: Incident) -> bool:
        """After a restart, a host that was silent stays so until it answers or is forgotten."""
        hosts = self._fleet.hosts
        if incident.check == _SILENT and (name := incident.host):
            return name in self._silent_since
        if incident.id not in self._recorder.inherited or self._history.clock.monotonic() > self._doubt_until:
            return False
        return is_of_running_job(incident, {job.id for host in hosts.values() for job in host.workloads})

    def _judged(self, incident: Incident) -> Incident:
        """A silence is an outage only if it ended jobs: idle nodes are rebooted as a matter of course.

        The jobs are the incident's, since after a restart nothing else knows those of a silent host.
        """
        if incident.check != _SILENT or not incident.host or not incident.workloads:
            return incident
        host = self._fleet.hosts.get(incident.host) if incident.closed else None
        survived = host and any(each.id in incident.workloads for each in host.workloads)
        return replace(incident, severity=Severity.WARNING if survived else Severity.CRITICAL)


def _silence(host: HostView, since: float) -> Finding:
    return Finding(
        check=_SILENT,
        severity=Severity.WARNING,
        component=host_id(host.name),
        device=host_id(host.name),
        summary=f"{host.name} has stopped answering",
        action="",
        since=round(since, 3),
        workloads=tuple(each.id for each in host.workloads),
    )
