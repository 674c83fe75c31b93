"""dcgm-exporter's pod, DRA and job labels."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ....collectors.readings.workloads import Allocation, Scheduler, Workload, WorkloadSource
from ...settings.compat import Compat
from ...snapshot import Snapshot
from ..model import Labels
from .devices import ExportedDevice

_POD = ("pod", "namespace", "container")
_OLD_POD = ("pod_name", "pod_namespace", "container_name")
_CLAIM = ("dra_claim_name", "dra_claim_namespace", "dra_driver_name", "dra_pool_name", "dra_device_name")
_OTHERS = ("pod_uid", "vgpu", *_CLAIM, "dra_mig_profile", "dra_mig_device_uuid")
_NO_POD = ("",) * (len(_POD) + len(_OTHERS))

Key = tuple[str, int | None]  # a GPU's UUID, and the GPU instance


def label_names(settings: Compat) -> Labels:
    return (*(_OLD_POD if settings.compat_old_labels else _POD), *_OTHERS, "hpc_job")


class WorkloadLabels:
    """The pods and jobs on each device in one snapshot."""

    def __init__(self, snapshot: Snapshot, wanted: frozenset[str]) -> None:
        self._wanted = wanted
        self._pods: dict[Key, list[tuple[Labels, Allocation]]] = defaultdict(list)
        self._jobs: dict[Key, dict[str, None]] = defaultdict(dict)
        if reading := snapshot.readings.workloads:
            for workload in reading.workloads:
                for allocation in workload.allocations:
                    self._add(workload, allocation)

    def series(self, device: ExportedDevice, per_pod: bool) -> Iterator[tuple[Labels, ExportedDevice]]:
        """The device's label sets. `per_pod` is for the fields that the driver gives for each process."""
        key = device.identity.uuid, device.gpu_instance
        for labels, row in self._by_pod(device, self._pods.get(key, []), per_pod):
            for job in self._jobs.get(key) or ("",):
                yield (*labels, job), row

    def _by_pod(
        self, device: ExportedDevice, pods: list[tuple[Labels, Allocation]], per_pod: bool
    ) -> list[tuple[Labels, ExportedDevice]]:
        if not pods:
            return [(_NO_POD, device)]
        if "vgpu" not in self._wanted:
            # One series, so that sums stay true, with the labels on which all its pods agree.
            columns = zip(*(labels for labels, _ in pods), strict=True)
            return [(tuple([texts[0] if len(set(texts)) == 1 else "" for texts in columns]), device)]
        if per_pod and (len(pods) > 1 or pods[0][1].replicas):
            return [(_NO_POD, device), *((labels, replace(device, share=share)) for labels, share in pods)]
        return [(labels, device) for labels, _ in pods]

    def _add(self, workload: Workload, allocation: Allocation) -> None:
        key = allocation.gpu, allocation.gpu_instance
        if workload.job and WorkloadSource.JOB_MAPPING in allocation.sources and "hpc_job" in self._wanted:
            self._jobs[key][workload.job] = None
        # A pod that merely has the GPU open, such as a monitor, does not take the owner's labels away.
        granted = workload.scheduler is Scheduler.KUBERNETES and WorkloadSource.KUBELET in allocation.sources
        if granted and ("dra" if allocation.claim else "pod") in self._wanted:
            self._pods[key].append((self._pod_labels(workload, allocation), allocation))

    def _pod_labels(self, workload: Workload, allocation: Allocation) -> Labels:
        claim, replicas = allocation.claim, allocation.replicas
        texts = [
            workload.pod,
            workload.namespace,
            allocation.container,
            workload.pod_uid if "pod_uid" in self._wanted else None,
            str(min(replicas)) if replicas and "vgpu" in self._wanted else None,
        ]
        if claim:
            texts += [claim.name, claim.namespace, claim.driver, claim.pool, claim.device]
            texts += [allocation.mig_profile, allocation.mig_uuid]
        return tuple([text or "" for text in texts]) + _NO_POD[len(texts) :]
