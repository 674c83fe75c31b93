"""Who else is on the node. The job or pod that runs the test is not."""

from collections.abc import Mapping

from ....collectors.readings.workloads import Scheduler, Workload, WorkloadSource
from ...snapshot import Snapshot
from ...topology.graph import State

_BUSY = 0.1


def occupants(snapshot: Snapshot, environ: Mapping[str, str]) -> list[str]:
    """Before the test. A process takes its GPU even if nothing can say whose it is."""
    holders = [each.id for each in snapshot.readings.all_workloads if not _is_own(each, environ)]
    gpus = snapshot.readings.gpus.devices if snapshot.readings.gpus else ()
    return holders or [
        f"a process on gpu{gpu.identity.index}"
        for gpu in gpus
        if gpu.sample and (gpu.sample.processes or gpu.sample.utilization.get("gpu", 0) >= _BUSY)
    ]


def unread_gpus(snapshot: Snapshot) -> list[str]:
    """Anyone could be using them. One that is handed to a virtual machine is not this host's to test."""
    gpus = snapshot.readings.gpus.devices if snapshot.readings.gpus else ()
    read = {gpu.identity.uuid for gpu in gpus if gpu.sample}
    return [gpu.id for gpu in snapshot.graph.gpus if gpu.uuid not in read and gpu.state is not State.UNUSED]


def newcomers(snapshot: Snapshot, environ: Mapping[str, str]) -> list[str]:
    """During the test, only what a scheduler has placed: a tool's processes may be in any pod."""
    return [
        each.id
        for each in snapshot.readings.all_workloads
        if not _is_own(each, environ)
        and (
            each.scheduler is Scheduler.SLURM
            or any(WorkloadSource.KUBELET in a.sources for a in each.allocations)
        )
    ]


def _is_own(workload: Workload, environ: Mapping[str, str]) -> bool:
    if workload.job:
        return workload.job == environ.get("SLURM_JOB_ID")
    in_namespace = workload.namespace is not None and workload.namespace == environ.get("POD_NAMESPACE")
    return in_namespace and workload.pod in (environ.get("POD_NAME"), None)  # None if pods' names are hidden
