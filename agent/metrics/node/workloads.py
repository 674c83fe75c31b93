"""Workloads. Device series carry no workload label: queries join them with the allocation series.

Prometheus attaches `job`, `namespace`, `pod` and `container` to what it scrapes and renames any that a
target sends, so these labels begin with `workload_`.
"""

from collections.abc import Callable, Iterator
from operator import attrgetter

from ....collectors.readings.workloads import (
    Allocation,
    SourceState,
    Workload,
    Workloads,
    WorkloadSourceStatus,
)
from ...snapshot import Snapshot
from ...topology.node.alignment import misalignments
from ..model import Labels, Scope
from .scopes import GPU_LABELS, NODE, gpus

# Of one GPU or GPU instance, by one workload: several containers can share it.
_Allocations = list[Allocation]


def _allocations(snapshot: Snapshot) -> list[tuple[Labels, _Allocations]]:
    labels_of = {gpu.identity.uuid: labels for labels, gpu in gpus(snapshot)}
    rows: dict[Labels, _Allocations] = {}
    for workload in snapshot.readings.all_workloads:
        for each in workload.allocations:
            instance = "" if each.gpu_instance is None else str(each.gpu_instance)
            gpu = labels_of.get(each.gpu, ("", each.gpu))
            rows.setdefault((*gpu, instance, workload.id), []).append(each)
    return list(rows.items())


def _total(field: str) -> Callable[[_Allocations], float | None]:
    get = attrgetter(field)

    def total(allocations: _Allocations) -> float | None:
        known = [value for value in map(get, allocations) if value is not None]
        return sum(known) if known else None

    return total


def _grants(allocations: _Allocations) -> dict[tuple[str | None, ...], int]:
    return {
        (
            each.sources[0] if each.sources else None,
            each.container,
            each.resource,
            each.claim.name if each.claim else None,
        ): 1
        for each in allocations
    }


def _sources(snapshot: Snapshot) -> Iterator[tuple[Labels, WorkloadSourceStatus]]:
    if workloads := snapshot.readings.workloads:
        yield from (((status.source,), status) for status in workloads.sources)


def _misaligned(snapshot: Snapshot) -> dict[tuple[str, str], int]:
    return {
        (each.workload, each.kind): 1 for each in misalignments(snapshot.graph, snapshot.readings.workloads)
    }


_WORKLOAD: Scope[Workload] = Scope(("workload",), lambda s: [((w.id,), w) for w in s.readings.all_workloads])
_HOLDING = Scope((*GPU_LABELS, "gpu_instance", "workload"), _allocations)
_SOURCE = Scope(("source",), _sources)
_READING: Scope[Workloads] = Scope((), lambda s: [((), s.readings.workloads)] if s.readings.workloads else [])

METRICS = (
    _WORKLOAD.info(
        "workload_info",
        "A pod, a Slurm job, a container, or all of one user's other processes.",
        scheduler=lambda workload: workload.scheduler,
        workload_namespace=lambda workload: workload.namespace,
        workload_pod=lambda workload: workload.pod,
        workload_job=lambda workload: workload.job,
        workload_user=lambda workload: workload.user,
    ),
    _HOLDING.gauge(
        "workload_gpu_allocation_ratio",
        "The workload's share of the GPU. The shares of a GPU that anyone holds sum to 1.",
        _total("share"),
    ),
    _HOLDING.gauge(
        "workload_gpu_allocation_info",
        "How the workload came by the GPU: from the kubelet, from the job mapping, or seen in its processes.",
        _grants,
        by=("source", "workload_container", "resource", "claim"),
    ),
    _HOLDING.gauge(
        "workload_gpu_replicas",
        "Time-sliced or MPS replicas of the device that the workload holds.",
        lambda allocations: sum([len(each.replicas) for each in allocations]) or None,
    ),
    _HOLDING.gauge("workload_gpu_processes", "The workload's processes on the device.", _total("processes")),
    _HOLDING.gauge(
        "workload_gpu_memory_used_bytes", "GPU memory that the workload's processes hold.", _total("memory")
    ),
    _HOLDING.gauge(
        "workload_gpu_utilization_ratio",
        "Share of the last interval in which the workload's kernels ran. The driver gives none under MIG.",
        _total("utilization"),
    ),
    _WORKLOAD.gauge(
        "workload_rdma_device_info",
        "An RDMA device that the kubelet allocated to the workload.",
        lambda workload: dict.fromkeys(workload.rdma_devices, 1),
        by="device",
    ),
    _WORKLOAD.gauge(
        "workload_rdma_queue_pairs",
        "Queue pairs that the workload's GPU processes have on an RDMA device.",
        lambda workload: workload.queue_pairs,
        by="device",
    ),
    NODE.gauge(
        "workload_numa_misaligned",
        "1 while a part of the workload is far from its GPU, by kind: cpu, memory or adapter.",
        _misaligned,
        by=("workload", "kind"),
    ),
    _SOURCE.gauge(
        "workload_source_up",
        "Whether a source of attribution answers: kubelet, processes, job_mapping or rdma. "
        "One that this node lacks has no series.",
        lambda status: None if status.state is SourceState.ABSENT else status.state is SourceState.OK,
    ),
    _READING.gauge(
        "workload_devices_unmatched",
        "GPU ids that a scheduler has allocated and the driver does not have.",
        lambda reading: len(reading.unmatched),
    ),
)
