"""What the node's workloads have taken, for placement and for the cluster service."""

from collections import Counter

from ...collectors.readings.node import Readings
from ...collectors.readings.workloads import Workload
from ..placement.request import Occupancy
from ..protocol import Allocations, WorkloadAllocation
from ..snapshot import Origin, Snapshot
from ..topology.graph import Graph
from ..topology.node.paths import paths_of


def occupancy(readings: Readings) -> Occupancy:
    """A GPU that runs a process is taken, even if nothing can say whose the process is."""
    whole, mig_devices = set(), set()
    sharers: Counter[str] = Counter()
    for workload in readings.all_workloads:
        for allocation in workload.allocations:
            if allocation.mig_uuid:
                mig_devices.add(allocation.mig_uuid)
            elif allocation.replicas:
                sharers[allocation.gpu] += 1
            elif allocation.gpu_instance is None:
                whole.add(allocation.gpu)
    memory_used = {}
    gpus = readings.gpus.devices if readings.gpus else ()
    for gpu in gpus:
        uuid, sample = gpu.identity.uuid, gpu.sample
        if not sample:
            continue
        if sample.memory:
            memory_used[uuid] = sample.memory.total - sample.memory.free
        running = {(process.gpu_instance, process.compute_instance) for process in sample.processes or ()}
        if running and not sample.mig_enabled and uuid not in sharers:
            whole.add(uuid)
        for instance in sample.mig_instances:
            mig_devices |= {
                d.uuid for d in instance.devices if (instance.gpu_instance, d.compute_instance) in running
            }
    return Occupancy(
        gpus=frozenset(whole),
        mig_devices=frozenset(mig_devices),
        sharers=dict(sharers),
        memory_used=memory_used,
    )


def allocations(snapshot: Snapshot) -> Allocations:
    readings, taken = snapshot.readings, occupancy(snapshot.readings)
    workloads = readings.all_workloads
    return Allocations(
        host=snapshot.host,
        simulated=snapshot.origin is Origin.SIMULATED,
        workloads=tuple(_allocation(workload, snapshot.graph) for workload in workloads),
        taken_gpus=tuple(sorted(taken.gpus)),
        taken_mig_devices=tuple(sorted(taken.mig_devices)),
        sharers=dict(sorted(taken.sharers.items())),
        known=readings.workloads is not None,
    )


def _allocation(workload: Workload, graph: Graph) -> WorkloadAllocation:
    gpus = {allocation.gpu for allocation in workload.allocations}
    named = {*workload.rdma_devices, *workload.queue_pairs}
    adapters = {adapter.id for adapter in graph.adapters if adapter.name in named}
    # Rails count with or without queue pairs, which a dead adapter no longer has.
    adapters.update(rail for gpu in graph.gpus if gpu.uuid in gpus for rail in paths_of(graph).rail(gpu.id))
    return WorkloadAllocation(
        id=workload.id,
        gpus=tuple(sorted(gpus)),
        mig_devices=tuple(sorted({each.mig_uuid for each in workload.allocations if each.mig_uuid})),
        adapters=tuple(sorted(adapters)),
    )
