"""All that this replica knows of the fleet.

It is used on the event loop's thread only. Its values are immutable, and stand still between awaits.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

from msgspec.structs import replace

from ...collectors.common.clock import Clock
from ...collectors.readings.fabric import SwitchCounters
from ..health.cluster.checks import FABRIC_CHECKS
from ..health.cluster.host_findings import DeadSwitches, dead_switches, with_fabric
from ..health.finding import Finding, Report, Status, worst_status
from ..health.jobs.activity import JobFinding
from ..health.jobs.fleet import HostActivity, JobsView
from ..health.overrides import overridden
from ..health.thresholds import parse_thresholds
from ..history.records import HostHistory
from ..metrics.cluster.snapshot import AgentState, AgentStatus
from ..placement.cluster.placer import ClusterPlacer
from ..placement.cluster.request import DeclaredJob
from ..placement.request import Occupancy
from ..protocol import Allocations
from ..settings.cluster import ClusterSettings
from ..topology.cluster.model import Declaration, Fabric, Scan
from ..topology.cluster.read import feed
from ..topology.graph import Load
from .aggregator import Aggregate, Aggregator
from .answers import HostUpdate
from .maintenance import MaintenanceRegistry
from .readmission import Readmissions
from .stored import StoredCluster
from .view import HostView, SchedulerNode

_GATHER = 0.02  # one fault reaches us from many agents; this long, they count as one change
_LONGEST_REST = 0.25

_Update = Callable[[Aggregator], object]


class ClusterState:
    """A host's update reaches the placer at once. The fabric follows, once for all that came meanwhile."""

    def __init__(self, settings: ClusterSettings, clock: Clock, stored: StoredCluster) -> None:
        self.thresholds = parse_thresholds(settings.threshold)
        self.ready = False  # every source has had its chance; nothing is written to a scheduler before
        self.revision = 0  # rises with every change, but for load
        self.hosts: dict[str, HostView] = {}  # one that has not changed is the same object
        self.placer = ClusterPlacer()
        self.readmissions = Readmissions(settings)
        self.on_probation: frozenset[str] = frozenset()
        self.maintenance = MaintenanceRegistry(self._show_maintenance)  # also of hosts that no agent reports
        self.scheduler_nodes: dict[str, Mapping[str, SchedulerNode]] = {}  # by source, then host
        self.aggregate = Aggregate()
        self.scanners: list[Callable[[], None]] = []  # called when a scan would tell more
        self.packed_graphs: dict[str, bytes] = {}
        self.allocations: dict[str, Allocations] = {}
        self.activity: dict[str, HostActivity] = {}
        self.pod_jobs: Mapping[str, str] = {}  # the Kubernetes job of each pod, both as NAMESPACE/NAME
        self.running_jobs = JobsView()
        self.host_loads: dict[str, Mapping[str, Load]] = {}  # by host, then port
        self.switch_counters: dict[str, SwitchCounters | None] = {}  # by source
        self._clock = clock
        self._aggregator = Aggregator(
            self.thresholds, overridden(FABRIC_CHECKS, settings.check), clock, stored
        )
        self._fabric_sources: set[str] = set()
        self._reports: dict[str, Report] = {}
        self._unread: dict[str, Mapping[str, list[str]]] = {}  # by host, then document
        self._jobs: dict[str, tuple[DeclaredJob, ...]] = {}  # by source
        self._updates: dict[object, _Update] = {}  # the latest of each kind, oldest first
        self._submitted = self._awaited = self._shown = 0  # counts of changes
        self._work = asyncio.Event()
        self._published = asyncio.Condition()
        self.maintenance.restore(stored.maintenance, clock.wall())

    @property
    def simulated(self) -> bool:
        return any(host.simulated for host in self.hosts.values())

    @property
    def fabric(self) -> Fabric:
        """With the cluster's findings marked on it. It also has the hosts that no agent reports."""
        return self.aggregate.fabric

    @property
    def fabric_findings(self) -> Sequence[Finding]:
        return self.aggregate.report.findings

    @property
    def jobs(self) -> list[DeclaredJob]:
        return [job for jobs in self._jobs.values() for job in jobs]

    @property
    def job_findings(self) -> Sequence[JobFinding]:
        return self.running_jobs.findings

    def show_jobs(self, jobs: JobsView) -> None:
        before, self.running_jobs = self.running_jobs, jobs
        if jobs.findings != before.findings:
            self._touch()

    async def changed(self, revision: int) -> int:
        """Waits until the view is ready and its revision is another, and returns that. Begin with -1."""
        async with self._published:
            await self._published.wait_for(lambda: self.ready and self.revision != revision)
        return self.revision

    async def settled(self) -> None:
        """Waits until all that has been handed in so far shows in the view."""
        wanted = self._awaited = self._submitted
        self._work.set()
        async with self._published:
            await self._published.wait_for(lambda: self._shown >= wanted)

    async def become_ready(self) -> None:
        sources = frozenset(self._fabric_sources)
        self._queue(object(), lambda aggregator: aggregator.tracker.keep_sources(sources))
        await self.settled()
        self.ready = True
        self._touch()

    def update_host(self, update: HostUpdate) -> None:
        name, graph, report, allocations = update.host, update.graph, update.report, update.allocations
        if update.activity:
            self.activity[name] = HostActivity(update.activity, self._clock.monotonic())
            if update.tags.keys() == {"activity"}:  # it comes every minute, and is no change of the fleet
                return
        host = self.hosts.get(name) or HostView(name=name, fresh=False, status=Status.UNKNOWN)
        if graph:
            self.placer.update_host(name, graph)
            self.packed_graphs[name] = update.packed_graph
            self._queue(("host", name), lambda aggregator: aggregator.update_host(name, graph))
            host = replace(host, fresh=True, simulated=graph.simulated)
        if report:
            self._reports[name] = report
            self.readmissions.update_findings(name, report.findings)
            self.maintenance.update_agent(name, report.maintenance)
            host = replace(host, accepted=report.accepted, maintenance=self.maintenance.current.get(name))
        if (graph or report) and name in self._reports:
            unread = self._unread[name] = {**self._unread.get(name, {}), **update.unread}
            host = _with_report(host, self._reports[name], tuple(chain(*unread.values())))
        if allocations:
            taken = Occupancy(
                gpus=frozenset(allocations.taken_gpus),
                mig_devices=frozenset(allocations.taken_mig_devices),
                sharers=allocations.sharers,
            )
            self.placer.update_occupancy(name, taken)
            self.allocations[name] = allocations
            self._queue(
                ("jobs", name),
                lambda aggregator: aggregator.monitor.update_workloads(name, allocations.workloads),
            )
            host = replace(host, workloads=allocations.workloads)
        if host.findings:
            host = self._with_fabric(host, dead_switches(self.aggregate.stranded))
        self.hosts[name] = host
        self._touch()

    def update_scheduler_nodes(self, source: str, nodes: Mapping[str, SchedulerNode]) -> None:
        """All the hosts that one scheduler knows, in place of those that it gave before."""
        if nodes != self.scheduler_nodes.get(source):
            self.scheduler_nodes[source] = dict(nodes)
            planned = {host: node.maintenance for host, node in nodes.items() if node.maintenance}
            self.maintenance.update_scheduler(source, planned)
            unavailable = {host: node.unavailable for host, node in nodes.items() if node.unavailable}
            self.placer.update_unavailable(source, unavailable)
            self._touch()

    def update_histories(self, histories: Mapping[str, HostHistory]) -> None:
        """Of the hosts whose history has changed."""
        for name, history in histories.items():
            self.readmissions.update_history(name, history)
        self.refresh_probation()
        self._touch()

    def refresh_probation(self) -> None:
        if (hosts := self.readmissions.on_probation(self._clock.wall())) != self.on_probation:
            self.on_probation = hosts
            self.placer.update_probation(hosts)
            self._touch()

    def update_load(self, name: str, loads: Mapping[str, Load]) -> None:
        self.host_loads[name] = loads

    def silence(self, name: str) -> None:
        if host := self.hosts.get(name):
            self.hosts[name] = replace(host, fresh=False, status=Status.UNKNOWN)
            self.host_loads.pop(name, None)
            self.placer.mark_unknown(name)
            self._queue(("silence", name), lambda aggregator: aggregator.update_host(name, None))

    def forget(self, name: str) -> None:
        for by_host in (
            self.hosts,
            self.packed_graphs,
            self.allocations,
            self.host_loads,
            self.activity,
            self._reports,
            self._unread,
        ):
            by_host.pop(name, None)
        self.placer.remove_host(name)
        self._queue(("forget", name), lambda aggregator: aggregator.forget_host(name))

    def update_agent(self, status: AgentStatus) -> None:
        url, invalid = status.url, status.state is AgentState.REFUSED
        self._queue(
            ("agent", url),
            lambda aggregator: aggregator.monitor.update_agent(
                url, status.host, status.detail, invalid=invalid
            ),
        )

    def update_source(self, source: str, seen: Scan | Declaration | Fabric) -> None:
        """The latest view of the fabric from a file, a subnet or a simulation."""
        self._fabric_sources.add(source)
        self._queue(object(), lambda aggregator: feed(aggregator.tracker, source, seen))

    def update_counters(self, source: str, counters: SwitchCounters | None) -> None:
        now, self.switch_counters[source] = self._clock.monotonic(), counters
        self._queue(
            ("counters", source), lambda aggregator: aggregator.monitor.update_counters(source, counters, now)
        )

    def note_attempt(self, source: str, problem: str, interval: float) -> None:
        """How a scan or a reading of counters went, for the finding that says that they fail."""
        self._fabric_sources.add(source)
        now = self._clock.monotonic()
        self._queue(
            ("attempt", source),
            lambda aggregator: aggregator.monitor.update_scan(source, problem, now, interval),
        )

    def remember(self, levels: Mapping[str, Mapping[str, str]]) -> None:
        """Group names that were published before: host, then level, then name."""
        copy = {host: dict(names) for host, names in levels.items()}
        self._queue(object(), lambda aggregator: aggregator.tracker.remember(copy))

    def declare(self, source: str, jobs: Iterable[DeclaredJob]) -> None:
        """All the running jobs that one source knows of, in place of those that it gave before."""
        if (declared := tuple(jobs)) != self._jobs.get(source, ()):
            self._jobs[source] = declared
            self.placer.update_jobs(self.jobs)
            self._touch()

    async def run(self) -> None:
        aggregator, loop = self._aggregator, asyncio.get_running_loop()
        with ThreadPoolExecutor(1, "aggregator") as thread:
            while True:
                due = self.aggregate.due
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None if due is None else due - self._clock.monotonic()):
                        await self._work.wait()
                await asyncio.sleep(_GATHER)
                self._work.clear()
                submitted, began = self._submitted, time.monotonic()
                updates, self._updates = self._updates, {}
                await loop.run_in_executor(thread, aggregator.apply, updates.values())
                # At the start, laying out a part of the fleet would cost much, and misname its groups.
                if self.ready or self._awaited > self._shown:
                    await self._publish(await loop.run_in_executor(thread, aggregator.aggregate), submitted)
                # The thread shares the interpreter with every request, so it gets about half of it at most.
                await asyncio.sleep(min(time.monotonic() - began, _LONGEST_REST))

    async def _publish(self, aggregate: Aggregate, submitted: int) -> None:
        before, self.aggregate = self.aggregate, aggregate
        if aggregate.fabric is not before.fabric:
            self.placer.update_fabric(aggregate.fabric)
        if aggregate.fabric is not before.fabric or aggregate.stranded is not before.stranded:
            dead = dead_switches(aggregate.stranded)
            for host in [host for host in self.hosts.values() if host.findings]:
                self.hosts[host.name] = self._with_fabric(host, dead)
        if aggregate.loads is not before.loads:
            self.placer.update_loads(aggregate.loads, self._clock.monotonic())
        if aggregate.wants_scan:
            for scan_soon in self.scanners:
                scan_soon()
        if (
            submitted != self._shown
            or aggregate.fabric is not before.fabric
            or aggregate.failure != before.failure
            or aggregate.report is not before.report
        ):
            self._shown = submitted
            self.revision += 1
            async with self._published:
                self._published.notify_all()

    def _with_fabric(self, host: HostView, dead: DeadSwitches) -> HostView:
        reported = self._reports[host.name].findings if host.name in self._reports else host.findings
        findings = tuple(with_fabric(each, host.name, self.fabric, dead) for each in reported)
        return host if findings == host.findings else replace(host, findings=findings)

    def _show_maintenance(self, changed: list[str]) -> None:
        current = self.maintenance.current
        for name in self.hosts.keys() & changed:
            self.hosts[name] = replace(self.hosts[name], maintenance=current.get(name))
        self.placer.update_unavailable("maintenance", dict.fromkeys(current, "in maintenance"))
        self._touch()

    def _queue(self, key: object, update: _Update) -> None:
        self._updates.pop(key, None)
        self._updates[key] = update
        self._touch()

    def _touch(self) -> None:
        self._submitted += 1
        self._work.set()


def _with_report(host: HostView, report: Report, unread: tuple[str, ...]) -> HostView:
    """What could not be read may be a fault, so such a host is at best unknown."""
    status, blind_spots = report.status, report.blind_spots
    if unread:
        more = f" (and {len(unread) - 1} more)" if len(unread) > 1 else ""
        status = worst_status([status, Status.UNKNOWN])
        blind_spots = (f"the cluster service cannot read {unread[0]}{more}", *blind_spots)
    return replace(host, status=status, findings=report.findings, blind_spots=blind_spots, unread=unread)
