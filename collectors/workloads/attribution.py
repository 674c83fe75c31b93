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
    holds: list["_Hold"] = field(default_factory=list)
    processes: dict[Process, set[str]] = field(default_factory=dict)  # each with its GPUs


@dataclass(eq=False, slots=True)
class _Hold:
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
        """Who is charged for a device: a job before the pod that Slurm runs in, and either before a stray."""
        return 2 if self.tenant.scheduler is Scheduler.SLURM else int(self.granted)


class _Use(NamedTuple):
    device: GpuDevice
    usage: GpuProcess
    process: Process | None
    hold: _Hold | None = None


def attribute(evidence: AttributionInput) -> tuple[tuple[Workload, ...], tuple[str, ...]]:
    """The workloads, and the devices that a scheduler names but the driver does not have."""
    join = _Join(evidence)
    return join.workloads(), tuple(sorted(join.unmatched))


class _Join:
    def __init__(self, evidence: AttributionInput) -> None:
        self.unmatched: set[str] = set()
        self._evidence = evidence
        self._tenants: dict[str, _Tenant] = {}
        self._holds: dict[str, list[_Hold]] = defaultdict(list)  # by GPU
        self._uses: dict[str, list[_Use]] = defaultdict(list)
        for pod in evidence.pods:
            self._add_pod(pod)
        for name, jobs in evidence.job_mapping.items():
            if device := self._find(name):
                for job in jobs:
                    self._hold(self._job(job), device, WorkloadSource.JOB_MAPPING)
        self._add_processes()

    def workloads(self) -> tuple[Workload, ...]:
        shares = {hold: share for holds in self._holds.values() for hold, share in _shares(holds).items()}
        made = (self._workload(tenant, shares) for _, tenant in sorted(self._tenants.items()))
        return tuple(workload for workload in made if workload.allocations or workload.rdma_devices)

    def _find(self, name: DeviceName) -> GpuDevice | None:
        if (device := self._evidence.inventory.find(name)) is None:
            self.unmatched.add(name.text)
        return device

    def _tenant(self, id: str, scheduler: Scheduler, **names: str) -> _Tenant:
        if id not in self._tenants:
            self._tenants[id] = _Tenant(id, scheduler, **names)  # type: ignore[arg-type]
        return self._tenants[id]

    def _job(self, job: str) -> _Tenant:
        return self._tenant(f"slurm:{job}", Scheduler.SLURM, job=job)

    def _pod(self, namespace: str, name: str) -> _Tenant:
        return self._tenant(f"pod:{namespace}/{name}", Scheduler.KUBERNETES, namespace=namespace, pod=name)

    def _hold(
        self, tenant: _Tenant, device: GpuDevice, source: WorkloadSource, container: str | None = None
    ) -> _Hold:
        for hold in tenant.holds:
            if (hold.device, hold.container) == (device, container):
                return hold
        hold = _Hold(tenant, device, source, container)
        tenant.holds.append(hold)
        self._holds[device.gpu].append(hold)
        return hold

    def _add_pod(self, pod: PodResources) -> None:
        tenant = self._pod(pod.namespace, pod.name)
        tenant.granted = pod
        for grant in pod.grants:
            if device := self._find(grant.device):
                hold = self._hold(tenant, device, WorkloadSource.KUBELET, grant.container)
                hold.resource, hold.claim = grant.resource, grant.claim
                if grant.device.replica is not None:
                    hold.replicas.add(grant.device.replica)

    def _add_processes(self) -> None:
        inventory, processes = self._evidence.inventory, self._evidence.processes
        uses = [
            _Use(inventory.device_of(gpu, usage), usage, processes.get(usage.pid))
            for gpu, card in inventory.cards.items()
            for usage in card.processes or ()
        ]
        pods = self._name_pods(uses)
        for use in uses:
            hold = None
            if use.process:
                tenant = self._tenant_of(use.process, pods)
                tenant.processes.setdefault(use.process, set()).add(use.device.gpu)
                held = [each for each in tenant.holds if each.granted and each.device.overlaps(use.device)]
                hold = held[0] if len(held) == 1 else self._hold(tenant, use.device, WorkloadSource.PROCESSES)
                hold.uses.append(use.usage)
            self._uses[use.device.gpu].append(_Use(*use[:3], hold))

    def _name_pods(self, uses: list[_Use]) -> dict[str, _Tenant]:
        """A cgroup gives a pod's UID, and the kubelet gives only its name."""
        devices: dict[str, list[GpuDevice]] = defaultdict(list)
        for use in uses:
            if use.process and use.process.owner.pod_uid and not use.process.owner.job:
                devices[use.process.owner.pod_uid].append(use.device)
        named = {uid: self._pod(*name) for uid in devices if (name := self._evidence.pod_name(uid))}
        holders = {uid: self._sole_holder(devices[uid]) for uid in devices.keys() - named.keys()}
        claimants = Counter([*named.values(), *holders.values()])
        return named | {uid: pod for uid, pod in holders.items() if pod and claimants[pod] == 1}

    def _sole_holder(self, devices: list[GpuDevice]) -> _Tenant | None:
        """The pod that holds all of these devices outright, if there is one."""
        holders: set[_Tenant] = set()
        for device in devices:
            holds = [
                h
                for h in self._holds[device.gpu]
                if h.source is WorkloadSource.KUBELET and h.device.overlaps(device)
            ]
            if not holds or any(hold.replicas for hold in holds):
                return None
            holders.update(hold.tenant for hold in holds)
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
        return None if uid is None else self._evidence.user_name(uid) or str(uid)

    def _workload(self, tenant: _Tenant, shares: Mapping[_Hold, float]) -> Workload:
        processes = sorted(tenant.processes, key=lambda process: process.pid)
        bindings = tuple([self._binding(process, tenant.processes[process]) for process in processes])
        queue_pairs: dict[str, int] = {}
        for binding in bindings:
            for device, count in binding.queue_pairs.items():
                queue_pairs[device] = queue_pairs.get(device, 0) + count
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
            allocations=tuple(
                [
                    self._allocation(hold, shares.get(hold, 0.0))
                    for hold in sorted(tenant.holds, key=self._order)
                ]
            ),
            rdma_devices=self._rdma_devices(pod) if pod and pod.other_devices else (),
            queue_pairs=queue_pairs,
            cpus=pod.cpus if pod else (),
            memory_nodes=pod.memory_nodes if pod else (),
            bindings=bindings,
        )

    def _order(self, hold: _Hold) -> tuple[int, int, str, str]:
        device = hold.device
        index = self._evidence.inventory.cards[device.gpu].identity.index
        return index, device.gpu_instance or 0, device.mig_uuid or "", hold.container or ""

    def _rdma_devices(self, pod: PodResources) -> tuple[str, ...]:
        held = pod.other_devices
        return tuple(
            each.name for each in self._evidence.adapters if each.name in held or each.pci_address in held
        )

    def _binding(self, process: Process, gpus: set[str]) -> Binding:
        memory = self._evidence.memory(process)
        return Binding(
            gpus=tuple(sorted(gpus)),
            cpus=process.cpus,
            memory_nodes=process.memory_nodes,
            anonymous=memory.anonymous if memory else None,
            memory=memory.by_node if memory else {},
            queue_pairs=self._evidence.queue_pairs.get(process.pid, {}),
        )

    def _allocation(self, hold: _Hold, share: float) -> Allocation:
        device, uses = hold.device, hold.uses
        known = self._evidence.inventory.cards[device.gpu].live and (bool(uses) or self._is_idle(hold))
        # The driver gives no process's utilisation under MIG, so an idle holder has none either.
        busy = _sum([use.utilization for use in uses], 0.0) if known and device.gpu_instance is None else None
        return Allocation(
            gpu=device.gpu,
            gpu_instance=device.gpu_instance,
            mig_uuid=device.mig_uuid,
            mig_profile=device.profile,
            container=hold.container,
            resource=hold.resource,
            replicas=tuple(sorted(hold.replicas)),
            claim=hold.claim,
            sources=(hold.source, WorkloadSource.PROCESSES) if hold.granted and uses else (hold.source,),
            share=share,
            processes=len(uses) if known else None,
            memory=_sum([use.memory for use in uses], 0) if known else None,
            utilization=None if busy is None else min(busy, 1.0),
        )

    def _is_idle(self, hold: _Hold) -> bool:
        """True if every process on the device is known to be another holder's."""
        uses = [use for use in self._uses[hold.device.gpu] if use.device.overlaps(hold.device)]
        return all(use.hold and use.hold.source is hold.source for use in uses)


def _shares(holds: list[_Hold]) -> dict[_Hold, float]:
    """A GPU is divided among its held MIG devices by slices, and a device among its holders by replicas."""
    if len(holds) == 1:
        return {holds[0]: 1.0}
    by_device: dict[GpuDevice, list[_Hold]] = defaultdict(list)
    for hold in holds:
        by_device[hold.device].append(hold)
    ranks = {device: max(hold.rank for hold in own) for device, own in by_device.items()}
    weights: dict[_Hold, float] = {}
    for device, own in by_device.items():
        top = max(rank for other, rank in ranks.items() if other.overlaps(device))
        paying = {hold: len(hold.replicas) or 1 for hold in own if hold.rank == top}
        replicas = sum(paying.values())
        weights |= {hold: device.slices * count / replicas for hold, count in paying.items()}
    total = math.fsum(weights.values())
    return {hold: weight / total for hold, weight in weights.items()}


def _sum(values: list[_Number | None], nothing: _Number) -> _Number | None:
    known = [value for value in values if value is not None]
    return sum(known, nothing) if len(known) == len(values) else None


def _only(values: set[_T]) -> _T | None:
    return values.pop() if len(values) == 1 else None
