"""An agent's part: the activity of each workload, and the findings of those within this node."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from ....collectors.readings.gpu import Gpu, Gpus
from ....collectors.readings.node import Readings
from ....collectors.readings.workloads import Workload
from ...topology.graph import GpuVertex, Graph
from ...topology.node.paths import paths_of
from ..engine.check import Check
from ..finding import Finding
from ..thresholds import Thresholds
from .activity import Activity, WorkloadActivity
from .job import Job, Member, PathFault
from .meter import ActivityMeter, GpuUse
from .monitor import JobMonitor

TALKS = 1e6  # bytes a second to the network, above which a workload is taken to span hosts


class _Rates:
    """Of byte counters. One that has not been read again keeps its last rate."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[int, float, float | None]] = {}

    def of(self, name: str, counts: Sequence[int | None], time: float | None) -> float | None:
        known = [count for count in counts if count is not None]
        if not known or time is None:
            return None
        count = sum(known)
        before, then, rate = self._last.get(name, (count, time, None))
        if time > then:
            rate = max(count - before, 0) / (time - then)
        self._last[name] = count, time, rate
        return rate


class NodeJobs:
    def __init__(
        self, host: str, thresholds: Thresholds, checks: Mapping[str, Check], uneven: Collection[str] = ()
    ) -> None:
        self.activity = Activity(host=host)
        self.uneven = tuple(uneven)  # ids of workloads, for the state file
        self._restored = frozenset(uneven)  # until they show, which a first sample may not do
        self._started: float | None = None
        self._thresholds = thresholds
        self._monitor = JobMonitor(thresholds, checks)
        self._rates = _Rates()
        self._meters: dict[str, ActivityMeter] = {}
        self._members: dict[str, Member] = {}
        self._workloads: Sequence[Workload] = ()
        self._gpus: Gpus | None = None
        self._sampled_at = float("-inf")

    def update(
        self, readings: Readings, graph: Graph, findings: Sequence[Finding], wall: float, now: float
    ) -> None:
        """`activity` stays the same object while there is nothing new to report."""
        if readings.gpus is self._gpus and (self._gpus or now - self._sampled_at < 1):
            return
        self._gpus, self._sampled_at = readings.gpus, now
        if readings.workloads is not None:
            self._workloads = readings.workloads.workloads
        self._members = self._measure(readings, graph, now)
        self._meters = {name: self._meters[name] for name in self._members}
        self._remember_uneven(now)

        def faults_of(job: Job) -> list[PathFault]:
            return [
                PathFault(graph.host, each)
                for each in findings
                if job.id in each.workloads and not each.drill
            ]

        local = {name: Job(name, (each,)) for name, each in self._members.items() if each.activity.local}
        self._monitor.assess(local, faults_of, wall, now)
        workloads = tuple(member.activity for member in self._members.values())
        activity = Activity(host=graph.host, workloads=workloads, findings=self._monitor.findings)
        if activity != self.activity:
            self.activity = activity

    def _remember_uneven(self, now: float) -> None:
        self._started = now if self._started is None else self._started
        starting = now - self._started < self._thresholds.sustained
        self._restored = self._restored.difference(self._members) if starting else frozenset()
        uneven = (name for name, each in self._members.items() if each.activity.uneven)
        self.uneven = tuple(sorted(self._restored.union(uneven)))

    def _measure(self, readings: Readings, graph: Graph, now: float) -> dict[str, Member]:
        by_uuid = {gpu.uuid: gpu for gpu in graph.gpus}
        devices = {each.identity.uuid: each for each in readings.gpus.devices} if readings.gpus else {}
        # A GPU's counters say nothing of one workload among several on it.
        held = {
            workload.id: {
                by_uuid[each.gpu].id: each.processes != 0
                for each in workload.allocations
                if each.gpu in by_uuid and each.share == 1 and each.gpu_instance is None
            }
            for workload in self._workloads
        }
        sent, members = self._sent(readings, graph, held), {}
        for workload in self._workloads:
            if not (running := held[workload.id]):
                continue
            if (meter := self._meters.get(workload.id)) is None:
                uneven = workload.id in self._restored
                meter = self._meters[workload.id] = ActivityMeter(workload.id, self._thresholds, now, uneven)
            gpus = [gpu for gpu in graph.gpus if gpu.id in running or gpu.id in meter.gpus]
            read = [devices.get(gpu.uuid or "") for gpu in gpus]
            uses = {
                gpu.id: self._use(device, sent.get(gpu.id), running.get(gpu.id, False), now)
                for gpu, device in zip(gpus, read, strict=True)
            }
            limit = max((each.sample.power_limit or 0 for each in read if each and each.sample), default=0)
            local = not _may_span_hosts(workload, gpus, meter, counted=all(name in sent for name in uses))
            activity = meter.update(
                uses, now, gpus[0].model or "", limit or None, local, _stopped(workload, gpus)
            )
            members[workload.id] = self._member(graph.host, activity, now)
        return members

    def _member(self, host: str, activity: WorkloadActivity, now: float) -> Member:
        last = self._members.get(activity.id)
        return last if last and last.activity is activity else Member(host, activity, now)

    def _sent(
        self, readings: Readings, graph: Graph, held: Mapping[str, Mapping[str, bool]]
    ) -> dict[str, float]:
        """By GPU, its share of its rail's traffic, where that is counted and is one workload's alone."""
        paths = paths_of(graph)
        rails = {gpu: paths.rail(gpu) for gpus in held.values() for gpu in gpus}
        sharers = Counter(adapter for rail in rails.values() for adapter in rail)
        tenants = Counter(each for gpus in held.values() for each in {a for gpu in gpus for a in rails[gpu]})
        ids = {adapter.name: adapter.id for adapter in graph.adapters}
        rates = {}
        for adapter in readings.all_adapters:
            if tenants[name := ids.get(adapter.name, "")] == 1 and adapter.ports:
                counts, time = [port.transmit_bytes for port in adapter.ports], adapter.ports[0].counters_time
                if (rate := self._rates.of(name, counts, time)) is not None:
                    rates[name] = rate / sharers[name]
        return {
            gpu: sum(rates[adapter] for adapter in rail)
            for gpu, rail in rails.items()
            if rail and all(adapter in rates for adapter in rail)
        }

    def _use(self, gpu: Gpu | None, network: float | None, process: bool, now: float) -> GpuUse | None:
        if not gpu or not (sample := gpu.sample):
            return None
        nvlink = sample.activity.nvlink_transmit
        if nvlink is None:
            total = sample.nvlink_transmit_bytes
            counts = [link.transmit_bytes for link in sample.nvlinks] if total is None else [total]
            nvlink = self._rates.of(gpu.identity.uuid, counts, now)
        return GpuUse(
            sample.utilization.get("gpu"),
            sample.utilization.get("memory"),
            sample.power,
            sample.clocks.get("sm"),
            sample.activity.busy.get("tensor"),
            nvlink,
            network,
            process,
        )


def _stopped(workload: Workload, gpus: Sequence[GpuVertex]) -> list[str]:
    """The GPUs on which every process of the workload is stopped."""
    stopped = {uuid for each in workload.bindings if each.stopped for uuid in each.gpus}
    running = {uuid for each in workload.bindings if not each.stopped for uuid in each.gpus}
    return [gpu.id for gpu in gpus if gpu.uuid in stopped and gpu.uuid not in running]


def _may_span_hosts(
    workload: Workload, gpus: Sequence[GpuVertex], meter: ActivityMeter, counted: bool
) -> bool:
    """No scheduler tells an agent of a job's other hosts, so it goes by where the traffic can have gone."""
    uses_rdma = bool(workload.queue_pairs or workload.rdma_devices)
    return meter.network >= TALKS or (uses_rdma and not counted) or any(gpu.cluster_uuid for gpu in gpus)
