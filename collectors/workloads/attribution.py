"""Joins what schedulers granted with what processes use. Pure: it reads nothing."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ..readings.gpu import GpuProcess
from ..readings.rdma import Adapter
from ..readings.workloads import Allocation, Binding, Claim, Scheduler, Workload, WorkloadSource
from .device_names import DeviceName
from .devices import GpuDevice, Inventory
from .job_mapping import JobMapping
from .memory import NumaUsage
from .pod_resources import PodResources
from .processes import Process
from .queue_pairs import QueuePairs

_TICKS = 100  # USER_HZ, the unit of times in procfs

_T = TypeVar("_T")
_Number = TypeVar("_Number", int, float)


class AttributionInput(NamedTuple):
    inventory: Inventory
    adapters: Iterable[Adapter]
    pods: Iterable[PodResources]
    job_mapping: JobMapping
    processes: Mapping[int, Process]
    queue_pairs: QueuePairs
    memory: Callable[[Process], NumaUsage | None]
    user_name: Callable[[int], str | None]
    pod_name: Callable[[str], tuple[str, str] | None]  # by UID


@dataclass(eq=False, slots=True)
class _Tenant:
    id: str
    scheduler: Scheduler
    namespace: str | None = None
    pod: str | None = None
    job: str | None = None
    granted: PodResources | None = None
    mapped_at: float | None = None
    assignments: list["_Assignment"] = field(default_factory=list)
    processes: dict[Process, set[str]] = field(default_factory=dict)  # each with its GPUs


@dataclass(eq=False, slots=True)
class _Assignment:
    tenant: _Tenant
    device: GpuDevice
    source: WorkloadSource
    container: str | None = None
    resource: str | None = None
    claim: Claim | None = None
    replicas: set[int] = field(default_factory=set)
    uses: list[GpuProcess] = field(default_factory=list)

    @property
    def granted(self) -> bool:
        return self.source is not WorkloadSource.PROCESSES

    @property
    def rank(self) -> int:
        """Who is charged for a device: a job before the pod that Slurm runs in, and either before others."""
        if self.tenant.scheduler is Scheduler.SLURM:
            return 2
        return 1 if self.granted else 0


class _Use(NamedTuple):
    device: GpuDevice
    usage: GpuProcess
    process: Process | None
    assignment: _Assignment | None = None


def attribute_devices(inputs: AttributionInput) -> tuple[tuple[Workload, ...], list[tuple[Workload, str]]]:
    """The workloads, and each device that a scheduler has given to one but the driver does not have."""
    attribution = _Attribution(inputs)
    return attribution.workloads(), attribution.unmatched


class _Attribution:
    def __init__(self, inputs: AttributionInput) -> None:
        self.unmatched: list[tuple[Workload, str]] = []
        self._inputs = inputs
        self._tenants: dict[str, _Tenant] = {}
        self._assignments: dict[str, list[_Assignment]] = defaultdict(list)  # by GPU
        self._uses: dict[str, list[_Use]] = defaultdict(list)
        for pod in inputs.pods:
            self._add_pod(pod)
        for name, file in inputs.job_mapping.items():
            for tenant in map(self._job, file.jobs):
                tenant.mapped_at = min(tenant.mapped_at or file.written, file.written)
                if device := self._find(name, tenant):
                    self._assign(tenant, device, WorkloadSource.JOB_MAPPING)
        self._add_processes()

    def workloads(self) -> tuple[Workload, ...]:
        shares = {each: share for own in self._assignments.values() for each, share in _shares(own).items()}
        made = (self._workload(tenant, shares) for _, tenant in sorted(self._tenants.items()))
        return tuple(workload for workload in made if workload.allocations or workload.rdma_devices)

    def _find(self, name: DeviceName, tenant: _Tenant) -> GpuDevice | None:
        if (device := self._inputs.inventory.find(name)) is None:
            holder = Workload(tenant.id, tenant.scheduler, tenant.namespace, tenant.pod)
            self.unmatched.append((holder, name.text))
        return device

    def _tenant(self, id: str, scheduler: Scheduler, **names: str) -> _Tenant:
        if id not in self._tenants:
            self._tenants[id] = _Tenant(id, scheduler, **names)  # type: ignore[arg-type]
        return self._tenants[id]

    def _job(self, job: str) -> _Tenant:
        return self._tenant(f"slurm:{job}", Scheduler.SLURM, job=job)

    def _pod(self, namespace: str, name: str) -> _Tenant:
        return self._tenant(f"pod:{namespace}/{name}", Scheduler.KUBERNETES, namespace=namespace, pod=name)

    def _assign(
        self, tenant: _Tenant, device: GpuDevice, source: WorkloadSource, container: str | None = None
    ) -> _Assignment:
        for assignment in tenant.assignments:
            if (assignment.device, assignment.container) == (device, container):
                return assignment
        assignment = _Assignment(tenant, device, source, container)
        tenant.assignments.append(assignment)
        self._assignments[device.gpu].append(assignment)
        return assignment

    def _add_pod(self, pod: PodResources) -> None:
        tenant = self._pod(pod.namespace, pod.name)
        tenant.granted = pod
        for grant in pod.grants:
            if device := self._find(grant.device, tenant):
                assignment = self._assign(tenant, device, WorkloadSource.KUBELET, grant.container)
                assignment.resource, assignment.claim = grant.resource, grant.claim
                if grant.device.replica is not None:
                    assignment.replicas.add(grant.device.replica)

    def _add_processes(self) -> None:
        inventory, processes = self._inputs.inventory, self._inputs.processes
        uses = [
            _Use(inventory.device_of(gpu, usage), usage, processes.get(usage.pid))
            for gpu, card in inventory.cards.items()
            for usage in card.processes or ()
        ]
        pods = self._name_pods(uses)
        for use in uses:
            assignment = None
            if use.process:
                tenant = self._tenant_of(use.process, pods)
                tenant.processes.setdefault(use.process, set()).add(use.device.gpu)
                assignment = self._assignment_for(tenant, use.device)
                assignment.uses.append(use.usage)
            self._uses[use.device.gpu].append(use._replace(assignment=assignment))

    def _assignment_for(self, tenant: _Tenant, device: GpuDevice) -> _Assignment:
        held = [each for each in tenant.assignments if each.granted and each.device.overlaps(device)]
        return held[0] if len(held) == 1 else self._assign(tenant, device, WorkloadSource.PROCESSES)

    def _name_pods(self, uses: list[_Use]) -> dict[str, _Tenant]:
        """A cgroup gives a pod's UID, and the kubelet gives only its name."""
        devices: dict[str, list[GpuDevice]] = defaultdict(list)
        for use in uses:
            if use.process and use.process.owner.pod_uid and not use.process.owner.job:
                devices[use.process.owner.pod_uid].append(use.device)
        named = {uid: self._pod(*name) for uid in devices if (name := self._inputs.pod_name(uid))}
        holders = {uid: self._sole_holder(devices[uid]) for uid in devices.keys() - named.keys()}
        claimants = Counter([*named.values(), *holders.values()])
        return named | {uid: pod for uid, pod in holders.items() if pod and claimants[pod] == 1}

    def _sole_holder(self, devices: list[GpuDevice]) -> _Tenant | None:
        """The pod that holds all of these devices outright, if there is one."""
        holders: set[_Tenant] = set()
        for device in devices:
            overlapping = (each for each in self._assignments[device.gpu] if each.device.overlaps(device))
            assignments = [each for each in overlapping if each.source is WorkloadSource.KUBELET]
            if not assignments or any(each.replicas for each in assignments):
                return None
            holders.update(assignment.tenant for assignment in assignments)
        return holders.pop() if len(holders) == 1 else None

    def _tenant_of(self, process: Process, pods: Mapping[str, _Tenant]) -> _Tenant:
        owner = process.owner
        if owner.job:
            return self._job(owner.job)
        if owner.pod_uid:
            return pods.get(owner.pod_uid) or self._tenant(f"pod:{owner.pod_uid}", Scheduler.KUBERNETES)
        if owner.container:
            return self._tenant(f"container:{owner.container}", Scheduler.CONTAINER)
        return self._tenant(f"user:{self._user(process.uid) or 'unknown'}", Scheduler.PROCESS)

    def _user(self, uid: int | None) -> str | None:
        return None if uid is None else self._inputs.user_name(uid) or str(uid)

    def _workload(self, tenant: _Tenant, shares: Mapping[_Assignment, float]) -> Workload:
        processes = sorted(tenant.processes, key=lambda process: process.pid)
        bindings = tuple([self._binding(process, tenant.processes[process]) for process in processes])
        queue_pairs: Counter[str] = Counter()
        for binding in bindings:
            queue_pairs.update(binding.queue_pairs)
        assignments = sorted(tenant.assignments, key=self._order)
        pod = tenant.granted
        # Inside a container, a uid is the image's choice and names nobody.
        personal = tenant.scheduler in (Scheduler.SLURM, Scheduler.PROCESS)
        return Workload(
            id=tenant.id,
            scheduler=tenant.scheduler,
            namespace=tenant.namespace,
            pod=tenant.pod,
            pod_uid=_only({process.owner.pod_uid for process in processes}),
            container=_only({process.owner.container for process in processes}),
            job=tenant.job,
            user=self._user(_only({process.uid for process in processes})) if personal else None,
            allocations=tuple([self._allocation(each, shares.get(each, 0.0)) for each in assignments]),
            rdma_devices=self._rdma_devices(pod) if pod and pod.other_devices else (),
            queue_pairs=dict(queue_pairs),
            cpus=pod.cpus if pod else (),
            memory_nodes=pod.memory_nodes if pod else (),
            bindings=bindings,
            mapped_at=tenant.mapped_at,
            first_process=min(process.start for process in processes) / _TICKS if processes else None,
        )

    def _order(self, assignment: _Assignment) -> tuple[int, int, str, str]:
        device = assignment.device
        index = self._inputs.inventory.cards[device.gpu].identity.index
        return index, device.gpu_instance or 0, device.mig_uuid or "", assignment.container or ""

    def _rdma_devices(self, pod: PodResources) -> tuple[str, ...]:
        held = pod.other_devices
        return tuple(
            each.name for each in self._inputs.adapters if each.name in held or each.pci_address in held
        )

    def _binding(self, process: Process, gpus: set[str]) -> Binding:
        memory = self._inputs.memory(process)
        return Binding(
            gpus=tuple(sorted(gpus)),
            cpus=process.cpus,
            memory_nodes=process.memory_nodes,
            anonymous=memory.anonymous if memory else None,
            memory=memory.by_node if memory else {},
            queue_pairs=self._inputs.queue_pairs.get(process.pid, {}),
            stopped=process.stopped,
        )

    def _allocation(self, assignment: _Assignment, share: float) -> Allocation:
        device, uses, source = assignment.device, assignment.uses, assignment.source
        known = self._inputs.inventory.cards[device.gpu].live and (bool(uses) or self._is_idle(assignment))
        # The driver gives no process's utilisation under MIG, so an idle holder has none either.
        busy = _sum([use.utilization for use in uses], 0.0) if known and device.gpu_instance is None else None
        return Allocation(
            gpu=device.gpu,
            gpu_instance=device.gpu_instance,
            mig_uuid=device.mig_uuid,
            mig_profile=device.profile,
            container=assignment.container,
            resource=assignment.resource,
            replicas=tuple(sorted(assignment.replicas)),
            claim=assignment.claim,
            sources=(source, WorkloadSource.PROCESSES) if assignment.granted and uses else (source,),
            share=share,
            processes=len(uses) if known else None,
            memory=_sum([use.memory for use in uses], 0) if known else None,
            utilization=None if busy is None else min(busy, 1.0),
        )

    def _is_idle(self, assignment: _Assignment) -> bool:
        """True if every process on the device is known to be another holder's."""
        uses = [use for use in self._uses[assignment.device.gpu] if use.device.overlaps(assignment.device)]
        return all(use.assignment and use.assignment.source is assignment.source for use in uses)


def _shares(assignments: list[_Assignment]) -> dict[_Assignment, float]:
    """A GPU is divided among its held MIG devices by slices, and a device among its holders by replicas."""
    if len(assignments) == 1:
        return {assignments[0]: 1.0}
    by_device: dict[GpuDevice, list[_Assignment]] = defaultdict(list)
    for assignment in assignments:
        by_device[assignment.device].append(assignment)
    ranks = {device: max(assignment.rank for assignment in own) for device, own in by_device.items()}
    weights: dict[_Assignment, float] = {}
    for device, own in by_device.items():
        top = max(rank for other, rank in ranks.items() if other.overlaps(device))
        charged = {assignment: len(assignment.replicas) or 1 for assignment in own if assignment.rank == top}
        replicas = sum(charged.values())
        weights |= {assignment: device.slices * count / replicas for assignment, count in charged.items()}
    total = math.fsum(weights.values())
    return {assignment: weight / total for assignment, weight in weights.items()}


def _sum(values: list[_Number | None], nothing: _Number) -> _Number | None:
    known = [value for value in values if value is not None]
    return sum(known, nothing) if len(known) == len(values) else None


def _only(values: set[_T]) -> _T | None:
    return values.pop() if len(values) == 1 else None
